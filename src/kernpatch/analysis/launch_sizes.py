"""How large a kernel's launches let its grid and its integer arguments get."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

from kernpatch.analysis.extents import EXTENT, by_name
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import Argument, Launch, Value, each_launch_of, evaluate, untraced_uses
from kernpatch.analysis.values import Bound, Frame

_ANY = 2**40  # a count of elements
_MOST_VARIABLES = 5
_TRIAL = re.compile(r"(?i)(?:^|[/_])(?:tests?|bench(?:es|marks?)?|examples?|samples?)(?:[/_.])")


class LaunchSizes:
    """Those that every launch keeps small: by the names of parameters, and `.x`, `.y`, `.z` for the grid.

    Launches are costly to work out, and the first one mostly shows that a size is not small.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame, self._home = frame, frame.function.node.document.path
        self._known: dict[str, Bound | None] = {}

    def __call__(self, name: str) -> Bound | None:
        if name not in self._known:
            found = self._of_grid(name) if name.startswith(".") else self._of_parameter(name)
            self._known[name] = found if found and self._are_all_seen else None
        return self._known[name]

    @cached_property
    def _kernels(self) -> list[Kernel]:
        kernels = kernels_in(self._frame.project, self._home)
        return [kernel for kernel in kernels if kernel.qualified == self._frame.function.qualified]

    def _launches(self) -> Iterator[Launch]:
        return (it for kernel in self._kernels for it in each_launch_of(self._frame.project, kernel))

    @cached_property
    def _are_all_seen(self) -> bool:
        if all(_is_trial(launch, self._home) for launch in self._launches()):
            return False
        return not any(untraced_uses(self._frame.project, kernel) for kernel in self._kernels)

    def _of_grid(self, name: str) -> Bound | None:
        at = "xyz".find(name[1:])
        return _small((it.grid[at] if it.grid and at >= 0 else None for it in self._launches()), _ANY)

    def _of_parameter(self, name: str) -> Bound | None:
        types, parameters = self._frame.types, self._frame.function.parameters
        own = (it for it in types.scopes.variables if it.name == name and it.declaration in parameters)
        if (variable := next(own, None)) is None or not (kind := types.of_variable(variable)).is_integer:
            return None
        at, wide = parameters.index(variable.declaration), kind.bits == 64

        def passed() -> Iterator[Argument | None]:
            return (_passed(launch, at, len(parameters)) for launch in self._launches())

        if found := _small((it.value if it else None for it in passed()), _ANY if wide else EXTENT):
            return found
        # A 64-bit parameter that only ever gets 32 bits counts no further.
        widened = wide and all(it and it.type and it.type.scalar in ("i32", "u32") for it in passed())
        return Bound(EXTENT - 1, False) if widened else None


def _small(values: Iterable[Value | None], unknown: int) -> Bound | None:
    found = Bound(0, True)
    for value in values:
        if value is None or (most := _largest(value, unknown)) >= EXTENT:
            return None
        found = Bound(max(found.value, most), found.fixed and not value.variables)
    return found


def _is_trial(launch: Launch, home: str) -> bool:
    """A test's sizes say nothing about those of a library's users."""
    paths = {node.document.path for node in (launch.node, *launch.via)}
    return not _TRIAL.search(home) and any(map(_TRIAL.search, paths))


def _passed(launch: Launch, position: int, count: int) -> Argument | None:
    return launch.arguments[position] if launch.arguments and len(launch.arguments) == count else None


def _largest(value: Value, unknown: int) -> float:
    """The formula at the ends of its variables' ranges, which finds caps such as `min(n, 1024)`."""
    if len(value.variables) > _MOST_VARIABLES or re.search("[%&^]|[=!]=", value.text):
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
