"""How code that compiles one kernel at a time comes to share compiler jobs with others; see batch.py."""

from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from kernpatch.validate.cuda.types import Binary, BuildError

Answer = Binary | BuildError
Answers = dict[Hashable, Answer]  # the keys hold in every fork of a process


class Postponed(Exception):
    """Ends a task at a compile, which is then made with those of other tasks."""

    def __init__(self, key: Hashable, request: Any) -> None:
        super().__init__()
        self.key, self.request = key, request


@dataclass(frozen=True)
class Gathering:
    """Of one task."""

    ready: dict[Hashable, Answer | None]  # None for one that is to be compiled alone, if it is still wanted
    taken: Answers = field(default_factory=dict)

    def answer(self, key: Hashable, request: Any) -> Answer:
        if key not in self.ready:
            raise Postponed(key, request)
        self.ready[key] = self.taken[key] = self.ready[key] or request.alone()
        return self.taken[key]


gathering: ContextVar[Gathering | None] = ContextVar("gathering", default=None)
