"""The places besides its definition that spell out a kernel's parameters."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kernpatch.analysis.declarations import without_void
from kernpatch.analysis.kernels import Kernel, find_kernels
from kernpatch.analysis.macros import Units
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_DECLARES = re.compile(r"\b(?:void|__global__|__launch_bounds__\s*\([^;{}]*\))[\s\\]+(?:\w+::)*\Z")
_NAME_PARTS = ("template_function", "qualified_identifier")


class Declaration(NamedTuple):
    """A prototype, or an explicit instantiation."""

    document: Document
    offset: int  # of the name
    listing: Node | None  # the parameter list; None if it could not be parsed
    template_arguments: tuple[str, ...] = ()
    template: tuple[str, ...] | None = None  # its own names for the template parameters, if it has any


def declarations_of(project: Project, kernel: Kernel) -> Iterator[Declaration]:
    """Those of an overload with another number of parameters, or of a namesake elsewhere, are left out."""
    units, function = project.index(Units), kernel.function
    namesakes = [it for it in find_kernels(project, kernel.name) if it is not kernel]
    rivals = [it for it in namesakes if it.qualified == kernel.qualified]
    places = [
        (document, at)
        for document in project.documents("cuda", kernel.name)
        for unit in [units.of(document)]
        if unit.meets(kernel.unit) or not any(unit.meets(it.unit) for it in rivals)
        for at in document.find_words(kernel.name)
    ]
    if function and (macro := function.node.document.macro_at(function.node.start)):
        words = function.node.document.find_words(function.name)
        places += [(function.node.document, at) for at in words if macro.span[0] <= at < macro.span[1]]
    for document, at in dict.fromkeys(places):
        head = document.text(max(document.span[0], at - 200), at)
        if document.comments_in(at, at) or not _is_declared(project, document, head):
            continue
        name = document.node_at(at)
        if name is None or "string" in name.kind:
            continue
        spaces = [
            it.text
            for up in name.ancestors()
            if up.kind == "namespace_definition"
            for it in up.fields("name")
        ]
        whole = name
        while whole.parent and whole.parent.kind in _NAME_PARTS:
            whole = whole.parent
        qualified = "::".join([*reversed(spaces), whole.text.partition("<")[0].strip()])
        declarator = whole.parent if whole.parent and whole.parent.kind == "function_declarator" else None
        listing = declarator.field("parameters") if declarator else None
        if declarator is None or listing is None or listing.damaged:
            yield Declaration(document, at, None)
            continue
        defines = declarator.parent is not None and declarator.parent.kind == "function_definition"
        count = len(without_void(listing.children))
        other = qualified != kernel.qualified and any(qualified == it.qualified for it in namesakes)
        overload = count != len(kernel.parameters) and any(count == len(it.parameters) for it in namesakes)
        statement = declarator.parent.text if declarator.parent else ""
        on_host = count != len(kernel.parameters) and not re.search(r"__global__|\btemplate\b", statement)
        if not (defines or other or overload or on_host):
            given = next(whole.find("template_argument_list"), None)
            arguments = tuple(it.text for it in given.children) if given else ()
            yield Declaration(document, at, listing, arguments, _template(declarator))


def _is_declared(project: Project, document: Document, head: str) -> bool:
    """Whether a name that follows `head` is that of a function with no result."""
    last = re.search(r"(\w+)\s+\Z", head)
    macros = project.index(Units).of(document).macros_with("__global__")
    return bool(_DECLARES.search(head) or (last and last[1] in macros))


def _template(declarator: Node) -> tuple[str, ...] | None:
    holder = declarator.enclosing("template_declaration")
    listed = holder.children[0].children if holder else ()
    return tuple(re.findall(r"\w+", it.text.partition("=")[0])[-1] for it in listed) or None
