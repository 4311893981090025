"""What a Rust file says about the expressions that `cudarc-upgrade` rewrites."""

import re
from collections.abc import Iterator
from functools import cached_property

from kernpatch import Document, Node, Project
from kernpatch.analysis import rust
from kernpatch.analysis.rust import MethodCall, method_call

_SAME_VALUE = ("clone", "unwrap", "expect", "map_err", "context", "as_ref")
_ATOMS = ("identifier", "field_expression", "call_expression", "index_expression", "parenthesized_expression")
_LITERALS = ("integer_literal", "float_literal", "boolean_literal", "array_expression", "macro_invocation")


class Unsupported(Exception):
    """The message is the reason for leaving a site alone."""


def borrow(node: Node, text: str) -> str:
    plain = node.kind in (*_ATOMS, *_LITERALS, "unary_expression", "scoped_identifier", "try_expression")
    return f"&{text}" if plain else f"&({text})"


class File:
    """One Rust file of a project."""

    def __init__(self, document: Document, project: Project) -> None:
        self.document = document
        self.project = project

    def calls(self, *names: str) -> list[MethodCall]:
        members = (n for n in rust.nodes_named(self.document, *names) if n.kind == "field_identifier")
        calls = ((member, method_call(member.enclosing("call_expression"))) for member in members)
        return [call for member, call in calls if call and call.name is member]

    def names(self, word: str) -> list[Node]:
        nodes = rust.nodes_named(self.document, word)
        return [node for node in nodes if node.kind in ("identifier", "type_identifier")]

    def defines(self, keyword: str, name: str) -> bool:
        """Whether the project has an item of its own with this name."""
        return bool(rust.files_defining(self.project, keyword, name))

    @cached_property
    def wrapped(self) -> bool:
        """Whether devices here may be another library's wrappers, which have methods of the same names."""
        candle = re.search(rb"\bcandle\w*::|\.get_or_load_func\(", self.document.source.data)
        return candle is not None or self.defines("struct", "CudaDevice")

    def _is_old(self, spelling: str, place: Node) -> bool:
        """Whether a type is cudarc's `CudaDevice`, or a reference to it, under every `#[cfg]`."""
        return "Self" not in spelling and all(
            name == "CudaDevice" and ("cudarc" in path or path[0] == "driver" if path else not self.wrapped)
            for *path, name in map(rust.segments, rust.meanings(rust.type_path(spelling), place))
        )

    @cached_property
    def device_names(self) -> list[Node]:
        """Where the file names cudarc's `CudaDevice`."""
        return [n for n in self.names("CudaDevice") if n.role != "alias" and self._is_old(rust.path_to(n), n)]

    def is_device(self, node: Node) -> bool:
        """Whether an expression is, by what is declared, an old `CudaDevice`."""
        for _ in range(20):
            if node.kind in ("reference_expression", "try_expression", "parenthesized_expression"):
                node = node.children[-1]
            elif call := method_call(node):
                if call.name.text not in _SAME_VALUE:
                    return self._gives_device(f"fn {call.name.text}")
                node = call.receiver
            elif node.kind == "call_expression":
                maker, _, name = node.children[0].text.rpartition("::")
                if not (maker.endswith("Arc") and name == "clone" and node.children[-1].children):
                    return name in ("new", "new_with_stream") and self._is_old(maker, node)
                node = node.children[-1].children[0]
            elif node.kind == "field_expression":
                return self._gives_device(f"{node.children[-1].text}:")
            else:
                declared, value = rust.declaration(node)
                if declared or value is None:
                    return declared is not None and self._is_old(declared, node)
                node = value
        return False

    def _gives_device(self, phrase: str) -> bool:
        """Whether every `fn name` or `field:`, in this file or else in all, is declared as a device."""
        for documents in ([self.document], self.project.documents("rust", phrase)):
            found = (v for document in documents for v in File(document, self.project)._are_devices(phrase))
            if (first := next(found, None)) is not None:
                return first and all(found)
        return False

    def _are_devices(self, phrase: str) -> Iterator[bool]:
        """A member is known by its name alone, so none counts in a file that has another `CudaDevice` too."""
        for node in rust.nodes_named(self.document, phrase):
            field = node.enclosing("field_declaration") if node.kind == "field_identifier" else None
            for declared in field.fields("type") if field else node.fields("return_type"):
                yield self._is_old(declared.text, declared) and self.device_names == self.names("CudaDevice")

    def devices_at(self, place: Node) -> list[str]:
        """The variables and fields of `self` in scope that hold a device."""
        found = []
        for variable in rust.locals_at(place).visible(place):
            declared, value = variable.written("type"), variable.written("value")
            if self._is_old(declared.text, declared) if declared else value and self.is_device(value):
                found.append(variable.node.text)
        owner, function = rust.self_type(place), place.enclosing("function_item")
        if owner and function and any(function.find("self_parameter")):
            for struct in rust.nearest(rust.items_in(self.document, "struct", owner), place):
                members = rust.fields(struct).items()
                found += [f"self.{name}" for name, of in members if self._is_old(of.text, of)]
        return found
