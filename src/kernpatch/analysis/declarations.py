"""What a C++ declaration declares."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from kernpatch.syntax.node import Node

PARAMETERS = ("parameter_declaration", "optional_parameter_declaration", "variadic_parameter_declaration")
_NAMES = ("identifier", "field_identifier", "type_identifier", "primitive_type")
_SPECIFIERS = ("type_qualifier", "storage_class_specifier")

# "update" is `+=` or `++`; "address" is `&x`; "unevaluated" is inside sizeof or decltype.
Access = Literal["read", "write", "update", "address", "unevaluated"]


class Variable(Struct, eq=False):
    """One declared name: a local, a parameter, a field, a global or a typedef."""

    name: str
    node: Node  # the name
    declaration: Node  # shared by `float a, b;`
    declarator: Node  # this name's part of the declaration, with its initialiser
    value: Node | None = None  # an expression, an `initializer_list` or an `argument_list`
    pointers: int = 0
    reference: bool = False
    dimensions: tuple[Node | None, ...] = ()  # array sizes; None for `[]`
    signature: Node | None = None  # the parameter list, if it reads as a function
    uses: list["Use"] = []  # in source order; filled by `Scopes`
    twins: list["Variable"] = []  # itself, and its namesakes in other `#if` arms

    @property
    def type_node(self) -> Node | None:
        return self.declaration.field("type")

    @property
    def specifiers(self) -> set[str]:
        """`const`, `static`, `extern`, `__shared__` and the like."""
        return {part.text for part in self.declaration.parts if part.kind in _SPECIFIERS or not part.named}

    @property
    def is_parameter(self) -> bool:
        return self.declaration.kind in PARAMETERS

    @property
    def is_shared(self) -> bool:
        return "__shared__" in self.specifiers

    @property
    def is_mutable_reference(self) -> bool:
        return self.reference and "const" not in self.specifiers

    @property
    def depth(self) -> int:
        """How many subscripts or `*` lead to an element."""
        return self.pointers + len(self.dimensions)

    def __repr__(self) -> str:
        return f"<variable {self.name} line {self.node.line}>"


class Use(Struct, frozen=True, eq=False):
    """One mention of a variable."""

    variable: Variable
    node: Node  # the name
    place: Node  # the name with the subscripts, `*` and members that follow it: `a[i].x`
    access: Access  # what is done to `place`
    depth: int  # how many subscripts and `*` were applied to the name itself
    member: bool  # whether `place` goes on into a member

    @property
    def assignment(self) -> Node | None:
        """The assignment or `++` that changes `place`."""
        return self.place.parent if self.access in ("write", "update") else None


def declared(declaration: Node) -> list[Variable]:
    """The names that a declaration, parameter, field, typedef or range-for declares."""
    found = []
    for declarator in declaration.fields("declarator"):
        found += _unwrap(declaration, declarator)
    if len(found) == 1 and found[0].value is None:
        found[0].value = declaration.field("default_value") or declaration.field("value")
    return found


def without_void(parameters: Iterable[Node]) -> list[Node]:
    """`f(void)` has none."""
    return [parameter for parameter in parameters if parameter.text != "void"]


def _unwrap(declaration: Node, declarator: Node) -> list[Variable]:
    pointers, reference, signature = 0, False, None
    dimensions: list[Node | None] = []
    node: Node | None = declarator
    while node is not None and node.kind not in (*_NAMES, "structured_binding_declarator"):
        if node.kind == "pointer_declarator":
            pointers += 1
        elif node.kind == "reference_declarator":
            reference = True
        elif node.kind == "array_declarator":
            dimensions.insert(0, node.field("size"))
        elif node.kind == "function_declarator":
            signature = node.field("parameters")
        elif not node.kind.endswith("declarator"):
            node = node.field("name")  # `ns::name`, `name<T>`
            continue
        inner = (child for child in node.children if child.kind.endswith(("declarator", "identifier")))
        node = node.field("declarator") or next(inner, None)
    if node is None:
        return []
    if node.kind == "structured_binding_declarator":
        return [Variable(name.text, name, declaration, declarator) for name in node.children]
    value = declarator.field("value")
    shape = (pointers, reference, tuple(dimensions), signature)
    return [Variable(node.text, node, declaration, declarator, value, *shape)]
