"""Finding files by their text, without a parse."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Source
from kernpatch.syntax.tokens import without_comments

_WORDS_ONLY = re.sub(rb"\W", b" ", bytes(range(256)))
_SHORTEST = 3  # fewer letters are part of too many words
_FEW_SEARCHES = 50  # so many cost as much as listing every file's words


def words_in(data: bytes) -> list[bytes]:
    return data.translate(_WORDS_ONLY).split()


class Search(NamedTuple):
    """For the files that hold a word."""

    word: bytes
    matching: bytes = b""  # a regular expression that they must hold too
    suffixes: tuple[str, ...] = ("",)  # one of which ends their names
    in_code: bool = False  # the comments of C++ files do not count
    unless: bytes = b""  # a regular expression that rules a C++ file out

    def finds(self, source: Source) -> bool:
        if not source.path.endswith(self.suffixes) or self.word not in source.data:
            return False
        if self.matching and not re.search(self.matching, source.data):
            return False
        if not self.in_code or source.language != "cuda":
            return True
        code = without_comments(source.data)
        found = re.search(self.matching, code) if self.matching else self.word in code
        return bool(found) and not (self.unless and re.search(self.unless, code))


class Searcher:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._found: dict[Search, list[str]] = {}

    def paths(self, search: Search) -> list[str]:
        if search not in self._found:
            word = search.word
            self._found[search] = [
                it.path for it in self._candidates(word) if word in it.data and search.finds(it)
            ]
        return self._found[search]

    def _candidates(self, text: bytes) -> Iterable[Source]:
        """Files among which are all that hold `text`."""
        piece = max(words_in(text), key=len, default=b"")
        if len(self._found) <= _FEW_SEARCHES or len(piece) < _SHORTEST:
            return self._sources
        words, holders = self._words
        numbers, end = set[int](), 0
        while (at := words.find(piece, end)) >= 0:
            end = words.index(b" ", at)
            numbers.update(holders[words[words.rindex(b" ", 0, at) + 1 : end]])
        return (self._sources[number] for number in numbers)

    @cached_property
    def _sources(self) -> list[Source]:
        return list(filter(None, map(self._snapshot.source, self._snapshot.paths)))

    @cached_property
    def _words(self) -> tuple[bytes, dict[bytes, list[int]]]:
        """All words, which are a small part of the text and quick to search, and the files that hold each."""
        holders = defaultdict(list)
        for number, source in enumerate(self._sources):
            for word in set(words_in(source.data)):
                holders[word].append(number)
        return b" %b " % b" ".join(holders), holders
