"""A repository's documents, parsed on demand and kept while memory allows."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import Struct, convert

from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Language, Source, encode
from kernpatch.syntax import parse
from kernpatch.syntax.document import Document

T = TypeVar("T")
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

    def finds(self, path: str, data: bytes) -> bool:
        holds = path.endswith(self.suffixes) and self.word in data
        return holds and (not self.matching or re.search(self.matching, data) is not None)


class Reads(Struct):
    """All that an answer depends on."""

    files: set[str] = set()  # also those that were looked for in vain
    searches: set[Search] = set()
    listed: bool = False  # whether it matters which files there are


class Answer(Struct):
    """Plain data about the code, which the result cache keeps for as long as its `reads` hold."""

    question: str
    value: Any
    reads: Reads


class _Words:
    """The files that hold each word. All words together are a small part of the text, and quick to search."""

    def __init__(self, texts: Mapping[str, bytes]) -> None:
        self._paths = list(texts)
        self._holders: dict[bytes, list[str]] = defaultdict(list)
        for path, data in texts.items():
            for word in set(words_in(data)):
                self._holders[word].append(path)
        self._all = b" %b " % b" ".join(self._holders)

    def candidates(self, text: bytes) -> Iterable[str]:
        """Files among which are all that hold `text`."""
        piece = max(words_in(text), key=len, default=b"")
        if len(piece) < _SHORTEST:
            return self._paths
        found, end = set[str](), 0
        while (at := self._all.find(piece, end)) >= 0:
            end = self._all.index(b" ", at)
            found.update(self._holders[self._all[self._all.rindex(b" ", 0, at) + 1 : end]])
        return found


class _Shared:
    """What a project and its views work out only once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.documents: dict[str, Document | None] = {}
        self.tables: dict[Hashable, tuple[Any, Reads]] = {}
        self.holders: dict[Search, list[str]] = {}
        self.earlier: dict[str, Answer] = {}  # from the cache
        self.new: list[Answer] = []  # for it

    @cached_property
    def texts(self) -> dict[str, bytes]:
        sources = filter(None, map(self.snapshot.source, self.snapshot.paths))
        return {source.path: source.data for source in sources}

    @cached_property
    def words(self) -> _Words:
        return _Words(self.texts)

    def holding(self, search: Search) -> list[str]:
        if search not in self.holders:
            word, texts = search.word, self.texts
            paths = self.words.candidates(word) if len(self.holders) > _FEW_SEARCHES else texts
            self.holders[search] = [p for p in paths if word in texts[p] and search.finds(p, texts[p])]
        return self.holders[search]


class Project:
    """The whole repository, also when only some files were named on the command line."""

    def __init__(self, snapshot: Snapshot, shared: _Shared | None = None) -> None:
        self.snapshot = snapshot
        self._shared = shared or _Shared(snapshot)
        self._documents: dict[str, Document | None] = {}
        self._indexes: dict[Hashable, Any] = {}
        self._searches: set[Search] = set()

    def document(self, path: str) -> Document | None:
        if path not in self._documents:
            source, known = self.snapshot.source(path), self._shared.documents
            if path not in known:
                known.setdefault(path, parse(source) if source else None)
            self._documents[path] = known[path]
        return self._documents[path]

    def sources(
        self, *words: str, matching: bytes = b"", suffixes: tuple[str, ...] = ("",)
    ) -> Iterator[Source]:
        """The source files that hold any of `words`, or all of them. Nothing is parsed.

        With `matching`, only those that hold this regular expression too. A narrow search
        pays twice: a change to a file that it found makes the step run again.
        """
        searches = [Search(encode(word), matching, suffixes) for word in words or [""]]
        self._searches.update(searches)
        for path in sorted({path for search in searches for path in self._shared.holding(search)}):
            if document := self.document(path):
                yield document.source

    def documents(self, language: Language, *words: str) -> Iterator[Document]:
        """The documents in `language`, embedded ones too, of the files that hold any of `words`."""
        for source in self.sources(*words):
            yield from self.documents_in(source.path, language)

    def documents_in(self, path: str, *languages: Language) -> Iterator[Document]:
        """The file's own document and those embedded in it, as far as they are in one of `languages`."""
        document = self.document(path)
        if document is not None:
            if document.language in languages:
                yield document
            if "cuda" in languages:
                yield from document.embedded

    def index(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(project, *arguments)`, computed once.

        A function's result is complete, and serves every view. A class fills up as it is asked, so each
        view has its own: what it remembered from another would hide what was read.
        """
        key = (build, *arguments) if arguments else build
        if key not in self._indexes:
            tables = self._shared.tables
            if not isinstance(build, type) and key not in tables:
                view = self.view()
                tables.setdefault(key, (build(view, *arguments), view.reads()))
            self._indexes[key] = build(self, *arguments) if isinstance(build, type) else tables[key][0]
        return cast(T, self._indexes[key])

    def cached(self, shape: type[T], build: Callable[..., T], *arguments: str) -> T:
        """`index(build, *arguments)`, which later runs need not compute. `shape` is its type, for msgspec."""
        shared, key = self._shared, (build, *arguments) if arguments else build
        if key not in shared.tables:
            question = repr((build.__module__, build.__qualname__, *arguments))
            if answer := shared.earlier.get(question):
                shared.tables[key] = convert(answer.value, shape), answer.reads
            else:
                shared.new.append(Answer(question, self.index(build, *arguments), shared.tables[key][1]))
        return self.index(build, *arguments)

    def remember(self, answers: Iterable[Answer]) -> None:
        """Take what an earlier run has `cached`."""
        self._shared.earlier.update((answer.question, answer) for answer in answers)

    def new_answers(self) -> list[Answer]:
        """What was computed for `cached` since the last call."""
        answers, self._shared.new = self._shared.new, []
        return answers

    def view(self) -> "Project":
        """The same repository with the same trees, of which nothing has been read yet."""
        return Project(self._shared.snapshot.changed({}), self._shared)

    def reads(self) -> Reads:
        """What was asked of this view so far, also by its indexes."""
        files, listed = self.snapshot.touched()
        found = Reads(files, set(self._searches), listed or bool(self._searches))
        for key in self._indexes.keys() & self._shared.tables.keys():
            more = self._shared.tables[key][1]
            found.files |= more.files
            found.searches |= more.searches
            found.listed |= more.listed
        return found

    def release(self) -> None:
        """Let go of all documents."""
        self._documents, self._indexes, self._shared.documents = {}, {}, {}

    def changed(self, files: dict[str, bytes]) -> "Project":
        """The project after some files were rewritten. The others keep their trees."""
        project = Project(self.snapshot.changed(files))
        known = self._shared.documents
        project._shared.documents = {path: old for path, old in known.items() if path not in files}
        return project
