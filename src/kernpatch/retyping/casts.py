"""How conversions are written, and taken away."""

import re

from kernpatch.analysis.ctype import BFLOAT16, FLOAT, HALF, CType
from kernpatch.analysis.expressions import arguments, is_primary
from kernpatch.retyping.splice import Splice
from kernpatch.syntax.node import Node

_INTRINSICS = {
    (HALF, FLOAT): "__half2float",
    (BFLOAT16, FLOAT): "__bfloat162float",
    (FLOAT, HALF): "__float2half",
    (FLOAT, BFLOAT16): "__float2bfloat16",
}
TO_FLOAT = re.compile(r"__(half|bfloat16)2float")
TO_HALF = re.compile(r"__(float|double)2(half|bfloat16)(_rn)?")
_LOOSE = (
    *("init_declarator", "initializer_list", "parenthesized_expression"),
    *("return_statement", "condition_clause"),
)


def cast(node: Node, old: CType, new: CType, splice: Splice) -> None:
    """Convert `node` from `old` to `new`. Half types use intrinsics, which no build flag turns off."""
    if (old, FLOAT) in _INTRINSICS and new != FLOAT:
        cast(node, old, FLOAT, splice)
        old = FLOAT
    name = _INTRINSICS.get((FLOAT if old.is_builtin else old, new))
    if name is None and _may_be_c(node):
        c_cast(node, new.name, splice)
    else:
        splice.wrap(node, f"{name or f'static_cast<{new.name}>'}(", ")")


def c_cast(node: Node, name: str, splice: Splice) -> None:
    splice.wrap(node, *((f"({name})", "") if is_primary(node) else (f"({name})(", ")")))


def _may_be_c(node: Node) -> bool:
    return node.document.path.endswith((".c", ".h")) and not node.document.on_device(node.start)


def operand(conversion: Node) -> Node | None:
    """The `x` of `(T)x`, `T(x)`, `T{x}` and `f(x)`."""
    value = conversion.field("value")
    given = arguments(conversion) if value is None else [value]
    if value is not None and value.kind == "initializer_list":
        given = value.children
    return given[0] if len(given) == 1 else None


def _stands_alone(node: Node) -> bool:
    """Whether any operator may take the place of `node` without parentheses."""
    parent = node.parent
    if parent is None or parent.kind != "argument_list":
        return parent is not None and (
            parent.kind in _LOOSE or (node.role == "right" and parent.kind == "assignment_expression")
        )
    # A conversion or `__hadd` around it may lose its own parentheses.
    return len(parent.children) > 1 and not (parent.parent and parent.parent.text.startswith("__h"))


def unwrap(conversion: Node, splice: Splice) -> None:
    """Remove a conversion and keep its operand, with comments."""
    inner = operand(conversion)
    if inner is None:
        return
    if conversion.kind == "cast_expression":
        splice.replace_span(
            conversion.start,
            inner.start,
            " " if inner.text[:1] in "+-" and not _stands_alone(conversion) else "",
        )
        return
    brackets = inner.parent.parts if inner.parent else ()
    keep = not is_primary(inner) and not _stands_alone(conversion)
    splice.replace_span(conversion.start, brackets[0].end, "(" if keep else "")
    splice.replace(brackets[-1], ")" if keep else "")


def infix(call: Node, symbol: str, splice: Splice) -> None:
    """`__hadd(a, b)` as `a + b`."""
    given = arguments(call)
    parts = given[0].parent.parts if given[0].parent else ()
    keep = not _stands_alone(call)
    splice.replace_span(call.start, parts[0].end, "(" if keep else "")
    splice.replace(next(part for part in parts if part.kind == ","), f" {symbol}")
    splice.replace(parts[-1], ")" if keep else "")
    for argument in given:
        if not is_primary(argument):
            splice.wrap(argument, "(", ")")
