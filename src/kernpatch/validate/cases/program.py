"""One compiled kernel, and how its arguments get to a backend and back."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from kernpatch.validate.backends.launching import bad_shape, past_limits
from kernpatch.validate.backends.protocol import MAX_SHARED, Buffer, Instruments, Launch, Run, Table, Value
from kernpatch.validate.cases.layout import ENTRIES, Array, Planes, Slot, layout_of, of_scalars, slots_of
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.cuda import same_code
from kernpatch.validate.cuda.types import Binary
from kernpatch.validate.lazy import lazy

Version = Literal["before", "after"]
VERSIONS: tuple[Version, ...] = ("before", "after")


@dataclass(frozen=True, eq=False)
class Program:
    binary: Binary
    shared_limit: int = MAX_SHARED  # what its host allows a block
    instruments: Instruments = field(default_factory=Instruments)
    field_names: Mapping[str, str] = field(default_factory=dict)  # what the other version calls them
    # The buffers that count as scalars, since the other version groups them otherwise.
    flat: frozenset[str] = frozenset()

    @lazy
    def slots(self) -> Mapping[str, Slot]:
        own = slots_of(self.binary.parameters, self.binary.symbols).values()
        named = (
            it if it.name == it.owner else replace(it, name=self.field_names.get(it.name, it.name))
            for it in own
        )
        return {slot.name: of_scalars(slot) if slot.name in self.flat else slot for slot in named}

    def uses(self, pattern: str) -> bool:
        """Whether the PTX holds this regular expression."""
        return re.search(pattern, self.binary.ptx) is not None

    @property
    def dynamic_shared(self) -> bool:
        return self.uses(r"\.extern\s+\.shared")

    @property
    def stores_nothing(self) -> bool:
        """Whether all that it can do is wait, check or print."""
        return not self.uses(r"\b(?:st|atom|red|sust|sured|cp|wmma\.store)\.(?!local|param|shared)")

    @lazy
    def takes_tickets(self) -> bool:
        """Whether it uses what an atomic counter returns, so that scheduling decides where results land."""
        tickets = re.findall(r"\batom\.[\w.]*(?:add|inc)\.[us]\d+\s+(%\w+)", self.binary.ptx)
        return any(len(re.findall(rf"{ticket}\b", self.binary.ptx)) > 1 for ticket in tickets)

    def same_code(self, other: "Program") -> bool:
        return (
            same_code(self.binary, other.binary)
            and list(self.slots) == list(other.slots)
            and self.binary.shared_scale == other.binary.shared_scale
        )

    def renamed(self, names: Mapping[str, str]) -> "Program":
        parameters = tuple(replace(p, name=names.get(p.name, p.name)) for p in self.binary.parameters)
        own = {name: names[name] for name in names.keys() - {p.name for p in self.binary.parameters}}
        symbols = tuple(replace(s, name=own.get(s.name, s.name)) for s in self.binary.symbols)
        return replace(
            self, binary=replace(self.binary, parameters=parameters, symbols=symbols), field_names=names
        )

    def launch(self, side: Side, inputs: Planes, seconds: float) -> Launch:
        binary = self.binary
        data = {p.name: bytearray(p.type.size) for p in binary.parameters}
        symbols = {s.name: bytearray(s.type.size) for s in binary.symbols}
        pointers: dict[str, dict[int, Buffer]] = {name: {} for name in data}
        tables: dict[str, dict[int, Table]] = {name: {} for name in data}
        entries: dict[str, list[Buffer | None]] = {}
        for slot in self.slots.values():
            if slot.name in side.buffers:
                name = side.buffers[slot.name].same_as or slot.name
                array = layout_of(slot, side.buffers[name].dtype).pack(name, inputs)
                if not slot.symbol:
                    skip = self.skipped_bytes(side, slot.name)
                    array = (
                        np.concatenate([np.zeros(skip // array.itemsize, array.dtype), array])
                        if skip
                        else array
                    )
                    if slot.table:
                        own = entries.setdefault(slot.table, [None] * ENTRIES)
                        own[int(slot.path[-1])] = Buffer(name, array, skip)
                        tables[slot.owner][slot.offset] = Table(slot.table, own)
                    else:
                        pointers[slot.owner][slot.offset] = Buffer(name, array, skip)
                    continue
                raw = array.tobytes()[: slot.type.size]
            elif slot.name in side.scalars:
                raw = np.array(side.scalars[slot.name]).astype(slot.dtype).tobytes()
            elif slot.is_texture:
                raw = np.uint64(zlib.crc32(slot.name.encode()) + 1).tobytes()
            else:
                continue  # a null pointer
            (symbols if slot.symbol else data)[slot.owner][slot.offset : slot.offset + len(raw)] = raw
        args = [
            pointers[p.name][0]
            if p.type.kind == "pointer" and pointers[p.name]
            else Value(bytes(data[p.name]), pointers[p.name], tables[p.name])
            for p in binary.parameters
        ]
        return Launch(
            binary.ptx,
            binary.entry,
            side.grid,
            side.block,
            binary.tiling.shared if binary.tiling else side.shared * binary.shared_scale,
            args,
            binary.cubin,
            {symbol.label: bytes(symbols[symbol.name]) for symbol in binary.symbols},
            seconds,
            self.shared_limit,
            binary.registers,
            self.instruments,
            tiled=binary.tiling is not None,
        )

    def refusal(self, side: Side) -> str | None:
        """Why a card would not start this launch."""
        binary = self.binary
        shape = side.grid, side.block, side.shared
        launch = Launch(
            binary.ptx, binary.entry, *shape, (), shared_limit=self.shared_limit, registers=binary.registers
        )
        return (bad_shape(*shape) or past_limits(launch)) if side.threads else None

    def skipped_bytes(self, side: Side, name: str) -> int:
        contents = side.buffers[name]
        return contents.offset and contents.offset * layout_of(self.slots[name], contents.dtype).size

    def outputs(self, side: Side, run: Run) -> dict[str, Array]:
        planes: dict[str, Array] = {}
        shared = {name: run.buffers[it.same_as] for name, it in side.buffers.items() if it.same_as}
        for name, data in {**run.buffers, **shared}.items():
            planes |= layout_of(self.slots[name], side.buffers[name].dtype).unpack(
                name, data[self.skipped_bytes(side, name) // data.itemsize :]
            )
        return planes
