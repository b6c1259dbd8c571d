"""A chart with one bar for each day or month."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roosterd.html.page import Html, text
from roosterd.html.time_axis import WIDTH
from roosterd.html.time_chart import round_scale

_HEIGHT = 220
_TOP = 10
_BOTTOM = 195
_LEFT = 56
_MOST_LABELS = 16
_WIDEST = 60


class Bar(NamedTuple):
    label: str
    value: float


def bar_chart(title: str, bars: Sequence[Bar]) -> Html:
    step, steps = round_scale(max(bar.value for bar in bars))
    scale = (_BOTTOM - _TOP) / (step * steps)
    pitch = min(_WIDEST, (WIDTH - _LEFT) / len(bars))
    parts = []
    for value in range(0, step * steps + 1, step):
        y = _BOTTOM - value * scale
        parts.append(f'<path class="rule" d="M{_LEFT} {y:.1f}H{WIDTH}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{value:,}</text>')
    for number, bar in enumerate(bars):
        left = _LEFT + number * pitch
        height = bar.value * scale
        parts.append(
            f'<rect class="green" x="{left + pitch / 8:.1f}" y="{_BOTTOM - height:.1f}" '
            f'width="{pitch * 3 / 4:.1f}" height="{height:.1f}">'
            f"<title>{text(bar.label)}: {bar.value:,.1f}</title></rect>"
        )
        if number % math.ceil(len(bars) / _MOST_LABELS) == 0:
            place = f'x="{left + pitch / 2:.1f}" y="{_HEIGHT - 7}" text-anchor="middle"'
            parts.append(f"<text {place}>{text(bar.label)}</text>")
    svg = f'<svg viewBox="0 0 {WIDTH} {_HEIGHT}" role="img" aria-label="{text(title)}">'
    return Html(f"<figure>{svg}{''.join(parts)}</svg></figure>")
