"""Which tensor library a Rust file uses, and the structs and helpers of its own."""

import re

from kernpatch.analysis.rust import fields, imports, nearest, owner
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node

_FOREIGN_TENSORS = frozenset(("burn", "burn_tensor", "dfdx", "ort", "tract_core", "tract_onnx", "tensorflow"))
_NEUTRAL_CRATES = frozenset(("std", "core", "anyhow", "crate", "super", "self"))
_VIEW = r"\.\s*(?:t|tr|transpose|permute|narrow|i|squeeze|unsqueeze|reshape)\s*\((?:[^()]|\([^()]*\))*\)\s*"
_FALLIBLE_VIEW = re.compile(_VIEW + r"(?:\?|\.\s*(?:unwrap|expect|map_err|and_then|ok|context)\()")
_TCH_CALL = re.compile(r"\.\s*(?:(?:f_)?view\s*\(\s*[^\s)]|flat_view|tr\(\))|\bKind::|write_safetensors")


class Names:
    def __init__(self, document: Document, told: bool = False) -> None:
        """`told`: the caller says that there are tensors here."""
        self.fields: dict[str, dict[str, Node]] = {}  # of structs, and of enum variants as `Enum::Variant`
        self.helpers: dict[tuple[str | None, str], list[Node]] = {}
        self._crates: dict[str, str] = {}
        for name, found in imports(document).items():
            for node, path in found.items():
                self._crates[name] = path.partition("::")[0]
                if node.kind == "struct_item":
                    self.fields[name] = fields(node)
                for variant in node.find("enum_variant") if node.kind == "enum_item" else ():
                    self.fields[f"{name}::{variant.children[0].text}"] = fields(variant)
        for function in document.functions:
            self.helpers.setdefault((owner(function.node), function.name), []).append(function.node)
        self.library = self._library(document, told)

    def _library(self, document: Document, told: bool) -> str | None:
        crate = self._crates.get("Tensor", "")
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
            neutral = _NEUTRAL_CRATES.issuperset(self._crates.values())
            return "candle" if told or (fallible and neutral) else None
        return "tch" if not fallible and _TCH_CALL.search(code) else "candle"

    def helper(self, type_name: str | None, name: str, call: Node) -> Function | None:
        """Of several with one name, the nearest, else the first."""
        found = self.helpers.get((type_name, name), [])
        if type_name is None and len({node.parent for node in found}) > 1:
            found = nearest(found, call)
        return call.document.function_of(found[0]) if found else None
