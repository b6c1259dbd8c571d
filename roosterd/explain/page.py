"""A timeline as one web page, with a lane for each machine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from roosterd.explain.event_text import Entry
from roosterd.explain.phrases import moment
from roosterd.html.lane_chart import Lane, Point, Span, lanes_chart
from roosterd.html.page import figures, heading, page, paragraph, table

_POOL = "pool"
_MOST_ROWS = 100
_TROUBLE = ("failed", "quarantined", "unused", "futile", "gate_failed", "breaker_opened", "missing")
_RUNS_JOBS = {"job_started": True, "idle": False, "drained": False, "finished": False}
_DOTS = {
    "submitted": ("jobs submitted", "blue"),
    "escalated": ("next method tried", "ink"),
    "failed": ("wake failed", "red"),
    "method_failed": ("device error", "amber"),
    "unused": ("ran nothing", "purple"),
    "held": ("held or released", "cyan"),
    "released": ("held or released", "cyan"),
}


def draw(entries: Sequence[Entry], end: float, steady: Mapping[str, str]) -> str:
    """`steady` has the present state of machines, for those to which nothing happened."""
    start = entries[0].at if entries else end - 60
    end = max(end, start + 1)
    by_lane: defaultdict[str, list[Entry]] = defaultdict(list)
    for each in entries:
        by_lane[each.machine].append(each)
    lanes = [Lane(_POOL, (), _points(by_lane[""]))] if "" in by_lane else []
    for name in sorted({*by_lane, *steady} - {""}, key=_by_number):
        own = by_lane[name]
        spans = list(_spans(own, end))
        if not spans and name in steady:
            spans = [Span(start, end, *_look(steady[name]))]
        lanes.append(Lane(name, spans, _points(own)))
    steps = Counter(each.step for each in entries)
    trouble = [each for each in entries if each.step in _TROUBLE]
    rows = [(moment(e.at), e.machine or _POOL, e.text) for e in trouble[-_MOST_ROWS:]]
    cut = f", the last {_MOST_ROWS} of {len(trouble)}" if len(trouble) > _MOST_ROWS else ""
    return page(
        "roosterd timeline",
        paragraph(f"{moment(start)} to {moment(end)}. Point at anything for its story."),
        figures(
            [
                ("Machines", len(by_lane.keys() - {""})),
                ("Wakes", steps["waking"]),
                ("Failed", steps["failed"]),
                ("Ran nothing", steps["unused"]),
                ("Quarantines", steps["quarantined"]),
            ]
        ),
        heading("Machines"),
        paragraph("A lane is blank before its machine's first change of state in this time."),
        lanes_chart("Each machine's states", lanes, start, end, wall_clock=True),
        heading(f"Trouble{cut}"),
        table(("Time", "Machine", "What"), rows) if rows else paragraph("None."),
    )


def _by_number(name: str) -> list[str]:
    """node2 comes before node10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _look(state: str) -> tuple[str, str]:
    """The label and the tone."""
    return {"busy": ("running jobs", "green"), "up": ("up, idle", "lime")}.get(
        state, (state, state)
    )


def _spans(entries: Sequence[Entry], end: float) -> Iterator[Span]:
    state, since, tip = "", 0.0, ""
    for each in entries:
        now = each.state or state
        if each.step in _RUNS_JOBS:
            now = "busy" if _RUNS_JOBS[each.step] else "up"
        elif (state, now) == ("busy", "up"):
            continue
        if now != state:
            if state:
                yield Span(since, each.at, *_look(state), tip)
            # A wake that starts at once has no queued span to tell what it is for.
            tip = f"{tip}\n{each.text}" if state == "queued" else each.text
            state, since = now, each.at
        elif each.step in ("sent", "powered"):  # as dots, they would hide a short boot
            tip += f"\n{each.text}"
    if state:
        yield Span(since, end, *_look(state), tip)


def _points(entries: Sequence[Entry]) -> list[Point]:
    return [
        Point(each.at, *_DOTS.get(each.step, ("pool event", "amber")), f"{each.job} {each.text}")
        for each in entries
        if each.step in _DOTS or not each.machine
    ]
