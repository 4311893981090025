"""What a name in Rust code means: a local variable, an import, an item or a type."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from kernpatch.analysis.scalars import RUST_SCALARS, DataType
from kernpatch.model.source import encode
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.project import Project

ASSIGNMENTS = ("assignment_expression", "compound_assignment_expr")
DIVERGING = ("bail", "panic", "unreachable", "unimplemented", "todo")  # macros

_NAMES = ("identifier", "shorthand_field_identifier")
_TESTS = ("match_pattern", "or_pattern", "let_condition")  # where a capitalised name is a constant
_SCOPES = ("block", "declaration_list", "source_file")
_APART = ("_item", "scoped_identifier", "use_declaration", "label", "lifetime")  # they use no variables
_TYPES = ("struct_item", "enum_item")
_VALUES = ("type_cast_expression", "binary_expression", "struct_expression", "unary_expression")
_BORROWS = re.compile(r"&(?:'\w+)?|\bmut\b|\s")
_BUFFER = re.compile(r"(?:\w+::)*(?:CudaSlice|CudaView|CudaViewMut|UnifiedSlice)<(?:'\w+,)?([^<>]*)>")
_ITEMS = [re.compile(rb"%s (?<!\w%s )\w+" % (word, word)) for word in (b"fn", b"const", b"struct")]
_MAX_FILES = 3  # a name that more files define is too common to follow

# Syntax


class MethodCall(NamedTuple):
    node: Node
    receiver: Node
    name: Node
    types: Node | None  # the turbofish
    arguments: list[Node]


def elements(node: Node) -> list[Node]:
    """The entries of a list of arguments, values, types or patterns. `_` is one; an attribute is not."""
    return [part for part in node.parts if part.kind == "_" or (part.named and part.kind != "attribute_item")]


def callee(call: Node) -> tuple[Node, Node | None]:
    """The `f` and the `<T>` of `f::<T>(x)`."""
    function = call.parts[0]
    generic = function.kind == "generic_function"
    return (function.parts[0], function.parts[-1]) if generic else (function, None)


def method_call(node: Node | None) -> MethodCall | None:
    if node is None or node.kind != "call_expression":
        return None
    function, types = callee(node)
    if function.kind != "field_expression":
        return None
    return MethodCall(node, function.parts[0], function.parts[-1], types, elements(node.parts[-1]))


def next_call(node: Node) -> MethodCall | None:
    """The method that is called on the value of `node`."""
    member = node.parent
    called = member and member.kind == "field_expression" and member.role == "function"
    return method_call(node.enclosing("call_expression")) if called else None


# Local variables


class Binding(Struct, eq=False):
    node: Node  # the name
    holder: Node  # the `let`, `for`, parameter, closure's parameters or arm's pattern that binds it
    reach: Span  # where it can be used, unless it is shadowed
    uses: list[Node]

    @property
    def is_whole(self) -> bool:
        """Whether the name is the whole pattern."""
        return self.node.parent is self.holder

    def written(self, role: str) -> Node | None:
        """Its own "type" or "value", also as one name of a tuple: `let (mut a, mut b) = (0.0, 1.0)`."""
        whole = self.holder.field(role) if self.holder.kind in ("let_declaration", "parameter") else None
        if whole is None or self.is_whole:
            return whole
        pattern, around = self.holder.field("pattern"), self.node.parent
        own = around if around and around.kind == "mut_pattern" else self.node
        if pattern and pattern.kind == "tuple_pattern" and whole.kind in ("tuple_expression", "tuple_type"):
            pairs = zip(elements(pattern), elements(whole), strict=False) if ".." not in pattern.text else ()
            return next((given for part, given in pairs if part is own), None)
        return None


class Locals:
    """The variables of one function, with those of its closures. Code without the text `only` is skipped."""

    def __init__(self, function: Node, only: str = "") -> None:
        self.bindings: list[Binding] = []
        self.resolved: dict[Node, Binding] = {}  # by use
        self._named: dict[str, list[Binding]] = {}
        stack, declared = function.children[::-1], set()
        data, word = function.document.source.data, encode(only)
        while stack:
            node = stack.pop()
            if node.kind == "identifier":
                if node not in declared and node.role != "macro" and (found := self.named(node.text, node)):
                    found.uses.append(node)
                    self.resolved[node] = found
            elif data.find(word, node.start, node.end) >= 0 and not node.kind.endswith(_APART):
                for pattern, reach in _patterns(node):
                    for name in filter(is_variable, pattern.find(*_NAMES)):
                        declared.add(name)
                        self.bindings.append(Binding(name, node, reach, []))
                        self._named.setdefault(name.text, []).append(self.bindings[-1])
                stack += node.children[::-1]

    def named(self, name: str, place: Node) -> Binding | None:
        """The variable that `name` would mean at `place`."""
        latest = reversed(self._named.get(name, ()))
        return next((found for found in latest if found.reach[0] <= place.start < found.reach[1]), None)

    def visible(self, place: Node) -> list[Binding]:
        return [found for name in self._named if (found := self.named(name, place))]


_locals = lru_cache(maxsize=4)(Locals)


def locals_at(node: Node, only: str = "") -> Locals:
    """The variables of the function, macro or constant that holds `node`."""
    while node.parent and node.kind != "function_item" and node.parent.kind not in _SCOPES[1:]:
        node = node.parent
    return _locals(node, only)


def declaration(name: Node) -> tuple[str | None, Node | None]:
    """The declared type and the first value of a variable."""
    found = locals_at(name, name.text).resolved.get(name) if name.kind == "identifier" else None
    declared = found.written("type") if found else None
    return declared.text if declared else None, found.written("value") if found else None


def is_reference(node: Node) -> bool | None:
    """By its form, or by how its variable is declared. None if neither shows it."""
    for _ in range(20):
        if node.kind == "reference_expression":
            return True
        if node.kind in _VALUES or node.kind.endswith("_literal"):
            return False
        declared, value = declaration(node)
        if declared or value is None:
            return declared.startswith("&") if declared else None
        node = value
    return None


def is_variable(name: Node) -> bool:
    """Whether a name in a pattern declares a variable, and is no variant, constant or part of a path."""
    around = name.parent.kind if name.parent else ""
    if name.kind not in _NAMES or name.role == "type" or around.startswith(("scoped_", "range_")):
        return False
    return name.text != "None" and not (name.text[:1].isupper() and around in _TESTS)


def _patterns(node: Node) -> list[tuple[Node, Span]]:
    """The patterns that `node` holds, each with the reach of its variables."""
    outer, scope = node.parent, None
    if outer is None:
        return []
    if node.kind == "closure_parameters":
        return [(part, (node.end, outer.end)) for part in node.children if part.kind != "parameter"]
    if node.kind == "match_pattern":  # the guard is part of it
        return [(node.parts[0], (node.parts[0].end, outer.end))]
    if node.kind == "let_declaration":
        scope = outer
    elif node.kind == "parameter":
        scope = outer.parent
    elif node.kind == "let_condition":  # it reaches the rest of the condition, but no `else`
        test = node.enclosing("if_expression", "while_expression", "match_arm")
        scope = test and (test.field("consequence") or test)
    elif node.kind == "for_expression":
        return [(pattern, (node.parts[-1].start, node.end)) for pattern in node.fields("pattern")]
    return [(pattern, (node.end, scope.end)) for pattern in node.fields("pattern")] if scope else []


# Paths and imports


def segments(path: str) -> list[str]:
    """A path without its generic arguments."""
    while "<" in path and (bare := re.sub(r"(::)?<[^<>]*>", "", path)) != path:
        path = bare
    return [part.strip() for part in path.split("::")]


def imports(document: Document) -> dict[str, dict[Node, str]]:
    """For each name that a `use` or a type's definition brings in, those declarations and their paths."""
    return document.once(_imports)


