"""A chart of a few labelled points, with a line through those that form a curve."""

from collections.abc import Sequence
from typing import NamedTuple

from roosterd.html.page import TONES, Html, text
from roosterd.html.time_axis import WIDTH
from roosterd.html.time_chart import round_scale

_HEIGHT = 320
_TOP = 34
_BOTTOM = 270
_LEFT = 56
_RIGHT = WIDTH - 110


class ScatterPoint(NamedTuple):
    label: str
    x: float
    y: float
    on_curve: bool = True


def scatter_chart(x_title: str, y_title: str, points: Sequence[ScatterPoint]) -> Html:
    x_step, x_steps = round_scale(max(point.x for point in points))
    y_step, y_steps = round_scale(max(point.y for point in points))

    def place(x: float, y: float) -> tuple[float, float]:
        across = x / (x_step * x_steps)
        up = y / (y_step * y_steps)
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - up * (_BOTTOM - _TOP), 1
        )

    def words(x: float, y: float, anchor: str, content: object) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text(content)}</text>'

    parts = [words(0, 14, "start", y_title), words(_RIGHT, _HEIGHT - 8, "end", x_title)]
    for value in range(0, y_step * y_steps + 1, y_step):
        y = place(0, value)[1]
        parts += [f'<path class="rule" d="M{_LEFT} {y}H{_RIGHT}"/>']
        parts += [words(_LEFT - 8, y + 4, "end", f"{value:,}")]
    for value in range(0, x_step * x_steps + 1, x_step):
        parts += [words(place(value, 0)[0], _BOTTOM + 18, "middle", f"{value:,}")]
    curve = sorted(place(point.x, point.y) for point in points if point.on_curve)
    parts += [f'<path class="line blue" d="M{"L".join(f"{x} {y}" for x, y in curve)}"/>']
    for point in sorted(points, key=lambda point: not point.on_curve):
        x, y = place(point.x, point.y)
        tone = TONES["blue" if point.on_curve else "amber"]
        parts += [f'<circle class="{tone}" cx="{x}" cy="{y}" r="6"/>']
        beside = (x + 10, y - 8, "start") if point.on_curve else (x - 10, y + 16, "end")
        parts += [words(*beside, point.label)]
    title = text(f"{y_title} against {x_title}")
    svg = f'<svg viewBox="0 0 {WIDTH} {_HEIGHT}" role="img" aria-label="{title}">'
    return Html(f"<figure>{svg}{''.join(parts)}</svg></figure>")
