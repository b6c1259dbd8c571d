"""Charts put things where they belong, and text stays text."""

import re
from xml.etree import ElementTree

from roosterd.core.enums.machines import State
from roosterd.html import page
from roosterd.html.lane_chart import Lane, Point, Span, lanes_chart
from roosterd.html.time_axis import Axis
from roosterd.html.time_chart import Series, time_chart

HOSTILE = '"><script>alert(1)</script>\x1b\udc80'


def test_text_stays_text_everywhere():
    lane = Lane(HOSTILE, [Span(0, 5, HOSTILE, "red", HOSTILE)], [Point(1, HOSTILE, tip=HOSTILE)])
    document = page.page(
        HOSTILE,
        page.heading(HOSTILE),
        page.paragraph(HOSTILE),
        page.figures([(HOSTILE, HOSTILE)]),
        page.table([HOSTILE], [[HOSTILE]]),
        lanes_chart(HOSTILE, [lane], 0, 10),
        time_chart(HOSTILE, [0, 1], [Series(HOSTILE, "red", [1, 2])]),
    )
    assert not re.search(rb"<script|\x1b|https?:", document.encode())


def test_every_state_has_a_colour_of_its_own():
    assert len({page.TONES[state] for state in State}) == len(State)


def test_spans_are_cut_to_the_chart_and_those_outside_are_left_out():
    spans = [
        Span(-50, 50, "up", State.UP),
        Span(50, 500, "off", "grey"),
        Span(200, 300, "x", "red"),
    ]
    chart = ElementTree.fromstring(lanes_chart("", [Lane("n1", spans)], 0, 100))
    boxes = [(float(r.get("x")), float(r.get("width"))) for r in chart.iter("rect")]
    assert boxes == [(56, 480), (536, 480)]


def test_each_of_500_lanes_keeps_its_name():
    lanes = [Lane(f"n{i}", [Span(0, 1, "up", State.UP)]) for i in range(500)]
    chart = ElementTree.fromstring(lanes_chart("", lanes, 0, 1))
    assert {lane.name for lane in lanes} <= {label.text for label in chart.iter("text")}


def test_areas_are_stacked_and_the_scale_reaches_their_sum():
    series = [Series("a", "green", [30, 30]), Series("b", "amber", [70, 70])]
    chart = ElementTree.fromstring(time_chart("", [0, 60], series))
    tops = {p.get("class"): p.get("d").split()[1].partition("H")[0] for p in chart.iter("path")}
    assert (tops["area amber"], tops["area green"]) == ("10.0", "146.5")


def test_the_axis_has_round_times():
    labels = [label for _, label in Axis(0, 7200, False, 0).ticks()]
    assert labels == ["0", "15m", "30m", "45m", "1h", "1h 15m", "1h 30m", "1h 45m", "2h"]
