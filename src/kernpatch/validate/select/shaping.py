"""All the code in a unit that the grid, the block and the shared bytes of a launch may depend on."""

from collections.abc import Iterable, Iterator

from kernpatch.preprocess.tokens import Tokens, closing, is_name, outermost, split, text_at, words
from kernpatch.validate.cuda.source.declarations import TYPE_WORDS, Declaration
from kernpatch.validate.cuda.source.unit import Unit

_DEEPEST = 4  # of helpers and constants that are defined by others


def shape_of(statement: Tokens) -> Tokens:
    """What stands between `<<<` and the stream. Of a launch through an API, all of it."""
    texts = words(statement)
    if "<<<" not in texts:
        return statement
    start = texts.index("<<<") + 1
    end = next((at for at in range(start, len(texts)) if texts[at] == ">>>"), len(texts))
    return [token for part in split(statement[start:end])[:3] for token in part]


def names_in(tokens: Tokens) -> set[str]:
    """With those of members."""
    return {it.text for it in tokens if is_name(it.text)} - TYPE_WORDS


def definitions(unit: Unit, names: Iterable[str], members: set[str]) -> Iterator[Tokens]:
    """Of those names, and of what they use in turn. Of a class, only its constructors and the `members`."""
    met: set[tuple[Declaration, int]] = set()
    wanted = set(names)
    for _ in range(_DEEPEST):
        for whole in [it for name in sorted(wanted) for it in unit.index.get(name) if not _launches(it)]:
            for part in _parts(whole, members | wanted):
                if (whole, part.start) not in met:
                    met.add((whole, part.start))
                    wanted |= names_in(part.tokens)
                    yield part.tokens


def _launches(found: Declaration) -> bool:
    """A kernel or a launcher works out no value, and after its dispatch macros it is long."""
    return found.is_kernel or (found.kind == "function" and "<<<" in found.words)


def _parts(whole: Declaration, members: set[str]) -> list[Declaration]:
    if whole.kind != "type" or "enum" in whole.head:
        return [whole]
    return [it for it in whole.members() if it.name == whole.name or not members.isdisjoint(it.names)]


def bound_by(unit: Unit, statement: Tokens, names: set[str]) -> set[str]:
    """Those of `names` that it declares, unpacks a result into, or lends to a function that may write to them."""
    found: set[str] = set()
    for at, token in enumerate(statement):
        before = text_at(statement, at - 1)
        if token.text == "[" and before in ("auto", "&", "&&"):
            found |= names_in(statement[at : closing(statement, at)])
        elif token.text == "(" and is_name(before):
            for place, argument in enumerate(split(statement[at + 1 : closing(statement, at)])):
                texts = words(argument)
                if len(texts) > 1 and texts[0] == "&":
                    found.add(texts[1])
                elif len(texts) == 1 and (before == "tie" or _writes(unit, before, place)):
                    found.add(texts[0])
    top = [statement[at].text for at in outermost(statement)]
    if len(top) > 2 and top[-1] == ";" and all(map(is_name, top[-3:-1])) and "=" not in top:
        found.add(top[-2])
    return found & names


def _writes(unit: Unit, function: str, place: int) -> bool:
    overloads = (it for it in unit.index.get(function) if it.kind == "function" and not it.is_kernel)
    taken = (words(it) for each in overloads for it in each.parameters[place : place + 1])
    return any("&" in it and "const" not in it for it in taken)


def functions_in(declaration: Declaration) -> Iterator[Declaration]:
    """Itself, or the methods that are defined in it."""
    if declaration.kind == "function" and declaration.body_at is not None and not declaration.is_kernel:
        yield declaration
    for member in declaration.members():
        yield from functions_in(member)
