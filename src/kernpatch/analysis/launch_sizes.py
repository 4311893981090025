"""How large a kernel's launches let its grid and its integer arguments get."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

from kernpatch.analysis.extents import EXTENT, LIMIT, by_name, counts_processors
from kernpatch.analysis.host_counts import narrow_count
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import Argument, Launch, Value, each_launch_of, evaluate, untraced_uses
from kernpatch.analysis.trials import is_trial
from kernpatch.analysis.values import Bound, Frame
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

_ANY = 2**40  # a count of elements
_MOST_VARIABLES = 5
_PROCESSORS = 256  # of one card
_AT_MOST = re.compile(r"(\w+) (?:<=?|==) (\d+)")
_MAIN = re.compile(rb"\bint\s+main\s*\(")


class LaunchSizes:
    """Those that every launch keeps small: by the names of parameters, and `.x`, `.y`, `.z` for the grid.

    `.threads` is given if 32 bits count the threads along x, and `.count` if the launcher works out the grid from a
    32-bit product, which overflows when the kernel's position does.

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
    def narrow_count(self) -> Node | None:
        """A launcher's 32-bit product, if each launch works out its grid from one."""
        products = (narrow_count(self._frame.project, it) for it in self._launches())
        first = next(products, None)
        return first if first and all(products) else None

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
        if name == ".count":
            return None if self.narrow_count is None else Bound(LIMIT, False)
        if name == ".threads":
            return Bound(LIMIT, False) if all(map(_has_few_blocks, self._launches())) else None
        at = "xyz".find(name[1:])
        return _small(((it, it.grid[at] if it.grid and at >= 0 else None) for it in self._launches()), _ANY)

    def _of_parameter(self, name: str) -> Bound | None:
        types, parameters = self._frame.types, self._frame.function.parameters
        own = (it for it in types.scopes.variables if it.name == name and it.declaration in parameters)
        if (variable := next(own, None)) is None or not (kind := types.of_variable(variable)).is_integer:
            return None
        at, wide = parameters.index(variable.declaration), kind.bits == 64

        def passed() -> Iterator[tuple[Launch, Argument | None]]:
            return ((launch, _passed(launch, at, len(parameters))) for launch in self._launches())

        values = ((launch, it.value if it else None) for launch, it in passed())
        if found := _small(values, _ANY if wide else EXTENT):
            return found
        # A 64-bit parameter that only ever gets 32 bits counts no further.
        widened = wide and all(it and it.type and it.type.scalar in ("i32", "u32") for _, it in passed())
        return Bound(EXTENT - 1, False) if widened else None


def is_program(document: Document) -> bool:
    return b"main" in document.source.data and document.once(_has_main)


def _has_main(document: Document) -> bool:
    return _MAIN.search(document.source.data) is not None


def _small(values: Iterable[tuple[Launch, Value | None]], unknown: int) -> Bound | None:
    found = Bound(0, True, _ANY)
    for launch, value in values:
        if value is None:
            return None
        known = _ranges(launch) if value.variables else {}
        least, most = _span(value, unknown, known)
        if most >= (LIMIT if value.variables <= known.keys() else EXTENT):
            return None
        found = Bound(max(found.value, most), found.fixed and not value.variables, min(found.least, least))
    return found


def _has_few_blocks(launch: Launch) -> bool:
    """Whether 32 bits count the threads of its grid along x."""
    if launch.grid is None:
        return False
    blocks = launch.grid[0]
    processors = {name: (1, _PROCESSORS) for name in blocks.variables if counts_processors(name)}
    return _span(blocks, _ANY, _ranges(launch) | processors)[1] < EXTENT


def _ranges(launch: Launch) -> dict[str, tuple[float, float]]:
    """The variables that an assertion limits, and in a program those that all callers give constants."""
    limits = filter(None, (_AT_MOST.fullmatch(fact.text) for fact in launch.facts))
    found: dict[str, tuple[float, float]] = {limit[1]: (1, int(limit[2])) for limit in limits}
    # A library has callers out of sight.
    if is_program(launch.document):
        given = launch.hints.values
        found |= {name: (min(given[name]), max(given[name])) for name in launch.hints.closed if name in given}
    return found


def _is_trial(launch: Launch, home: str) -> bool:
    """A test's sizes say nothing about those of a library's users."""
    paths = {node.document.path for node in (launch.node, *launch.via)}
    return not is_trial(home) and any(map(is_trial, paths))


def _passed(launch: Launch, position: int, count: int) -> Argument | None:
    return launch.arguments[position] if launch.arguments and len(launch.arguments) == count else None


def _span(value: Value, unknown: int, known: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """The formula at the ends of its variables' ranges, which finds caps such as `min(n, 1024)`."""
    if len(value.variables) > _MOST_VARIABLES or re.search("[%&^]|[=!]=", value.text):
        return 0, _ANY
    lows = (0, 1) if " if " in value.text else (1,)  # a flag
    ends = [
        known.get(name) or (*lows, size if (size := by_name(name)) < EXTENT else max(size, unknown))
        for name in value.variables
    ]
    corners = (dict(zip(value.variables, corner, strict=True)) for corner in product(*ends))
    try:
        found = [abs(evaluate(value.text, corner)) for corner in corners]
    except ValueError:
        return 0, _ANY
    return min(found), max(found)
