"""YAML as a tree that keeps line numbers and leaves scalars as they were typed.

Whether `0.0` or `no` is a number, a boolean or a piece of code depends on the key, so the schema decides.
"""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from kernpatch.model.errors import KernpatchError, RecipeError

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_NODES = 200_000  # with aliases expanded

QUOTE_HINT = "if this is code, put it in quotes or in a `|` block"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DIRECTIVE = re.compile(r"\s*#(\[|\s*(include|pragma|define|undef|if|ifdef|ifndef|error)\b)")


class Yaml(Struct):
    value: "str | list[Yaml] | dict[str, Yaml]"
    line: int
    plain: bool = False  # a scalar without quotes
    key_lines: dict[str, int] = {}
    size: int = 1
    depth: int = 1

    def line_of(self, *keys: str | int) -> int:
        """The line of the deepest of `keys` that exists."""
        node, line = self, self.line
        for key in keys:
            if isinstance(node.value, dict) and key in node.value:
                node, line = node.value[str(key)], node.key_lines[str(key)]
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line = node.line
            else:
                break
        return line


def read_yaml(path: Path, shown: str) -> Yaml:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise KernpatchError(f"cannot read {shown}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise RecipeError(shown, 1, f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bytes of another encoding do no harm in a comment; in a value they are refused below.
    return parse_yaml(data.decode("utf-16" if utf16 else "utf-8-sig", "replace"), shown)


def parse_yaml(text: str, shown: str) -> Yaml:
    builder = _Builder(shown, re.split(r"\r\n|\r|\n", text))
    try:
        for event in yaml.parse(text, Loader=_Loader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise builder.syntax_error(error) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise RecipeError(shown, line, "the file holds a control character; save it as UTF-8 text") from error
    return builder.result()


class _Builder:
    """Builds the tree from parser events, without recursion and within the limits."""

    def __init__(self, shown: str, lines: list[str]) -> None:
        self.shown = shown
        self.lines = lines
        self.documents: list[Yaml] = []
        self.open: list[tuple[Any, list[Yaml]]] = []
        self.anchors: dict[str, Yaml] = {}
        self.unused: dict[str, int] = {}  # anchors on scalars: `&x + 1` is more likely code

    def error(self, line: int, cause: str) -> RecipeError:
        return RecipeError(self.shown, line, cause)

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise self.error(line, f"YAML reads `!` as the start of a tag; {QUOTE_HINT}")
        if isinstance(event, yaml.CollectionStartEvent):
            if len(self.open) >= MAX_DEPTH:
                raise self.error(line, f"nested deeper than the limit of {MAX_DEPTH} levels")
            self.open.append((event, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            start, items = self.open.pop()
            self.add(self.collection(start, items), start.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(
                    line, f"YAML reads `*{event.anchor}` as an alias, and there is none; {QUOTE_HINT}"
                )
            self.unused.pop(event.anchor, None)
            self.add(self.anchors[event.anchor], None)
        elif isinstance(event, yaml.ScalarEvent):
            if event.anchor:
                self.unused[event.anchor] = line
            self.add(self.scalar(event, line), event.anchor)

    def scalar(self, event: Any, line: int) -> Yaml:
        if "\ufffd" in event.value:
            raise self.error(line, "this value is not UTF-8; save the file as UTF-8")
        plain = not event.style and not event.tag
        empty = plain and not event.value and line <= len(self.lines)
        if empty and _DIRECTIVE.match(self.lines[line - 1], event.start_mark.column):
            raise self.error(line, f"YAML reads `#` as the start of a comment; {QUOTE_HINT}")
        return Yaml(event.value, line, plain)

    def collection(self, start: Any, items: list[Yaml]) -> Yaml:
        node = Yaml(items, start.start_mark.line + 1)
        node.size += sum(item.size for item in items)
        node.depth += max((item.depth for item in items), default=0)
        if node.size > MAX_NODES or node.depth > MAX_DEPTH + 1:
            raise self.error(
                node.line, f"past the limit of {MAX_NODES:,} values or {MAX_DEPTH} levels, aliases counted"
            )
        if isinstance(start, yaml.MappingStartEvent):
            node.value = self.mapping(items, node.key_lines)
        return node

    def mapping(self, items: list[Yaml], lines: dict[str, int]) -> dict[str, Yaml]:
        values: dict[str, Yaml] = {}
        merged: list[Yaml] = []
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self.error(key.line, f"a key must be plain text; {QUOTE_HINT}")
            if key.value in values:
                raise self.error(key.line, f"duplicate key `{key.value}` (first on line {lines[key.value]})")
            if key.value == "<<" and key.plain:
                merged += value.value if isinstance(value.value, list) else [value]
            else:
                values[key.value], lines[key.value] = value, key.line
        for other in merged:
            if not isinstance(other.value, dict):
                raise self.error(other.line, "`<<` merges mappings only")
            for name in other.value.keys() - values.keys():
                values[name], lines[name] = other.value[name], other.key_lines[name]
        return values

    def add(self, node: Yaml, anchor: str | None) -> None:
        if anchor:
            self.anchors[anchor] = node
        (self.open[-1][1] if self.open else self.documents).append(node)

    def syntax_error(self, error: yaml.MarkedYAMLError) -> RecipeError:
        # An unclosed quote or bracket is noticed far from where it opens.
        unclosed = any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
        mark = error.context_mark if unclosed else error.problem_mark
        line = min(mark.line + 1 if mark else 1, len(self.lines))
        text = self.lines[line - 1]
        cause = f"invalid YAML: {error.problem}" + (f" {error.context}" if error.context else "")
        if re.match(r"[ -]*\t", text):
            return self.error(line, "invalid YAML: indent with spaces, not tabs")
        if odd := next((n for n in (line, line - 1) if n and "\xa0" in self.lines[n - 1]), None):
            return self.error(odd, "invalid YAML: this line has a no-break space; use a plain one")
        if "escape" in cause:
            return self.error(line, f"{cause}; use single quotes around a backslash")
        return self.error(line, cause + ("" if "block" in cause else f"; {QUOTE_HINT}"))

    def result(self) -> Yaml:
        for name, line in self.unused.items():
            raise self.error(line, f"YAML reads `&{name}` as an anchor, and nothing uses it; {QUOTE_HINT}")
        documents = [document for document in self.documents if document.value != ""]
        if not documents:
            raise self.error(1, "the file is empty")
        if len(documents) > 1:
            raise self.error(documents[1].line, "a second YAML document starts here; keep one to a file")
        return documents[0]
