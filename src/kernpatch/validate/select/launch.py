"""The host code that feeds a kernel's launches, for telling whether a change may have touched one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    is_name,
    openings,
    outermost,
    split,
    statements,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import Declaration, declared_name, names_used
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.select.shaping import bound_by, definitions, functions_in, names_in, shape_of

Feed = tuple[str, tuple[str, ...]]  # a name, and words that give it its value; no name for the launch itself
_TYPES = ("int", "const", "float", "dim3", "auto")
# A host parameter that is a part of the launch. Any other is a size, which a caller may choose freely.
_SHAPING = re.compile(r"(?i)grid|block|thread|warp|shared|smem|shmem|cfg|config")
_HEADS = frozenset(("if", "for", "while"))
_LEAVING = ("break", "return", "throw", "continue", "switch")
_SETTING = ("=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "++", "--")


def launch_text(unit: Unit, kernel: Declaration) -> list[Feed]:
    return [
        feed
        for user, host in _hosts(unit, kernel.name)
        for feeds in (
            _feeds(unit, host, kernel.name),
            _shaping(unit, user, host, kernel.name),
            _labels(host, kernel.name),
        )
        for feed in feeds
    ]


def shaping_words(unit: Unit, kernel: Declaration) -> list[str]:
    """Of the code that its grids, blocks and shared bytes depend on."""
    found: list[str] = []
    for user, host in _hosts(unit, kernel.name):
        parts = (host.tokens[start:end] for start, end in _backwards(host))
        found += (word for it in parts if kernel.name in words(it) for word in words(shape_of(it)))
        found += (word for _, text in _shaping(unit, user, host, kernel.name) for word in text)
    return found


def _hosts(unit: Unit, kernel: str) -> list[tuple[Declaration, Declaration]]:
    """The functions that name it, each with the declaration that holds it."""
    return [(user, it) for user in unit.users(kernel) for it in functions_in(user) if kernel in it.uses]


def _labels(host: Declaration, kernel: str) -> Iterator[Feed]:
    """Of the `case`s that lead to a launch, also by falling through."""
    leads = False
    for start, end in _backwards(host) if "switch" in host.words else ():
        texts = words(host.tokens[start:end])
        code = max((at + 1 for at, it in enumerate(texts) if it == ":"), default=0)
        labelled = texts[0] in ("case", "default")
        first = texts[code if labelled else 0]
        if leads and kernel in texts:
            yield "", (kernel,)  # one instantiation's case runs into another's
        leads = kernel in texts or (leads and first not in _LEAVING)
        if leads and labelled:
            yield "", texts[:code]


def _backwards(host: Declaration) -> list[tuple[int, int]]:
    return list(statements(host.tokens, (host.body_at or 0) + 1))[::-1]


def _feeds(unit: Unit, host: Declaration, kernel: str) -> Iterator[Feed]:
    names: set[str] = set()
    around: set[int] = set()
    opened = openings(host.tokens)
    for start, end in _backwards(host):
        part = host.tokens[start:end]
        used = names_used(part)
        around.update(_blocks_around(host.tokens, opened, start) if kernel in used else ())
        leads = kernel in used or (end - 1 in around and not _HEADS.isdisjoint(words(part[:2])))
        if feeds := [("", _meaning(part))] * leads or list(_settings(part, names)):
            yield from feeds
            names |= used.difference(_TYPES)
            yield from ((feeds[0][0], it) for it in _definitions(unit, used - {kernel}))


def _shaping(unit: Unit, owner: Declaration, host: Declaration, kernel: str) -> Iterator[Feed]:
    """The shape of a launch is followed to its end, since a kernel that keeps its PTX has nothing else to show."""
    names: set[str] = set()
    for start, end in _backwards(host):
        part = host.tokens[start:end]
        if kernel in words(part):
            names |= (roots := names_in(shape_of(part)) - {kernel})
            yield from (
                (root, _meaning(it)) for root in sorted(roots) for it in definitions(unit, [root], names)
            )
        elif bound := (lent := bound_by(unit, part, names)) | {name for name, _ in _settings(part, names)}:
            part = _with_its_lambda(host.tokens, start, end)
            used = names_in(part).difference(_TYPES, [kernel])
            texts = [_meaning(it) for it in definitions(unit, used, names)]
            if lent or end - start < len(part):
                texts.append(_meaning(part))
            names |= used
            yield from ((name, it) for name in sorted(bound) for it in texts)
    # The rest comes from the host's class and its callers.
    outer = definitions(unit, {*host.names[1:], owner.name} - {host.name}, names - {host.name})
    yield from (("", _meaning(it)) for it in outer)
    for place, parameter in enumerate(host.parameters):
        at = declared_name(parameter)
        if at is not None and (name := parameter[at].text) in names and _SHAPING.search(name):
            yield from ((name, _meaning(it)) for it in (parameter[at:], *_given(unit, host, place)))


def _given(unit: Unit, host: Declaration, place: int) -> Iterator[Tokens]:
    """The argument of its calls at that place, and the statements that set its variables."""
    for caller in (it for user in unit.users(host.name) for it in functions_in(user)):
        names: set[str] = set()
        for part in (caller.tokens[start:end] for start, end in _backwards(caller)):
            texts = words(part)
            if host.name in texts and "(" in texts[(at := texts.index(host.name)) :]:
                opened = texts.index("(", at)
                arguments = split(part[opened + 1 : closing(part, opened)])
                given = [token for it in arguments[place : place + 1] for token in it]
            else:
                given = list(part) if any(_settings(part, names)) else []
            names |= (used := names_in(given).difference(_TYPES))
            yield from (given, *definitions(unit, used, names)) if given else ()


def _with_its_lambda(tokens: Tokens, start: int, end: int) -> Tokens:
    opens = tokens[end - 1].text == "{" and ("=", "[") in pairwise(words(tokens[start:end]))
    return tokens[start : closing(tokens, end - 1) + 1 if opens else end]


def _meaning(tokens: Tokens) -> tuple[str, ...]:
    """The words, less the layout that a check macro's quote of its call keeps."""
    return tuple(it.text.replace(" ", "") for it in tokens)


