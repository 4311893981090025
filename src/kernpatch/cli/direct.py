"""Runs a plain `apply` or `check` without Typer, which takes longer to start than a hook takes to work.

Help, completion and every mistake are left to Typer.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from kernpatch.cli import patching
from kernpatch.cli.parameters import Argument, declared

_COMMANDS: dict[str, Callable[..., None]] = {"apply": patching.apply, "check": patching.check}


def direct_call(words: Sequence[str]) -> "partial[None] | None":
    """The call that this command line stands for, or None if Typer has to read it."""
    command = _COMMANDS.get(words[0]) if words else None
    if command is None:
        return None
    try:
        return partial(command, **_values(command, words[1:]))
    except (KeyError, StopIteration, ValueError):
        return None


def _values(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any]:
    options: dict[str, tuple[str, Any, bool]] = {}  # by flag: the parameter, its type, and on or off
    for name, kind, parameter in declared(command):
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        for flags in [""] if isinstance(parameter, Argument) else parameter.flags:
            options |= {flag: (name, kind, not off) for off, flag in enumerate(flags.split("/"))}
    values: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        flag, equals, text = word.partition("=") if word.startswith("--") else (word, "", "")
        name, kind, on = options[flag if word.startswith("-") else ""]
        if kind is bool:
            if equals:
                raise ValueError(word)
            values[name] = on
            continue
        if not equals:
            text = next(rest) if word.startswith("-") else word
        if get_origin(kind) is list:
            values.setdefault(name, []).append(_converted(get_args(kind)[0], text))
        else:
            values[name] = _converted(kind, text)
    return values


def _converted(kind: type, text: str) -> Any:
    if not text or not issubclass(kind, str | Path | Enum):
        raise ValueError(text)
    return kind(text)
