"""The sizes at which a card starts to refuse a launch."""

from collections.abc import Iterator

from kernpatch.validate.cases.program import Version
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.infer.probe import Point, Prober
from kernpatch.validate.infer.space import settled

LARGEST_SIZE = 2**31 - 2**21  # with room for a host that rounds it up in an `int`


def first_refused(prober: Prober, start: Point, version: Version) -> Iterator[tuple[str, Point, str]]:
    """For each size, the least value that the host permits and a card refuses, with the reason."""

    def refusal(name: str, value: int) -> tuple[Point, str | None]:
        point = settled(start.where({name: value}), name)
        side = None if point.geometry.violations(point.values) else prober.side(point, version)
        return point, prober.programs[version].refusal(side) if side else None

    shapes = (start.geometry.before, start.geometry.after)
    launching = variables_in(*(text for it in shapes for text in (*it.grid, *it.block, it.shared)))
    for name in (it for it in start.geometry.named("size") if start.geometry.exact and it in launching):
        low = max(int(start.values[name]), 1)
        steps = (min(low << shift, LARGEST_SIZE) for shift in range(1, 32))
        high = next((value for value in steps if refusal(name, value)[1]), None)
        while high and high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if refusal(name, middle)[1] else (middle, high)
        if high:
            point, reason = refusal(name, high)
            yield name, point, reason or ""
