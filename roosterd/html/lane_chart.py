"""A chart with a lane for each machine: spans for its states, and dots for its events."""

from collections.abc import Sequence
from typing import NamedTuple

from roosterd.html.page import TONES, Html, legend, text
from roosterd.html.time_axis import WIDTH, Axis

_LONGEST_NAME = 28
_LETTER_WIDTH = 7
_MAX_TALL_LANES = 60  # With more lanes than this, the lanes are drawn closer together.


class Span(NamedTuple):
    start: float
    end: float
    label: str  # The legend shows this label.
    tone: str
    tip: str = ""


class Point(NamedTuple):
    at: float
    label: str  # The legend shows this label.
    tone: str = "ink"
    tip: str = ""


class Lane(NamedTuple):
    name: str
    spans: Sequence[Span]  # Later spans are painted over earlier ones.
    points: Sequence[Point] = ()


def lanes_chart(
    title: str, lanes: Sequence[Lane], start: float, end: float, *, wall_clock: bool = False
) -> Html:
    """Every lane keeps its name, and the legend and the times stay in view while scrolling."""
    if not lanes:
        return Html("<p>Nothing to show.</p>")
    longest = min(_LONGEST_NAME, max(len(lane.name) for lane in lanes))
    axis = Axis(start, end, wall_clock, max(56, longest * _LETTER_WIDTH + 14))
    pitch = 20 if len(lanes) <= _MAX_TALL_LANES else 13
    height = pitch * len(lanes)
    keys = legend(
        dict.fromkeys((span.label, span.tone) for lane in lanes for span in lane.spans),
        dict.fromkeys((point.label, point.tone) for lane in lanes for point in lane.points),
    )
    rows = "\n".join(_lane(lane, axis, i * pitch, pitch) for i, lane in enumerate(lanes))
    return Html(
        f'<figure><div class="top">{keys}'
        f'<svg viewBox="0 0 {WIDTH} 20">{axis.labels(14)}</svg></div>'
        f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{text(title)}">'
        f"{axis.grid_lines(0, height)}{rows}</svg></figure>"
    )


def _lane(lane: Lane, axis: Axis, top: int, pitch: int) -> str:
    name = lane.name if len(lane.name) <= _LONGEST_NAME else lane.name[: _LONGEST_NAME - 1] + "…"
    parts = [
        f'<text x="{axis.left - 8}" y="{top + pitch / 2 + 4}" text-anchor="end">'
        f"{text(name)}<title>{text(lane.name)}</title></text>"
    ]

    def tip(label: str, when: str, more: str) -> str:
        return text(f"{lane.name}: {label}\n{when}\n{more}".strip())

    for span in lane.spans:
        if span.end >= axis.start and span.start <= axis.end:
            left = axis.x(span.start)
            when = f"{axis.label(span.start)} to {axis.label(span.end)}"
            parts.append(
                f'<rect class="{TONES[span.tone]}" x="{left:.1f}" y="{top + 1}" '
                f'width="{max(1.0, axis.x(span.end) - left):.1f}" height="{pitch - 2}">'
                f"<title>{tip(span.label, when, span.tip)}</title></rect>"
            )
    for point in lane.points:
        if axis.start <= point.at <= axis.end:
            parts.append(
                f'<circle class="{TONES[point.tone]}" cx="{axis.x(point.at):.1f}" '
                f'cy="{top + pitch / 2}" r="{pitch / 4 + 0.5}">'
                f"<title>{tip(point.label, axis.label(point.at), point.tip)}</title></circle>"
            )
    return "".join(parts)
