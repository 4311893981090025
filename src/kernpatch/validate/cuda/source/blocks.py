"""What stands around a place in a function: open brackets, `if constexpr`, and the names in sight."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from kernpatch.preprocess.tokens import Tokens, split, text_at, words


class _Same:
    """Tokens as a key, by their identity."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    def __hash__(self) -> int:
        return id(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.tokens is self.tokens


@dataclass
class _Layout:
    """Of one function. Nested dispatch macros make some a million tokens long."""

    block: list[int] = field(default_factory=list)  # the `{` that is open before each token, or -1
    group: list[int] = field(default_factory=list)  # the same for `(`
    ends: dict[int, int] = field(default_factory=dict)  # the `}` of each `{`
    places: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # of each word
    local: dict[str, bool] = field(default_factory=dict)


@lru_cache(maxsize=16)
def _layout(scope: _Same) -> _Layout:
    found, block, group = _Layout(), -1, -1
    for at, token in enumerate(scope.tokens):
        found.block.append(block)
        found.group.append(group)
        found.places[text := token.text].append(at)
        if text == "{":
            block = at
        elif text == "(":
            group = at
        elif text == "}" and block >= 0:
            found.ends[block], block = at, found.block[block]
        elif text == ")" and group >= 0:
            group = found.group[group]
    return found


def enclosing(scope: Tokens, at: int, bracket: str) -> Iterator[int]:
    """The places of the `{` or `(` that are open at `at`, from the inside."""
    layout = _layout(_Same(scope))
    around = layout.block if bracket == "{" else layout.group
    while 0 <= at < len(around) and (at := around[at]) >= 0:
        yield at


def places_of(scope: Tokens, word: str) -> list[int]:
    return _layout(_Same(scope)).places.get(word, [])


def guards(scope: Tokens, at: int) -> Iterator[tuple[int, Tokens, bool]]:
    """Each `if constexpr` that decides whether `at` is compiled: its place, its condition, and what that must be."""
    layout = _layout(_Same(scope))
    for start in enclosing(scope, at, "{"):
        wanted = True
        while True:  # back along a chain of `else if`
            if text_at(scope, start - 1) == ")":
                open_ = layout.group[start - 1]
                constant = text_at(scope, open_ - 1) == "constexpr"
                if constant:
                    yield open_, scope[open_:start], wanted
                start = open_ - 1 - constant
            if words(scope[max(start - 2, 0) : start]) != ("}", "else"):
                break
            start, wanted = layout.block[start - 2], False


def visible(scope: Tokens, at: int, name: str) -> Iterator[int]:
    """The earlier places of `name`, nearest first, outside the blocks that have closed."""
    layout, places = _layout(_Same(scope)), places_of(scope, name)
    count = bisect_left(places, at)
    while count:
        place = places[count - 1]
        block, closed = layout.block[place], -1
        while block >= 0 and layout.ends.get(block, at) < at:
            block, closed = layout.block[block], block
        if closed < 0:
            yield place
        count = count - 1 if closed < 0 else bisect_left(places, closed, 0, count - 1)


def statement_start(scope: Tokens, at: int, stops: tuple[str, ...]) -> int:
    while at > 0 and scope[at - 1].text not in stops:
        at -= 1
    return at


def is_local(scope: Tokens, name: str) -> bool:
    """Whether `local_definition` can find the name from any place."""
    layout = _layout(_Same(scope))
    if name not in layout.local:
        after = (text_at(scope, it + 1) for it in layout.places.get(name, ()))
        layout.local[name] = "=" in (texts := set(after)) or ";" in texts
    return layout.local[name]


def local_definition(scope: Tokens, at: int, name: str) -> tuple[int, Tokens] | None:
    """Where the local constant or alias `name` is defined, and as what."""
    for place in visible(scope, at, name):
        if text_at(scope, place + 1) not in ("=", ";"):
            continue
        start = statement_start(scope, place, (";", "{", "}"))
        head = words(scope[start:place])
        if head[:1] == ("typedef",) and text_at(scope, place + 1) == ";":
            return start, scope[start + 1 : place]
        if text_at(scope, place + 1) == "=" and not {"using", "const", "constexpr"}.isdisjoint(head):
            end = next((i for i in range(place, len(scope)) if scope[i].text == ";"), place)
            return place, (split(scope[place + 2 : end]) or [[]])[0]
    return None
