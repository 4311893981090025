"""Symbolic sizes as plain integers.

Each unknown size is its own large prime. Products and exact quotients of sizes are then integer arithmetic,
and two strides are equal as integers exactly when they are equal for every shape.
"""

from collections.abc import Hashable
from functools import cache
from itertools import compress

FIRST = 100_000  # smaller numbers are literals
_LAST = 1_000_000


@cache
def _sieve() -> bytearray:
    sieve = bytearray([1]) * _LAST
    for n in range(2, 1001):
        if sieve[n]:
            sieve[n * n :: n] = bytes(len(range(n * n, _LAST, n)))
    return sieve


@cache
def _primes() -> list[int]:
    return list(compress(range(FIRST, _LAST), _sieve()[FIRST:]))


def is_literal(number: int) -> bool:
    return abs(number) < FIRST


def is_product(size: int) -> bool:
    """Whether the size was written as a product with an unknown factor."""
    return size >= _LAST or (size >= FIRST and not _sieve()[size])


class Symbols:
    def __init__(self) -> None:
        self._named: dict[Hashable, int] = {}
        self._sums: dict[int, tuple[int, int]] = {}

    def named(self, *key: Hashable) -> int:
        """The same unknown size for the same key."""
        if key not in self._named:
            primes = _primes()
            self._named[key] = primes[len(self._named) % len(primes)]
        return self._named[key]

    def add(self, left: int, right: int) -> int:
        if is_literal(left):
            left, right = right, left
        if is_literal(left):
            return left + right
        if not is_literal(right):
            return self.named("+", *sorted((left, right)))
        base, offset = self._sums.get(left, (left, 0))
        if offset + right == 0:
            return base
        total = self.named("+", base, offset + right)
        self._sums[total] = base, offset + right
        return total

    def subtract(self, left: int, right: int) -> int:
        if is_literal(right):
            return self.add(left, -right)
        (one, first), (other, second) = (self._sums.get(n, (n, 0)) for n in (left, right))
        return first - second if one == other else self.named("-", left, right)

    def divide(self, left: int, right: int) -> int:
        if right and (left % right == 0 or (is_literal(left) and is_literal(right))):
            return left // right
        return self.named("/", left, right)
