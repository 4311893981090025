"""The expressions of validation specs: what they may hold, and what is wrong with one."""

import ast
import math
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from kernpatch.model.arithmetic import FUNCTIONS, MAX_BITS, SYMBOLS, Functions, Number, compute
from kernpatch.model.errors import KernpatchError, did_you_mean

MAX_LENGTH = 2000
MAX_DEPTH = 100

CONSTANTS: Mapping[str, Number] = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "true": 1, "false": 0}

_FUNCTIONS: Functions = {
    **FUNCTIONS,
    **{name: getattr(math, name) for name in ("exp", "log", "sin", "cos", "tan", "tanh")},
    "round": round,
    "where": lambda test, a, b: a if test else b,
}
_ARGUMENTS = {"ceil_div": 2, "where": 3, "min": None, "max": None}  # None is two or more; the others take one


class ExpressionError(KernpatchError):
    def __init__(self, text: str, cause: str) -> None:
        shown = text if len(text) <= 60 else text[:57] + "..."
        super().__init__(f"in `{shown}`: {cause}")


def names(expression: Number | str) -> frozenset[str]:
    """The variables that an expression reads. Raises `ExpressionError` if it is not well formed."""
    return _parse(expression)[1] if isinstance(expression, str) else frozenset()


def check(expression: Number | str, known: Iterable[str]) -> None:
    """Raise `ExpressionError` unless the expression is well formed and reads only `known` names."""
    known = {*known, *CONSTANTS}
    for name in sorted(names(expression) - known):
        raise ExpressionError(str(expression), f"unknown name `{name}`{did_you_mean(name, known)}")


def evaluate(
    expression: Number | str,
    values: Mapping[str, Any],
    functions: Functions = _FUNCTIONS,
    whole: bool = False,
) -> Any:
    """The expression's value, as `compute` gives it. Raises `ExpressionError`."""
    if not isinstance(expression, str):
        return expression
    check(expression, values)
    try:
        return compute(_parse(expression)[0], {**CONSTANTS, **values}, functions, whole)
    except ZeroDivisionError:
        raise ExpressionError(expression, "division by zero") from None
    except OverflowError:
        raise ExpressionError(expression, "the value is too large") from None
    except (ValueError, TypeError) as error:
        raise ExpressionError(expression, str(error)) from None


def integer(expression: Number | str, values: Mapping[str, Any]) -> int:
    """The value of an expression that stands where C wants an integer."""
    value = evaluate(expression, values, whole=True)
    if isinstance(value, float) and not value.is_integer():
        raise ExpressionError(str(expression), f"{value} is not a whole number")
    return int(value)


@lru_cache(maxsize=4096)
def _parse(text: str) -> tuple[ast.expr, frozenset[str]]:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(text, f"an expression may have at most {MAX_LENGTH} characters")
    too_deep = ExpressionError(text, f"an expression may nest at most {MAX_DEPTH} deep")
    try:
        with warnings.catch_warnings(action="ignore"):
            root = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise ExpressionError(text, "this is not an arithmetic expression") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    found = set()
    stack = [(root, 1)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise too_deep
        if isinstance(node, ast.Name):
            found.add(node.id)
        stack.extend((operand, depth + 1) for operand in _operands(node, text))
    return root, frozenset(found)


def _operands(node: ast.expr, text: str) -> list[ast.expr]:
    """What is directly below `node`, provided that the language has such a node."""
    match node:
        case ast.Name() | ast.Constant(value=float()):
            return []
        case ast.Constant(value=int(value)):
            if value.bit_length() > MAX_BITS:
                raise ExpressionError(text, "the value is too large")
            return []
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return [node.operand]
        case ast.BinOp(op=ast.BitXor()):
            raise ExpressionError(text, "write a power with `**`")
        case ast.BinOp() if type(node.op).__name__ in SYMBOLS:
            return [node.left, node.right]
        case ast.Compare(ops=[op]) if type(op).__name__ in SYMBOLS:
            return [node.left, *node.comparators]
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in _FUNCTIONS:
                raise ExpressionError(text, f"unknown function `{name}`{did_you_mean(name, _FUNCTIONS)}")
            count = _ARGUMENTS.get(name, 1)
            if len(node.args) != count if count else len(node.args) < 2:
                raise ExpressionError(text, f"`{name}` takes {count or 'two or more'} argument(s)")
            return node.args
    raise ExpressionError(text, "only numbers, names, arithmetic and the named functions are allowed")
