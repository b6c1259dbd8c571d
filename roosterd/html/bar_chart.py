"""A chart with one bar of stacked parts for each day or month."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roosterd.html.page import TONES, Html, legend, text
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
    values: Sequence[float | None]  # Each layer has a value, or None if that is not known.


class Layer(NamedTuple):
    label: str
    tone: str


def bar_chart(title: str, layers: Sequence[Layer], bars: Sequence[Bar]) -> Html:
    """Draws the layers from the bottom up. A bar with a part that is not known gets a "?"."""
    step, steps = round_scale(max(sum(filter(None, bar.values)) for bar in bars))
    scale = (_BOTTOM - _TOP) / (step * steps)
    pitch = min(_WIDEST, (WIDTH - _LEFT) / len(bars))
    parts = []
    for value in range(0, step * steps + 1, step):
        y = _BOTTOM - value * scale
        parts.append(f'<path class="rule" d="M{_LEFT} {y:.1f}H{WIDTH}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{value:,}</text>')
    for number, bar in enumerate(bars):
        left = _LEFT + number * pitch
        parts += _stack(layers, bar, left, pitch, scale)
        if number % math.ceil(len(bars) / _MOST_LABELS) == 0:
            place = f'x="{left + pitch / 2:.1f}" y="{_HEIGHT - 7}" text-anchor="middle"'
            parts.append(f"<text {place}>{text(bar.label)}</text>")
    svg = f'<svg viewBox="0 0 {WIDTH} {_HEIGHT}" role="img" aria-label="{text(title)}">'
    return Html(f"<figure>{legend(layers)}{svg}{''.join(parts)}</svg></figure>")


def _stack(layers: Sequence[Layer], bar: Bar, left: float, pitch: float, scale: float) -> list[str]:
    lines = [bar.label]
    for layer, value in zip(layers, bar.values, strict=True):
        lines.append(f"{layer.label}: {'not known' if value is None else format(value, ',.1f')}")
    tip = text("\n".join(lines))
    parts = [f"<g><title>{tip}</title>"]
    top = float(_BOTTOM)
    for layer, value in zip(layers, bar.values, strict=True):
        if value:
            top -= value * scale
            parts.append(
                f'<rect class="{TONES[layer.tone]}" x="{left + pitch / 8:.1f}" y="{top:.1f}" '
                f'width="{pitch * 3 / 4:.1f}" height="{value * scale:.1f}"/>'
            )
    if None in bar.values:
        place = f'x="{left + pitch / 2:.1f}" y="{top - 1:.1f}" text-anchor="middle"'
        parts.append(f"<text {place}>?</text>")
    return [*parts, "</g>"]
