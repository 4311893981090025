"""Whether a name means something at a place, in any of the languages."""

import itertools
import re

from kernpatch.analysis import rust
from kernpatch.analysis.facts import facts_at, unit_of
from kernpatch.analysis.scopes import is_in_scope
from kernpatch.model.source import encode
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project


def is_known(project: Project, name: str, place: Node) -> bool:
    document = place.document
    if document.language == "rust":
        return name == "self" or rust.locals_at(place).named(name, place) is not None
    if document.language == "python":
        holders = ((at, document.function_at(at)) for at in document.find_words(name))
        return any(
            (function is None or (function.node.contains(place) and at < place.start))
            and (node := document.node_at(at)) is not None
            and node.kind == "Name"
            and node.role not in ("keyword", "attr")
            for at, function in holders
        )
    macro, types = document.macro_at(place.start), facts_at(project, place)
    if macro and any(macro.span[0] <= at < place.start for at in document.find_words(name)):
        return True
    if types and any(it.name == name and is_in_scope(it, place) for it in types.scopes.variables):
        return True
    outside = (
        unit.document.node_at(at)
        for unit in unit_of(project, document).visible
        for at in unit.document.find_words(name)
        if not unit.document.surely_local(at) and not unit.document.comments_in(at, at)
    )
    return name in unit_of(project, document).macros or any(
        node and not node.enclosing("parameter_list", "compound_statement", "macro_body") for node in outside
    )


def unused_name(project: Project, wanted: str, place: Node) -> str:
    """For a new C++ variable: `wanted`, with a number if its function has that word, or it means something there."""
    data = place.document.source.data
    names = (f"{wanted}{number or ''}" for number in itertools.count())
    function = place.document.function_at(place.start)
    own = data[function.node.start : function.node.end] if function else data
    return next(
        it for it in names if not (re.search(rb"\b%s\b" % encode(it), own) or is_known(project, it, place))
    )
