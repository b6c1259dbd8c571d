"""A timeline as one web page, with a lane for each machine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.explain.formatting import moment
from roosterd.explain.timeline.entries import TimelineEntry, TimelineStep
from roosterd.html.lane_chart import Lane, Point, Span, lanes_chart
from roosterd.html.page import figures, heading, page, paragraph, table

BUSY = "busy"  # A lane shows this in place of the state while the machine runs jobs.
_POOL = "pool"
_MOST_ROWS = 100
_MOST_LANES = 1000
_FAILURES = (
    EventKind.FAILED,
    EventKind.QUARANTINED,
    EventKind.UNUSED,
    EventKind.FUTILE,
    EventKind.GATE_FAILED,
    EventKind.BREAKER_OPENED,
    EventKind.MISSING,
)
_JOBS_ENDED = (EventKind.IDLE, EventKind.EMPTIED, TimelineStep.FINISHED)
# These two tables give a label and a colour. Any other state is both its label and its colour.
_LOOKS = {BUSY: ("running jobs", "green"), State.UP: ("up, idle", "lime")}
_DOTS = {
    TimelineStep.SUBMITTED: ("jobs submitted", "blue"),
    EventKind.ESCALATED: ("next method tried", "ink"),
    EventKind.FAILED: ("wake failed", "red"),
    EventKind.METHOD_FAILED: ("device error", "amber"),
    EventKind.UNUSED: ("ran nothing", "purple"),
    EventKind.HELD: ("held or released", "cyan"),
    EventKind.RELEASED: ("held or released", "cyan"),
}


def draw(
    entries: Sequence[TimelineEntry],
    end: float,
    present: Mapping[str, str],
    notes: Sequence[str] = (),
) -> str:
    """Returns the page. A machine with no entries is drawn in its `present` state throughout."""
    start = entries[0].at if entries else end - 60
    end = max(end, start + 1)
    by_lane: defaultdict[str, list[TimelineEntry]] = defaultdict(list)
    for each in entries:
        by_lane[each.machine].append(each)
    lanes = [Lane(_POOL, (), _points(by_lane[""]))] if "" in by_lane else []
    names = sorted({*by_lane, *present} - {""}, key=lambda name: _interest(by_lane.get(name, ())))
    if len(names) > _MOST_LANES:
        notes = [*notes, f"of {len(names):,} machines, the {_MOST_LANES} most eventful are drawn"]
    for name in sorted(names[:_MOST_LANES], key=_by_number):
        own = by_lane.get(name, [])
        spans = list(_spans(own, end))
        if not spans and name in present:
            spans = [_span(start, end, present[name])]
        lanes.append(Lane(name, spans, _points(own)))
    steps = Counter(each.step for each in entries)
    failures = [each for each in entries if each.step in _FAILURES]
    rows = [(moment(e.at), e.machine or _POOL, e.text) for e in failures[-_MOST_ROWS:]]
    cut = f", the last {_MOST_ROWS} of {len(failures)}" if len(failures) > _MOST_ROWS else ""
    return page(
        "roosterd timeline",
        paragraph(f"{moment(start)} to {moment(end)}. Point at anything for its story."),
        *(paragraph(f"Note: {note}.") for note in notes),
        figures(
            [
                ("Machines", len(names)),
                ("Wakes", steps[TimelineStep.WAKING]),
                ("Failed", steps[EventKind.FAILED]),
                ("Ran nothing", steps[EventKind.UNUSED]),
                ("Quarantines", steps[EventKind.QUARANTINED]),
            ]
        ),
        heading("Machines"),
        paragraph("A lane is blank before its machine's first change of state in this time."),
        lanes_chart("Each machine's states", lanes, start, end, wall_clock=True),
        heading(f"Trouble{cut}"),
        table(("Time", "Machine", "What"), rows) if rows else paragraph("None."),
    )


def _interest(entries: Sequence[TimelineEntry]) -> tuple[int, int]:
    """Sorts first the lanes with the most failures, and then those with the most entries."""
    return -sum(each.step in _FAILURES for each in entries), -len(entries)


def _by_number(name: str) -> list[str]:
    """Sorts node2 before node10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _span(start: float, end: float, state: str, tip: str = "") -> Span:
    return Span(start, end, *_LOOKS.get(state, (state, state)), tip)


def _spans(entries: Sequence[TimelineEntry], end: float) -> Iterator[Span]:
    """Yields a span for each state that one machine's entries go through."""
    state = ""
    since = 0.0
    tip = ""
    for each in entries:
        now = each.state or state
        if each.step == TimelineStep.JOB_STARTED:
            now = BUSY
        elif each.step in _JOBS_ENDED:
            now = State.UP
        elif state == BUSY and now == State.UP:
            continue
        if now != state:
            if state:
                yield _span(since, each.at, state, tip)
            # A wake that starts at once has no queued span to tell what it is for.
            tip = f"{tip}\n{each.text}" if state == State.QUEUED else each.text
            state = now
            since = each.at
        elif each.step in (EventKind.SENT, EventKind.POWERED):  # Dots would hide a short boot.
            tip += f"\n{each.text}"
    if state:
        yield _span(since, end, state, tip)


def _points(entries: Sequence[TimelineEntry]) -> list[Point]:
    return [
        Point(each.at, *_DOTS.get(each.step, ("pool event", "amber")), f"{each.job} {each.text}")
        for each in entries
        if each.step in _DOTS or not each.machine
    ]
