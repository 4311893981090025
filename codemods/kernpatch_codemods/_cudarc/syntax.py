"""What a Rust file says about the expressions that `cudarc-upgrade` rewrites."""

import re
from dataclasses import dataclass
from functools import cached_property

from kernpatch import Document, Node, Project

_DEVICE_TYPE = re.compile(r"[&\s]*(?:'\w+\s+)?(?:(?:\w+::)*Arc<\s*)?((?:\w+::)*CudaDevice)\s*>?")
_SAME_VALUE = ("clone", "unwrap", "expect", "map_err", "context", "as_ref")
_ATOMS = ("identifier", "field_expression", "call_expression", "index_expression", "parenthesized_expression")
_LITERALS = ("integer_literal", "float_literal", "boolean_literal", "array_expression", "macro_invocation")


class Unsupported(Exception):
    """The message is the reason for leaving a site alone."""


@dataclass(frozen=True)
class Call:
    """A method call."""

    node: Node
    receiver: Node
    name: Node
    types: Node | None
    arguments: list[Node]


def method_call(node: Node | None) -> Call | None:
    if node is None or node.kind != "call_expression":
        return None
    function, types = node.children[0], None
    if function.kind == "generic_function":
        function, types = function.children[0], function.children[-1]
    if function.kind != "field_expression":
        return None
    return Call(node, function.children[0], function.children[-1], types, node.children[-1].children)


def next_call(node: Node) -> Call | None:
    """The method that is called on the value of `node`."""
    member = node.parent
    return method_call(member.parent) if member and member.kind == "field_expression" else None


def borrow(node: Node, text: str) -> str:
    plain = node.kind in (*_ATOMS, *_LITERALS, "unary_expression", "scoped_identifier", "try_expression")
    return f"&{text}" if plain else f"&({text})"


def binding(name: Node) -> Node | None:
    """The `let`, parameter or other pattern's owner that a variable comes from."""
    return next((owner for pattern, owner in visible(name) if name.text in _bound(pattern)), None)


def visible(place: Node) -> list[tuple[Node, Node]]:
    """The patterns in scope at `place`, nearest first, each with its owner."""
    found, inner = [], place
    for outer in place.ancestors():
        if outer.kind == "block":
            lets = (
                s for s in reversed(outer.children) if s.kind == "let_declaration" and s.end <= inner.start
            )
            found += [(pattern, let) for let in lets if (pattern := let.field("pattern"))]
        elif outer.kind in ("function_item", "closure_expression") and (
            parameters := outer.field("parameters")
        ):
            found += [
                (parameter.field("pattern") or parameter, parameter) for parameter in parameters.children
            ]
        elif outer.kind == "match_arm" or (inner.role != "value" and outer.kind != "let_declaration"):
            holder = outer.field("condition") or outer
            found += [(pattern, outer)] if (pattern := holder.field("pattern")) else []
        if outer.kind == "function_item":
            break
        inner = outer
    return found


def _bound(pattern: Node) -> list[str]:
    return [name.text for name in pattern.find("identifier", "shorthand_field_identifier")]


def declaration(node: Node) -> tuple[str | None, Node | None]:
    """The declared type and the initial value of a plain variable."""
    owner = binding(node) if node.kind == "identifier" else None
    pattern = owner.field("pattern") if owner else None
    if (
        owner is None
        or owner.kind not in ("let_declaration", "parameter")
        or not pattern
        or pattern.kind != "identifier"
    ):
        return None, None
    declared = owner.field("type")
    return declared.text if declared else None, owner.field("value")


