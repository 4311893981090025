"""A kernel translated to C, with what is needed to run it and to explain its faults."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from kernpatch.validate.backends.cpu.isa.table import Rule
from kernpatch.validate.backends.cpu.layout import Layout
from kernpatch.validate.backends.protocol import Instruments, Line, Spot
from kernpatch.validate.backends.ptx.model import Function

_TOOLKIT = re.compile(
    r"/nvidia/\w+/include/|/cuda[-\d.]*/(?:targets/[^/]+/)?include/|/cccl/|^/usr/include/|__nv_nvrtc_"
)


class Site(NamedTuple):
    """An instruction."""

    lines: tuple[Line, ...]  # its line, then the calls through which it was inlined

    @property
    def line(self) -> Line | None:
        """The innermost line that is the user's."""
        return next((line for line in self.lines if not _TOOLKIT.search(line[0])), None) or next(
            reversed(self.lines), None
        )


@dataclass
class Program:
    entry: Function
    layout: Layout
    instruments: Instruments
    source: str = ""
    sites: list[Site] = field(default_factory=list)
    blocks: list[tuple[frozenset[Line], list[str]]] = field(default_factory=list)  # lines and opcodes
    unsupported: dict[int, str] = field(default_factory=dict)  # by site; it matters only if reached
    rules: set[Rule] = field(default_factory=set)
    features: set[str] = field(default_factory=set)
    contents: list[bytes] = field(default_factory=list)  # of `layout.variables`
    offsets: list[int] = field(default_factory=list)  # of the kernel's parameters
    narrowest_store: dict[str, int] = field(default_factory=lambda: {"shared": 16, "global": 16})
    watched: list[tuple[Spot, int]] = field(default_factory=list)  # by slot, each with its block
    unset: int | None = (
        None  # the first instruction that may read a register or local memory before it is set
    )
    unset_float: bool = False  # such a register holds a float
    parked_bytes: int = 0  # for each thread of a kernel that sweeps its block; 0 if threads are fibers
    frame_bytes: int = 0  # of all functions together
    tracked: set[int] = field(default_factory=set)  # regions that earlier runs wrote, and read or wrote again
