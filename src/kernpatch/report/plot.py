"""Error against problem size, before and after, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from kernpatch.model.verdict import CaseResult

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
    label = "Relative error against problem size, before and after"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _decades(values: Sequence[float]) -> tuple[int, int]:
    low = math.floor(math.log10(min(values)))
    return low, max(low + 1, math.ceil(math.log10(max(values))))
