"""The `validate:` list of a recipe or spec file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.model.verdict import Verdict

Expression = int | float | str


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Tolerance(Strict, frozen=True):
    rtol: float = 0.0
    atol: float = 0.0


class LaunchKeys(Strict, frozen=True):
    """The keys that `before` and each of `cases` may override."""

    sizes: dict[str, Expression] = {}
    grid: Expression | list[Expression] | None = None
    block: Expression | list[Expression] | None = None
    shared: Expression | None = None
    args: dict[str, Any] = {}


class Case(LaunchKeys, frozen=True):
    name: str | None = None
    before: LaunchKeys | None = None
    expect: dict[str, Any] = {}
    reference: str | None = None
    tolerance: Tolerance | None = None


class Entry(Case, frozen=True, kw_only=True):
    kernel: str
    file: str | None = None
    include_dirs: list[str] = []
    defines: list[str] | dict[str, Expression | None] = []
    flags: list[str] = []
    arch: int | str | None = None
    allow: list[Verdict] = []
    cases: list[Case] = []


@dataclass(frozen=True)
class Spec:
    """An entry with the place it was read from. Data files and oracles are relative to `file`."""

    entry: Entry
    file: Path
    line: int


def check_entry(entry: Entry, folder: Path) -> None:
    """Raise `OptionError` for what can be seen to be wrong without compiling or running anything."""
