"""Rust types, read from their spelling."""

import re

from kernpatch.analysis.scalars import RUST_SCALARS, DataType
from kernpatch.syntax.node import Node

_BUFFER = re.compile(r"(?:\w+::)*(?:CudaSlice|CudaView|CudaViewMut|UnifiedSlice)<(?:'\w+,)?([^<>]*)>")


def rust_type(spelling: str) -> DataType | None:
    text = re.sub(r"&(?:'\w+)?|\bmut\b|\s", "", spelling)
    while wrapped := re.fullmatch(r"(?:\w+::)*(?:Arc|Rc|Box|Result)<(\w[^,]*|.*>)(?:,[^<>]*)?>", text):
        text = wrapped[1]
    if buffer := _BUFFER.fullmatch(text):
        return DataType(RUST_SCALARS.get(buffer[1].rpartition("::")[2]), True)
    scalar = RUST_SCALARS.get(text.rpartition("::")[2]) if re.fullmatch(r"[\w:]+", text) else None
    return DataType(scalar) if scalar else None


def owner(node: Node) -> str | None:
    """The type whose `impl` holds `node`."""
    block = node.enclosing("impl_item")
    name = block.field("type") if block else None
    return type_name(name.text) if name else None


def type_name(spelling: str) -> str:
    text = re.sub(r"&(?:'\w+)?|\bmut\b|\s", "", spelling)
    return (
        re.sub(r"^(?:(?:\w+::)*(?:Arc|Rc|Box)<)*", "", text).partition("<")[0].rstrip(">").rpartition("::")[2]
    )
