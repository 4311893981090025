"""Whether a kernel needs its dynamic shared memory whatever its arguments are."""

from collections.abc import Sequence

from kernpatch.analysis.arms import is_conditional_within
from kernpatch.analysis.control import Exit, Guard, exits, guards
from kernpatch.analysis.dynamic_shared import DynamicShared
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.kernels import Kernel
from kernpatch.analysis.macros import Unit
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_CALLS = 4
_NAMES = ("identifier", "type_identifier")


def needs_shared(kernel: Kernel) -> bool:
    """Some kernels use the array only for large blocks or under a flag, and rightly get no bytes."""
    return bool(kernel.dynamic_shared) and _needs_shared(kernel.unit.units.project, kernel)


@remembered
def _needs_shared(project: Project, kernel: Kernel) -> bool:
    return kernel.function is not None and _Walk(project, kernel).touches(kernel.function, set(), 0)


class _Walk:
    def __init__(self, project: Project, kernel: Kernel) -> None:
        self.project, self.kernel = project, kernel
        self.carriers = project.index(DynamicShared).carriers(kernel.unit)
        self._seen: dict[tuple[Function, frozenset[str], int], bool] = {}

    def touches(self, function: Function, pointers: set[str], depth: int) -> bool:
        key = function, frozenset(pointers), depth
        if key not in self._seen:
            self._seen[key] = self._touches(function, pointers, depth)
        return self._seen[key]

    def _touches(self, function: Function, pointers: set[str], depth: int) -> bool:
        sites = (site for site in self.kernel.dynamic_shared if site.path == function.node.document.path)
        pointers = pointers | {s.message for s in sites if function.body.start < s.offset < function.body.end}
        for name in function.body.find(*_NAMES):
            callees = self._functions(name.text) if name.text in self.carriers else []
            shared = (name.text in pointers or name.text in self.carriers) and name.role != "declarator"
            if not (callees or shared) or _guarded(self.project, function, name):
                continue
            if self._all_touch(callees, None, depth) if callees else self._uses(name, pointers, depth):
                return True
        return False

    def _uses(self, name: Node, pointers: set[str], depth: int) -> bool:
        """Adds to `pointers` a variable that is made to point into the array."""
        inner = name
        for outer in name.ancestors():
            if outer.kind == "subscript_expression" or (
                outer.kind == "pointer_expression" and outer.text[0] == "*"
            ):
                taken = outer.parent is not None and outer.parent.text.startswith("&")
                if not taken:
                    return True
            elif outer.kind in ("init_declarator", "assignment_expression"):
                pointers.update(_words(outer.children[0])[-1:])
                return False
            elif (
                outer.kind == "argument_list"
                and outer.parent
                and "_cast" not in outer.parent.children[0].text
            ):
                callees = self._functions(outer.parent.children[0].text.partition("<")[0].rpartition("::")[2])
                if not callees:  # a library's: it gets the array to use it
                    return inner is name
                return self._all_touch(callees, outer.children.index(inner), depth)
            elif outer.kind.endswith(("statement", "declaration")):
                return False
            inner = outer
        return False

    def _all_touch(self, callees: Sequence[Function], position: int | None, depth: int) -> bool:
        def given(callee: Function) -> set[str]:
            parameters = () if position is None else callee.parameters[position : position + 1]
            return {name for node in parameters for name in _words(node.field("declarator") or node)[-1:]}

        return (
            bool(callees)
            and depth < _MAX_CALLS
            and all(self.touches(f, given(f), depth + 1) for f in callees)
        )

    def _functions(self, name: str) -> Sequence[Function]:
        return _named(self.project, self.kernel.unit, name)


@remembered
def _named(project: Project, unit: Unit, name: str) -> Sequence[Function]:
    documents = (seen.document for seen in unit.visible if seen.holds(name))
    return [f for document in documents for f in document.functions_with(name) if f.name == name]


def _words(node: Node) -> list[str]:
    return [name.text for name in node.find(*_NAMES)]


def _is_uniform(condition: Node | None, uniform: set[str]) -> bool:
    """Whether a condition is the same for the whole launch."""
    names = _words(condition) if condition else []
    return bool(names) and all(n in uniform or n.isupper() or n in ("blockDim", "warpSize") for n in names)


@remembered
def _uniform(project: Project, function: Function) -> set[str]:
    """The parameters, and the locals that are made of them alone."""
    uniform = {name for node in (*function.parameters, *function.template) for name in _words(node)}
    for local in function.body.find("init_declarator"):
        if _is_uniform(local.field("value"), uniform):
            uniform.update(_words(local.children[0]))
    return uniform


def _guarded(project: Project, function: Function, node: Node) -> bool:
    """Whether a condition on the launch's own arguments, or an `#if`, can keep control from `node`."""
    return (
        any(_is_option(project, function, guard) for guard in guards(project, node))
        or any(early.skips(node) for early in _other_ways(project, function))
        or is_conditional_within(function.node, node)
    )


@remembered
def _is_option(project: Project, function: Function, guard: Guard) -> bool:
    constexpr = any(part.kind == "constexpr" for part in guard.owner.parts[:2])
    return not guard.repeats and (constexpr or _is_uniform(guard.test, _uniform(project, function)))


@remembered
def _other_ways(project: Project, function: Function) -> Sequence[Exit]:
    """The returns that end another way to do the kernel's job, rather than a check for nothing to do."""
    return [
        early
        for early in exits(project, function)
        if early.jump.kind == "return_statement"
        and any(
            _works_before(g, early.jump) and _is_option(project, function, g)
            for g in guards(project, early.jump)
        )
    ]


def _works_before(guard: Guard, jump: Node) -> bool:
    arm = guard.owner.part_at(jump.start)
    return arm is not None and ";" in jump.document.text(arm.start, jump.start)
