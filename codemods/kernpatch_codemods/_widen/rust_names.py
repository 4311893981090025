"""The bindings of a Rust function, and what little must be known of their types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernpatch import Function, Node
from kernpatch.analysis.expressions import arguments, bare, operator

# Methods of floats that take and return the receiver's type.
FLOAT_METHODS = re.compile(
    r"abs|sqrt|cbrt|exp|exp2|exp_m1|ln|ln_1p|log2|log10|max|min|clamp|mul_add|powf|powi|recip|hypot|copysign"
    r"|a?(sin|cos|tan)h?|floor|ceil|round|trunc|signum"
)
_SAME_ITEMS = re.compile(r"rev|skip|take|step_by|filter|skip_while|take_while")
_SAME_SCALARS = re.compile(
    r"(into_|par_)?iter(_mut)?|copied|cloned|clone|enumerate|chunks\w*|windows|to_vec|zip"
)
_CONTAINER = re.compile(r"(&|\*const |\*|'\w+ |mut |\[|Vec<|\s)*(f32|f64)\b[^,<]*")
_SCOPES = ("block", "closure_expression", "for_expression", "match_arm", "if_expression", "while_expression")
_BINDERS = ("let_declaration", "let_condition", "for_expression", "parameter", "match_arm")
_MAX_DEPTH = 30


@dataclass(eq=False)
class Binding:
    node: Node  # the name
    holder: Node  # the `let`, `for`, parameter or closure that binds it
    uses: list[Node] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Whether the name is the whole pattern."""
        return self.node.parent is self.holder

    def written(self, role: str) -> Node | None:
        """Its own "type" or "value", also as one name of a tuple: `let (mut a, mut b) = (0.0, 1.0)`."""
        whole, item = self.holder.field(role), self.node
        if whole is None or self.is_whole:
            return whole
        if item.parent and item.parent.kind == "mut_pattern":
            item = item.parent
        pattern = item.parent
        if pattern is None or pattern.parent is not self.holder or pattern.kind != "tuple_pattern":
            return None
        fits = whole.kind in ("tuple_expression", "tuple_type") and ".." not in pattern.text
        return dict(zip(pattern.children, whole.children, strict=False)).get(item) if fits else None


def method(call: Node) -> tuple[Node, Node] | None:
    """The receiver and the name of a method call."""
    function = call.field("function") if call.kind == "call_expression" else None
    if function is not None and function.kind == "generic_function":
        function = function.field("function")
    if function is None or function.kind != "field_expression":
        return None
    receiver, name = function.field("value"), function.field("field")
    return (receiver, name) if receiver and name else None


def suffix(literal: Node) -> str | None:
    is_number = literal.kind in ("float_literal", "integer_literal") and not literal.text.startswith("0x")
    return literal.text[-3:] if is_number and literal.text.endswith(("f32", "f64")) else None


