"""Errors that are the user's to fix. The CLI prints them without a traceback and exits with 2."""

from collections.abc import Iterable


class KernpatchError(Exception):
    """Bad usage, recipe or input. The message names the cause."""


class Unavailable(KernpatchError):
    """This machine cannot validate at all: a compiler or a package is missing, or the disk is full."""


class RecipeError(KernpatchError):
    """A fault in a recipe or spec, with the place where it stands."""

    def __init__(self, path: str, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path = path
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}"


class OptionError(KernpatchError):
    """A step or spec entry that cannot work. The loader finds the line from `key`, a path such as
    `("where", "X", "regex")` below the step, and raises a `RecipeError`."""

    def __init__(self, cause: str, *key: str | int) -> None:
        super().__init__(cause)
        self.key = key


def nearest(word: str, choices: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    from difflib import get_close_matches

    folded = {choice.lower(): choice for choice in sorted(choices) if choice != word}
    return [folded[close] for close in get_close_matches(word.lower(), folded, n=count, cutoff=cutoff)]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint to append to a message, or "" when nothing is close."""
    close = nearest(word, choices)
    return f"; did you mean `{close[0]}`?" if close else ""
