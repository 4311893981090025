"""One way through host code: what was chosen, what was decided on the way, and numbers that know their formulas."""

import keyword
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernpatch.model.arithmetic import FUNCTIONS, Number, binary

Choices = Mapping[str, Any]  # the variables' values, and under keys with a space what is no number
Kind = Literal["size", "real", "flag", "rank", "layout"]

ANY_REAL = 0.75  # the example where the host gives none
_SIZES = (5, 7, 3, 2, 9)
_LONGEST = 500  # characters of a formula
_ATOM = re.compile(r"[\w.]+|\w+\([^()]*\)")
_NAME = re.compile(r"\b(?!(?:if|else|and|or|not)\b)[A-Za-z_]\w*\b(?!\()")
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Stuck(Exception):
    """The host code raises."""


class Retry(Exception):
    """A choice turned out not to fit, so that the way starts again with these."""

    def __init__(self, choices: Choices) -> None:
        self.choices = choices


class Decision(NamedTuple):
    holds: str | None  # a condition on the variables
    otherwise: str | Choices | None  # what takes the other way: a condition, or choices


def variables_of(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


def substituted(text: str, formulas: Mapping[str, str]) -> str:
    return formulas.get(text) or _NAME.sub(lambda it: atom(formulas.get(it[0], it[0])), text)


def atom(text: str) -> str:
    return text if _ATOM.fullmatch(text) else f"({text})"


@dataclass(eq=False)
class Path:
    choices: dict[str, Any]
    kinds: dict[str, Kind] = field(default_factory=dict)
    decisions: dict[str, Decision] = field(default_factory=dict)  # in order, and each once
    wishes: dict[str, int] = field(default_factory=dict)  # conditions, each with its urgency
    known: dict[str, Any] = field(default_factory=dict)  # the unknown things met so far, by name
    computed: set[str] = field(default_factory=set)  # the variables that come of code which was not followed
    last_resorts: list[Choices] = field(default_factory=list)  # for getting past where it is stuck
    # What was done that no run shows: a kind, and a text.
    unread: set[tuple[str, str]] = field(default_factory=set)
    asked: int = 0  # how many decisions were made, with the repeated ones

    def variable(self, name: str, kind: Kind, example: Number | None = None) -> "Size":
        name = identifier(name)
        if example is None:
            example = {"real": ANY_REAL, "size": _SIZES[len(self.kinds) % len(_SIZES)]}.get(kind, 0)
        value = self.choices.setdefault(name, example)
        self.kinds.setdefault(name, "real" if isinstance(value, float) else kind)
        return Size(self, value, name)

    def after(self, changes: Choices) -> dict[str, Any]:
        """Its choices with these. A tensor's sizes start afresh when it gets another rank."""
        stale = tuple(
            f"{it.removesuffix('_rank')}_dim"
            for it in changes
            if it.endswith("_rank") and changes[it] != self.choices.get(it)
        )
        return {**{name: it for name, it in self.choices.items() if not name.startswith(stale)}, **changes}

    def decide(self, holds: str | None, otherwise: str | Choices | None = None) -> None:
        self.asked += 1
        self.decisions.setdefault(holds or repr(otherwise), Decision(holds, otherwise))

    def wish(self, condition: Any, urgency: int = 1) -> None:
        if isinstance(condition, Size):
            self.wishes[condition.text] = max(urgency, self.wishes.get(condition.text, 0))


def identifier(name: str) -> str:
    """One that formulas and specs can hold."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", name)) or "value"
    taken = keyword.iskeyword(name) or name in (*FUNCTIONS, "i", "normal", "uniform", "e", "pi", "inf", "nan")
    return f"{name}_" if taken else f"n{name}" if name[0].isdigit() else name


def _operator(symbol: str, reflected: bool = False) -> Callable[["Numeric", Any], Any]:
    return lambda self, other: self.combine(symbol, other, reflected)


class Numeric:
    """Python's operators, for what has a `combine`."""

    def combine(self, symbol: str, other: Any, reflected: bool) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")

    def __eq__(self, other: object) -> Any:
        return self.combine("==", other, False)

    def __ne__(self, other: object) -> Any:
        return self.combine("!=", other, False)

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> Any:
        return self.combine("-", 0, True)

    def __invert__(self) -> Any:
        return self.combine("-", -1, True)


class Size(Numeric):
    """A number with its formula. Asking for its truth or for the bare number leaves a condition."""

    stride: tuple[str, int] | None = None  # the tensor and the axis, if it is just that stride

    def __init__(self, path: Path, value: Number, text: str, negation: str | None = None) -> None:
        self.path, self.value, self.text = path, value, text
        self._negation = negation

    def combine(self, symbol: str, other: Any, reflected: bool) -> Any:
        if not isinstance(other, int | float | Size):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if isinstance(other, int):
            if (symbol, other) in (("*", 1), ("+", 0)) or (not reflected and (symbol, other) == ("//", 1)):
                return Size(self.path, self.value + 0, self.text)
            if (symbol, other) == ("*", 0):
                return 0
        if isinstance(other, float) and not math.isfinite(other):
            return binary(symbol, value_of(left), value_of(right))
        a, b = atom(text_of(left)), atom(text_of(right))
        if symbol == "//" and a.isidentifier() and isinstance(value_of(right), int):
            self.path.wishes.setdefault(f"{a} % {b} == 0 and {a} > {b}", 1)  # as heads come in whole groups
        value = binary(symbol, value_of(left), value_of(right))
        negation = f"{a} {_OPPOSITE[symbol]} {b}" if symbol in _OPPOSITE else None
        return self.made(value, f"{a} {symbol} {b}", negation)

    def made(self, value: Number, text: str, negation: str | None = None) -> Any:
        if len(text) <= _LONGEST:
            return Size(self.path, value, text, negation)
        for name in variables_of(text):
            self.path.decide(f"{name} == {self.path.choices[name]!r}")
        return value

    def fixed(self) -> Number:
        self.path.decide(f"{atom(self.text)} == {self.value + 0!r}")
        return self.value

    def __bool__(self) -> bool:
        sides = self.text, self._negation
        if not self._negation:
            sides = f"{atom(self.text)} != 0", f"{atom(self.text)} == 0"
        self.path.decide(*(sides if self.value else sides[::-1]))
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return self.text


def value_of(number: Any) -> Any:
    return number.value if isinstance(number, Size) else number


def text_of(number: Any) -> str:
    return number.text if isinstance(number, Size) else literal(number + 0)


def literal(number: Number) -> str:
    """`inf` and `nan` would read as variables."""
    return repr(number).replace("inf", "1e999").replace("nan", "(1e999 - 1e999)")


def call(function: str, *numbers: Any) -> Any:
    """One of the functions that formulas have."""
    if function in ("min", "max"):
        neutral = math.inf if function == "min" else -math.inf
        numbers = tuple(it for it in numbers if value_of(it) != neutral) or numbers
        numbers *= 1 if numbers[1:] else 2
    value = FUNCTIONS[function](*map(value_of, numbers))
    size = next((it for it in numbers if isinstance(it, Size)), None)
    if size is None:
        return value
    texts = dict.fromkeys(map(text_of, numbers)) if function in ("min", "max") else map(text_of, numbers)
    listed = ", ".join(texts)
    return (
        size
        if function in ("min", "max") and listed == size.text
        else size.made(value, f"{function}({listed})")
    )


def either(conditions: list[Any]) -> Any:
    """Whether one holds, as one decision."""
    sizes = [it for it in conditions if isinstance(it, Size)]
    if any(it for it in conditions if not isinstance(it, Size)) or not sizes:
        return any(it for it in conditions if not isinstance(it, Size))
    text = " or ".join(it.text for it in sizes)
    return sizes[0].made(any(it.value for it in sizes), text, f"not ({text})")
