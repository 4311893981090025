"""The host code that feeds a kernel's launches, for telling whether a change may have touched one."""

from collections.abc import Iterator

from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    is_name,
    opening,
    outermost,
    statements,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import Declaration, names_used
from kernpatch.validate.cuda.source.unit import Unit

Feed = tuple[str, tuple[str, ...]]  # a name, and words that give it its value; no name for the launch itself
_TYPES = ("int", "const", "float", "dim3", "auto")
_SETTING = ("=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "++", "--")


def launch_text(unit: Unit, kernel: Declaration) -> list[Feed]:
    text: list[Feed] = []
    for user in unit.users(kernel.name):
        if user.kind == "function" and user.body_at is not None and not user.is_kernel:
            names: set[str] = set()
            around: set[int] = set()
            for start, end in reversed(list(statements(user.tokens, user.body_at + 1))):
                part = user.tokens[start:end]
                used = names_used(part)
                around.update(_blocks_around(user.tokens, start) if kernel.name in used else ())
                leads = kernel.name in used or (end - 1 in around and "if" in words(part[:2]))
                if feeds := [("", _meaning(part))] * leads or list(_settings(part, names)):
                    text += feeds
                    names |= used.difference(_TYPES)
                    text += [(feeds[0][0], it) for it in _definitions(unit, used - {kernel.name})]
    return text


def _meaning(tokens: Tokens) -> tuple[str, ...]:
    """The words, less the layout that a check macro's quote of its call keeps."""
    return tuple(it.text.replace(" ", "") for it in tokens)


def _blocks_around(tokens: Tokens, at: int) -> Iterator[int]:
    """Their opening braces. With the block of an `else` go those of the arms before it."""
    while (at := opening(tokens, at)) >= 0:
        yield at
        while (head := _head(tokens, at)) > 0 and words(tokens[head - 1 : head + 1]) == ("}", "else"):
            yield (at := opening(tokens, head - 1))


def _head(tokens: Tokens, brace: int) -> int:
    return next((at for at in range(brace, 0, -1) if tokens[at - 1].text in (";", "{", "}")), 0)


def _settings(statement: Tokens, names: set[str]) -> Iterator[Feed]:
    """The names that it sets, each with the statement less the type of a declaration."""
    controls = statement[0].text in ("if", "else", "for", "while")
    first = next((at for at in outermost(statement) if statement[at].text in "({" and at), 0)
    for at, token in enumerate(statement):
        target = at
        while text_at(statement, target + 1) == "." or (
            target > at and text_at(statement, target + 1) == "["
        ):
            target = target + 2 if statement[target + 1].text == "." else closing(statement, target + 1)
        built = at + 1 == first and at and is_name(statement[at - 1].text) and not controls
        if token.text in names and (text_at(statement, target + 1) in _SETTING or built):
            commas = (it for it in outermost(statement, at) if statement[it].text == ",")
            # The next declarator is another name's. A comma may also stand between template arguments.
            ends = (
                it
                for it in commas
                if is_name(text_at(statement, it + 1)) and text_at(statement, it + 2) == "="
            )
            yield (
                token.text,
                _meaning(statement if controls else statement[at : next(ends, len(statement) - 1)]),
            )


def _definitions(unit: Unit, names: frozenset[str] | set[str]) -> Iterator[tuple[str, ...]]:
    """The constants and the host's helpers that they name, and what decides where a struct's values go."""
    for found in (it for name in sorted(names) for it in unit.index.get(name)):
        if found.kind == "variable" or (found.kind == "function" and not found.is_kernel):
            yield _meaning(found.tokens)
        for member in found.members():
            if member.kind == "variable" and "static" not in member.head:
                yield tuple(member.names)
            elif member.kind == "function" and member.name == found.name:
                yield _meaning(member.tokens)


def refed(old: list[Feed], new: list[Feed]) -> frozenset[str] | None:
    """The variables that are now computed in another way. None if nothing changed."""
    return None if old == new else frozenset(name for name, _ in set(old) ^ set(new) if name)
