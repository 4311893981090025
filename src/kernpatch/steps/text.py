"""The step that finds literal text, wherever it stands."""

import re
from collections.abc import Iterator

from kernpatch.codemod import Codemod, Context
from kernpatch.model.errors import OptionError
from kernpatch.model.outcome import Edit, Finding, Outcome, Present, Refusal
from kernpatch.model.source import encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.layout import line_start, skip_blanks, skip_blanks_back
from kernpatch.pattern.search import shortened
from kernpatch.steps.fixes import Change, as_fixes, imports_of
from kernpatch.steps.schema import PatternKeys
from kernpatch.steps.space import in_space
from kernpatch.syntax.document import Document, Span, overlapping

_RELATIONS = ("inside", "has", "followed_by", "preceded_by")


class TextStep(Codemod):
    """Replace, report or count literal text. A line break in it matches either line ending."""

    def __init__(self, keys: PatternKeys) -> None:
        super().__init__()
        if not keys.text:
            raise OptionError("`text` is empty; in YAML, quote text that starts with `#`", "text")
        for key in ("where", *_RELATIONS, *(f"not_{name}" for name in _RELATIONS)):
            if getattr(keys, key):
                raise OptionError(f"`{key}` needs `match`; it cannot narrow `text`", key)
        if keys.import_ is not None and keys.language is None:
            raise OptionError("`import` needs `language`", "import")
        self.keys = keys
        self.text = keys.text
        self.name = shortened(keys.text)
        self.languages = (keys.language,) if keys.language else ("cuda", "rust", "python")
        self.imports = imports_of(keys, keys.language) if keys.language else ""
        self.deletes = keys.replace == ""
        self.edits = (keys.replace, keys.insert_before, keys.insert_after) != (None, None, None)
        self.regex = re.compile(_expression(keys.text))
        self.result: re.Pattern[bytes] | None = None
        if keys.replace:
            self.result = re.compile(_expression(keys.replace))
        elif self.edits and not self.deletes:
            parts = (part.strip() for part in (keys.insert_before, keys.text, keys.insert_after) if part)
            self.result = re.compile(rb"\s*".join(_expression(part, rb"[ \t]*") for part in parts))

    def wants(self, data: bytes) -> bool:
        return any(regex is not None and regex.search(data) for regex in (self.regex, self.result))

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        if self.keys.language is None and document.language != document.source.language:
            return  # the file that holds this code has been searched as a whole
        finished = self._find(self.result, document) if self.result and not self.keys.once else []
        changes = []
        for start, end in self._find(self.regex, document):
            done = any(a <= start and end <= b for a, b in overlapping(finished, start, end))
            try:
                if done or not self._selects(document, context, start):
                    continue
            except CannotEdit as error:
                yield Refusal(document.site(start, str(error)))
                continue
            site = document.site(start, self.keys.message or f"edit `{self.name}`")
            if self.edits or self.imports:
                changes.append(
                    Change(
                        self._edits(document, start, end),
                        [site],
                        document.node_at(start) if self.imports else None,
                    )
                )
            else:
                yield Present(site) if self.keys.message is None else Finding(site)
        yield from as_fixes(document, changes, self.imports)
        if context.counting and self.result:
            starts = (start for start, _ in self._find(self.result, document))
            yield from (
                Present(document.site(s, "has the wanted form"))
                for s in starts
                if context.selects_at(document, s)
            )

    @staticmethod
    def _find(regex: re.Pattern[bytes], document: Document) -> list[Span]:
        return [found.span() for found in regex.finditer(document.source.data, *document.span)]

    def _selects(self, document: Document, context: Context, offset: int) -> bool:
        space = self.keys.space
        return context.selects_at(document, offset) and (
            not space or in_space(document, offset, space, edits=self.edits)
        )

    def _edits(self, document: Document, start: int, end: int) -> list[Edit]:
        keys, source = self.keys, document.source

        def edit(start: int, end: int, text: str) -> Edit:
            return Edit(
                source.path,
                start,
                end,
                encode(text.replace("\r\n", "\n")).replace(b"\n", source.newline(start)),
            )

        line, after = line_start(document, start), skip_blanks(source.data, end, b" \t\r")
        ends_line = source.data[after : after + 1] in (b"", b"\n") and not self.text.endswith("\n")
        if self.deletes and ends_line and line is not None:
            return [edit(line, min(after + 1, len(source.data)), "")]
        if self.deletes and ends_line:
            return [edit(skip_blanks_back(source.data, start), end, "")]
        if keys.replace is not None:
            return [edit(start, end, keys.replace)]
        edits, newline = [], f"\n{source.indent(start)}"
        if text := keys.insert_before:
            own_line = line is not None and not text.endswith((" ", "\t"))
            edits.append(
                edit(start, start, text.rstrip("\n").replace("\n", newline) + newline if own_line else text)
            )
        if text := keys.insert_after:
            own_line = ends_line and not text.startswith((" ", "\t", "\n"))
            edits.append(
                edit(end, end, newline + text.rstrip("\n").replace("\n", newline) if own_line else text)
            )
        return edits


def _expression(text: str, indentation: bytes = b"") -> bytes:
    lines = encode(text).replace(b"\r\n", b"\n").split(b"\n")
    return (rb"\r?\n" + indentation).join(map(re.escape, lines))
