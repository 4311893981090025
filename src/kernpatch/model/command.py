"""What became of a `verify` command."""

from typing import Literal

from msgspec import Struct


class CommandResult(Struct, frozen=True):
    run: str
    result: Literal["passed", "failed", "skipped"]
    name: str | None = None
    log: str | None = None  # from the root
    reason: str | None = None
    tail: str = ""  # the end of the log
    seconds: float | None = None
    required: bool = False  # a failure rolls back; a skip does under --strict

    def fails(self, strict: bool) -> bool:
        return self.required and (self.result == "failed" or (strict and self.result == "skipped"))
