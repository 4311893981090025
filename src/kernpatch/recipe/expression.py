"""The arithmetic of validation specs. Python's parser reads it; nothing is ever passed to `eval`."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from kernpatch.model.errors import KernpatchError, did_you_mean

MAX_LENGTH = 2000
MAX_DEPTH = 100
MAX_BITS = 128

Number = int | float
Functions = Mapping[str, Callable[..., Any]]

CONSTANTS: Mapping[str, Number] = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "true": 1, "false": 0}

# Each function with the number of its arguments; None is two or more.
_SIGNATURES: Mapping[str, tuple[Callable[..., Any], int | None]] = {
    "ceil_div": (lambda a, b: -(-a // b), 2),
    "next_power_of_two": (lambda a: 1 << max(math.ceil(a) - 1, 0).bit_length(), 1),
    "min": (min, None),
    "max": (max, None),
    "abs": (abs, 1),
    "floor": (math.floor, 1),
    "ceil": (math.ceil, 1),
    "round": (round, 1),
    "sqrt": (math.sqrt, 1),
    "exp": (math.exp, 1),
    "log": (math.log, 1),
    "log2": (math.log2, 1),
    "sin": (math.sin, 1),
    "cos": (math.cos, 1),
    "tan": (math.tan, 1),
    "tanh": (math.tanh, 1),
    "where": (lambda test, a, b: a if test else b, 3),
}
FUNCTIONS: Functions = {name: function for name, (function, _) in _SIGNATURES.items()}

_OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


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
    functions: Functions = FUNCTIONS,
    whole: bool = False,
) -> Any:
    """The expression's value. With `whole`, dividing two integers truncates as it does in C,
    except inside `ceil`, `floor` and `round`.

    `values` may hold arrays if `functions` can take them.
    """
    if not isinstance(expression, str):
        return expression
    check(expression, values)

    def visit(node: ast.expr, whole: bool) -> Any:  # `_parse` has bounded the depth
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return values[node.id] if node.id in values else CONSTANTS[node.id]
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](visit(node.operand, whole))
            case ast.BinOp():
                return _binary(node.op, visit(node.left, whole), visit(node.right, whole), whole)
            case ast.Compare():
                left, right = visit(node.left, whole), visit(node.comparators[0], whole)
                return _OPERATORS[type(node.ops[0])](left, right) * 1
            case ast.Call(func=ast.Name(id=name)):
                inside = whole and name not in ("ceil", "floor", "round")
                return functions[name](*(visit(argument, inside) for argument in node.args))
        raise AssertionError(node)

    try:
        return visit(_parse(expression)[0], whole)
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


def _binary(op: ast.operator, left: Any, right: Any, whole: bool) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        if whole and isinstance(op, ast.Div):
            return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)
        if isinstance(op, ast.Pow | ast.LShift) and right > MAX_BITS:
            raise OverflowError
    value = _OPERATORS[type(op)](left, right)
    if isinstance(value, complex):
        raise ValueError("the value is not a real number")
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError
    return value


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
        case ast.UnaryOp() if type(node.op) in _OPERATORS:
            return [node.operand]
        case ast.BinOp(op=ast.BitXor()):
            raise ExpressionError(text, "write a power with `**`")
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return [node.left, node.right]
        case ast.Compare(ops=[op]) if type(op) in _OPERATORS:
            return [node.left, *node.comparators]
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in _SIGNATURES:
                raise ExpressionError(text, f"unknown function `{name}`{did_you_mean(name, _SIGNATURES)}")
            count = _SIGNATURES[name][1]
            if len(node.args) != count if count else len(node.args) < 2:
                raise ExpressionError(text, f"`{name}` takes {count or 'two or more'} argument(s)")
            return node.args
    raise ExpressionError(text, "only numbers, names, arithmetic and the named functions are allowed")
