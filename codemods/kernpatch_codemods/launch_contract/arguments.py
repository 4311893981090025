"""Compares what a launch passes with what its kernel takes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kernpatch.analysis.kernels import Kernel, KernelParameter
from kernpatch.analysis.launches import Argument, Launch
from kernpatch.analysis.scalars import DataType


@dataclass(frozen=True)
class Mismatch:
    position: int  # -1 for the number of arguments
    effect: str
    grade: Literal["fault", "fixable", "harmless"] = "fault"


def compare(launch: Launch, kernel: Kernel) -> Iterator[Mismatch]:
    given, wanted = launch.arguments, kernel.parameters
    if given is None or not kernel.exact:
        return
    if len(given) != len(wanted):
        effect = (
            "the driver reads past the list" if len(given) < len(wanted) else "the kernel ignores the last"
        )
        yield Mismatch(-1, effect)
        return
    found = [m for i, pair in enumerate(zip(given, wanted, strict=True)) if (m := _mismatch(i, *pair))]
    for mismatch in found:
        # Two arguments in each other's place need a swap, and a cast would hide that.
        swapped = any(_crossed(launch, kernel, mismatch.position, other.position) for other in found)
        doubtful = swapped or any(other.grade == "fault" for other in found)
        yield (
            Mismatch(mismatch.position, mismatch.effect)
            if doubtful and mismatch.grade == "fixable"
            else mismatch
        )


def _crossed(launch: Launch, kernel: Kernel, one: int, other: int) -> bool:
    given, wanted = launch.arguments or (), kernel.parameters
    pairs = ((given[one], wanted[other]), (given[other], wanted[one]))
    return one != other and not any(_mismatch(0, *pair) for pair in pairs)


def _mismatch(position: int, argument: Argument, parameter: KernelParameter) -> Mismatch | None:
    given, wanted = argument.type, parameter.type
    if given is None or wanted is None:
        return None
    literal = argument.node is not None and re.fullmatch(r"-?\d[\d_]*", argument.node.text) is not None
    if given.pointer and wanted.pointer:
        return Mismatch(position, "the data is reinterpreted") if _elements_differ(given, wanted) else None
    if given.pointer or wanted.pointer:
        scalar = wanted if given.pointer else given
        if not scalar.floating and scalar.bytes == 8:  # may well hold an address
            return None
        null = literal and argument.value is not None and argument.value.constant == 0
        effect = "an address is read as a number" if given.pointer else "that is not an address"
        return Mismatch(position, effect, "fixable" if null else "fault")
    if given.scalar == wanted.scalar or given.bytes is None or wanted.bytes is None:
        return None
    if given.floating or wanted.floating:
        fixable = wanted.scalar in ("f32", "f64") and (literal or given.scalar in ("f32", "f64"))
        return Mismatch(position, "its bits are reinterpreted", "fixable" if fixable else "fault")
    if given.bytes < wanted.bytes:
        return Mismatch(position, "the upper bytes are garbage", "fixable")
    if given.bytes > wanted.bytes:
        return Mismatch(position, "only the low bytes are read, which works for small values", "harmless")
    return None


def _elements_differ(given: DataType, wanted: DataType) -> bool:
    """Bytes stand for anything, 16-bit integers for halves, and a sign does not matter."""
    if given.bytes in (None, 1) or wanted.bytes in (None, 1) or given.scalar == wanted.scalar:
        return False
    if given.bytes != wanted.bytes:
        return True
    return given.floating and wanted.floating if given.bytes == 2 else given.floating != wanted.floating
