"""One compiled kernel, and how its arguments get to a backend and back."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from kernpatch.validate.backends.launching import bad_shape, past_limits
from kernpatch.validate.backends.protocol import (
    MAX_SHARED,
    Buffer,
    Fault,
    Instruments,
    Launch,
    Probe,
    Run,
    Table,
    Value,
)
from kernpatch.validate.cases.layout import (
    ENTRIES,
    Array,
    Layout,
    Planes,
    Slot,
    layout_of,
    of_scalars,
    slots_of,
)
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
    entries: Mapping[str, int] | None = None  # the most that each table has in a recording

    @lazy
    def slots(self) -> Mapping[str, Slot]:
        return {name: it for name, it in self._slots.items() if not it.is_table}

    @lazy
    def tables(self) -> Mapping[str, Slot]:
        """The pointers to them, the outer ones first."""
        return {name: it for name, it in self._slots.items() if it.is_table}

    @lazy
    def _slots(self) -> Mapping[str, Slot]:
        own = slots_of(self.binary.parameters, self.binary.symbols, self.entries).values()
        named = (
            it
            if it.name == it.owner or it.is_table
            else replace(it, name=self.field_names.get(it.name, it.name))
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
        places = _Places(self, side)
        packed = {
            name: self._packed(side, name, inputs)
            for name, it in side.buffers.items()
            if name in self.slots and not it.same_as
        }
        for slot in self.slots.values():
            if slot.type.kind == "array" and slot.name in packed:
                places.write(slot, packed[slot.name].tobytes()[: slot.type.size])
            elif slot.name in side.buffers or slot.name in side.links:
                name, start = side.links.get(slot.name) or (side.buffers[slot.name].same_as or slot.name, 0)
                skip = self.skipped_bytes(side, name) + round(start * self._layout(side, name).size)
                places.point(slot, Buffer(name, packed[name], skip))
            elif slot.name in side.scalars:
                places.write(slot, np.array(side.scalars[slot.name]).astype(slot.dtype).tobytes())
            elif slot.is_texture:
                places.write(slot, np.uint64(zlib.crc32(slot.name.encode()) + 1).tobytes())
        given = [(it, places.value("parameter", it.name)) for it in binary.parameters]
        args = [own.pointers[0] if it.type.kind == "pointer" and own.pointers else own for it, own in given]
        symbols = {name: Value(data) for name, data in side.variables.items()}
        symbols |= {it.label: places.value("variable", it.name) for it in binary.symbols}
        return Launch(
            binary.ptx,
            binary.entry,
            side.grid,
            side.block,
            binary.tiling.shared if binary.tiling else side.shared * binary.shared_scale,
            args,
            binary.cubin,
            symbols,
            seconds,
            self.shared_limit,
            binary.registers,
            self.instruments,
            tiled=binary.tiling is not None,
        )

    def _layout(self, side: Side, name: str) -> Layout:
        return layout_of(self.slots[name], side.buffers[name].dtype)

    def _packed(self, side: Side, name: str, inputs: Planes) -> Array:
        array = self._layout(side, name).pack(name, inputs)
        skip = self.slots[name].type.kind == "pointer" and self.skipped_bytes(side, name)
        return np.concatenate([np.zeros(skip // array.itemsize, array.dtype), array]) if skip else array

    def refusal(self, side: Side) -> str | None:
        """Why a card would not start this launch."""
        binary = self.binary
        shape = side.grid, side.block, side.shared
        launch = Launch(
            binary.ptx, binary.entry, *shape, (), shared_limit=self.shared_limit, registers=binary.registers
        )
        return (bad_shape(*shape) or past_limits(launch)) if side.threads else None

    def skipped_bytes(self, side: Side, name: str) -> int:
        return side.buffers[name].offset and side.buffers[name].offset * self._layout(side, name).size

    def overruns(self, side: Side, probe: Probe) -> list[Fault]:
        """Where a probe, whose buffers have no end, went past the lengths of `side`."""
        found = []
        for name, extent in probe.extents.items():
            size = self.skipped_bytes(side, name) + side.buffers[name].count * self._layout(side, name).size
            if extent.size > size:
                message = f"it goes up to byte {extent.size} of `{name}` ({size} bytes), out of bounds"
                found.append(Fault("bounds", message, buffer=name, offset=extent.size - 1))
        return found

    def outputs(self, side: Side, run: Run) -> dict[str, Array]:
        planes: dict[str, Array] = {}
        shared = {name: run.buffers[it.same_as] for name, it in side.buffers.items() if it.same_as}
        for name, data in {**run.buffers, **shared}.items():
            planes |= self._layout(side, name).unpack(
                name, data[self.skipped_bytes(side, name) // data.itemsize :]
            )
        return planes


class _Places:
    """The bytes of a launch's parameters, variables and tables, while they are filled in."""

    def __init__(self, program: Program, side: Side) -> None:
        binary = program.binary
        sizes = {("parameter", it.name): it.type.size for it in binary.parameters}
        sizes |= {("variable", it.name): it.type.size for it in binary.symbols}
        self._tables: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        for name, slot in program.tables.items():
            count = ENTRIES if program.entries is None else side.entries.get(name)
            if count and slot.type.element:
                sizes["table", name] = count * slot.type.element.size
                self._tables[_holder(slot)][_offset(slot)] = name
        self._data = {key: bytearray(size) for key, size in sizes.items()}
        self._pointers: dict[tuple[str, str], dict[int, Buffer]] = defaultdict(dict)

    def write(self, slot: Slot, raw: bytes) -> None:
        self._data[_holder(slot)][_offset(slot) : _offset(slot) + len(raw)] = raw

    def point(self, slot: Slot, buffer: Buffer) -> None:
        self._pointers[_holder(slot)][_offset(slot)] = buffer

    def value(self, kind: str, name: str) -> Value:
        tables = {at: Table(it, self.value("table", it)) for at, it in self._tables[kind, name].items()}
        return Value(bytes(self._data[kind, name]), self._pointers[kind, name], tables)


def _holder(slot: Slot) -> tuple[str, str]:
    return ("table", slot.table) if slot.table else ("variable" if slot.symbol else "parameter", slot.owner)


def _offset(slot: Slot) -> int:
    return slot.at if slot.table else slot.offset
