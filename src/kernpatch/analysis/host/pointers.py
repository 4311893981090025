"""Whether C++ code writes through a pointer, followed into variables and into the functions that it is passed to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from kernpatch.analysis.expressions import named_cast, operator
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.cuda import declarators, declared_name, function_name, outside_casts
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.writes import macros_naming
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_CONST_POINTEE = re.compile(r"[^*]*\bconst\b[^*]*\*")
_COPIES = re.compile(r"(std::)?mem(cpy|move|set)|(cuda|hip)Mem(cpy|set)(Async)?|atomic[A-Z]\w*")
_READERS = frozenset(("__ldg", "__ldcs"))
_BLAS_OUTPUT = re.compile(r"cublas[A-Z]gemm(_v2)?")
_SAME_ADDRESS = frozenset(("parenthesized_expression", "conditional_expression"))
_CARRIERS = _SAME_ADDRESS | {"initializer_list", "initializer_pair", "compound_literal_expression"}
DEPTH = 12

Access = Literal["read", "write", "unknown"]
Use = Access | None  # None: only the address matters, as in a comparison


def worst(uses: Iterable[Use]) -> Use:
    found = set(uses)
    order: tuple[Access, ...] = ("write", "unknown", "read")
    return next((access for access in order if access in found), None)


def _as_const(use: Use) -> Use:
    return use and "read"


@remembered
def _identifiers(project: Project, scope: Node) -> Mapping[str, Sequence[Node]]:
    found = defaultdict(list)
    for name in scope.find("identifier"):
        found[name.text].append(name)
    return found


def outlives(project: Project, node: Node, depth: int = 0) -> bool:
    """Whether the address at `node` is returned, or stored where it lasts longer than the function."""
    while (parent := (node := outside_casts(node)).parent) is not None:
        offset = parent.kind == "binary_expression" and operator(parent) in ("+", "-")
        if node.role == "condition" or not (offset or parent.kind in _CARRIERS):
            break
        node = parent
    function = node.enclosing("function_definition")
    body = function.field("body") if function else None
    if parent is None or body is None:
        return False
    if parent.kind == "return_statement":
        return True
    if parent.kind not in ("init_declarator", "assignment_expression") or node is parent.children[0]:
        return False
    target = parent.children[0]
    name = declared_name(target) if parent.kind == "init_declarator" else None
    root = re.fullmatch(r"(\w+)(\.\w+|\[\w*\])*", name.text if name else target.text)
    uses = _identifiers(project, body).get(root[1], ()) if root else ()
    holders = (use.enclosing("declaration") for use in uses if use.role == "declarator")
    local = any(holder and not re.match(r"[^=]*(\bstatic\b|&)", holder.text) for holder in holders)
    return not local or (
        depth < 3 and any(outlives(project, use, depth + 1) for use in uses if use.start > parent.end)
    )


class Pointers:
    """One for a repository: `project.index(Pointers)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._variables: dict[Node, Use] = {}

    def of_parameter(self, parameter: Node, depth: int = 0) -> Use:
        function = parameter.enclosing("function_definition")
        body = function.field("body") if function else None
        if _CONST_POINTEE.match(parameter.text):
            return "read"
        if body is None or body.contains(parameter):
            return "unknown"
        name = declared_name(parameter)
        return self._of_variable(name, body, depth) if name else None

    def _of_variable(self, name: Node, scope: Node, depth: int) -> Use:
        if name not in self._variables:
            self._variables[name] = None  # for a use that leads back here
            text = name.text
            named = _identifiers(self.project, scope).get(text, ())
            uses = [n for n in named if n is not name and n.role != "declarator"]
            # What a macro or an unparsed stretch does with it cannot be seen.
            symbols, named_by = self.project.index(Symbols), macros_naming(self.project, scope, text)
            called = [m for use in named_by for m in symbols.macros(scope.document, use.text)]
            uses += [n for m in called if m.body for n in m.body.find("identifier") if n.text == text]
            direct = (m.body and any(n.text == text for n in m.body.find("identifier")) for m in called)
            hidden = scope.damaged or not all(direct)
            self._variables[name] = worst(
                [*(self.of(use, depth + 1) for use in uses), "unknown" if hidden else None]
            )
        return self._variables[name]

    def of(self, node: Node, depth: int = 0) -> Use:
        """What happens to the memory that the expression at `node` points to."""
        while depth < DEPTH and (parent := node.parent) is not None:
            kind, sign = parent.kind, operator(parent)
            cast = parent.parent if kind == "argument_list" else parent if kind == "cast_expression" else None
            if cast and (target := cast.field("type") if cast is parent else named_cast(cast)):
                node = cast
                if _CONST_POINTEE.match(target.text):
                    return _as_const(self.of(node, depth + 1))
            elif node.role == "condition" or kind in (
                "condition_clause",
                "unary_expression",
                "expression_statement",
            ):
                return None
            elif (
                kind in _SAME_ADDRESS
                or kind == "update_expression"
                or (kind == "binary_expression" and sign in ("+", "-"))
            ):
                node = parent
            elif kind in ("binary_expression", "sizeof_expression", "for_statement", "comma_expression"):
                return None
            elif kind in ("subscript_expression", "field_expression") or (
                kind == "pointer_expression" and sign == "*"
            ):
                return self._of_element(parent, depth)
            elif kind == "init_declarator":
                return self._of_declaration(parent, depth)
            elif kind == "assignment_expression":
                return None if node.role == "left" else self._of_assignment(parent, depth)
            elif kind == "argument_list" and parent.parent is not None:
                return self._of_argument(parent.parent, parent.children.index(node), depth)
            else:
                break
        return "unknown"

    def _of_element(self, node: Node, depth: int) -> Use:
        while node.parent and node.parent.kind in (
            "parenthesized_expression",
            "field_expression",
            "subscript_expression",
        ):
            node = node.parent
        parent = node.parent
        if parent is None:
            return "unknown"
        if parent.kind == "update_expression" or (
            parent.kind == "assignment_expression" and node.role == "left"
        ):
            return "write"
        if parent.kind == "pointer_expression":
            return (
                self.of(parent, depth + 1) if parent.text.startswith("&") else self._of_element(parent, depth)
            )
        if parent.kind == "init_declarator" and "&" in parent.children[0].text:
            return "read" if parent.parent and "const" in parent.parent.text.partition("&")[0] else "unknown"
        if parent.kind == "argument_list" and parent.parent:
            slots = self._parameters(function_name(parent.parent), parent.children.index(node), parent)
            if any("&" in slot.text and "const" not in slot.text for slot in slots):
                return "unknown"
        return "unknown" if parent.kind.startswith("gnu_asm") and "output" in parent.kind else "read"

    def _of_declaration(self, declarator: Node, depth: int) -> Use:
        declaration, name = declarator.parent, declared_name(declarator)
        if declaration is None or name is None or declaration.parent is None:
            return "unknown"
        use = self._of_variable(name, declaration.parent, depth)
        return (
            _as_const(use) if _CONST_POINTEE.match(name.document.text(declaration.start, name.start)) else use
        )

    def _of_assignment(self, assignment: Node, depth: int) -> Use:
        target, function = assignment.children[0], assignment.enclosing("function_definition")
        for name in _identifiers(self.project, function).get(target.text, ()) if function else ():
            if name.role == "declarator" and name.parent:
                holder = name.enclosing("declaration", "parameter_declaration")
                if holder and holder.kind == "declaration" and "static" not in holder.text.split():
                    const = _CONST_POINTEE.match(name.document.text(holder.start, name.start))
                    return "read" if const else self._of_variable(name, holder.parent or holder, depth)
        return "unknown"

    def _parameters(self, name: str, position: int, arguments: Node) -> list[Node]:
        """That parameter of every declaration of `name` that takes so many arguments."""
        found = []
        for mention in declarators(self.project, name):
            listed = mention.parent.field("parameters") if mention.parent else None
            slots = listed.children if listed else []
            required = sum(slot.kind == "parameter_declaration" for slot in slots)
            if required <= len(arguments.children) <= len(slots):
                found.append(slots[position])
        return found

    def _of_argument(self, call: Node, position: int, depth: int) -> Use:
        name, arguments = function_name(call), call.children[-1]
        if _COPIES.fullmatch(name):
            return "read" if position else "write"
        if _BLAS_OUTPUT.fullmatch(name):
            return "write" if position == len(arguments.children) - 2 else "read"
        if name in _READERS or name in ("printf", "assert") or "CHECK" in name:
            return "read" if name in _READERS else None
        slots = self._parameters(name, position, arguments)
        defined = [slot for slot in slots if _is_definition(slot)]
        return worst(self.of_parameter(slot, depth + 1) for slot in defined or slots) if slots else "unknown"


def _is_definition(parameter: Node) -> bool:
    holder = parameter.enclosing(
        "function_definition", "declaration", "field_declaration", "template_instantiation"
    )
    return holder is not None and holder.kind == "function_definition"
