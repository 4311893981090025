"""A repository's documents, parsed on demand and kept while memory allows."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Language, Source, encode
from kernpatch.syntax import parse
from kernpatch.syntax.document import Document

T = TypeVar("T")


class Project:
    """The whole repository, also when only some files were named on the command line."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._documents: dict[str, Document | None] = {}
        self._indexes: dict[Callable[[Project], Any], Any] = {}
        self._texts: dict[str, bytes] = {}
        self._holders: dict[str, list[str]] = {}  # the paths that hold a word

    def document(self, path: str) -> Document | None:
        if path not in self._documents:
            source = self.snapshot.source(path)
            self._documents[path] = parse(source) if source else None
        return self._documents[path]

    def sources(self, *words: str) -> Iterator[Source]:
        """The source files that hold any of `words`, or all of them. Nothing is parsed."""
        for path in sorted({path for word in words or [""] for path in self._holding(word)}):
            if document := self.document(path):
                yield document.source

    def _holding(self, word: str) -> list[str]:
        if not self._texts:
            sources = filter(None, map(self.snapshot.source, self.snapshot.paths))
            self._texts = {source.path: source.data for source in sources}
        if word not in self._holders:
            wanted = encode(word)
            self._holders[word] = [path for path, data in self._texts.items() if wanted in data]
        return self._holders[word]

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

    def index(self, build: "Callable[[Project], T]") -> T:
        """`build(self)`, computed once for this version of the repository."""
        if build not in self._indexes:
            self._indexes[build] = build(self)
        return cast(T, self._indexes[build])

    @property
    def indexed(self) -> bool:
        return bool(self._indexes)

    def release(self) -> None:
        """Let go of all documents, and of the indexes that are classes, which fill up as they are asked."""
        self._documents = {}
        self._indexes = {
            build: index for build, index in self._indexes.items() if not isinstance(build, type)
        }

    def changed(self, files: dict[str, bytes]) -> "Project":
        """The project after some files were rewritten. The others keep their trees."""
        project = Project(self.snapshot.changed(files))
        project._documents = {path: old for path, old in self._documents.items() if path not in files}
        return project