def _imports(document: Document) -> dict[str, dict[Node, str]]:
    found: dict[str, dict[Node, str]] = {}
    for node in nodes_named(document, "use", "type", "struct", "enum"):
        if node.kind == "use_declaration":
            for alias, path in _imported(node.children[-1], ""):
                found.setdefault(alias, {})[node] = path
        elif node.kind in ("type_item", *_TYPES) and (name := node.field("name")):
            target = node.field("type")
            found.setdefault(name.text, {})[node] = "::".join(segments(target.text)) if target else "self"
    return found


def meanings(path: str, place: Node, seen: tuple[Node, ...] = ()) -> list[str]:
    """`path` with its first part replaced by what that stands for at `place`. `#[cfg]` can give several."""
    first, *rest = segments(path)
    if first == "super" and rest and (module := place.enclosing("mod_item")):
        return meanings("::".join(rest), module, seen)
    declared, heads = imports(place.document).get(first, {}), []
    for node in nearest([node for node in declared if node not in seen], place) if declared else ():
        if "::" in declared[node].removeprefix("super::"):
            heads.append(declared[node])
        elif node.kind not in _TYPES:
            heads += meanings(declared[node], node, (*seen, node))
    return ["::".join([head, *rest]) for head in heads or [(first == "Self" and self_type(place)) or first]]


