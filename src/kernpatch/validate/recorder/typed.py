"""A heard launch with the types of its kernel: numbers by name, and pointers as places in buffers."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_fields

from kernpatch.validate.backends.ptx.model import plain_name
from kernpatch.validate.backends.ptx.parser import parse_module
from kernpatch.validate.cases.layout import Slot, Unplannable, is_float, layout_of, slots_of
from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda import Binary
from kernpatch.validate.cuda.mangling import demangled
from kernpatch.validate.recorded.files import MOST_ENTRIES, Bounds, Data, Memory, Recording
from kernpatch.validate.recorded.launch import types_of
from kernpatch.validate.recorder.heard import Block, Heard

_POOL = 2 << 20  # pools take multiples of this from the driver
_ROUNDED = 256


@dataclass(frozen=True)
class Piece:
    """A part of a block that becomes one buffer."""

    block: Block
    start: int
    end: int
    bounds: Bounds = "exact"

    def part(self, data: bytes) -> bytes:
        return data[self.start - self.block.start : self.end - self.block.start]


class Typed:
    def __init__(self, heard: Heard, binary: Binary) -> None:
        """Raises `Unplannable`."""
        sizes, wanted = [len(it) for it in heard.parameters], [it.type.size for it in binary.parameters]
        if sizes != wanted:
            raise Unplannable(
                f"its parameters had {sizes} bytes, and have {wanted} in the source; is the build out of date?"
            )
        self._heard = heard
        self._given = {it.name: data for it, data in zip(binary.parameters, heard.parameters, strict=True)}
        self._variables = {it.name: self._variable(it.label) for it in binary.symbols}
        if missing := next(
            (it for it in binary.symbols if len(self._variables[it.name] or b"") != it.type.size), None
        ):
            raise Unplannable(f"its variable `{missing.name}` could not be read")
        self.program = Program(binary, entries={})
        while new := [
            it for name, it in self.program.tables.items() if name not in (self.program.entries or {})
        ]:
            entries = {**(self.program.entries or {}), **{it.name: self._count(it) for it in new}}
            if sum(entries.values()) > MOST_ENTRIES:
                raise Unplannable(f"its tables of pointers have more than {MOST_ENTRIES} entries")
            self.program = Program(binary, entries=entries)
        slots = self.program.slots.values()
        if texture := next((it for it in slots if it.is_texture), None):
            raise Unplannable(f"`{texture.name}` is a texture, whose contents cannot be recorded")
        addresses = {it.name: self._address(it) for it in slots if it.type.kind == "pointer"}
        self._addresses = {name: it for name, it in addresses.items() if heard.block_at(it)}
        own = {it.label for it in binary.symbols}
        declared = (
            it for it in parse_module(binary.ptx).variables.values() if it.space in ("const", "global")
        )
        found = {it.name: self._variable(it.name) for it in declared if it.name not in own}
        self.initialised = {name: it for name, it in found.items() if it is not None}

    def _variable(self, label: str) -> bytes | None:
        """Compilers spell the names of static ones in their own ways."""
        heard = self._heard.variables
        alike = [it for name, it in heard.items() if plain_name(name) == plain_name(label)]
        return heard.get(label, alike[0] if len(alike) == 1 else None)

    def _bytes(self, slot: Slot) -> bytes:
        if slot.table:
            return self._read(self._address(self.program.tables[slot.table]) + slot.at, slot.type.size)
        whole = self._variables[slot.owner] if slot.symbol else self._given[slot.owner]
        return (whole or b"")[slot.offset : slot.offset + slot.type.size]

    def _address(self, slot: Slot) -> int:
        return int.from_bytes(self._bytes(slot), "little")

    def _read(self, address: int, size: int) -> bytes:
        block = self._heard.block_at(address)
        return block.before[address - block.start :][:size] if block else b""

    def _count(self, table: Slot) -> int:
        """Nothing says where one ends in a pool, but its pointers lead nowhere from there on."""
        address, entry = self._address(table), table.type.element
        if not (entry and (block := self._heard.block_at(address))):
            return 0
        count = (block.end - address) // entry.size
        if block.exact or len(block.before) % _POOL:
            return count
        whole = replace(self.program.binary.parameters[0], type=entry)
        offsets = [it.offset for it in slots_of([whole], (), {}).values() if it.type.kind == "pointer"]
        last = 0
        for at in range(min(count, MOST_ENTRIES)):
            words = [
                int.from_bytes(self._read(address + at * entry.size + it, 8), "little") for it in offsets
            ]
            if not all(self._heard.block_at(it) for it in words if it):
                break
            last = at + 1 if any(words) else last
        return last

    def ends(self) -> Iterator[Collection[str]]:
        """Choices of the pointers to take for the end of one block, where the next begins."""
        yield ()
        slots, blocks = (
            self.program.slots,
            {name: self._heard.block_at(it) for name, it in self._addresses.items()},
        )
        for name, address in self._addresses.items():
            before = (
                other for other, it in blocks.items() if it and it.end == address and it is not blocks[name]
            )
            if any(layout_of(slots[it]) == layout_of(slots[name]) for it in before):
                yield (name,)

    def pieces(self, ends: Collection[str], split: bool) -> dict[str, Piece]:
        """For each pointer. With `split`, a pool, or a block that holds several types, is cut at each of them."""
        blocks = {name: self._heard.block_at(it - (name in ends)) for name, it in self._addresses.items()}
        found = {}
        for name, block in blocks.items():
            assert block
            others = [it for it in blocks if blocks[it] is block]
            rounded = not block.exact and len(block.before) % _ROUNDED == 0
            piece = Piece(block, block.start, block.end, "padded" if rounded else "exact")
            if split and (is_pool(block) or len({layout_of(self.program.slots[it]) for it in others}) > 1):
                starts = [self._addresses[it] for it in others if self._addresses[it] < block.end] or [
                    block.start
                ]
                start = max((it for it in starts if it <= self._addresses[name]), default=block.start)
                piece = replace(
                    piece, start=start, end=min((it for it in starts if it > start), default=block.end)
                )
            found[name] = piece
        return found

    def recording(
        self, head: Recording, pieces: Mapping[str, Piece], variables: Collection[str]
    ) -> tuple[Recording, Data]:
        """`head` names the kernel."""
        slots = self.program.slots
        owners = {(it.block.start, it.start): name for name, it in sorted(pieces.items(), key=self._claim)}
        data, memory = {}, {}
        for name in (it for it in pieces if it in owners.values()):
            piece = pieces[name]
            before, after = data[name] = piece.part(piece.block.before), piece.part(piece.block.after)
            memory[name] = Memory(len(before), before != after, piece.bounds, piece.start % 16)
        whole = {name: self._bytes(it) for name, it in slots.items() if it.type.kind == "array"}
        for name, contents in (whole | {it: self.initialised[it] for it in variables}).items():
            data[name], memory[name] = (contents, contents), Memory(len(contents))
        recording = replace_fields(
            head,
            instance=demangled(self.program.binary.entry) if not head.triton else head.kernel,
            types=types_of(self.program),
            scalars={name: _number(it, self._bytes(it)) for name, it in slots.items() if not it.is_buffer},
            pointers={
                name: (owners[it.block.start, it.start], self._addresses[name] - it.start)
                for name, it in pieces.items()
            },
            memory=memory,
            entries={name: it for name, it in (self.program.entries or {}).items() if it},
            variables=list(variables),
        )
        return recording, data

    def _claim(self, pair: tuple[str, Piece]) -> tuple[bool, bool, int]:
        """The pointer that claims most gives a shared buffer its name and type: one that may write, then the first."""
        slot = self.program.slots[pair[0]]
        return slot.type.element is not None, not slot.type.const, -self._addresses[pair[0]]


def is_pool(block: Block) -> bool:
    return not block.exact and len(block.before) % _POOL == 0


def _number(slot: Slot, data: bytes) -> Any:
    value = np.frombuffer(data, slot.dtype)[0]
    if not is_float(slot.dtype):
        return int(value)
    return float(value) if math.isfinite(value) else str(float(value))