def _blocks_around(tokens: Tokens, opened: list[int], at: int) -> Iterator[int]:
    """Their opening braces. With the block of an `else` go those of the arms before it."""
    while (at := opened[at]) >= 0:
        yield at
        while (head := _head(tokens, at)) > 0 and words(tokens[head - 1 : head + 1]) == ("}", "else"):
            yield (at := opened[head - 1])


def _head(tokens: Tokens, brace: int) -> int:
    return next((at for at in range(brace, 0, -1) if tokens[at - 1].text in (";", "{", "}")), 0)


def _settings(statement: Tokens, names: set[str]) -> Iterator[Feed]:
    """The names that it sets, each with the statement less the type of a declaration."""
    controls = statement[0].text in ("if", "else", "for", "while")
    first = next((at for at in outermost(statement) if statement[at].text in "({" and at), 0)
    for at, token in enumerate(statement):
        target = at
        declares = text_at(statement, at - 1) == "*" or is_name(text_at(statement, at - 1) or ";")
        while text_at(statement, target + 1) == "." or (
            (target > at or declares) and text_at(statement, target + 1) == "["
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
    values = {name for name in names if any(map(_gives_a_value, unit.index.get(name)))}
    yield from (text for name in sorted(values) for text in _whole(unit, name))
    for found in (it for name in sorted(names) for it in unit.index.get(name)):
        for member in found.members():
            if member.kind == "variable" and "static" not in member.head:
                yield tuple(member.names)
            elif member.kind == "function" and member.name == found.name:
                yield _meaning(member.tokens)


def _gives_a_value(found: Declaration) -> bool:
    return found.kind in ("variable", "function") or "enum" in found.head


@lru_cache(maxsize=64)
def _whole(unit: Unit, name: str) -> list[tuple[str, ...]]:
    return [*map(_meaning, definitions(unit, [name], set()))]


def refed(old: list[Feed], new: list[Feed]) -> frozenset[str] | None:
    """The variables that are now computed in another way. None if nothing changed."""
    return None if old == new else frozenset(name for name, _ in set(old) ^ set(new) if name)
