"""Small questions about the shape of C++ expressions."""

from kernpatch.analysis.ctype import FLOAT, literal_type
from kernpatch.preprocess.arguments import in_macro_argument as in_macro_argument
from kernpatch.syntax.node import Node

_NAMED_CASTS = ("static_cast", "reinterpret_cast", "const_cast", "dynamic_cast")
_TIGHT = (
    *("identifier", "qualified_identifier", "number_literal", "call_expression", "subscript_expression"),
    *("field_expression", "parenthesized_expression"),
)


def bare(node: Node) -> Node:
    """`node` without the parentheses around it."""
    while node.kind == "parenthesized_expression" and len(node.children) == 1:
        node = node.children[0]
    return node


def is_primary(node: Node) -> bool:
    """Whether a cast or an operator can stand next to `node` without parentheses."""
    return node.kind in _TIGHT


def operator(node: Node) -> str:
    """The operator of a unary, binary, update, member or assignment expression, or ""."""
    found = node.field("operator")
    return found.text if found else ""


def arguments(call: Node) -> list[Node]:
    found = call.field("arguments")
    return found.children if found else []


def argument_position(node: Node) -> tuple[Node, int] | None:
    """The call that `node` is an argument of, and which."""
    listed = node.parent
    call = listed.parent if listed and listed.kind == "argument_list" else None
    if listed is None or call is None or call.kind != "call_expression":
        return None
    return call, listed.children.index(node)


def cast_operand(cast: Node) -> Node | None:
    """The `x` of `(T)x`, `T(x)` and `static_cast<T>(x)`."""
    return cast.field("value") or next(iter(arguments(cast)), None)


def indices(subscript: Node) -> list[Node]:
    found = subscript.field("indices")
    return found.children if found else []


def last_name(node: Node | None) -> Node | None:
    """The `f` in `f`, `ns::f<T>` and `x.f`."""
    while node is not None and node.kind not in ("identifier", "field_identifier", "type_identifier"):
        if node.kind in ("dependent_name", "dependent_type"):
            node = node.children[0] if node.children else None
        else:
            node = node.field("name") or node.field("field")
    return node


def callee(call: Node) -> str:
    """The unqualified name that `call` calls, or ""."""
    name = last_name(call.field("function"))
    return name.text if name else ""


def full_name(call: Node) -> str:
    """What `call` calls as it is written, up to any template arguments."""
    return getattr(call.field("function"), "text", "").partition("<")[0]


def template_arguments(name: Node | None) -> list[Node]:
    """The arguments written after `name`, which is a result of `last_name`."""
    parent = name.parent if name else None
    found = parent.field("arguments") if parent and parent.kind.startswith("template_") else None
    return found.children if found else []


def named_cast(call: Node) -> Node | None:
    """The `T` of `static_cast<T>(x)` and its kin."""
    name = last_name(call.field("function"))
    written = template_arguments(name) if name and name.text in _NAMED_CASTS else []
    return written[0] if written else None


def factors(product: Node) -> list[Node]:
    """The factors of `a * b * c`, from the left."""
    return _chain(product, ("*",))


def terms(total: Node) -> list[Node]:
    """The terms of `a + b - c`, from the left."""
    return _chain(total, ("+", "-"))


def _chain(node: Node, operators: tuple[str, ...]) -> list[Node]:
    found = []
    while node.kind == "binary_expression" and operator(node) in operators:
        node, *_, right = node.children
        found.append(right)
    return [node, *reversed(found)]


def float_literal(node: Node) -> Node | None:
    """The literal in `1.5f`, `-1.5f` and `(1.5f)`."""
    node = bare(node)
    while node.kind == "unary_expression" and operator(node) in "+-" and node.children:
        node = bare(node.children[0])
    return node if node.kind == "number_literal" and literal_type(node.text) == FLOAT else None
