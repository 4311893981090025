"""Where a value comes from: through a function's variables, and into and out of the functions that it calls."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments
from kernpatch.analysis.facts import facts, remembered
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

K = TypeVar("K", bound=Hashable)
Value = tuple["Frame", Node]
Trail = Iterable[Value | Literal[True]]

_MAX_CALL_DEPTH = 3


class Bound(NamedTuple):
    """The most that any launch gives."""

    value: float
    fixed: bool  # each launch gives a constant
    least: float = 1


class Solver(Generic[K]):
    """The least answer to "a key holds if one of its sources does", with cycles and without recursion.

    `sources(key)` yields other keys, or True if the key holds in itself. It is called once for each key.
    """

    def __init__(self, sources: Callable[[K], Iterable[K | Literal[True]]]) -> None:
        self._sources = sources
        self._holding: set[K] = set()
        self._cycles: dict[K, K] = {}  # the keys that do not hold, each with the first of its cycle

    def holds(self, key: K) -> bool:
        if key not in self._holding and key not in self._cycles:
            self._search(key)
        return key in self._holding

    def in_one_cycle(self, first: K, second: K) -> bool:
        """Whether each leads to the other, where neither holds."""
        return not (self.holds(first) or self.holds(second)) and self._cycles[first] is self._cycles[second]

    def _search(self, start: K) -> None:
        """Gabow's search for strong components. Every key that is still open leads to the current one."""
        opened, roots = {start: 0}, [0]
        path = [(start, iter(self._sources(start)))]
        while path:
            key, rest = path[-1]
            for source in rest:
                if source is True or source in self._holding:
                    self._holding.update(opened)
                    return
                if source in opened:
                    while roots[-1] > opened[source]:
                        roots.pop()
                elif source not in self._cycles:
                    roots.append(opened.setdefault(source, len(opened)))
                    path.append((source, iter(self._sources(source))))
                    break
            else:
                path.pop()
                if roots[-1] == opened[key]:
                    for _ in range(len(opened) - roots.pop()):
                        self._cycles[opened.popitem()[0]] = key


def reachable(starts: Iterable[K], graph: Mapping[K, Iterable[K]]) -> dict[K, K]:
    """`starts` and all that `graph` leads to, each with the start that is nearest."""
    found = {start: start for start in starts}
    queue = list(found)
    for key in queue:
        for other in graph.get(key, ()):
            if other not in found:
                found[other] = found[key]
                queue.append(other)
    return found


class Frame:
    """A function as one call reaches it, so that its parameters stand for that call's arguments."""

    def __init__(
        self, project: Project, function: Function, caller: "Frame | None" = None, call: Node | None = None
    ) -> None:
        self.project, self.function, self.caller, self.call = project, function, caller, call
        self.types = facts(project, function)
        # A `LaunchSizes`, if launches count. Set it before any question about sizes.
        self.launched: Callable[[str], Bound | None] = caller.launched if caller else lambda name: None
        self._entered: dict[Node, Frame | None] = {}
        self._chain: tuple[Function, ...] = (function, *(caller._chain if caller else ()))
        self._solvers: dict[object, Solver[Any]] = caller._solvers if caller else {}

    def enter(self, call: Node) -> "Frame | None":
        """The frame of the device function that `call` reaches, if that is exactly one."""
        if call not in self._entered:
            target = (
                _target(self.project, self.function, call) if len(self._chain) <= _MAX_CALL_DEPTH else None
            )
            fresh = target is not None and target not in self._chain
            self._entered[call] = Frame(self.project, target, self, call) if target and fresh else None
        return self._entered[call]

    def argument(self, variable: Variable) -> Value | None:
        """What the call passes for a parameter."""
        if self.caller and self.call:
            for parameter, given in zip(self.function.parameters, arguments(self.call), strict=False):
                if parameter is variable.declaration:
                    return self.caller, given
        return None

    def results(self) -> list[Value]:
        """The values that the function returns."""
        return [(self, value) for value in _returned(self.project, self.function)]

    def traces(self, node: Node, step: Callable[["Frame", Node], Trail]) -> bool:
        """Whether `step`, which leads from a value to its sources, comes to True. Answers are kept."""
        if step not in self._solvers:
            self._solvers[step] = Solver(lambda value: _merged(step(*value)))
        return self._solvers[step].holds(self._key(node))

    def _key(self, node: Node) -> Value:
        """All mentions of a variable are one value."""
        variable = self.types.scopes.variable(node)
        return self, variable.node if variable else node


def _merged(trail: Trail) -> Iterator[Value | Literal[True]]:
    return (source if source is True else source[0]._key(source[1]) for source in trail)


@remembered
def _target(project: Project, function: Function, call: Node) -> Function | None:
    types = facts(project, function)
    if types.scopes.variable(call.field("function") or call):
        return None
    found = [f.function for f in types.symbols.callees(call) if f.function]
    return found[0] if len(found) == 1 and found[0].space in ("device", "both") else None


@remembered
def _returned(project: Project, function: Function) -> Sequence[Node]:
    own = (s for s in function.body.find("return_statement") if not s.enclosing("lambda_expression"))
    return [statement.children[0] for statement in own if statement.children]