def resolve(path: str, place: Node) -> str:
    return meanings(path, place)[-1]


def path_to(name: Node) -> str:
    """The path that is written up to `name`, in a `use` with the parts before its braces."""
    paths = (path for outer in name.ancestors() for path in outer.fields("path") if not path.contains(name))
    return "::".join([*reversed([path.text for path in paths]), name.text])


def _imported(node: Node, prefix: str) -> Iterator[tuple[str, str]]:
    path, alias = node.field("path"), node.field("alias")
    if node.kind == "scoped_use_list":
        yield from _imported(node.children[-1], f"{prefix}{path.text}::" if path else prefix)
    elif node.kind == "use_list":
        for child in node.children:
            yield from _imported(child, prefix)
    else:
        full = (prefix + (path if path and alias else node).text).removesuffix("::self")
        yield alias.text if alias else full.rpartition("::")[2], full


# Items


def nodes_named(document: Document, *words: str) -> Iterator[Node]:
    """The smallest node around each of `words` outside comments. Nothing else is parsed."""
    offsets = (at for at in document.find_words(*words) if not document.comments_in(at, at))
    return filter(None, map(document.node_at, offsets))


def items_in(document: Document, keyword: str, name: str) -> list[Node]:
    """The items of one file that start with `keyword name`."""
    names = (document.node_at(at + len(keyword) + 1) for at in document.find_words(f"{keyword} {name}"))
    return [found.parent for found in names if found and found.parent and found.role == "name"]


def files_defining(project: Project, keyword: str, name: str) -> list[str]:
    """The files whose text has `fn name`, `const name` or `struct name`."""
    return project.index(_definitions).get(encode(f"{keyword} {name}"), [])


def _definitions(project: Project) -> dict[bytes, list[str]]:
    found: dict[bytes, list[str]] = {}
    for path in project.snapshot.paths:
        if project.snapshot.language(path) == "rust" and (data := project.snapshot.read(path)):
            for phrase in {phrase for pattern in _ITEMS for phrase in pattern.findall(data)}:
                found.setdefault(phrase, []).append(path)
    return found


def items(project: Project, keyword: str, name: str) -> list[Node]:
    """The project's items that start with `keyword name`; none if the name is a common one."""
    paths = files_defining(project, keyword, name)
    documents = filter(None, map(project.document, paths if len(paths) <= _MAX_FILES else ()))
    return [found for document in documents for found in items_in(document, keyword, name)]


def nearest(declarations: list[Node], place: Node) -> list[Node]:
    """Those of a file's `declarations` that stand in the innermost block or module around `place`."""
    scopes = {node: scope for node in declarations if (scope := node.enclosing(*_SCOPES))}
    around = (scope for scope in scopes.values() if scope.contains(place))
    innermost = min(around, key=lambda scope: scope.end - scope.start, default=None)
    return [node for node, scope in scopes.items() if scope is innermost]


