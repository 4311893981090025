"""How large a kernel's launches let its grid and its integer arguments get."""

import re
from itertools import product

from kernpatch.analysis.extents import EXTENT, by_name
from kernpatch.analysis.kernels import kernels_in
from kernpatch.analysis.launches import Argument, Launch, Value, evaluate, launches_of, untraced_uses
from kernpatch.analysis.values import Bound, Frame

_ANY = 2**40  # a count of elements
_MOST_VARIABLES = 5
_TRIAL = re.compile(r"(?i)(?:^|[/_])(?:tests?|bench(?:es|marks?)?|examples?|samples?)(?:[/_.])")


def launch_sizes(frame: Frame) -> dict[str, Bound]:
    """Those that every launch keeps small: by the names of parameters, and `.x`, `.y`, `.z` for the grid."""
    function, project = frame.function, frame.project
    home = function.node.document.path
    kernels = [kernel for kernel in kernels_in(project, home) if kernel.qualified == function.qualified]
    launches = [launch for kernel in kernels for launch in launches_of(project, kernel)]
    if all(_is_trial(launch, home) for launch in launches):
        return {}
    names = {v.declaration: v for v in frame.types.scopes.variables if v.is_parameter}
    given: dict[str, tuple[list[Value | None], int]] = {
        f".{axis}": ([launch.grid[at] if launch.grid else None for launch in launches], _ANY)
        for at, axis in enumerate("xyz")
    }
    widened = []  # 64-bit parameters that only ever get 32 bits, and so count no further
    for at, parameter in enumerate(function.parameters):
        if (variable := names.get(parameter)) and (kind := frame.types.of_variable(variable)).is_integer:
            passed = [_passed(launch, at, len(function.parameters)) for launch in launches]
            values = [it.value if it else None for it in passed]
            if kind.bits == 64 and all(it and it.type and it.type.scalar in ("i32", "u32") for it in passed):
                widened.append(variable.name)
            given[variable.name] = values, _ANY if kind.bits == 64 else EXTENT
    found = {
        name: Bound(most, all(value and not value.variables for value in values))
        for name, (values, unknown) in given.items()
        if (most := max(_largest(value, unknown) for value in values)) < EXTENT
    }
    found = {name: Bound(EXTENT - 1, False) for name in widened} | found
    return {} if found and any(untraced_uses(project, kernel) for kernel in kernels) else found


def _is_trial(launch: Launch, home: str) -> bool:
    """A test's sizes say nothing about those of a library's users."""
    paths = {node.document.path for node in (launch.node, *launch.via)}
    return not _TRIAL.search(home) and any(map(_TRIAL.search, paths))


def _passed(launch: Launch, position: int, count: int) -> Argument | None:
    return launch.arguments[position] if launch.arguments and len(launch.arguments) == count else None


def _largest(value: Value | None, unknown: int) -> float:
    """The formula at the ends of its variables' ranges, which finds caps such as `min(n, 1024)`."""
    if value is None or len(value.variables) > _MOST_VARIABLES or re.search("[%&^]|[=!]=", value.text):
        return _ANY
    lows = (0, 1) if " if " in value.text else (1,)  # a flag
    ends = [
        (*lows, size if (size := by_name(name)) < EXTENT else max(size, unknown)) for name in value.variables
    ]
    corners = (dict(zip(value.variables, corner, strict=True)) for corner in product(*ends))
    try:
        return max(abs(evaluate(value.text, corner)) for corner in corners)
    except ValueError:
        return _ANY
