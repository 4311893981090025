"""The step that finds literal text, wherever it stands."""

import re
from collections.abc import Iterator

from kernpatch.codemod import Codemod, Context
from kernpatch.model.errors import OptionError
from kernpatch.model.outcome import Edit, Finding, Outcome, Present, Refusal
from kernpatch.model.source import encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.layout import line_end, line_start, skip_blanks, skip_blanks_back
from kernpatch.pattern.search import shortened
from kernpatch.steps.fixes import Change, as_fixes, imports_of
from kernpatch.steps.schema import PatternKeys
from kernpatch.steps.space import in_space
from kernpatch.syntax.document import Document, overlapping

_RELATIONS = ("inside", "has", "followed_by", "preceded_by")


class TextStep(Codemod):
    """Replace, report or count literal text. A line break in it matches either line ending."""

    def __init__(self, keys: PatternKeys, text: str) -> None:
        super().__init__()
        if not text:
            raise OptionError("`text` is empty; in YAML, quote text that starts with `#`", "text")
        for key in ("where", *_RELATIONS, *(f"not_{name}" for name in _RELATIONS)):
            if getattr(keys, key):
                raise OptionError(f"`{key}` needs `match` with code; text and directives have no tree", key)
        if keys.import_ is not None and keys.language is None:
            raise OptionError("`import` needs `language`", "import")
        self.keys = keys
        self.text = text
        self.name = shortened(text)
        self.languages = (keys.language,) if keys.language else ("cuda", "rust", "python")
        self.imports = imports_of(keys, keys.language) if keys.language else ""
        self.deletes = keys.replace == ""
        self.edits = (keys.replace, keys.insert_before, keys.insert_after) != (None, None, None)
        self.regex = re.compile(_expression(text))
        self.result: re.Pattern[bytes] | None = None  # what a finished site looks like
        if keys.replace:
            self.result = re.compile(_expression(keys.replace))
        elif self.edits and not self.deletes:
            parts = (part.strip() for part in (keys.insert_before, text, keys.insert_after) if part)
            between = rb"\s*(?:(?://|# )[^\n]*\s*)??"
            self.result = re.compile(between.join(_expression(part, rb"[ \t]*") for part in parts))

    def is_real(self, document: Document, offset: int) -> bool:
        """Whether what was found at `offset` is what the step looks for."""
        return True

    def filled(self, text: str, found: re.Match[bytes]) -> str:
        return text

    def wants(self, data: bytes) -> bool:
        return any(regex is not None and regex.search(data) for regex in (self.regex, self.result))

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        if self.keys.language is None and document.language != document.source.language:
            return  # the file that holds this code has been searched as a whole
        data, space = document.source.data, self.keys.space
        finished = (
            [found.span() for found in self.result.finditer(data, *document.span)] if self.result else []
        )
        changes = []
        for found in self.regex.finditer(data, *document.span):
            start, end = found.span()
            done = not self.keys.once and any(
                a <= start and end <= b for a, b in overlapping(finished, start, end)
            )
            if done or not self.is_real(document, start) or not context.selects_at(document, start):
                continue
            try:
                if space and not in_space(document, start, space, edits=self.edits):
                    continue
            except CannotEdit as error:
                yield Refusal(document.site(start, str(error)))
                continue
            message = self.keys.message
            site = document.site(start, self.filled(message, found) if message else f"edit `{self.name}`")
            if self.edits or self.imports:
                node = document.node_at(start) if self.imports else None
                changes.append(Change(list(self._edits(document, found)), [site], node))
            else:
                yield Present(site) if message is None else Finding(site)
        yield from as_fixes(document, changes, self.imports)
        for start, _ in finished if context.counting else ():
            if context.selects_at(document, start):
                yield Present(document.site(start, "has the wanted form"))

    def _edits(self, document: Document, found: re.Match[bytes]) -> Iterator[Edit]:
        keys, source, (start, end) = self.keys, document.source, found.span()

        def edit(first: int, last: int, text: str) -> Edit:
            data = encode(text.replace("\r\n", "\n")).replace(b"\n", source.newline(first))
            return Edit(source.path, first, last, data)

        line, after = line_start(document, start), skip_blanks(source.data, end, b" \t\r")
        ends_line = source.data[after : after + 1] in (b"", b"\n") and not self.text.endswith("\n")
        if self.deletes and ends_line and line is not None:
            yield edit(line, min(after + 1, len(source.data)), "")
        elif self.deletes and ends_line:
            yield edit(skip_blanks_back(source.data, start), end, "")
        elif self.deletes and line is not None and source.data.startswith((b"//", b"/*"), after):
            yield edit(start, after, "")
        elif keys.replace is not None:
            yield edit(start, end, self.filled(keys.replace, found))
        newline = f"\n{source.indent(start)}"
        if text := self.filled(keys.insert_before or "", found):
            own_line = line is not None and not text.endswith((" ", "\t"))
            yield edit(start, start, text.rstrip("\n").replace("\n", newline) + newline if own_line else text)
        if text := self.filled(keys.insert_after or "", found):
            last = line_end(document, end) if line is not None and not self.text.endswith("\n") else None
            if last is not None and not text.startswith((" ", "\t", "\n")):
                yield edit(last, last, newline + text.rstrip("\n").replace("\n", newline))
            else:
                yield edit(end, end, text)


def _expression(text: str, indentation: bytes = b"") -> bytes:
    lines = encode(text).replace(b"\r\n", b"\n").split(b"\n")
    return (rb"\r?\n" + indentation).join(map(re.escape, lines))
