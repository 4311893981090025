"""A launch as the recorded process sent it: addresses and bytes, with no types."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from kernpatch.validate.backends.protocol import Dim3
from kernpatch.validate.cases.layout import Unplannable, dtype_of
from kernpatch.validate.triton.types import ELEMENTS, Argument

_DTYPES = {spelled: name for name, spelled in ELEMENTS.items()} | {"i1": "bool"}


class TritonLaunch(msgspec.Struct):
    file: str
    module: str | None
    line: int
    arguments: list[tuple[str, str, bool, Any]]  # name, type, whether it is a multiple of 16, and value
    constexprs: dict[str, Any]
    constants: dict[str, Any]
    num_warps: int
    num_stages: int

    def typed(self) -> list[tuple[Argument, bytes]]:
        """Raises `Unplannable`."""
        found = []
        for name, kind, aligned, value in self.arguments:
            pointer, dtype = kind[0] == "*", _DTYPES.get(kind.removeprefix("*").removeprefix("k"))
            if dtype is None or value is None:
                raise Unplannable(f"`{name}` is a `{kind}`")
            data = np.array(value).astype("u8" if pointer else dtype_of(dtype)).tobytes()
            found.append((Argument(name, dtype, pointer, aligned), data))
        return found


class Question(msgspec.Struct):
    launch: str  # the kernel's symbol
    grid: Dim3
    block: Dim3
    shared: int
    key: str  # equal for launches that differ only in their data
    captured: int | bool  # into a graph
    triton: TritonLaunch | None = None


@dataclass
class Block:
    """One allocation."""

    start: int
    before: bytes
    after: bytes
    exact: bool  # it is known to be no part of a pool, and not rounded up

    @property
    def end(self) -> int:
        return self.start + len(self.before)


@dataclass
class Heard:
    question: Question
    parameters: list[bytes] = field(default_factory=list)
    blocks: dict[int, Block] = field(default_factory=dict)
    missed: dict[int, int] = field(default_factory=dict)  # the sizes of the blocks that there was no room for
    variables: dict[str, bytes] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(len(it.before) for it in self.blocks.values()) + sum(map(len, self.variables.values()))

    def block_at(self, address: int) -> Block | None:
        """Or the one that ends there."""
        blocks = self.blocks.values()
        inside = next((it for it in blocks if it.start <= address < it.end), None)
        return inside or next((it for it in blocks if it.end == address), None)
