"""Runs a block as loops over its threads, from one barrier to the next, in place of a fiber for each.

That is possible when a thread waits for others nowhere but at `__syncthreads`. The threads run in the same
order either way, and with the same checks.
"""

import re
from collections.abc import Sequence

from kernpatch.validate.backends.cpu.flow import Block, live_at_start
from kernpatch.validate.backends.cpu.operands import Register, Storage

_CALL = re.compile(r"\b(?:kp_|function)\w+|\bcallee\b|t->clock")
_NEVER_WAIT = {"kp_stop", "kp_narrow", "kp_directed", "kp_load_shared", "kp_store", "kp_store_shared"}
_BARRIER = re.compile(
    r"\{ kp_barrier\(t, \(u32\)0x0ull, \(u32\)0x0ull, BAR_SYNC \| BAR_ALIGNED, 0, [1-9].*\); \}"
)
_STOP_BYTES = 16  # a `Stop` of runtime/kernel.h


def can_sweep(blocks: Sequence[Block], storage: Sequence[Storage]) -> bool:
    steps = [step for block in blocks for step in block.steps]
    others = [step for step in steps if not _BARRIER.fullmatch(step.code)]
    if len(others) < len(steps) and any(it.owned for it in storage):
        return False  # threads would have to keep their local memory apart
    return not any(step.pauses or set(_CALL.findall(step.code)) - _NEVER_WAIT for step in others)


class Sweep:
    """The C around a kernel's body. It replaces each barrier by a move to the next thread."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._resumes: list[str] = []
        self._kept: dict[Register, None] = {}
        live = live_at_start(blocks, unless_guarded=True)
        carries = any("carry" in step.code for block in blocks for step in block.steps)
        for block in blocks:
            if block.barriers:
                registers = sorted(live[block.successors[0]], key=lambda it: it.c)
                self._kept.update(dict.fromkeys(registers))
                self._park(block, [*(it.c for it in registers), "fuel", *["carry"] * carries])

    def _park(self, block: Block, names: Sequence[str]) -> None:
        step, number = block.steps[-1], block.barriers.bit_length()
        saves = "".join(f"own->{name} = {name};" for name in names)
        loads = "".join(f"{name} = own->{name};" for name in names)
        step.code = f"{saves} own->stop.at = {number}, own->stop.site = {step.site}; goto next; resume{number}: {loads}"
        self._resumes.append(f"case {number}: goto resume{number};")

    @property
    def parked_bytes(self) -> int:
        """At least what a thread keeps while it waits."""
        return _STOP_BYTES + 16 * (len(self._kept) + 1)

    def around(self, body: Sequence[str]) -> list[str]:
        head = "const u32 count = kp.thread_count; u32 index = 0;"
        if not self._resumes:
            return [head, "start: t->index = index;", *body, "if (++index < count) goto start;"]
        fields = "".join(f"{it.type} {it.c};" for it in sorted(self._kept, key=lambda it: -int(it.type[1:])))
        return [
            head,
            f"struct {{ Stop stop; s32 fuel; u32 carry; {fields} }} *const parked = t->parked, *own = parked;",
            "u32 started = 0;",
            "start: t->index = index; own->stop.passed = 0;",
            *body,
            "own->stop.at = EXITED;",
            "next: own++;",
            "if (UNLIKELY(++index == count)) {",
            "if (!kp_release(t, parked, sizeof *own)) return;",
            "index = 0, own = parked, started = 1; }",
            "if (!started) goto start;",
            "t->index = index;",
            f"switch (own->stop.at) {{ {' '.join(self._resumes)} default: goto next; }}",
        ]