def item(project: Project, keyword: str, path: str, place: Node) -> Node | None:
    """The `fn`, `const` or `struct` that `path` means at `place`: the nearest, or else the only one."""
    document, (first, *rest) = place.document, segments(path)
    # Modules are matched only by their folders, which is too loose to follow a renamed one.
    if (not rest or first[:1].isupper()) and first != "Self" and document.find_words(f"as {first}"):
        path = resolve(path, place)
    scope, name = ["", *segments(path)][-2:]
    home = self_type(place) if scope == "Self" else scope if scope[:1].isupper() else None
    found = [own for own in items_in(document, keyword, name) if owner(own) == home]
    if not home:
        found = nearest(found, place) if scope in ("", "self", "super") else []
    elif found:  # generic code may mean any of a type's several `impl`s, so the last one stands for all
        found = nearest(found, place) or nearest(found, found[-1])
    if not found:
        found = [i for i in items(project, keyword, name) if owner(i) == home and not i.enclosing("block")]
        if not home and scope not in ("", "crate", "super"):
            found = [other for other in found if _in_module(other, scope)]
    return found[0] if len(found) == 1 else None


def _in_module(node: Node, name: str) -> bool:
    modules = [found.text for a in node.ancestors() if a.kind == "mod_item" and (found := a.field("name"))]
    return name in (*modules, *node.document.path.replace("-", "_").removesuffix(".rs").split("/"))


def self_type(node: Node) -> str | None:
    """The type that `Self` means at `node`."""
    block = node.enclosing("impl_item")
    name = block.field("type") if block else None
    return type_name(name.text) if name else None


def owner(node: Node) -> str | None:
    """The type that has this item as a member."""
    block = node.parent.parent if node.parent else None
    return self_type(node) if block and block.kind == "impl_item" else None


def is_public(node: Node) -> bool:
    return node.parts[0].kind == "visibility_modifier"


# Types


def fields(node: Node) -> dict[str, Node]:
    """The type of each field of a struct or variant. A tuple's are named "0", "1" and so on."""
    body = node.field("body")
    if body is None or body.kind == "ordered_field_declaration_list":
        return {str(i): declared for i, declared in enumerate(body.fields("type") if body else ())}
    return {name.text: member.parts[-1] for member in body.children if (name := member.field("name"))}


def returns(scope: Node) -> str:
    """The return type of a function or closure, as written."""
    declared = scope.field("return_type")
    return declared.text if declared else ""


def result_type(function: Node) -> str | None:
    """The name of the type that a function gives, inside any `Result` or `Option`."""
    text = re.sub(r"^(?:(?:\w+::)*(?:\w*Result|Option)<)+", "", _BORROWS.sub("", returns(function)))
    name = type_name(text.partition(",")[0])
    return self_type(function) if name == "Self" else name if re.fullmatch(r"\w\w+", name) else None


def is_result(spelling: str) -> bool:
    return segments(spelling)[-1].endswith("Result")


def type_path(spelling: str) -> str:
    """The path of the type whose methods a value has: `a::B` for `&Arc<a::B<T>>`."""
    text = re.sub(r"^(?:(?:\w+::)*(?:Arc|Rc|Box)<)*", "", _BORROWS.sub("", spelling))
    return text.partition("<")[0].rstrip(">:")


def type_name(spelling: str) -> str:
    return type_path(spelling).rpartition("::")[2]


def data_type(spelling: str) -> DataType | None:
    """The number, or the device buffer, that a type holds."""
    text = _BORROWS.sub("", spelling)
    while wrapped := re.fullmatch(r"(?:\w+::)*(?:Arc|Rc|Box|Result)<(\w[^,]*|.*>)(?:,[^<>]*)?>", text):
        text = wrapped[1]
    if buffer := _BUFFER.fullmatch(text):
        return DataType(RUST_SCALARS.get(buffer[1].rpartition("::")[2]), True)
    scalar = RUST_SCALARS.get(text.rpartition("::")[2]) if re.fullmatch(r"[\w:]+", text) else None
    return DataType(scalar) if scalar else None
