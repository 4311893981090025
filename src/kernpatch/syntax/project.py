"""A repository's documents, parsed on demand and kept while memory allows."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar, cast

from msgspec import Struct, convert, to_builtins

from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Language, Source, encode
from kernpatch.model.store import digest
from kernpatch.syntax import parse
from kernpatch.syntax.document import Document
from kernpatch.syntax.searches import Search, Searcher

T = TypeVar("T")
Question = tuple[str, ...]  # `module:function` and the arguments


class Reads(Struct):
    """All that an answer depends on."""

    files: set[str] = set()  # also those that were looked for in vain
    searches: set[Search] = set()
    listed: bool = False  # whether it matters which files there are
    answers: dict[Question, bytes] = {}  # the digest of each. What they read matters only if that changes


class Answer(Struct):
    """Plain data about the code, which the result cache keeps for as long as its `reads` hold."""

    question: Question
    value: Any
    digest: bytes
    reads: Reads


class _Shared:
    """What a project and its views work out only once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.documents: dict[str, Document | None] = {}
        self.tables: dict[Hashable, tuple[Any, Reads]] = {}
        self.searcher = Searcher(snapshot)
        self.earlier: dict[Question, Answer] = {}  # from the cache
        self.new: list[Answer] = []  # for it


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
        return self._found([Search(encode(word), matching, suffixes) for word in words or [""]])

    def naming(self, name: str, unless: bytes = b"") -> Iterator[Source]:
        """The source files that hold the whole word, other than in a comment of C++.

        C++ files that hold the regular expression `unless` are left out.
        """
        word = re.escape(encode(name))  # first, so that the search can skip ahead to it
        whole = rb"%s(?<!\w%s)(?!\w)" % (word, word) if name.isascii() and name.isidentifier() else b""
        return self._found([Search(encode(name), whole, in_code=True, unless=unless)])

    def _found(self, searches: list[Search]) -> Iterator[Source]:
        self._searches.update(searches)
        for path in sorted({path for search in searches for path in self._shared.searcher.paths(search)}):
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
        """`index(build, *arguments)`, which later runs need not compute. `shape` is its type, for msgspec.

        A change to what it read makes a step run again only where the result changes too.
        """
        shared, key = self._shared, (build, *arguments) if arguments else build
        if key not in shared.tables:
            question = (f"{build.__module__}:{build.__qualname__}", *arguments)
            answer = shared.earlier.get(question) or self.answer(question, build)
            shared.tables[key] = convert(answer.value, shape), Reads(answers={question: answer.digest})
        return self.index(build, *arguments)

    def answer(self, question: Question, build: Callable[..., object]) -> Answer:
        """Compute what was asked of `cached`."""
        view = self.view()
        value = to_builtins(build(view, *question[1:]), order="deterministic")
        answer = Answer(question, value, digest(ascii(value).encode())[:16], view.reads())
        self._shared.new.append(answer)
        self.remember([answer])
        return answer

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
            found.answers |= more.answers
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
