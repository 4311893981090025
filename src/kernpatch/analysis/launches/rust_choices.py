"""Names that generic Rust leaves to its users: a trait's constants, and a macro's metavariables."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.analysis import rust
from kernpatch.analysis.launches.terms import INSTANCE, Term, choice
from kernpatch.analysis.rust_macros import Use, is_repeated, uses
from kernpatch.model.source import encode
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project


def one_of(owner: Node, values: Sequence[Term], first: int = 0) -> Term:
    """A balanced choice. All lists of one owner get the same conditions, so that their values go together."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    test = Term("name", f"instance {owner.document.path} {owner.start} {first + half}", spelling=INSTANCE)
    return choice(test, one_of(owner, values[:half], first), one_of(owner, values[half:], first + half))


def member(block: Node, name: str) -> Node | None:
    """The constant of a trait or an `impl`."""
    items = (item for body in block.fields("body") for item in body.children if item.kind == "const_item")
    return next((item for item in items if any(it.text == name for it in item.fields("name"))), None)


def trait_of(project: Project, name: str, place: Node) -> Node | None:
    """The trait of `T::NAME` at `place`, if it has a text among its constants, which may name a kernel."""
    declares = rb"\btrait\b[^;]*\{(?s:.*)\bconst %s\s*:" % re.escape(encode(name))
    traits = [
        trait
        for source in project.sources(f"const {name}", matching=declares, suffixes=(".rs",))
        for document in project.documents_in(source.path, "rust")
        if document is place.document or b"pub" in source.data
        for trait in rust.nodes_named(document, "trait")
        if trait.kind == "trait_item" and (document is place.document or rust.is_public(trait))
        if member(trait, name) and re.search(r"\bconst \w+\s*:[^=;]*\bstr\b", trait.text)
    ]
    scopes = (it for it in place.ancestors() if it.kind in ("function_item", "impl_item", "trait_item"))
    heads = " ".join(it.document.text(it.start, it.parts[-1].start) for it in scopes)
    bound = [trait for trait in traits if re.search(rf"\b{_name(trait)}\b", f"{heads} {place.text}")]
    found = [trait for trait in bound if trait.document is place.document] or bound
    return found[0] if len(found) == 1 else None


def instances(project: Project, trait: Node) -> Iterator[tuple[Node, Use | None]]:
    """Each `impl` of a trait. One in a macro comes once for each use."""
    name, home = _name(trait), trait.document
    for document in project.documents("rust", name) if rust.is_public(trait) else [home]:
        if document is not home and document.find_words(f"trait {name}"):
            continue
        for word in rust.nodes_named(document, name):
            block = word.enclosing("impl_item")
            if block and any(it.contains(word) for it in block.fields("trait")):
                rule = block.enclosing("macro_rule")
                found = uses(project, rule) if rule else []
                if is_repeated(block):
                    found = [turn for use in found for turn in use.turns()]
                yield from ((block, use) for use in (found if rule else [None]))


def _name(trait: Node) -> str:
    return "".join(name.text for name in trait.fields("name"))
