"""Error against problem size, before and after, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from kernpatch.model.verdict import CaseResult
from kernpatch.validate.tune.results import ALL_DOUBLE, TunedKernel

_WIDTH, _HEIGHT = 460, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 440, 30, 196


def error_plot(cases: Sequence[CaseResult]) -> str:
    """Both axes are logarithmic. An error of zero sits on a row of its own, under the lowest decade."""
    series = {
        side: [
            (max(case.size, 1), error, case.name)
            for case in cases
            if (error := getattr(case, side).error) is not None and math.isfinite(error)
        ]
        for side in ("before", "after")
    }
    points = [point for side in series.values() for point in side]
    if not points:
        return ""
    x_low, x_high = _decades([size for size, _, _ in points])
    y_low, y_high = _decades([error for _, error, _ in points if error] or [1e-8])
    exact = any(error == 0 for _, error, _ in points)
    y_low -= exact

    def x(power: float) -> float:
        return round(_LEFT + (power - x_low) / (x_high - x_low) * (_RIGHT - _LEFT), 1)

    def y(power: float) -> float:
        return round(_BOTTOM - (power - y_low) / (y_high - y_low) * (_BOTTOM - _TOP), 1)

    def place(size: int, error: float) -> tuple[float, float]:
        return x(math.log10(size)), y(math.log10(error) if error else y_low)

    parts = []
    for power in range(y_low, y_high + 1, 1 + (y_high - y_low) // 8):
        label = "0" if exact and power == y_low else f"1e{power}"
        parts.append(f'<path class="grid" d="M{_LEFT} {y(power)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(power) + 4}" text-anchor="end">{label}</text>')
    for power in range(x_low, x_high + 1):
        parts.append(f'<path class="grid" d="M{x(power)} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x(power)}" y="{_BOTTOM + 16}" text-anchor="middle">1e{power}</text>')
    parts.append(
        f'<text x="{_RIGHT}" y="{_HEIGHT - 8}" text-anchor="end">elements in the largest buffer</text>'
    )
    parts.append('<text x="12" y="16">relative error</text>')
    for index, (side, mine) in enumerate(series.items()):
        worst = {size: error for size, error, _ in sorted(mine)}  # the line joins the worst case of each size
        line = " ".join("{},{}".format(*place(size, error)) for size, error in worst.items())
        radius = 5 - 2 * index  # so that equal errors show both dots
        parts.append(f'<g class="{side}"><polyline points="{line}"/>')
        for size, error, name in mine:
            at = 'cx="{}" cy="{}"'.format(*place(size, error))
            parts.append(
                f'<circle {at} r="{radius}"><title>{side}, {escape(name)}: {error:.2e}</title></circle>'
            )
        parts.append(f'<circle cx="{320 + 70 * index}" cy="12" r="{radius}"/>')
        parts.append(f'<text x="{330 + 70 * index}" y="16">{side}</text></g>')
    return _svg("Relative error against problem size, before and after", parts)


def _svg(label: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _decades(values: Sequence[float]) -> tuple[int, int]:
    low = math.floor(math.log10(min(values)))
    return low, max(low + 1, math.ceil(math.log10(max(values))))


def front_plot(kernel: TunedKernel, target: float | None) -> str:
    """Error against cost, both logarithmic. The line joins the front."""
    least = min((it.error for it in kernel.candidates if it.error), default=1e-8)
    y_low, y_high = _decades([*(it.error or least for it in kernel.candidates), target or least])
    costs = [math.log2(it.cost) for it in kernel.candidates]
    x_low, x_high = min(costs) - 0.05, max(max(costs), 0.25) + 0.05

    def x(cost: float) -> float:
        return round(_LEFT + (math.log2(cost) - x_low) / (x_high - x_low) * (_RIGHT - _LEFT), 1)

    def y(error: float) -> float:
        return round(_BOTTOM - (math.log10(error or least) - y_low) / (y_high - y_low) * (_BOTTOM - _TOP), 1)

    parts = ['<text x="12" y="16">relative error</text>']
    for power in range(y_low, y_high + 1, 1 + (y_high - y_low) // 8):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(10.0**power)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(10.0**power) + 4}" text-anchor="end">1e{power}</text>')
    ticks = (0.8, 0.9, 1, 1.1, 1.25, 1.5, 2) if x_high - x_low < 1.5 else (2.0**it for it in range(-6, 9))
    for cost in (it for it in ticks if x_low <= math.log2(it) <= x_high):
        parts.append(f'<path class="grid" d="M{x(cost)} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x(cost)}" y="{_BOTTOM + 16}" text-anchor="middle">{cost:g}</text>')
    axis = f"{kernel.cost_from} cost; the original's is 1"
    parts.append(f'<text x="{_RIGHT}" y="{_HEIGHT - 8}" text-anchor="end">{axis}</text>')
    if target:
        parts.append(f'<path class="target" d="M{_LEFT} {y(target)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT + 4}" y="{y(target) + 12}">target</text>')
    line = " ".join(f"{x(it.cost)},{y(it.error)}" for it in kernel.front)
    parts.append(f'<g class="after"><polyline points="{line}"/></g>')
    for it in kernel.candidates:
        tone = (
            "chosen"
            if it.chosen
            else "before"
            if it.is_landmark
            else "after"
            if it in kernel.front
            else "beaten"
        )
        at, title = (
            f'cx="{x(it.cost)}" cy="{y(it.error)}"',
            f"{escape(it.label)}: {it.error:.2e} at {it.cost:.2f}",
        )
        radius = 5 if it.chosen or it.is_landmark else 3
        parts.append(f'<circle class="{tone}" {at} r="{radius}"><title>{title}</title></circle>')
        if it.is_landmark or it.chosen:
            side = -8 if x(it.cost) > _WIDTH / 2 else 8
            place = f'x="{x(it.cost) + side}" y="{y(it.error) + (14 if it.label == ALL_DOUBLE else -7)}"'
            anchor = "end" if side < 0 else "start"
            parts.append(
                f'<text {place} text-anchor="{anchor}">{it.label if it.is_landmark else "chosen"}</text>'
            )
    return _svg("Relative error against cost", parts)
