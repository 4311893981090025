"""Resolved terms as text. What is not arithmetic becomes a free variable, named as in the source."""

import keyword
import math
import re
from typing import NamedTuple

from kernpatch.analysis.launches.folding import COMPARISONS, Folder, floating
from kernpatch.analysis.launches.terms import Term, bare
from kernpatch.analysis.launches.types import Value
from kernpatch.model.arithmetic import FUNCTIONS

_MAX_LENGTH = 600
_LEVELS = ("if", "or", "and", "not", " ".join(COMPARISONS), "|", "^", "&", "<< >>", "+ -", "* / // %", "neg")
_LEVEL = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_ATOM = len(_LEVELS)
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class _Text(NamedTuple):
    text: str
    level: int = _ATOM
    variables: frozenset[str] = frozenset()

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


class Renderer:
    """Names the free variables of one launch consistently."""

    def __init__(self, facts: Folder) -> None:
        self.facts = facts
        self.free: dict[str, Term] = {}
        self._names: dict[int, str] = {}
        self._done: dict[Term, _Text] = {}
        self._widths: dict[Term, int] = {}

    def without_assumptions(self) -> "Renderer":
        """A renderer with the same names, for showing the assumptions themselves."""
        other = Renderer(Folder(self.facts.keys, {}))
        other.free, other._names = self.free, self._names
        return other

    def known(self, term: Term) -> Value | None:
        """Its value, if that needs no further free variable."""
        other = Renderer(self.facts)
        other.free, other._names = dict(self.free), dict(self._names)
        value = other.value(term)
        return value if value.variables <= self.free.keys() else None

    def value(self, term: Term) -> Value:
        rendered = self._render(term, None)
        return Value(rendered.text, rendered.variables, self.facts.fold(term), self._bits(term))

    def _bits(self, term: Term) -> int:
        if term not in self._widths:
            kind, widths = term.type, [64]
            if self.facts.fold(term) is None and not (kind and (kind.pointer or kind.scalar == "bool")):
                widths += [8 * kind.bytes] if kind and kind.bytes and not kind.floating else []
                passed = (
                    term.args[term.op == "if" :] if term.op in ("local", "cast", "operator", "if") else ()
                )
                widths += map(self._bits, passed)
            self._widths[term] = min(widths)
        return self._widths[term]

    def _render(self, term: Term, name: str | None) -> _Text:
        if term not in self._done:
            rendered = self._compose(term, name)
            self._done[term] = rendered if len(rendered.text) <= _MAX_LENGTH else self._variable(term, name)
        return self._done[term]

    def _compose(self, term: Term, name: str | None) -> _Text:
        constant = self.facts.fold(term)
        if constant is not None and math.isfinite(constant):
            return _Text(repr(constant), _ATOM if constant >= 0 else _LEVEL["neg"])
        if term.op in ("local", "cast"):
            inner = self._render(term.args[0], term.data or name)
            whole = term.type and term.type.scalar and not term.type.floating and not term.type.pointer
            if whole and floating(term.args[0]) and not _rounded(term.args[0]):
                return _Text(f"floor({inner.text})", _ATOM, inner.variables)
            return inner
        if term.op == "operator":
            return self._operator(term)
        if term.op == "if" and not _is_setting(term):
            test, then, otherwise = (self._render(part, None) for part in term.args)
            text = f"{then.at(1)} if {test.at(1)} else {otherwise.text}"
            return _Text(text, 0, test.variables | then.variables | otherwise.variables)
        return self._variable(term, name)

    def _operator(self, term: Term) -> _Text:
        symbol, operands, first = term.data, term.args, bare(term.args[0])
        if symbol == "not" and first.op == "operator" and first.data == "not":
            return self._render(first.args[0], None)
        if symbol == "not" and first.op == "operator" and first.data in _OPPOSITE:
            symbol, operands = _OPPOSITE[first.data], first.args
        elif symbol == "ceil" and first.op == "operator" and first.data in ("div", "/") and floating(first):
            symbol, operands = "ceil_div", first.args
        elif symbol == "div":
            symbol = "/" if any(floating(operand) for operand in operands) else "//"
        elif symbol in ("and", "or"):
            operands = tuple(operand for operand in operands if self.facts.truth(operand) is None) or operands
        parts = [self._render(operand, None) for operand in operands]
        variables = frozenset().union(*(part.variables for part in parts))
        if symbol in FUNCTIONS:
            return _Text(f"{symbol}({', '.join(part.text for part in parts)})", _ATOM, variables)
        if symbol not in _LEVEL:
            return self._variable(term, None)
        level = _LEVEL[symbol]
        if symbol in ("not", "neg"):
            return _Text(("not " if symbol == "not" else "-") + parts[0].at(level), level, variables)
        if len(parts) == 1 or (symbol in ("*", "//") and parts[1].text == "1"):
            return parts[0]
        left = parts[0].at(level + (symbol in COMPARISONS))  # Python would chain two comparisons
        return _Text(
            f" {symbol} ".join([left, *(part.at(level + 1) for part in parts[1:])]), level, variables
        )

    def _variable(self, term: Term, name: str | None) -> _Text:
        key = self.facts.keys(term)
        if key not in self._names:
            own = term.op in ("parameter", "sizeof") or name is None
            base = "_".join(
                re.findall(r"[A-Za-z0-9]+(?:_+[A-Za-z0-9]+)*", _describe(term) if own else name or "")
            )
            base = base[:40] if base[:1].isalpha() else f"value_{base}".rstrip("_")
            chosen, count = base, 1
            while chosen in self.free or chosen in FUNCTIONS or keyword.iskeyword(chosen):
                count += 1
                chosen = f"{base}_{count}"
            self._names[key], self.free[chosen] = chosen, term
        return _Text(self._names[key], _ATOM, frozenset([self._names[key]]))


def _rounded(term: Term) -> bool:
    inner = bare(term)
    return inner.op == "operator" and inner.data in ("floor", "ceil")


def _is_setting(term: Term) -> bool:
    """Whether this is a default that an option may replace. One free variable says that best."""
    opaque = [bare(part).op in ("unknown", "call", "method") for part in term.args]
    return any(opaque[1:]) and (opaque[0] or all(opaque[1:]))


def question(term: Term, depth: int = 0) -> tuple[str, ...]:
    """What a value is read from, whatever locals it passes through. A parameter's name starts with `$`.

    A type that the function takes as a template parameter is `?`.
    """
    inner = bare(term)
    if inner.op == "parameter" and inner.node and "type_parameter" in inner.node.kind:
        return ("?",)
    own = "$" * (inner.op in ("parameter", "unknown")) + str(inner.op if inner.data is None else inner.data)
    own = re.sub(r"(?<=packed_accessor)\d+", "", own)  # the width of its indices shows in the kernel
    return own, *(word for part in inner.args if depth < 4 for word in question(part, depth + 1))


def _describe(term: Term, depth: int = 0) -> str:
    if term.op in ("local", "parameter", "unknown", "name", "type", "number") and term.data is not None:
        if term.spelling == "type" and bare(term).op in ("name", "type"):
            return _describe(bare(term), depth)
        return str(term.data).rpartition("::")[2]
    parts = [_describe(part, depth + 1) for part in term.args[:3]] if depth < 4 else []
    if term.op in ("field", "method"):
        parts.insert(1, str(term.data))
    return " ".join(["sizeof", *parts] if term.op == "sizeof" else parts).removeprefix("self ")
