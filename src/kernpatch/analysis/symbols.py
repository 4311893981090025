"""Finding what a name means outside a function: in its file, then in the project's headers."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from kernpatch.analysis.declarations import PARAMETERS, Variable, declared, without_void
from kernpatch.analysis.expressions import arguments, callee, last_name
from kernpatch.analysis.macros import Units
from kernpatch.syntax.document import Document, Function, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_HEADERS = (".h", ".cuh", ".hpp", ".inl")
_RECORDS = ("struct_specifier", "class_specifier", "union_specifier")
_DECLARING = ("function_definition", "declaration", "field_declaration", "type_definition")
_NAMING = ("alias_declaration", "enumerator", "enum_specifier", *_RECORDS)


@dataclass(frozen=True, eq=False)
class Callee:
    """A function's definition or prototype."""

    declarator: Variable  # its name, result type and parameter list

    @property
    def name(self) -> str:
        return self.declarator.name

    @cached_property
    def parameters(self) -> list[Variable]:
        """One for each position. A parameter without a name has the name ""."""
        signature = self.declarator.signature
        nodes = [node for node in signature.children if node.kind in PARAMETERS] if signature else []
        return [next(iter(declared(node)), None) or _unnamed(node) for node in without_void(nodes)]

    @cached_property
    def function(self) -> Function | None:
        """None for a prototype."""
        if self.declarator.declaration.kind != "function_definition":
            return None
        return self.declarator.node.document.function_at(self.declarator.node.start)

    @property
    def variadic(self) -> bool:
        return self.declarator.signature is not None and "..." in self.declarator.signature.text

    def accepts(self, count: int) -> bool:
        needed = sum(p.declaration.kind == "parameter_declaration" for p in self.parameters)
        return needed <= count and (self.variadic or count <= len(self.parameters))


def _unnamed(node: Node) -> Variable:
    pointers = sum(1 for _ in node.find("abstract_pointer_declarator", "abstract_array_declarator"))
    return Variable("", node, node, node, pointers=pointers, reference="&" in node.text)


@dataclass
class Meanings:
    """Everything that is declared under one name."""

    functions: list[Callee] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)  # globals and fields
    aliases: list[Node] = field(default_factory=list)  # `using` and `typedef` declarations
    records: list[Node] = field(default_factory=list)  # structs, classes, unions and enums
    enumerators: list[Node] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


def owner(node: Node) -> str | None:
    """The name of the struct or class whose body holds `node`; "" if it has none."""
    record = node.enclosing(*_RECORDS)
    if record is None:
        return None
    name = last_name(record.field("name"))
    if name is None and record.parent and record.parent.kind == "type_definition":
        name = record.parent.field("declarator")
    return name.text if name else ""


def class_of(function: Function) -> str:
    """The class that holds its definition, else the last qualifier of its name."""
    return (
        owner(function.node) or function.qualified.rpartition("::")[0].rpartition("::")[2].partition("<")[0]
    )


def _collect(document: Document, name: str) -> Meanings:
    found = Meanings(macros=[macro for macro in document.macros if macro.name == name])
    for offset in document.find_words(name):
        if document.surely_local(offset) or not _may_declare(document.source.data, offset, name):
            continue
        node = None if document.comments_in(offset, offset) else document.node_at(offset)
        holder = node.enclosing(*_DECLARING, *_NAMING) if node else None
        if node is None or holder is None or holder.enclosing("compound_statement"):
            continue
        if holder.kind in _NAMING:
            lists = {"alias_declaration": found.aliases, "enumerator": found.enumerators}
            if last_name(holder.field("name")) is node:
                lists.get(holder.kind, found.records).append(holder)
            continue
        for variable in (variable for variable in declared(holder) if variable.node is node):
            if holder.kind == "type_definition":
                found.aliases.append(holder)
            elif variable.signature:
                found.functions.append(Callee(variable))
            elif not document.macro_at(offset):
                found.variables.append(variable)
    return found


def _may_declare(data: bytes, offset: int, name: str) -> bool:
    """False for most plain uses of a name, which saves parsing the functions that they stand in."""
    end = offset + len(name)
    before, after = data[max(0, offset - 40) : offset].rstrip(), data[end : end + 40].lstrip()
    if after.startswith((b"*", b"&", b".", b"->", b">", b"+", b"-")):
        return False
    if b"//" in before.rpartition(b"\n")[2]:
        return True  # what stands before it is a comment
    if before.endswith((b"=", b"<", b"+", b"[", b"?", b"!", b"%", b"return", b";")):
        return False
    return not (before.endswith((b"(", b",", b"{")) and after.startswith((b"(", b")")))


class Symbols:
    """Lookup by unqualified name. Get a project's instance with `project.index(Symbols)`.

    A header is parsed only when a name that it holds is asked for.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self._units = project.index(Units)
        self._found: dict[tuple[Document, str], Meanings] = {}

    def lookup(self, document: Document, name: str) -> Meanings:
        """What `name` can mean in `document`. Every overload, specialisation and `#if` arm is listed."""
        if (document, name) not in self._found:
            found = self._gather(self.visible(document), name)
            if not found and document.path.endswith(_HEADERS):  # it may rely on what was included before it
                found = self._gather(self._neighbours(document.path), name)
            self._found[document, name] = found
        return self._found[document, name]

    def macros(self, document: Document, name: str) -> list[Macro]:
        """The `macros` of `lookup`, without parsing the code that uses the name."""
        homes = (unit.document for unit in self._units.of(document).visible if name in unit.text.may_define)
        return [macro for home in homes for macro in home.macros if macro.name == name]

    def callees(self, call: Node) -> list[Callee]:
        """The functions that `call` may reach, by name, class and number of arguments."""
        name = last_name(call.field("function"))
        if name is None:
            return []
        count = len(arguments(call))
        found = [f for f in self.lookup(call.document, callee(call)).functions if f.accepts(count)]
        if name.kind == "field_identifier":
            return [f for f in found if owner(f.declarator.node) is not None]
        scope = qualifier(name)
        if scope in ("std", "cub", "thrust", "cg", "cooperative_groups"):
            return []
        members = [f for f in found if owner(f.declarator.node) == (scope or owner(call) or "")]
        if scope:
            return members or found
        return members or [f for f in found if owner(f.declarator.node) is None] or found

    def visible(self, document: Document) -> list[Document]:
        """`document`, then the project's headers that it includes, directly or not."""
        return [unit.document for unit in self._units.of(document).visible]

    def _gather(self, documents: list[Document], name: str) -> Meanings:
        found, word = Meanings(), name.encode(errors="replace")
        for document in documents:
            if word not in self._units.of(document).text.words:
                continue
            for key, items in vars(document.once(_collect, name)).items():
                getattr(found, key).extend(items)
        return found

    def _neighbours(self, path: str) -> list[Document]:
        paths = self.project.index(_headers_by_folder).get(posixpath.dirname(path), [])
        return [d for d in map(self.project.document, paths) if d is not None and d.language == "cuda"]


def _headers_by_folder(project: Project) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in project.snapshot.paths:
        if path.endswith(_HEADERS):
            found[posixpath.dirname(path)].append(path)
    return found


def qualifier(name: Node) -> str | None:
    """The `A` of `ns::A<T>::name`."""
    node = name.parent
    while node and node.kind in ("template_function", "template_type", "dependent_name"):
        node = node.parent
    scope = node.field("scope") if node and node.kind == "qualified_identifier" else None
    return scope.text.partition("<")[0].strip() if scope and not scope.contains(name) else None
