"""The structures of runtime/runner.h."""

import ctypes
from enum import IntEnum
from typing import Any

import numpy as np

NO_SITE = (1 << 22) - 1
EXIT_NO_MEMORY = 3

State = IntEnum("State", "FRESH READ_ONLY WRITTEN_ONCE TRACKED UNTRACKED CONSTANT PROBED", start=0)
What = IntEnum(
    "What",
    "OUT_OF_BOUNDS MISALIGNED READ_ONLY_WRITE UNWRITTEN UNSYNCED RACE SKIPPED_BARRIER SPLIT_BARRIER "
    "BAD_BARRIER DEADLOCK NOT_IN_MASK ENDLESS_LOOP ENDLESS_WAIT OUT_OF_TIME ASSERTION STOPPED",
    start=0,
)
Stop = IntEnum("Stop", "TRAP UNSUPPORTED STACK CALL HEAP FREE", start=0)


SEEN = np.dtype([("outcomes", "u8"), ("below", "f8"), ("above", "f8")])
STORE = np.dtype([("address", "i8"), ("size", "i8"), ("data", "u1", 16)])


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_uint64) for name in names.split()]


class Region(ctypes.Structure):
    _fields_ = _words(
        "start size state marks mark_shift period read_low read_high write_low write_high atomic"
    )


class Report(ctypes.Structure):
    _fields_ = [
        *_words(
            "what fatal site block thread address size detail other_site other_block other_thread other_wrote"
        ),
        ("text", ctypes.c_char * 256),
    ]


class Job(ctypes.Structure):
    _fields_ = [
        ("grid", ctypes.c_uint64 * 3),
        ("block", ctypes.c_uint64 * 3),
        *_words("dynamic_shared workers stack nanoseconds patience together has_fence has_swap polls"),
        *_words("shared_grain global_grain parked_bytes"),
        *_words("regions region_count arrays array_count shared_bytes hits hit_count site_count"),
        *_words(
            "zeroed_start zeroed_size tiled watching poke poison seen seen_count sample stores store_room"
        ),
        *_words("store_count undefined retrack finished spent dynamic_high report_count"),
        ("reports", Report * 64),
    ]
