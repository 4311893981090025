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

# Each with its name in Python's `ast`.
_OPERATORS: Mapping[str, tuple[Callable[[Any, Any], Any], str]] = {
    "+": (operator.add, "Add"),
    "-": (operator.sub, "Sub"),
    "*": (operator.mul, "Mult"),
    "/": (operator.truediv, "Div"),
    "//": (operator.floordiv, "FloorDiv"),
    "%": (operator.mod, "Mod"),
    "**": (operator.pow, "Pow"),
    "<<": (operator.lshift, "LShift"),
    ">>": (operator.rshift, "RShift"),
    "&": (operator.and_, "BitAnd"),
    "|": (operator.or_, "BitOr"),
    "^": (operator.xor, "BitXor"),
    "==": (operator.eq, "Eq"),
    "!=": (operator.ne, "NotEq"),
    "<": (operator.lt, "Lt"),
    "<=": (operator.le, "LtE"),
    ">": (operator.gt, "Gt"),
    ">=": (operator.ge, "GtE"),
}
SYMBOLS = {name: symbol for symbol, (_, name) in _OPERATORS.items()}
SYMBOLS |= {"And": "and", "Or": "or"}
FUNCTIONS: Functions = {
    "min": min,
    "max": max,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "ceil_div": lambda a, b: -(-a // b),
    "trunc_div": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "trunc_mod": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "next_power_of_two": lambda n: 1 << max(math.ceil(n) - 1, 0).bit_length(),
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
def truncating(text: str) -> str:
    """With the `//` and `%` of C and Rust, which round to zero."""

    class Truncating(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            name = {ast.FloorDiv: "trunc_div", ast.Mod: "trunc_mod"}.get(type(node.op))
            return ast.Call(ast.Name(name), [node.left, node.right], []) if name else node

    return ast.unparse(Truncating().visit(ast.parse(text))) if "//" in text or "%" in text else text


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
                return binary(
                    SYMBOLS[type(op).__name__], visit(left, whole), visit(right, whole), whole=whole
                )
            case ast.Compare(left, [test], [right]):
                return binary(SYMBOLS[type(test).__name__], visit(left, whole), visit(right, whole)) * 1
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


def binary(symbol: str, left: Any, right: Any, *, whole: bool = False) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        if whole and symbol == "/":
            return FUNCTIONS["trunc_div"](left, right)
        if symbol in ("**", "<<") and right > MAX_BITS:  # the result could fill the memory
            raise OverflowError("the value is too large")
    value = _OPERATORS[symbol][0](left, right)
    if isinstance(value, complex):
        raise ValueError("the value is not a real number")
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError("the value is too large")
    return value
