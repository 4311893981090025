"""What the names in a Rust file stand for: imports, structs, helpers, and which tensor library it uses."""

import re
from collections.abc import Iterator

from kernpatch import Document, Function, Node

_FOREIGN_TENSORS = frozenset(("burn", "burn_tensor", "dfdx", "ort", "tract_core", "tract_onnx", "tensorflow"))
_NEUTRAL_CRATES = frozenset(("std", "core", "anyhow", "crate", "super", "self"))
_VIEW = r"\.\s*(?:t|tr|transpose|permute|narrow|i|squeeze|unsqueeze|reshape)\s*\((?:[^()]|\([^()]*\))*\)\s*"
_FALLIBLE_VIEW = re.compile(_VIEW + r"(?:\?|\.\s*(?:unwrap|expect|map_err|and_then|ok|context)\()")
_TCH_CALL = re.compile(r"\.\s*(?:(?:f_)?view\s*\(\s*[^\s)]|flat_view|tr\(\))|\bKind::|write_safetensors")


def segments(text: str) -> list[str]:
    """A path without its generic arguments."""
    while (bare := re.sub(r"(::)?<[^<>]*>", "", text)) != text:
        text = bare
    return [part.strip() for part in text.split("::")]


def returns(scope: Node) -> str:
    """The return type of a function or closure, as written."""
    declared = scope.field("return_type")
    return declared.text if declared else ""


def is_result(type_text: str) -> bool:
    return segments(type_text)[-1].endswith("Result")


def owner(function: Function) -> str | None:
    """The type whose `impl` holds `function`."""
    block = function.node.parent.parent if function.node.parent else None
    named = block.field("type") if block and block.kind == "impl_item" else None
    return segments(named.text.lstrip("&"))[-1] if named else None


def _imports(node: Node, prefix: str) -> Iterator[tuple[str, str]]:
    path = node.field("path")
    if node.kind == "scoped_use_list" and (items := node.field("list")):
        yield from _imports(items, f"{prefix}{path.text}::" if path else prefix)
    elif node.kind == "use_list":
        for child in node.children:
            yield from _imports(child, prefix)
    elif node.kind == "use_as_clause" and path and (alias := node.field("alias")):
        yield alias.text, prefix + path.text
    else:
        full = (prefix + node.text).removesuffix("::self")
        yield full.rpartition("::")[2], full


class Names:
    def __init__(self, document: Document, told: bool = False) -> None:
        """`told`: the recipe says that there are tensors here."""
        self.imports: dict[str, str] = {}
        self.fields: dict[str, dict[str, Node]] = {}  # of structs, and of enum variants as `Enum::Variant`
        self.helpers: dict[tuple[str | None, str], list[Function]] = {}
        for node in document.find("use_declaration", "struct_item", "enum_variant", "type_item"):
            name = node.field("name")
            if node.kind == "use_declaration" and (argument := node.field("argument")):
                self.imports.update(_imports(argument, ""))
            elif node.kind == "type_item" and name and (target := node.field("type")):
                self.imports.setdefault(name.text, "::".join(segments(target.text)))
            elif name:
                enum = node.enclosing("enum_item") if node.kind == "enum_variant" else None
                outer = enum.field("name") if enum else None
                self.fields[f"{outer.text}::{name.text}" if outer else name.text] = _fields(node)
        for function in document.functions:
            self.helpers.setdefault((owner(function), function.name), []).append(function)
        self.library = self._library(document, told)

    def _library(self, document: Document, told: bool) -> str | None:
        crate = self.imports.get("Tensor", "").partition("::")[0]
        if crate == "tch":
            return "tch"
        if crate.startswith("candle") or document.find_words("candle", "candle_core", "candle_nn"):
            return "candle"
        if document.find_words("tch"):
            return "tch"
        foreign = "Tensor" in self.fields or document.find_words(*_FOREIGN_TENSORS)
        local = crate in ("", "crate", "super", "self")
        if foreign or not local:
            return None
        # No import tells. candle's views return a `Result`, and only tch has `view`.
        code = document.code()
        fallible = _FALLIBLE_VIEW.search(code)
        if not document.find_words("Tensor"):
            crates = {path.partition("::")[0] for path in self.imports.values()}
            return "candle" if told or (fallible and crates <= _NEUTRAL_CRATES) else None
        return "tch" if not fallible and _TCH_CALL.search(code) else "candle"

    def resolve(self, text: str, within: str | None) -> str:
        """The path `text` with its first part looked up. `within` is what `Self` means."""
        first, *rest = segments(text)
        if first == "Self":
            first = within or first
        elif first not in self.fields:
            first = self.imports.get(first, first)
        return "::".join([first, *rest])

    def helper(self, type_name: str | None, name: str, caller: Function) -> Function | None:
        """Of several with one name, the caller's own or that of its module, else the first."""
        found = self.helpers.get((type_name, name), [])
        near = (f for f in reversed(found) if f.node.parent and f.node.parent.contains(caller.node))
        inner = (f for f in found if caller.body.contains(f.node))
        if type_name is None and len(found) > 1 and len({f.node.parent for f in found}) > 1:
            return next(inner, None) or next(near, None)
        return found[0] if found else None


def _fields(item: Node) -> dict[str, Node]:
    body = item.field("body")
    if body is None:
        return {}
    if body.kind == "ordered_field_declaration_list":
        return {str(i): node for i, node in enumerate(body.fields("type"))}
    return {
        name.text: declared
        for node in body.children
        if (name := node.field("name")) and (declared := node.field("type"))
    }
