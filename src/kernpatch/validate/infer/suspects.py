"""Cases that the change itself asks for: past a limit that it brings, or at a check that it drops."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernpatch.validate.cases.layout import layout_of
from kernpatch.validate.infer.probe import SMALL, Footprint, Point, Prober

_LIMIT = re.compile(r"\b(?:setp|and|min|rem)\.[\w.]*[bsu]\d\d\s[^;]*, (\d{4,6});")
_SIGN_TEST = re.compile(r"\bsetp\.\w+\.[bs](?:32|64)\s[^;]*, (?:0|-1);")
_PADDED = "(i * 7 + i // 5 + 1) % 3 - 1"
_LONGEST_USUAL = 4096


def past_limits(start: Footprint, prober: Prober) -> Iterator[tuple[str, Point]]:
    """Sizes just past a number that only one version compares with, such as a cap of 65,535."""
    old, new = ({int(text) for text in _LIMIT.findall(it.binary.ptx)} for it in prober.programs.values())
    limits = sorted(limit for limit in old ^ new if _LONGEST_USUAL < limit < SMALL.threads - 1024)
    sizes = start.point.geometry.named("size")
    for length in (limit + 68 for limit in limits[-1:]):
        for name in sizes[-3:]:
            yield f"{name}={length}", start.point.where(dict.fromkeys(sizes, 1) | {name: length})


def unchecked(start: Footprint, prober: Prober) -> Iterator[tuple[str, Point]]:
    """Null pointers and indices of -1 on which the patched version faults. The original may check for them."""
    before, after = prober.programs["before"], prober.programs["after"]
    point = start.point
    points = [
        (f"{name} null", replace(point, nulls=point.nulls | {name}))
        for name, extent in start.extents.items()
        if extent
    ]
    if len(_SIGN_TEST.findall(before.binary.ptx)) > len(_SIGN_TEST.findall(after.binary.ptx)):
        points += [
            (f"{name} with -1", replace(point, fills={**point.fills, name: _PADDED}))
            for name in point.fills
            if layout_of(before.slots[name]).planes[0].dtype.kind == "i"
        ]
    for label, other in points:
        original = prober.probe(other)
        if original and not original.faults and (patched := prober.probe(other, "after")) and patched.stopped:
            yield label, other
