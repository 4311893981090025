"""What code may have beyond a pattern: some of it in every match, and more in a lenient one."""

from collections.abc import Callable, Sequence

from kernpatch.pattern.forms import Shape
from kernpatch.pattern.holes import PLACEHOLDER
from kernpatch.pattern.statements import BLOCKS
from kernpatch.pattern.view import core, parts_of
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

DECLARATORS = frozenset(
    f"{word}_declarator" for word in ("init", "pointer", "reference", "array", "function", "parenthesized")
)
MODIFIERS = word_set(
    """storage_class_specifier launch_bounds attribute_specifier attribute_declaration attribute_macro __global__
    __device__ __host__ __forceinline__ __noinline__ visibility_modifier function_modifiers Decorator"""
)
_DEFINITIONS = word_set(
    """function_definition function_item struct_item enum_item trait_item const_item static_item type_item mod_item
    FunctionDef ClassDef"""
)
_OPTIONAL = MODIFIERS | word_set(
    """type_qualifier __shared__ __constant__ mutable_specifier type_parameters where_clause else_clause noexcept
    virtual_specifier Asynchronous AsName"""
)
_OPTIONAL_ROLES = ("return_type", "returns", "orelse")


def may_omit(shape: Shape, modifier: Node) -> bool:
    """A pattern for a definition need not name `static`, `pub` or decorators."""
    if modifier.parent is None or modifier.parent.kind not in _DEFINITIONS:
        return False
    return core(modifier).text != shape.key and shape.kind != modifier.kind


def takes_declarator(hole: Shape, declarator: Node, lenient: bool) -> bool:
    """Whether a hole may stand for more than a name. `float *p` is no `float $V`, but it is a `$T $V`."""
    if lenient and declarator.kind in ("init_declarator", "array_declarator"):
        return True
    owner = hole.node.parent
    if owner is not None and owner.kind == "init_declarator":
        owner = owner.parent
    if owner is None or not (hole.node.role == "declarator" or owner.kind in DECLARATORS):
        return True
    written = owner.field("type")
    return declarator.kind != "init_declarator" and bool(written and PLACEHOLDER.fullmatch(written.text))


def trimmed(shape: Shape, node: Node, fits: Callable[[Shape, Node], bool]) -> Sequence[Node]:
    """The parts of `node`, without the optional ones and the other items that `shape` says nothing about."""
    if node.kind in BLOCKS:
        return parts_of(node)
    roles = {part.node.role for part in shape.parts}
    kept: list[Node] = []
    for part in parts_of(node):
        annotates = node.kind == "let_declaration" and part.role == "type"
        if (annotates or part.role in _OPTIONAL_ROLES) and part.role not in roles:
            kept = kept[:-1] if kept and kept[-1].kind in (":", "->") else kept
        elif part.kind not in _OPTIONAL or any(_names(own, part, fits) for own in shape.parts):
            kept.append(part)
    role = "names" if node.kind in ("Import", "ImportFrom") else "declarator"
    items = [part for part in kept if part.role == role]
    if items and not any(part.key in (",", "(") or (part.hole and part.hole.many) for part in shape.parts):
        wanted = shape.parts[-1 - (shape.parts[-1].key == ";")]
        chosen = next((item for item in items if fits(wanted, item)), items[0])
        others = {*items, *(part for part in kept if part.kind in (",", "(", ")"))} - {chosen}
        if len(items) > 1 or role == "names":
            return [part for part in kept if part not in others]
    return kept


def in_pattern_order(call: Shape, parts: Sequence[Node]) -> Sequence[Node]:
    """The parts of a Python call, with its keyword arguments where the pattern has them."""
    wanted = [shape for shape in call.parts[2:-1] if shape.key != ","]
    places = {
        s.parts[0].key: i for i, s in enumerate(wanted) if s.parts and s.parts[0].node.role == "keyword"
    }
    rest = max(
        (i for i, s in enumerate(wanted) if s.hole or s.node.text.startswith("**")), default=len(wanted)
    )

    def place(argument: Node) -> int:
        keyword = argument.field("keyword")
        return places.get(keyword.text, rest) if keyword else rest if argument.text.startswith("**") else -1

    ordered = iter(sorted((part for part in parts if part.kind == "Arg"), key=place))
    return [next(ordered) if part.kind == "Arg" else part for part in parts]


def _names(shape: Shape, part: Node, fits: Callable[[Shape, Node], bool]) -> bool:
    return shape.hole is None and (
        fits(shape, part) or (shape.kind == part.kind and part.kind != "Decorator")
    )
