"""A function that may launch a kernel, and what one call of it was seen to launch."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kernpatch.analysis.host.modules import Jit, Module
from kernpatch.validate.triton.host.library import Config
from kernpatch.validate.triton.host.path import (
    Decision,
    Path,
)
from kernpatch.validate.triton.host.tiles import Footing


class Host(NamedTuple):
    """Code that may launch a kernel. With no `module`, nothing does, and all arguments are unknown."""

    module: Module | None
    function: ast.FunctionDef | None = None  # None for the module's own statements
    owner: ast.ClassDef | None = None

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(getattr(it, "path", None) or getattr(it, "name", "") for it in self)


@dataclass(frozen=True, eq=False)
class Sighting:
    kernel: Jit
    module: Module
    node: ast.AST
    grid: tuple[Any, ...] | None
    arguments: dict[str, Any]  # by parameter
    options: dict[str, Any]  # `num_warps` and `num_stages`
    configs: Sequence[Config]
    decisions: Sequence[Decision]
    wishes: dict[str, int]
    footing: Footing
    path: Path
    defaults: Mapping[str, str]  # of the host's parameters
    unread: set[tuple[str, str]]  # what led up to it, and its next turn in a loop
    misfits: Mapping[str, bool]  # why Python would refuse the call, each with whether that is sure
    number: int  # among the launches on this way
    all: Sequence["Sighting"]

    @property
    def place(self) -> str:
        return f"{self.module.path}:{getattr(self.node, 'lineno', 1)}"

    @property
    def among(self) -> int:
        return len(self.all)

    def unread_change(self, old: "Sighting") -> str | None:
        """What its host does otherwise than that of `old`, beside the launch."""
        changed = (name for name, it in old.defaults.items() if it != self.defaults.get(name, it))
        unread = (kind for kind, _ in sorted(old.unread ^ self.unread))
        return next((f"has another default for `{it}`" for it in changed), None) or next(unread, None)

    @cached_property
    def constexprs(self) -> list[str]:
        return self.kernel.constexprs


class Outcome(NamedTuple):
    path: Path
    sightings: list[Sighting]
    raised: bool
