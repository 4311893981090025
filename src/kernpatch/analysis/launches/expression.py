"""The arithmetic in which launch sizes are given: Python's syntax, computed without `eval`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

Number = int | float


def _shift(value: int, bits: int) -> int:
    if bits > 128:
        raise ValueError("shift too large")
    return value << bits


OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": _shift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "ceil_div": lambda a, b: -(-a // b),
    "next_power_of_two": lambda n: 1 << max(n - 1, 0).bit_length(),
}
# Python's `ast` and LibCST name the operators differently.
SYMBOLS = {
    name: symbol
    for symbol, names in {
        "+": "Add",
        "-": "Sub Subtract",
        "*": "Mult Multiply",
        "/": "Div Divide",
        "%": "Mod Modulo",
        "//": "FloorDiv FloorDivide",
        "<<": "LShift LeftShift",
        ">>": "RShift RightShift",
        "&": "BitAnd",
        "|": "BitOr",
        "^": "BitXor",
        "==": "Eq Equal",
        "!=": "NotEq NotEqual",
        "<": "Lt LessThan",
        "<=": "LtE LessThanEqual",
        ">": "Gt GreaterThan",
        ">=": "GtE GreaterThanEqual",
        "and": "And",
        "or": "Or",
    }.items()
    for name in names.split()
}


def evaluate(text: str, values: Mapping[str, Number]) -> Number:
    """The value of a `Value.text`. Raises `ValueError` for a missing variable or impossible arithmetic."""
    try:
        result: Number = _compute(_parsed(text), values)
    except KeyError as error:
        raise ValueError(f"no value for {error.args[0]} in `{text}`") from None
    except (ArithmeticError, SyntaxError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot compute `{text}`: {error}") from None
    return result


@lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _compute(node: ast.expr, values: Mapping[str, Number]) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name(name):
            return values[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_compute(operand, values)
        case ast.UnaryOp(ast.Not(), operand):
            return int(not _compute(operand, values))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return OPERATORS[SYMBOLS[type(op).__name__]](_compute(left, values), _compute(right, values)) + 0
        case ast.BoolOp(op, operands):
            return int((all if isinstance(op, ast.And) else any)(_compute(o, values) for o in operands))
        case ast.IfExp(test, then, otherwise):
            return _compute(then if _compute(test, values) else otherwise, values)
        case ast.Call(ast.Name(name), arguments, []):
            return FUNCTIONS[name](*(_compute(argument, values) for argument in arguments))
    raise TypeError(f"{type(node).__name__} is not arithmetic")
