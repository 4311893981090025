"""Lets the loads of an unrolled loop share one bounds check."""

from dataclasses import dataclass

from kernpatch.validate.backends.cpu.flow import Block, Load, Step
from kernpatch.validate.backends.cpu.operands import Register

PLACEHOLDER = "LOADED"
_SHORTEST_SHARED_SPAN = 4


@dataclass
class _Span:
    first: Step
    loads: list[tuple[Step, Load]]


def spell_out_loads(block: Block) -> None:
    _spell_out_global(block)
    _spell_out_shared(block)


def _spell_out_shared(block: Block) -> None:
    """Evenly spaced loads form a span. If race detection must still see one of them, each is checked alone."""
    spans: list[_Span] = []
    open_spans: dict[tuple[Register | None, int], _Span] = {}
    for step in block.steps:
        if (load := step.load) and load.shared:
            span = open_spans.get((load.base, load.size)) if load.base else None
            if span is None or not _continues(span, load):
                spans.append(span := _Span(step, []))
                open_spans[load.base, load.size] = span
            span.loads.append((step, load))
        elif "kp_" in step.code or "store(" in step.code:  # what is settled may change
            open_spans.clear()
        open_spans = {key: it for key, it in open_spans.items() if key[0] not in step.writes}
    for span in spans:
        first, name = span.loads[0][1], f"span{span.first.site}"
        long = len(span.loads) >= _SHORTEST_SHARED_SPAN
        for step, load in span.loads:
            alone = f"kp_load_shared(t, {load.address}, {load.access})"
            together = f"LIKELY({name}) ? {name} + {load.offset - first.offset} : {alone}"
            step.code = step.code.replace(PLACEHOLDER, together if long else alone)
        if long:
            shape = f"{len(span.loads)}, {span.loads[1][1].offset - first.offset}, {first.size}"
            span.first.code = f"const u8 *{name} = kp_settled(t, {first.address}, {shape});{span.first.code}"


def _continues(span: _Span, load: Load) -> bool:
    first, last = span.loads[0][1], span.loads[-1][1]
    stride = load.offset - last.offset
    evenly = len(span.loads) == 1 or stride == span.loads[1][1].offset - first.offset
    return evenly and 0 < stride < 1 << 16 and stride % load.size == 0


def _spell_out_global(block: Block) -> None:
    """Loads of one size from one register form a span. If it does not fit, each is checked alone."""
    spans: list[_Span] = []
    open_spans: dict[Register, dict[int, _Span]] = {}
    for step in block.steps:
        if (load := step.load) and not load.shared:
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
