"""Code as a message quotes it, and the refusals that many codemods give."""

from collections.abc import Iterable, Iterator

from kernpatch.model.outcome import Refusal, Site
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project


def shown(node: Node) -> str:
    """Its text on one short line."""
    text = " ".join(node.text.replace("\\", " ").split())
    return text if len(text) <= 60 else f"{text[:57]}..."


def where(project: Project, site: Site) -> str:
    """`path:line`, also of a file that cannot be parsed."""
    source = project.snapshot.source(site.path)
    return f"{site.path}:{source.line(site.offset) if source else 1}"


def refusal(place: Node, error: Exception) -> Refusal:
    """The refusal that a `CannotEdit` stands for."""
    return Refusal(place.document.site(place, str(error)))


def unseen(document: Document, offsets: Iterable[int]) -> Iterator[Refusal]:
    """A refusal for each of `offsets` that lies in code which could not be parsed."""
    for offset in offsets:
        if document.unparsed_in(offset, offset + 1) and not document.comments_in(offset, offset + 1):
            yield Refusal(document.site(offset, "this code could not be parsed"))
