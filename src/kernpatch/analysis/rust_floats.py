"""Float arithmetic in Rust, and what little must be known of the types in it."""

import re
from collections.abc import Iterator

from kernpatch.analysis.expressions import arguments, bare, operator
from kernpatch.analysis.rust import Binding, Locals, MethodCall, elements, method_call
from kernpatch.syntax.node import Node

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
_MAX_DEPTH = 30


def suffix(literal: Node) -> str | None:
    is_number = literal.kind in ("float_literal", "integer_literal") and not literal.text.startswith("0x")
    return literal.text[-3:] if is_number and literal.text.endswith(("f32", "f64")) else None


class Floats(Locals):
    """A function's variables, with the float types that its code shows."""

    def scalar(self, node: Node | None, depth: int = 0) -> str | None:
        """Whether the floats in a value, a collection or an iterator are "f32" or "f64", if that is shown."""
        stack, found = [node] if node and depth < _MAX_DEPTH else [], set()
        while stack:
            node = stack.pop()
            called = method_call(node)
            if called and (FLOAT_METHODS.fullmatch(name := called.name.text) or _SAME_ITEMS.fullmatch(name)):
                stack.append(called.receiver)
            elif called and _SAME_SCALARS.fullmatch(called.name.text):
                others = called.arguments if called.name.text == "zip" else []
                both = {self.scalar(side, depth + 1) for side in (called.receiver, *others)}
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
            source = binding.written("value") or binding.holder.field("value")
            if (taken := taker(binding)) and taken.name.text in ("map", "for_each"):
                source = taken.receiver
            pattern = binding.node.parent
            first = pattern and pattern.kind == "tuple_pattern" and elements(pattern)[0] is binding.node
            return None if first and source and "enumerate" in source.text else self.scalar(source, depth + 1)
        if named := re.match(r"(?:std::|core::)?(f32|f64)::(?!from_str)", node.text[:24]):
            return named[1]
        if node.kind == "call_expression" and (named := re.search(r"\bto_(f32|f64)$", node.children[0].text)):
            return named[1]
        if (called := method_call(node)) and called.name.text in ("sum", "product"):
            return next((t for t in ("f32", "f64") if node.children[0].text.endswith(f"<{t}>")), None)
        if called and called.name.text == "fold" and arguments(node):
            return self.scalar(arguments(node)[0], depth + 1)
        return suffix(first) if (first := repeated(node) or node) else None

    def is_reference(self, node: Node) -> bool | None:
        """Whether a float operand is a `&f32`; None if that is not shown."""
        node = bare(node)
        if called := method_call(node):
            return (
                False
                if FLOAT_METHODS.fullmatch(called.name.text) or called.name.text in ("sum", "fold")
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
        while (called := method_call(iterator)) and _SAME_ITEMS.fullmatch(called.name.text):
            iterator = called.receiver
        if called is None:
            binding = self.resolved.get(iterator)
            written = binding.holder.field("type") if binding and binding.is_whole else None
            return True if (written or iterator).text.startswith("&") else None
        closure = next(iter(called.arguments), None) if called.name.text == "map" else None
        if closure is not None and (body := closure.field("body")) and body.kind != "block":
            return self.is_reference(body)
        return {"iter": True, "par_iter": True, "copied": False, "cloned": False}.get(called.name.text)


def taker(binding: Binding) -> MethodCall | None:
    """The call that is given the closure whose parameter this is."""
    listed = binding.holder.parent if binding.holder.kind == "parameter" else binding.holder
    closure = listed.parent if listed and listed.kind == "closure_parameters" else None
    return method_call(closure.parent.parent) if closure and closure.parent else None


def inputs(node: Node) -> list[Node] | None:
    """The operands of arithmetic or of a float function, which have its type. None for anything else."""
    called = method_call(node)
    if is_arithmetic(node) or node.kind == "parenthesized_expression":
        return node.children
    if node.kind == "unary_expression" and node.parts[0].text == "-":
        return node.children
    if called and FLOAT_METHODS.fullmatch(called.name.text):
        return [called.receiver, *(arguments(node) if called.name.text != "powi" else ())]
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


def is_arithmetic(node: Node) -> bool:
    return node.kind == "binary_expression" and operator(node) in ("+", "-", "*", "/")
