"""The step for a pattern that is one preprocessor directive. Those are in no tree, so tokens are compared."""

import re

from kernpatch.model.errors import OptionError
from kernpatch.model.source import decode, encode
from kernpatch.pattern.holes import PLACEHOLDER, names_in, with_placeholders
from kernpatch.pattern.layout import code_of, line_start
from kernpatch.steps.conditions import blaming
from kernpatch.steps.schema import PatternKeys
from kernpatch.steps.text import TextStep
from kernpatch.syntax.document import Document

_BLANK = rb"(?:[ \t]|\\\r?\n)"
_ANY = rb"(?:\\\r?\n|(?!//|/\*)[^\r\n])"
_END = rb"(?=[ \t]*(?://|/\*|\r?\n|\Z))"
_MAX_HOLES = 3
_ONE_OPERAND = re.compile(r'[\w.]+|"[^"]*"|\w*\((?:[^()]|\([^()]*\))*\)')


class DirectiveStep(TextStep):
    """Rewrite, report or count a directive, such as `#define BLOCK $N` or `#include <$HEADER>`."""

    def __init__(self, keys: PatternKeys, text: str) -> None:
        super().__init__(keys, text)
        with blaming("match"):
            names = names_in(self.text)
            self.regex = _regex(self.text)
        if len(names) > _MAX_HOLES:
            raise OptionError(f"a directive's pattern can hold at most {_MAX_HOLES} holes", "match")
        for key in ("replace", "insert_before", "insert_after", "message"):
            with blaming(key):
                used = names_in(getattr(keys, key) or "")
            if unbound := [name for name in used if name not in names or name == "_"]:
                raise OptionError(f"`${unbound[0]}` is not captured by `{self.name}`", key)
        if self.result is not None:
            parts = [keys.replace] if keys.replace else [keys.insert_before, self.text, keys.insert_after]
            self.result = _regex("\n".join(part.strip() for part in parts if part))

    def is_real(self, document: Document, offset: int) -> bool:
        return line_start(document, offset) is not None and bool(document.directives_in(offset, offset + 1))

    def filled(self, text: str, found: re.Match[bytes]) -> str:
        text = with_placeholders(text.strip())

        def capture(hole: re.Match[str]) -> str:
            value = decode(found[hole["name"]]).replace("\r\n", "\n")
            before, after = text[: hole.start()].rpartition("\n")[2].rstrip(), text[hole.end() :].lstrip(" ")
            computes = re.match(r"#\s*(define|if|elif)\b", before) and re.search(
                r"[-+*/%<>&|^!~?=]", before[-1:] + after[:1]
            )
            return f"({value})" if computes and value and not _ONE_OPERAND.fullmatch(value) else value

        return PLACEHOLDER.sub(capture, text)


def _regex(text: str) -> re.Pattern[bytes]:
    seen: set[str] = set()
    lines = []
    for line in with_placeholders(text).split("\n"):
        pieces, previous = [], ""
        for word in code_of("cuda", line) or [line.strip()]:
            if re.fullmatch(r"\w\w", previous[-1:] + word[:1]):  # two words need a blank, unless one is empty
                pieces.append(rb"\b(?!\()" + _BLANK + b"*" if word.startswith("kpn_") else _BLANK + b"+")
            elif previous:
                pieces.append(_BLANK + b"*")
            pieces.append(_word(word, seen))
            if previous == "define":  # the name ends at its parameters, and a value stands apart from it
                pieces[-1] = (
                    pieces[-1] if word.startswith("kpn_") else pieces[-1].replace(_ANY, rb"\w") + rb"\b"
                )
            previous = word
        lines.append(b"".join(pieces))
    return re.compile(rb"[ \t]*(?://[^\n]*)?\s+".join(lines) + _END)


def _word(word: str, seen: set[str]) -> bytes:
    pieces = PLACEHOLDER.split(word)
    expression = re.escape(encode(pieces[0]))
    for count, name, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        group = rb"(?P<%b>(?![ \t])%b%b)" % (name.encode(), _ANY, b"*?" if count == "n" else b"+?")
        expression += (b"(?P=%b)" % name.encode() if name in seen else group) + re.escape(encode(rest))
        seen.add(name)
    return expression
