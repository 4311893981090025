"""How CuPy code names and launches a CUDA kernel."""

import re
from typing import NamedTuple

from kernpatch.analysis.host.pointers import Pointers, Use
from kernpatch.analysis.host.python import argument
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

MAKERS = ("RawKernel", "RawModule")


class RawCall(NamedTuple):
    grid: Node
    block: Node
    arguments: Node


def raw_call(call: Node) -> RawCall | None:
    """The parts of a call that has the form `kernel(grid, block, args)`."""
    if not 3 <= len(call.fields("args")) <= 6:
        return None
    grid, block, listed = (argument(call, *keys) for keys in enumerate(("grid", "block", "args")))
    return RawCall(grid, block, listed) if grid and block and listed else None


def name_argument(call: Node) -> Node | None:
    """The `name` of `RawKernel(code, name)` and of `module.get_function(name)`."""
    return argument(call, 0 if call.children[0].text.endswith(".get_function") else 1, "name")


def spelled_name(call: Node) -> str:
    """That name without template arguments, or "" if the call does not spell it out."""
    name = name_argument(call)
    found = re.search(r"""["'](\w+)(<.*>)?["']$""", name.text) if name else None
    return found[1] if found else ""


def accesses(project: Project, document: Document, name: str) -> list[Use]:
    """For each parameter of a CUDA kernel in the document's strings or in the repository."""
    documents = [*document.embedded, *project.documents("cuda", name)] if name else []
    kernel = next((f for d in documents for f in d.functions_with(name) if f.name == name), None)
    pointers = project.index(Pointers)
    return [pointers.of_parameter(p) if "*" in p.text else None for p in kernel.parameters] if kernel else []
