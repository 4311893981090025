"""Builds kernels from cases, runs them, and keeps and compares their results."""

import hashlib
from pathlib import Path

import ml_dtypes
import numpy as np

from kernpatch.validate.backends.protocol import Buffer, Launch
from support.conformance.inputs import BITS, FLOATS, ROWS, column

RECORDING = Path(__file__).parents[2] / "backends" / "conformance.npz"
BLOCK = 128

# A case may use these registers, all of 32 bits but the first three: %tag (random), %slot (the address of
# 64 bytes of global memory for this thread), %here (the same in shared memory, as a generic address),
# %mine (as a shared one), %tile (the warp's part of that), %lane, %thread, and %a to %d (the inputs' low
# words). `mix` folds a word into %out.
_HEAD = f"""
.version 8.4
.target sm_90
.address_size 64
.const .align 4 .u32 table[4] = {{3, 5, 0xffffffff, 11}};
.global .align 8 .f64 weights[2] = {{0d3FF8000000000000, -2.25}};
.global .align 8 .u64 second_weight = generic(weights)+8;
.extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);
.func (.param .b32 result) triangle(.param .b32 n)
{{
    .reg .b32 %n, %sum; .reg .pred %zero;
    ld.param.b32 %n, [n]; mov.b32 %sum, 0; setp.eq.u32 %zero, %n, 0;
    @%zero bra DONE;
    {{ .param .b32 less; .param .b32 part; sub.u32 %sum, %n, 1; st.param.b32 [less], %sum;
       call (part), triangle, (less); ld.param.b32 %sum, [part]; }}
    add.u32 %sum, %sum, %n;
DONE:
    st.param.b32 [result], %sum; ret;
}}
.func (.param .b32 result) square(.param .b32 n)
{{
    .reg .b32 %n;
    ld.param.b32 %n, [n]; mul.lo.u32 %n, %n, %n; st.param.b32 [result], %n; ret;
}}
.visible .entry cases(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch)
{{
    .shared .align 128 .b8 common[{64 * BLOCK}];
    .reg .b64 %inputs, %outputs, %slot, %here, %tag, %out, %wide, %in<4>;
    .reg .b32 %row, %thread, %lane, %mine, %tile, %a, %b, %c, %d;
    ld.param.u64 %inputs, [inputs]; ld.param.u64 %outputs, [outputs]; ld.param.u64 %slot, [scratch];
    mov.u32 %thread, %tid.x; mov.u32 %lane, %laneid; mov.u32 %row, %ctaid.x;
    mad.lo.u32 %row, %row, {BLOCK}, %thread;
    mad.wide.u32 %inputs, %row, 8, %inputs; mad.wide.u32 %outputs, %row, 8, %outputs;
    mad.wide.u32 %slot, %row, 64, %slot;
    mov.u32 %mine, common; mad.lo.u32 %mine, %thread, 64, %mine; mad.lo.s32 %tile, %lane, -64, %mine;
    cvt.u64.u32 %here, %mine; cvta.shared.u64 %here, %here;
    ld.global.u64 %tag, [%inputs];
"""


def _expand(code):
    statements = []
    for statement in code.split(";"):
        before, is_mix, word = statement.partition("mix ")
        mixed = f"{before}cvt.u64.u32 %wide, {word}; mad.lo.u64 %out, %out, 0x9e3779b97f4a7c15, %wide"
        statements.append(mixed if is_mix else statement)
    return ";".join(statements)


def build(cases):
    """One launch for all the cases. Each stands on a line of its own, the last lines but one."""
    columns, lines = {("noise", 9): 0}, []
    for number, case in enumerate(cases):
        line = ["{ mov.b64 %out, 0;"]
        for i, type_ in enumerate(case.inputs):
            if f"%in{i}" in case.code or f"%{'abcd'[i]}" in case.code:
                offset = 8 * ROWS * columns.setdefault((type_, i), len(columns))
                line.append(f"ld.global.u64 %in{i}, [%inputs+{offset}]; cvt.u32.u64 %{'abcd'[i]}, %in{i};")
        line += [_expand(case.code), f"st.global.u64 [%outputs+{8 * ROWS * number}], %out; }}"]
        if any(name in case.code for name in ("%mine", "%tile", "%here", "common")):
            line.append("bar.sync 0;")
        lines.append(" ".join(line))
    buffers = [
        Buffer("inputs", np.stack([column(*key) for key in columns])),
        Buffer("outputs", np.zeros((len(cases), ROWS), np.uint64)),
        Buffer("scratch", np.zeros(64 * ROWS, np.uint8)),
    ]
    ptx = _HEAD + "\n".join([*lines, "exit; }"])
    return Launch(ptx, "cases", (ROWS // BLOCK, 1, 1), (BLOCK, 1, 1), 0, buffers, seconds=60)


def run(backend, cases, batch=250):
    """Each case's result in every row."""
    results = {}
    for start in range(0, len(cases), batch):
        part = cases[start : start + batch]
        outcome = backend.run(build(part))
        assert not outcome.faults, outcome.faults
        results.update(zip((case.name for case in part), outcome.buffers["outputs"], strict=True))
    return results


def numbers(bits, type_):
    """Floating values, with a pair's lanes side by side."""
    lane = type_.removesuffix("x2")
    width = BITS[lane] // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{width * (1 + (lane != type_))}").view(FLOATS[lane]).astype(np.float64)


def digest(case, bits):
    """Which double NaN an instruction gives is not specified."""
    if case.result == "f64":
        bits = np.where(np.isnan(bits.view(np.float64)), np.uint64(2**63 - 1), bits)
    return hashlib.sha256(bits.tobytes()).hexdigest()[:12]


def save(path, device, cases, results):
    """A digest of each exact case, and the results of approximate ones."""
    exact = "\n".join(f"{case.name} {digest(case, results[case.name])}" for case in cases if not case.error)
    approximate = {case.name: results[case.name] for case in cases if case.error}
    np.savez_compressed(path, device=device, exact=np.frombuffer(exact.encode(), np.uint8), **approximate)


def load(path=RECORDING):
    with np.load(path) as file:
        recorded = {name: file[name] for name in file.files if name not in ("device", "exact")}
        return recorded | dict(line.rsplit(" ", 1) for line in file["exact"].tobytes().decode().splitlines())


def wrong_rows(case, ours, theirs):
    """Where an approximate result is further from the GPU's than the ISA allows."""
    info, error = ml_dtypes.finfo(FLOATS[case.result.removesuffix("x2")]), case.error
    ours, theirs = numbers(ours, case.result), numbers(theirs, case.result)
    with np.errstate(all="ignore"):
        size = np.minimum(np.abs(ours), np.abs(theirs))
        ulp = np.maximum(np.exp2(np.floor(np.log2(size))), float(info.tiny)) * float(info.eps)
        close = np.abs(ours - theirs) <= error.ulp * ulp + error.relative * size + error.absolute
        argument = np.abs(numbers(column(case.inputs[0], 0), case.inputs[0]))
    undefined = np.isfinite(argument) & (argument > error.domain)
    return np.flatnonzero(~(close | undefined | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))))


def disagreements(cases, results, recorded):
    return [
        case.name
        for case in cases
        if (
            wrong_rows(case, results[case.name], recorded[case.name]).size
            if case.error
            else digest(case, results[case.name]) != recorded[case.name]
        )
    ]
