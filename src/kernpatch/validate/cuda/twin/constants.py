"""Literals that are a well-known constant, cut to the digits of a float."""

import math
import re
from functools import cache

_DECIMAL = re.compile(r"(\d*)\.(\d*)(?:[eE][+-]?\d+)?")
_FLOAT_DIGITS = 7
_FLOAT_EPSILON = 2.0**-23


@cache
def _mantissas() -> tuple[float, ...]:
    """A mantissa stands for the constant's halves and doubles too."""
    irrational = [math.pi, math.sqrt(math.pi), math.sqrt(2 * math.pi), math.pi / 180, math.e]
    irrational += [math.log(2), math.log(10), math.log2(10)]
    irrational += [math.sqrt(k) for k in range(2, 16) if k not in (4, 9)]
    divisors = [*range(3, 256, 2), 315, 2835, 32767, 65535]  # with those of 1/7! and 1/9!
    fractions = [1 / k for k in divisors if k not in (5, 25, 125)]  # these have a short decimal form
    return tuple(math.frexp(value)[0] for value in (*irrational, *(1 / x for x in irrational), *fractions))


def in_full(literal: str) -> str:
    """`0.70710678` with all the digits of 1/√2, so that it makes the same twin as `1 / sqrtf(2)`."""
    found = _DECIMAL.fullmatch(literal)
    if not found or len((found[1] + found[2]).strip("0")) < _FLOAT_DIGITS:
        return literal
    mantissa, exponent = math.frexp(float(literal))
    nearest = min(_mantissas(), key=lambda known: abs(known - mantissa))
    return (
        repr(math.ldexp(nearest, exponent))
        if abs(nearest - mantissa) <= _FLOAT_EPSILON * nearest
        else literal
    )
