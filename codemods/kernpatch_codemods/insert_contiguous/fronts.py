"""Picks the front end for a document and runs it."""

import gc

from kernpatch import Document, Project
from kernpatch_codemods.insert_contiguous.aten import AtenWalker
from kernpatch_codemods.insert_contiguous.python import PythonWalker
from kernpatch_codemods.insert_contiguous.rust import RustWalker
from kernpatch_codemods.insert_contiguous.rust_file import Names
from kernpatch_codemods.insert_contiguous.settings import Settings
from kernpatch_codemods.insert_contiguous.spell import AtenSpeller, PythonSpeller, RustSpeller, Speller
from kernpatch_codemods.insert_contiguous.walker import Walker


def analyse(document: Document, settings: Settings, project: Project) -> tuple[Walker, Speller] | None:
    """The walked document, and how to edit it. None if it uses no library that the tables know."""
    found: tuple[Walker, Speller]
    if document.language == "python":
        if not document.roots:
            return None
        found = PythonWalker(document, settings, project), PythonSpeller(document)
    elif document.language == "rust":
        names = Names(document, told=bool(settings.names or settings.words))
        if names.library is None:
            return None
        found = (
            RustWalker(document, settings, names),
            RustSpeller(document, fallible=names.library == "candle"),
        )
    else:
        found = AtenWalker(document, settings, project), AtenSpeller(document)
    collecting = gc.isenabled()
    gc.disable()  # the graph only grows, and scanning it again and again doubles the time
    try:
        found[0].run()
    finally:
        if collecting:
            gc.enable()
    return found