class File:
    """One Rust file of a project."""

    def __init__(self, document: Document, project: Project) -> None:
        self.document = document
        self.project = project

    def calls(self, *names: str) -> list[Call]:
        nodes = (self.document.node_at(offset) for offset in self.document.find_words(*names))
        members = (node for node in nodes if node and node.kind == "field_identifier")
        calls = ((member, method_call(member.enclosing("call_expression"))) for member in members)
        return [call for member, call in calls if call and call.name is member]

    def defines(self, keyword: str, name: str) -> bool:
        """Whether the project has an item of its own with this name."""
        pattern = re.compile(rf"\b{keyword} {name}\b".encode())
        return any(
            pattern.search(s.data) for s in self.project.sources(f"{keyword} {name}") if s.language == "rust"
        )

    @cached_property
    def wrapped(self) -> bool:
        """Whether devices here may be another library's wrappers, which have methods of the same names."""
        candle = re.search(rb"\bcandle\w*::|\.get_or_load_func\(", self.document.source.data)
        return candle is not None or self.defines("struct", "CudaDevice")

    def is_cudarc(self, name: Node) -> bool:
        """Whether a name such as `CudaDevice` is cudarc's, by its path or by the file's imports."""
        use = name.enclosing("use_declaration")
        if use is not None:
            return "cudarc" in self._path(name) or self._path(name).startswith("driver")
        if name.parent and name.role == "name" and name.parent.kind.startswith("scoped_"):
            return bool(re.search(r"\b(?:cudarc|driver)\b", name.parent.text))
        imports = [
            self.is_cudarc(other) for other in self.names(name.text) if other.enclosing("use_declaration")
        ]
        return all(imports) if imports else not self.wrapped

    def _path(self, name: Node) -> str:
        paths = (outer.field("path") for outer in name.ancestors())
        return "::".join(reversed([path.text for path in paths if path and not path.contains(name)]))

    def names(self, word: str) -> list[Node]:
        nodes = (self.document.node_at(offset) for offset in self.document.find_words(word))
        return [node for node in nodes if node and node.kind in ("identifier", "type_identifier")]

    @cached_property
    def _has_devices(self) -> bool:
        return all(map(self.is_cudarc, self.names("CudaDevice"))) and (
            bool(self.names("CudaDevice")) or not self.wrapped
        )

    def is_device(self, node: Node) -> bool:
        """Whether an expression is, by what is declared, an old `CudaDevice`."""
        for _ in range(20):
            if node.kind in ("reference_expression", "try_expression", "parenthesized_expression"):
                node = node.children[-1]
            elif call := method_call(node):
                if call.name.text not in _SAME_VALUE:
                    return self._declared(
                        rf"fn {call.name.text}\([^)]*\)\s*->\s*([^{{;]+?)\s*[{{;]", f"fn {call.name.text}("
                    )
                node = call.receiver
            elif node.kind == "call_expression":
                path = node.children[0].text
                if path.endswith("Arc::clone") and node.children[-1].children:
                    node = node.children[-1].children[0]
                    continue
                return (
                    self._has_devices and re.search(r"\bCudaDevice::new(?:_with_stream)?$", path) is not None
                )
            elif node.kind == "field_expression":
                member = node.children[-1].text
                return self._declared(rf"\b{member}:\s*([\w:<>&' ]*[A-Z]\w*>?)\s*[,}}]", f"{member}:")
            else:
                declared, value = declaration(node)
                if declared or value is None:
                    return self._has_devices and _DEVICE_TYPE.fullmatch(declared or "") is not None
                node = value
        return False

    def _declared(self, pattern: str, word: str) -> bool:
        """Whether every declaration of a field or method, in this file or else in all, gives a device."""
        documents = list(self.project.documents("rust", word))
        for scope in ([self.document], documents):
            types = [(d, found) for d in scope for found in re.findall(pattern, d.text(*d.span))]
            if types:
                return all(
                    _DEVICE_TYPE.fullmatch(text) and File(d, self.project)._has_devices for d, text in types
                )
        return False

    def devices_at(self, place: Node) -> list[str]:
        """The variables and fields of `self` in scope that hold a device."""
        found, seen = [], set()
        for pattern, owner in visible(place):
            declared, value = owner.field("type"), owner.field("value")
            if (
                pattern.kind == "identifier"
                and pattern.text not in seen
                and owner.kind in ("let_declaration", "parameter")
            ):
                typed = declared is not None and self._has_devices and _DEVICE_TYPE.fullmatch(declared.text)
                if typed or (declared is None and value is not None and self.is_device(value)):
                    found.append(pattern.text)
            seen.update(_bound(pattern))
        block, function = place.enclosing("impl_item"), place.enclosing("function_item")
        owner_type = block.field("type") if block else None
        if owner_type and function and next(function.find("self_parameter"), None) and self._has_devices:
            for struct in self.document.find("struct_item"):
                if (name := struct.field("name")) and name.text == owner_type.text.partition("<")[0]:
                    members = (member.children for member in struct.find("field_declaration"))
                    found += [
                        f"self.{parts[-2].text}"
                        for parts in members
                        if _DEVICE_TYPE.fullmatch(parts[-1].text)
                    ]
        return found
