"""Lets the loads of an unrolled loop share one bounds check."""

from dataclasses import dataclass

from kernpatch.validate.backends.cpu.flow import Block, Load, Step
from kernpatch.validate.backends.cpu.operands import Register

PLACEHOLDER = "LOADED"


@dataclass
class _Span:
    first: Step
    loads: list[tuple[Step, Load]]


def spell_out_loads(block: Block) -> None:
    """Loads of one size from one register form a span. If it does not fit, each is checked alone."""
    spans: list[_Span] = []
    open_spans: dict[Register, dict[int, _Span]] = {}
    for step in block.steps:
        if load := step.load:
            span = _Span(step, [])
            if load.base and load.offset % load.size == 0 and abs(load.offset) < 1 << 30:
                span = open_spans.setdefault(load.base, {}).setdefault(load.size, span)
            if not span.loads:
                spans.append(span)
            span.loads.append((step, load))
        for register in step.writes:
            open_spans.pop(register, None)
    for span in spans:
        load = span.loads[0][1]
        if len(span.loads) == 1 or load.base is None:
            span.first.code = span.first.code.replace(PLACEHOLDER, f"LOAD({load.address}, {load.access})")
            continue
        name, base = f"span{span.first.site}", load.base.c
        offsets = [load.offset for _, load in span.loads]
        check = f"u64 {name} = SPAN({base}, {min(offsets)}, {max(offsets)}, {load.size.bit_length() - 1});"
        span.first.code = check + span.first.code
        for step, load in span.loads:
            step.code = step.code.replace(
                PLACEHOLDER, f"LOAD_IN({name}, {base}, {load.offset}, {load.access})"
            )