class Names:
    def __init__(self, function: Function) -> None:
        self.bindings: list[Binding] = []
        self.resolved: dict[Node, Binding] = {}
        scopes: list[dict[str, Binding]] = [{}]
        stack: list[tuple[str, Node]] = [
            ("visit", n) for n in (function.body, *reversed(function.parameters))
        ]
        while stack:
            action, node = stack.pop()
            if action == "leave":
                scopes.pop()
            elif action == "bind":
                self._bind(node, scopes[-1])
            elif node.kind == "identifier":
                found = next((scope[node.text] for scope in reversed(scopes) if node.text in scope), None)
                if (
                    found
                    and not (node.parent and node.parent.kind == "scoped_identifier")
                    and node.role != "macro"
                ):
                    found.uses.append(node)
                    self.resolved[node] = found
            elif node.kind != "function_item":
                if node.kind in _SCOPES:
                    scopes.append({})
                    stack.append(("leave", node))
                stack += reversed(_order(node))

    def _bind(self, pattern: Node, scope: dict[str, Binding]) -> None:
        for name in pattern.find("identifier", "shorthand_field_identifier"):
            if pattern.parent and name.role != "type":
                scope[name.text] = Binding(name, pattern.parent)
                self.bindings.append(scope[name.text])

    def scalar(self, node: Node | None, depth: int = 0) -> str | None:
        """Whether the floats in a value, a collection or an iterator are "f32" or "f64", if that is shown."""
        stack, found = [node] if node and depth < _MAX_DEPTH else [], set()
        while stack:
            node = stack.pop()
            called = method(node)
            if called and (FLOAT_METHODS.fullmatch(name := called[1].text) or _SAME_ITEMS.fullmatch(name)):
                stack.append(called[0])
            elif called and _SAME_SCALARS.fullmatch(called[1].text):
                others = node.children[-1].children if called[1].text == "zip" else []
                both = {self.scalar(side, depth + 1) for side in (called[0], *others)}
                found.add(both.pop() if len(both) == 1 else None)
            elif node.kind in (
                "binary_expression",
                "unary_expression",
                "parenthesized_expression",
                "reference_expression",
            ):
                stack += node.children
            elif node.kind == "index_expression":
                stack.append(node.children[0])
            else:
                found.add(self._leaf(node, depth))
        found.discard(None)
        return found.pop() if len(found) == 1 else None

    def _leaf(self, node: Node, depth: int) -> str | None:
        binding = self.resolved.get(node)
        written = (binding.written("type") or binding.holder.field("type")) if binding else node.field("type")
        if written is not None:
            container = _CONTAINER.fullmatch(written.text)
            return container[2] if container else None
        if binding:
            source = binding.written("value") or binding.holder.field("value") or _mapped(binding)
            pattern = binding.node.parent
            first = pattern and pattern.kind == "tuple_pattern" and pattern.children[0] is binding.node
            return None if first and source and "enumerate" in source.text else self.scalar(source, depth + 1)
        if named := re.match(r"(?:std::|core::)?(f32|f64)::(?!from_str)", node.text[:24]):
            return named[1]
        if node.kind == "call_expression" and (named := re.search(r"\bto_(f32|f64)$", node.children[0].text)):
            return named[1]
        if (called := method(node)) and called[1].text in ("sum", "product"):
            return next((t for t in ("f32", "f64") if node.children[0].text.endswith(f"<{t}>")), None)
        if called and called[1].text == "fold" and arguments(node):
            return self.scalar(arguments(node)[0], depth + 1)
        return suffix(first) if (first := repeated(node) or node) else None

    def is_reference(self, node: Node) -> bool | None:
        """Whether a float operand is a `&f32`; None if that is not shown."""
        node = bare(node)
        if called := method(node):
            return (
                False
                if FLOAT_METHODS.fullmatch(called[1].text) or called[1].text in ("sum", "fold")
                else None
            )
        binding = self.resolved.get(node)
        if binding is None:
            return None if node.kind in ("try_expression", "reference_expression") else False
        holder, value = binding.holder, binding.holder.field("value")
        if binding.node.parent and binding.node.parent.kind == "reference_pattern":
            return False
        if binding.is_whole and (written := holder.field("type")):
            return written.text.startswith("&")
        if binding.is_whole and value and holder.kind == "for_expression":
            return self.yields_references(value)
        plain = binding.is_whole and value and holder.kind == "let_declaration" and value not in self.resolved
        return self.is_reference(value) if plain and value else None

    def yields_references(self, iterator: Node) -> bool | None:
        while (called := method(iterator)) and _SAME_ITEMS.fullmatch(called[1].text):
            iterator = called[0]
        if called is None:
            binding = self.resolved.get(iterator)
            written = binding.holder.field("type") if binding and binding.is_whole else None
            return True if (written or iterator).text.startswith("&") else None
        closure = next(iter(iterator.children[-1].children), None) if called[1].text == "map" else None
        if closure is not None and (body := closure.field("body")) and body.kind != "block":
            return self.is_reference(body)
        return {"iter": True, "par_iter": True, "copied": False, "cloned": False}.get(called[1].text)


def _mapped(binding: Binding) -> Node | None:
    """The iterator whose items a closure's parameter takes."""
    closure = binding.holder.parent if binding.holder.kind == "closure_parameters" else None
    call = closure.parent.parent if closure and closure.parent else None
    called = method(call) if call else None
    return called[0] if called and called[1].text in ("map", "for_each") else None


def inputs(node: Node) -> list[Node] | None:
    """The operands of arithmetic or of a float function, which have its type. None for anything else."""
    called = method(node)
    if is_arithmetic(node) or node.kind == "parenthesized_expression":
        return node.children
    if node.kind == "unary_expression" and node.parts[0].text == "-":
        return node.children
    if called and FLOAT_METHODS.fullmatch(called[1].text):
        return [called[0], *(arguments(node) if called[1].text != "powi" else ())]
    name = node.children[0].text[:20] if node.kind == "call_expression" else ""
    if name.startswith("f32::") and FLOAT_METHODS.fullmatch(name[5:]):
        return arguments(node)[: 1 if name == "f32::powi" else None]
    return None


def terms(value: Node) -> Iterator[Node]:
    """What `value` is computed from, through arithmetic and float functions."""
    stack = [value]
    while stack:
        node = stack.pop()
        below = inputs(node)
        if below is None:
            yield node
        stack += below or ()


def repeated(value: Node | None) -> Node | None:
    """The `x` of `[x; n]` and `vec![x; n]`."""
    if value is None or value.kind not in ("macro_invocation", "array_expression", "token_tree"):
        return None
    if not re.match(r"(vec!\s*)?\[[^;,]*;", value.text[:80]):
        return None
    inner = value.children[-1] if value.kind == "macro_invocation" else value
    while inner.kind in ("token_tree", "array_expression", "expression_statement") and inner.children:
        inner = inner.children[0]
    return repeated(inner) or inner


def _order(node: Node) -> list[tuple[str, Node]]:
    """The children of `node` as they take effect: a pattern binds after its value and before its body."""
    if node.kind == "closure_parameters":
        return [("visit" if child.kind == "parameter" else "bind", child) for child in node.children]
    pattern = node.field("pattern") if node.kind in _BINDERS else None
    if pattern is None:
        return [("visit", child) for child in node.children]
    later = [child for child in node.children if child.role == "body" or node.kind == "match_arm"]
    guard = pattern.field("condition")
    return [
        *(("visit", child) for child in node.children if child is not pattern and child not in later),
        ("bind", pattern.children[0] if guard else pattern),
        *(("visit", child) for child in (guard, *later) if child and child is not pattern),
    ]


def is_arithmetic(node: Node) -> bool:
    return node.kind == "binary_expression" and operator(node) in ("+", "-", "*", "/")
