"""The casts between `f32` and `f64`, which Rust never makes by itself."""

import re

from kernpatch import Document, Edit, Node
from kernpatch.analysis.rust import MethodCall, method_call
from kernpatch.analysis.rust_floats import Floats, inputs, is_arithmetic, suffix
from kernpatch.retyping.splice import Splice

_TIGHT = (
    *("identifier", "call_expression", "index_expression", "field_expression", "parenthesized_expression"),
    *("unary_expression", "scoped_identifier", "type_cast_expression", "try_expression"),
)
_LOOSE = (
    *("arguments", "let_declaration", "block", "return_expression", "assignment_expression", "token_tree"),
    *("compound_assignment_expr", "tuple_expression", "array_expression", "field_initializer", "match_arm"),
    *("closure_expression", "parenthesized_expression", "expression_statement"),
    *("break_expression", "match_expression"),
)


class Casts:
    def __init__(self, document: Document, floats: Floats) -> None:
        self.floats = floats
        self.splice = Splice(document)
        self.results: set[Node] = set()  # expressions that are f64 now; cast back unless `widen` takes them
        self._operands: list[Node] = []

    def iterator(self, called: MethodCall) -> None:
        """Make a `.sum()` or `.product()` add up in f64."""
        call, receiver, name, *_ = called
        convert = {True: "|&v| f64::from(v)", False: "f64::from", None: "|v| f64::from(v.to_owned())"}
        gap = call.document.text(receiver.end, name.start)  # keeps a chain with one call a line in shape
        gap = gap if gap.strip() == "." else "."
        text = f"map({convert[self.floats.yields_references(receiver)]}){gap}{name.text}::<f64>"
        self.splice.replace_span(name.start, call.children[0].end, text)
        self.results.add(call)

    def collection(self, name: Node, *, vector: bool) -> None:
        each = ".map(|v| v as f32)"
        self.splice.wrap(name, "", f".into_iter(){each}.collect::<Vec<f32>>()" if vector else each)

    def widen(self, value: Node, *, typed: bool = True) -> None:
        """Make `value` an f64: arithmetic on widened values stays wide, and its other operands are cast."""
        holders = {outer for node in value.walk() if node in self.results for outer in node.ancestors()}
        stack = [value]
        while stack:
            node = stack.pop()
            if node in self.results:
                self.results.remove(node)
            elif node.kind in ("float_literal", "integer_literal"):
                if suffix(node) or not typed:
                    digits = node.text.removesuffix("f32")
                    self.splice.replace(node, f"{digits}0f64" if digits.endswith(".") else f"{digits}f64")
            elif re.fullmatch(r"f32::(NEG_)?INFINITY", node.text[:20]):
                self.splice.replace(node, node.text.replace("f32", "f64"))
            elif (node in holders or node.kind == "unary_expression") and (below := inputs(node)):
                if node.kind == "call_expression" and method_call(node) is None:
                    self.splice.replace_span(node.start, node.start + len("f32"), "f64")
                stack += below
            else:
                self._operands.append(node)

    def edits(self) -> list[Edit]:
        for node in self.results:
            parent = node.parent
            if parent and parent.kind == "shorthand_field_initializer":
                self.splice.wrap(node, f"{node.text}: ", " as f32")
            elif not (parent and parent.kind == "type_cast_expression"):
                self._cast(node, "", "", "f32")
        for node in self._operands:
            reference = self.floats.is_reference(node)
            if node.kind == "type_cast_expression" and node.children[-1].text == "f32":
                self.splice.replace(node.children[-1], "f64")
            elif node.kind not in _TIGHT:
                self._cast(node, "(", ")", "f64")
            else:
                self._cast(node, "*" if reference else "", ".to_owned()" if reference is None else "", "f64")
        return self.splice.edits()

    def _cast(self, node: Node, before: str, after: str, to: str) -> None:
        parent = node.parent
        loose = parent is None or parent.kind in _LOOSE or is_arithmetic(parent)
        loose &= not node.document.source.data[node.end :][:80].lstrip().startswith(b"<")  # not a generic
        self.splice.wrap(node, before if loose else f"({before}", f"{after} as {to}" + ("" if loose else ")"))
