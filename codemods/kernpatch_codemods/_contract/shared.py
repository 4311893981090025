"""Whether a kernel needs its dynamic shared memory whatever its arguments are."""

import re

from kernpatch import Function, Node
from kernpatch.analysis.dynamic_shared import DynamicShared
from kernpatch.analysis.kernels import Kernel

_MAX_CALLS = 4
_NAMES = ("identifier", "type_identifier")


def needs_shared(kernel: Kernel) -> bool:
    """Some kernels use the array only for large blocks or under a flag, and rightly get no bytes."""
    if not kernel.dynamic_shared or kernel.function is None:
        return False
    return _Walk(kernel).touches(kernel.function, set(), 0)


class _Walk:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.carriers = kernel.unit.units.project.index(DynamicShared).carriers(kernel.unit)

    def touches(self, function: Function, pointers: set[str], depth: int) -> bool:
        sites = (site for site in self.kernel.dynamic_shared if site.path == function.node.document.path)
        pointers = pointers | {s.message for s in sites if function.body.start < s.offset < function.body.end}
        uniform = {name for node in (*function.parameters, *function.template) for name in _words(node)}
        for local in function.body.find("init_declarator"):
            if _is_uniform(local.field("value"), uniform):
                uniform.update(_words(local.children[0]))
        for name in function.body.find(*_NAMES):
            callees = self._functions(name.text) if name.text in self.carriers else []
            if callees:
                if not _guarded(name, uniform) and self._all_touch(callees, None, depth):
                    return True
                continue
            shared = name.text in pointers or name.text in self.carriers
            if shared and name.role != "declarator" and self._uses(name, pointers, uniform, depth):
                return True
        return False

    def _uses(self, name: Node, pointers: set[str], uniform: set[str], depth: int) -> bool:
        """Adds to `pointers` a variable that is made to point into the array."""
        if _guarded(name, uniform):
            return False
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

    def _all_touch(self, callees: list[Function], position: int | None, depth: int) -> bool:
        def given(callee: Function) -> set[str]:
            parameters = () if position is None else callee.parameters[position : position + 1]
            return {name for node in parameters for name in _words(node.field("declarator") or node)[-1:]}

        return (
            bool(callees)
            and depth < _MAX_CALLS
            and all(self.touches(f, given(f), depth + 1) for f in callees)
        )

    def _functions(self, name: str) -> list[Function]:
        documents = (unit.document for unit in self.kernel.unit.visible if unit.holds(name))
        return [f for document in documents for f in document.functions_with(name) if f.name == name]


def _words(node: Node) -> list[str]:
    return [name.text for name in node.find(*_NAMES)]


def _is_uniform(condition: Node | None, uniform: set[str]) -> bool:
    """Whether a condition is the same for the whole launch."""
    names = _words(condition) if condition else []
    return bool(names) and all(n in uniform or n.isupper() or n in ("blockDim", "warpSize") for n in names)


def _guarded(node: Node, uniform: set[str]) -> bool:
    """Whether a condition on the launch's own arguments, or an `#if`, can keep control from `node`."""
    inner = node
    for outer in node.ancestors():
        if outer.kind == "function_definition":
            return any(outer.start < c.span[0] < node.start < c.span[1] for c in node.document.conditionals)
        if outer.kind in ("if_statement", "switch_statement", "conditional_expression"):
            if "constexpr" in (part.kind for part in outer.parts) or _is_uniform(
                outer.field("condition"), uniform
            ):
                return True
        elif outer.kind == "compound_statement":
            earlier = (s for s in outer.children if s.kind == "if_statement" and s.start < inner.start)
            if any(_works_and_returns(s) and _is_uniform(s.field("condition"), uniform) for s in earlier):
                return True
        inner = outer
    return False


def _works_and_returns(statement: Node) -> bool:
    """Whether this `if` is another way to do the kernel's job, rather than a check for nothing to do."""
    body = statement.field("consequence")
    return body is not None and re.search(r";.*\breturn\b", body.text, re.DOTALL) is not None
