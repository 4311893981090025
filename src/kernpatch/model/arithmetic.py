"""The arithmetic of launch sizes and validation specs: Python's syntax, computed without `eval`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

Number = int | float
Functions = Mapping[str, Callable[..., Any]]

MAX_BITS = 128


def _bounded(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For operators whose result could fill the memory."""

    def checked(left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int) and right > MAX_BITS:
            raise OverflowError("the value is too large")
        return apply(left, right)

    return checked


OPERATORS: Functions = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _bounded(operator.pow),
    "<<": _bounded(operator.lshift),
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
FUNCTIONS: Functions = {
    "min": min,
    "max": max,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "ceil_div": lambda a, b: -(-a // b),
    "next_power_of_two": lambda n: 1 << max(math.ceil(n) - 1, 0).bit_length(),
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
        "**": "Pow",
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
    """The value of a launch's `Value.text`. Raises `ValueError` for a missing variable or impossible arithmetic."""
    try:
        result: Number = compute(_parsed(text), values)
    except KeyError as error:
        raise ValueError(f"no value for {error.args[0]} in `{text}`") from None
    except (ArithmeticError, SyntaxError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot compute `{text}`: {error}") from None
    return result


@lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def compute(
    root: ast.expr, values: Mapping[str, Any], functions: Functions = FUNCTIONS, whole: bool = False
) -> Any:
    """With `whole`, dividing two integers truncates as it does in C, except inside `ceil`, `floor` and `round`.

    `values` may hold arrays if `functions` can take them.
    """

    def visit(node: ast.expr, whole: bool) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Name(name):
                return values[name]
            case ast.BinOp(left, op, right):
                return _binary(SYMBOLS[type(op).__name__], visit(left, whole), visit(right, whole), whole)
            case ast.Compare(left, [test], [right]):
                return OPERATORS[SYMBOLS[type(test).__name__]](visit(left, whole), visit(right, whole)) * 1
            case ast.Call(ast.Name(name), arguments, []):
                inside = whole and name not in ("ceil", "floor", "round")
                return functions[name](*(visit(argument, inside) for argument in arguments))
            case ast.UnaryOp(ast.USub(), operand):
                return -visit(operand, whole)
            case ast.UnaryOp(ast.UAdd(), operand):
                return +visit(operand, whole)
            case ast.UnaryOp(ast.Not(), operand):
                return int(not visit(operand, whole))
            case ast.BoolOp(op, operands):
                return int((all if isinstance(op, ast.And) else any)(visit(o, whole) for o in operands))
            case ast.IfExp(condition, then, otherwise):
                return visit(then if visit(condition, whole) else otherwise, whole)
        raise TypeError(f"{type(node).__name__} is not arithmetic")

    return visit(root, whole)


def _binary(symbol: str, left: Any, right: Any, whole: bool) -> Any:
    if whole and symbol == "/" and isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)
    value = OPERATORS[symbol](left, right)
    if isinstance(value, complex):
        raise ValueError("the value is not a real number")
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError("the value is too large")
    return value
