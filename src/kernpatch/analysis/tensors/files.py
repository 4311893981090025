"""Picks the front end for a document and runs it."""

from functools import partial

from kernpatch.analysis.tensors.aten import AtenWalker
from kernpatch.analysis.tensors.callers import origin
from kernpatch.analysis.tensors.graph import Graph
from kernpatch.analysis.tensors.python import PythonWalker
from kernpatch.analysis.tensors.rust import RustWalker
from kernpatch.analysis.tensors.rust_file import Names
from kernpatch.analysis.tensors.tables import Given
from kernpatch.analysis.tensors.walker import Walker
from kernpatch.syntax.document import Document
from kernpatch.syntax.project import Project


def tensors_in(project: Project, document: Document, given: Given | None = None) -> Graph | None:
    """A new graph of the document's values, for the caller to try copies on. None if it uses no known library.

    Of C++, only the functions that take a tensor's address or hold one of `given.words` are walked.
    """
    walker = _walker(project, document, given or Given())
    if walker is None:
        return None
    walker.run()
    walker.graph.library = walker.library.name
    return walker.graph


def _walker(project: Project, document: Document, given: Given) -> Walker | None:
    if document.language == "python":
        return PythonWalker(document, given, project) if document.roots else None
    if document.language == "rust":
        names = Names(document, told=bool(given.words))
        return RustWalker(document, given, names) if names.library else None
    return AtenWalker(document, given, project, partial(origin, project))
