"""Turning a step's changes into fixes that do not overlap, each with the imports that it needs."""

from collections.abc import Iterator

from msgspec import Struct

from kernpatch.model.outcome import Edit, Fix, Outcome, Refusal, Site
from kernpatch.model.source import Language
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.imports import add_import, import_lines
from kernpatch.steps.conditions import blaming
from kernpatch.steps.schema import PatternKeys
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node


class Change(Struct):
    edits: list[Edit]
    sites: list[Site]
    node: Node | None = None  # the code that needs the step's imports


def imports_of(keys: PatternKeys, language: Language) -> str:
    """The step's imports, written in full, one a line."""
    if keys.import_ is None:
        return ""
    with blaming("import"):
        return "\n".join(
            import_lines(
                language, "\n".join([keys.import_] if isinstance(keys.import_, str) else keys.import_)
            )
        )


def as_fixes(document: Document, changes: list[Change], imports: str) -> Iterator[Outcome]:
    """`changes` are in source order. Those whose edits would fall on each other's ends become one fix."""
    needs: dict[Node | None, list[Edit]] = {}
    groups: list[tuple[Change, list[Edit]]] = []
    ends: set[Edit] = set()  # the edits of the last group
    for change in changes:
        needed = _imports(document, change.node, imports, needs) if imports else []
        if isinstance(needed, CannotEdit):
            yield from (Refusal(Site(site.path, site.offset, str(needed))) for site in change.sites)
        elif groups and not ends.isdisjoint(change.edits):
            # The engine would take two equal insertions, such as two `}`, for one.
            group, old = groups[-1]
            group.edits += change.edits
            group.sites += change.sites
            old += (edit for edit in needed if edit not in old)
            ends.update(change.edits)
        else:
            groups.append((change, list(needed)))
            ends = set(change.edits)
    for added in {edit for _, edits in groups for edit in edits}:
        # An import may land in code that goes, such as the line of a deleted import.
        covering = (e for change, _ in groups for e in change.edits if e.start < added.start < e.end)
        if edit := next(covering, None):
            moved = Edit(
                edit.path,
                edit.end,
                edit.end,
                added.text.lstrip(b"\r\n") + document.source.newline(edit.start),
            )
            for _, edits in groups:
                edits[:] = [moved if own == added else own for own in edits]
    for change, needed in groups:
        if change.edits or needed:
            yield Fix((*needed, *change.edits), tuple(change.sites))


def _imports(
    document: Document, node: Node | None, imports: str, known: dict[Node | None, list[Edit]]
) -> list[Edit] | CannotEdit:
    """A file, or a Rust module, gets its imports once: those that its first change lacks."""
    module = node.enclosing("mod_item") if node else None
    if known.get(module):
        return known[module]
    scope = node.enclosing("block", "IndentedBlock", "compound_statement") if node else None
    if scope is None or scope not in known:
        try:
            known[module] = add_import(document, imports, node)
        except CannotEdit as error:
            return error
        known[scope or module] = known[module]
    return known.get(module, [])
