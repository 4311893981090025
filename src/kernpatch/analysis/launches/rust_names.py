"""Constants, functions and struct fields of a Rust project, found by name: the nearest, or the only one."""

import re
from collections.abc import Iterable
from functools import cached_property

from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.rust import RustFlow, summarize
from kernpatch.analysis.launches.rust_expressions import LOADERS
from kernpatch.analysis.launches.rust_types import owner, rust_type, type_name
from kernpatch.analysis.launches.terms import Summary, Term
from kernpatch.analysis.scalars import RUST_SCALARS, scalar_bytes
from kernpatch.model.source import encode
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_ITEM = re.compile(rb"(?:fn|const|struct) (?!fn )\w+")
_MAX_FILES = 3  # a name that more files define is too common to follow


class RustNames(Names):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._items: dict[tuple[str, Document | None], list[Node]] = {}
        self._constants: dict[Node, Term] = {}

    def summarize(self, function: Function) -> Summary:
        return summarize(function)

    @cached_property
    def _places(self) -> dict[bytes, dict[str, list[int]]]:
        """Where each `fn name`, `const NAME` and `struct Name` ends, by file."""
        found: dict[bytes, dict[str, list[int]]] = {}
        for path in self.project.snapshot.paths:
            source = self.project.snapshot.source(path) if path.endswith(".rs") else None
            for item in _ITEM.finditer(source.data) if source else ():
                found.setdefault(item[0], {}).setdefault(path, []).append(item.end() - 1)
        return found

    def items(self, keyword: str, name: str, document: Document | None = None) -> list[Node]:
        """The items that start with `keyword name`, in one document or in the project."""
        phrase = f"{keyword} {name}"
        if (phrase, document) not in self._items:
            places = self._places.get(encode(phrase), {})
            paths = [document.path] if document else list(places) if len(places) <= _MAX_FILES else []
            homes = filter(None, map(self.project.document, paths))
            names = (home.node_at(offset) for home in homes for offset in places.get(home.path, ()))
            self._items[phrase, document] = [n.parent for n in names if n and n.parent and n.role == "name"]
        return self._items[phrase, document]

    def _nearest(self, keyword: str, path: str, use: Node) -> Node | None:
        scope, _, name = path.rpartition("::")
        scope = scope.rpartition("::")[2]
        home = owner(use) if scope == "Self" else scope if scope[:1].isupper() else None
        own = [item for item in self.items(keyword, name, use.document) if owner_of(item) == home]
        seen = [item for item in own if home or (item.parent and item.parent.contains(use))]
        if seen and (home or scope in ("", "self", "super")):
            best = max(item.parent.start for item in seen if item.parent)
            seen = [item for item in seen if item.parent and item.parent.start == best]
        else:
            seen = [item for item in self.items(keyword, name) if owner_of(item) == home]
            seen = [item for item in seen if not item.enclosing("block")]
            if scope and not home and scope not in ("crate", "super"):
                seen = [item for item in seen if _in_module(item, scope)]
        return seen[0] if len(seen) == 1 else None

    def constant(self, name: Term) -> Term | None:
        last = name.data.rpartition("::")[2]
        item = self._nearest("const", name.data, name.node) if name.node and last.isupper() else None
        declared = item.field("type") if item else None
        if item is None or declared is None or not re.search(r"\bstr\b|LaunchConfig|\(|^\w+$", declared.text):
            return None
        if item not in self._constants:
            value = RustFlow(None).read(item.field("value"))
            self._constants[item] = Term(
                "local", last, (value,), item.field("name"), rust_type(declared.text)
            )
        return self._constants[item]

    def callee(self, call: Term) -> Summary | None:
        if call.node is None:
            return None
        item = (
            self._method(call, call.node)
            if call.op == "method"
            else self._nearest("fn", call.args[0].data, call.node)
        )
        function = item.document.function_of(item) if item else None
        summary = self.summary(function) if function else None
        return (
            summary if summary and len(summary.parameters) == len(call.args) - (call.op == "call") else None
        )

    def _method(self, call: Term, use: Node) -> Node | None:
        """The method of the receiver's type, or the only one of that name if it is about kernels."""
        struct = self.struct_of(call.args[0])
        items = self.items("fn", call.data, use.document) or self.items("fn", call.data)
        if struct is not None:
            items = [item for item in items if owner_of(item) == struct]
        elif len(items) == 1 and not re.search(r"CudaFunc|LaunchConfig|" + "|".join(LOADERS), items[0].text):
            return None
        return items[0] if len(items) == 1 and owner_of(items[0]) else None

    def struct_of(self, term: Term) -> str | None:
        while term.spelling is None and term.op in ("local", "with"):
            term = term.args[0]
        if term.spelling is None and term.op == "field" and (declared := self.field_type(term)):
            term = declared
        return type_name(term.spelling) if term.spelling else None

    def field_type(self, field: Term) -> Term | None:
        struct = self.struct_of(field.args[0])
        item = self._nearest("struct", struct, field.node) if struct and field.node else None
        body = item.field("body") if item else None
        if body is None:
            return None
        if isinstance(field.data, int):
            types = body.fields("type")[field.data : field.data + 1]
        else:
            members = (m for m in body.children if (name := m.field("name")) and name.text == field.data)
            types = [member.children[-1] for member in members]
        if len(types) != 1:
            return None
        return Term("type", None, (), types[0], rust_type(types[0].text), types[0].text)

    def stored(self, field: Term) -> list[Term]:
        if field.op != "field" or not isinstance(field.data, str):
            return []
        struct = self.struct_of(field.args[0])
        stores = [
            (holder, value)
            for document in self.project.documents("rust", *LOADERS, "CudaFunction")
            for scope in self.scopes(document, field.data)
            for holder, name, value in scope.stores
            if name == field.data and (struct is None or holder in (struct, None))
        ]
        return [value for _, value in stores] if len({holder for holder, _ in stores} - {None}) <= 1 else []

    def may_call(self, function: Function) -> Iterable[Document]:
        public = function.node.children[0].kind == "visibility_modifier"
        return super().may_call(function) if public else [function.node.document]

    def size_of(self, named: Term) -> int | None:
        return scalar_bytes(RUST_SCALARS.get(named.data.rpartition("::")[2]))


def owner_of(item: Node) -> str | None:
    """The type that has `item` as a direct member."""
    block = item.parent.parent if item.parent else None
    return owner(item) if block and block.kind == "impl_item" else None


def _in_module(item: Node, name: str) -> bool:
    modules = [found.text for a in item.ancestors() if a.kind == "mod_item" and (found := a.field("name"))]
    return name in (*modules, *item.document.path.replace("-", "_").removesuffix(".rs").split("/"))
