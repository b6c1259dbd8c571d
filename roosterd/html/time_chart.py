"""A chart of counts over time: stacked areas, with lines over them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roosterd.html.page import TONES, Html, legend, text
from roosterd.html.time_axis import WIDTH, Axis

_HEIGHT = 230
_TOP = 10
_BOTTOM = 205
_LEFT = 56
_MAX_TOOLTIPS = 120


class Series(NamedTuple):
    label: str
    tone: str
    values: Sequence[float]  # Each of the chart's times has a value, which holds until the next.
    stacked: bool = True


def time_chart(
    title: str, times: Sequence[float], series: Sequence[Series], *, wall_clock: bool = False
) -> Html:
    if not times:
        return Html("<p>Nothing to show.</p>")
    axis = Axis(times[0], times[-1], wall_clock, _LEFT)
    xs = [axis.x(at) for at in times]
    floor = [0.0] * len(times)
    tops = []
    for each in series:
        if each.stacked:
            floor = [below + value for below, value in zip(floor, each.values, strict=True)]
        tops.append(floor if each.stacked else list(each.values))
    step, steps = round_scale(max((max(top) for top in tops), default=0))

    def y(value: float) -> float:
        return _BOTTOM - value / (step * steps) * (_BOTTOM - _TOP)

    parts = [axis.grid_lines(_TOP, _BOTTOM), axis.labels(_HEIGHT - 7)]
    for value in range(0, step * steps + 1, step):
        parts.append(f'<path class="rule" d="M{_LEFT} {y(value):.1f}H{xs[-1]:.1f}"/>')
        parts.append(
            f'<text x="{_LEFT - 8}" y="{y(value) + 4:.1f}" text-anchor="end">{value:,}</text>'
        )
    # Each area reaches down to zero, so the highest is painted first.
    for each, top in sorted(
        zip(series[::-1], tops[::-1], strict=True), key=lambda p: not p[0].stacked
    ):
        path = _steps(xs, [y(value) for value in top])
        shape, path = ("area", f"{path}V{_BOTTOM}H{_LEFT}Z") if each.stacked else ("line", path)
        parts.append(f'<path class="{shape} {TONES[each.tone]}" d="{path}"/>')
    parts += _tooltips(axis, times, series)
    svg = f'<svg viewBox="0 0 {WIDTH} {_HEIGHT}" role="img" aria-label="{text(title)}">'
    keys = legend((each.label, each.tone) for each in series)
    return Html(f"<figure>{keys}{svg}{''.join(parts)}</svg></figure>")


def round_scale(highest: float) -> tuple[int, int]:
    """Returns a round step, and how many such steps reach the highest value."""
    power = 10 ** max(0, math.floor(math.log10(max(highest, 1) / 5)))
    step = next(n * power for n in (1, 2, 5, 10) if 5 * n * power >= highest)
    return step, max(1, math.ceil(highest / step))


def _steps(xs: Sequence[float], ys: Sequence[float]) -> str:
    moves = (f"H{x:.1f}V{y:.1f}" for x, y, old in zip(xs[1:], ys[1:], ys, strict=False) if y != old)
    return f"M{xs[0]:.1f} {ys[0]:.1f}{''.join(moves)}H{xs[-1]:.1f}"


def _tooltips(axis: Axis, times: Sequence[float], series: Sequence[Series]) -> list[str]:
    """Returns invisible columns that show the values under the pointer."""
    stride = math.ceil(len(times) / _MAX_TOOLTIPS)
    columns = []
    for i in range(0, len(times) - 1, stride):
        left = axis.x(times[i])
        right = axis.x(times[min(i + stride, len(times) - 1)])
        lines = [axis.label(times[i]), *(f"{s.label}: {s.values[i]:,.0f}" for s in series)]
        tip = text("\n".join(lines))
        columns.append(
            f'<rect class="probe" x="{left:.1f}" y="{_TOP}" width="{right - left:.1f}" '
            f'height="{_BOTTOM - _TOP}"><title>{tip}</title></rect>'
        )
    return columns
