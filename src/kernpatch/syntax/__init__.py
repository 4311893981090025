"""CUDA and Rust through tree-sitter, Python through LibCST. Every parser quirk stays in this layer."""

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document
from kernpatch.syntax.limits import unreadable as unreadable


def parse(source: Source) -> Document:
    """The document for `source`. Parsing itself waits until a tree is asked for."""
    if source.language == "cuda":
        from kernpatch.syntax.cuda import CudaDocument

        return CudaDocument(source)
    if source.language == "rust":
        from kernpatch.syntax.rust import RustDocument

        return RustDocument(source)
    from kernpatch.syntax.python import PythonDocument

    return PythonDocument(source)
