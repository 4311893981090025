"""What the variables hold at one point of a walk."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Mark(NamedTuple):
    writes: int
    scopes: int


class Variables(dict[K, V]):
    """Change it with `put` and `declare`, which keep a log: an arm then costs what it changes, not a copy.

    None stands for a variable that does not exist.
    """

    def __init__(self) -> None:
        super().__init__()
        self._log: list[tuple[K, V | None]] = []
        self._shadowed: list[dict[K, V | None]] = [{}]

    def put(self, key: K, value: V | None) -> None:
        self._log.append((key, self.get(key)))
        self._set(key, value)

    def declare(self, key: K, value: V | None) -> None:
        """A variable that lasts until the end of the `scope`."""
        self._shadowed[-1].setdefault(key, self.get(key))
        self.put(key, value)

    @contextmanager
    def scope(self, reopened: Mapping[K, V | None] | None = None) -> Iterator[dict[K, V | None]]:
        """A block. Once it has ended, what it yields holds its variables, for another block to take up."""
        self._shadowed.append({})
        for key, value in (reopened or {}).items():
            self.declare(key, value)
        own: dict[K, V | None] = {}
        yield own
        for key, shadowed in self._shadowed.pop().items():
            own[key] = self.get(key)
            self.put(key, shadowed)

    def mark(self) -> Mark:
        return Mark(len(self._log), len(self._shadowed))

    def changes(self, mark: Mark) -> dict[K, V | None]:
        """What was written since `mark`, as a jump out of the scopes opened since would leave it."""
        found = {key: self.get(key) for key, _ in self._log[mark.writes :]}
        for shadowed in reversed(self._shadowed[mark.scopes :]):
            found.update(shadowed)
        return found

    def undo(self, mark: Mark) -> dict[K, V | None]:
        """Goes back to `mark`, and returns the `changes` that this drops."""
        dropped = self.changes(mark)
        while len(self._log) > mark.writes:
            self._set(*self._log.pop())
        return dropped

    def _set(self, key: K, value: V | None) -> None:
        if value is None:
            self.pop(key, None)
        else:
            self[key] = value
