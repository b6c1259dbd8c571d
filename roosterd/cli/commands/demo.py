"""The `roosterd demo` command."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from roosterd.cli import output
from roosterd.cli.commands.status import STYLES
from roosterd.cli.output import text
from roosterd.core.durations import duration
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Diagnosis
from roosterd.explain.formatting import counted
from roosterd.explain.messages.wakes import DIAGNOSIS

if TYPE_CHECKING:
    from roosterd.core.model.event import Event
    from roosterd.simulation.demo import Burst, Demo

# Each state has its own shape too, for terminals without colour.
_GLYPHS = {
    State.ASLEEP: "·",
    State.QUEUED: "-",
    State.WAKING: "▒",
    State.UP: "█",
    State.BACKOFF: "!",
    State.QUARANTINED: "x",
    State.MISSING: "?",
}
_BESIDE_THE_LANE = 30


def demo(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Not read: the demo has its own settings.")
    ] = None,
) -> None:
    """Watch roosterd wake a built-in pool.

    It needs no HTCondor, root or configuration.
    """
    from roosterd.simulation.demo import Demo
    from roosterd.telemetry import logs

    logs.configure("critical", "console")
    show = Demo()
    for line in _introduction(show):
        output.out.print(line)
    _play(show)
    output.say("")
    for label, value in _summary(show):
        output.out.print(text(f"{label:13}", "bold") + text(value))
    output.say("")
    output.say(
        "Next: `roosterd simulate 500-jobs`, or `roosterd doctor` on a central manager.", "dim"
    )


def _introduction(show: "Demo") -> Iterator[Text]:
    from roosterd.simulation.demo import CORES, DEAD, SPEED

    policy = show.config.policy({})
    yield text(f"roosterd on a simulated pool, at {SPEED} times real speed", "bold")
    yield text(
        f"{len(show.pool.nodes)} machines of {CORES} cores are asleep. "
        f"{DEAD} is dead, and roosterd does not know."
    )
    yield text(
        f"It may wake {policy.max_unhibernate} machines in any {duration(policy.interval)}, "
        f"and gives each {duration(policy.default_rules.timeout)} to join the pool."
    )
    yield text("")


def _play(show: "Demo") -> None:
    from rich.live import Live

    lanes = _Lanes(show)
    can_draw = output.out.is_terminal and output.out.encoding.startswith("utf")
    with Live(console=output.out, auto_refresh=False) if can_draw else nullcontext() as live:
        for news in show.frames():
            for line in _news_lines(news, show):
                output.out.print(line)
            if live:
                live.update(lanes.drawn(), refresh=True)


def _news_lines(news: Sequence["Event | Burst"], show: "Demo") -> Iterator[Text]:
    from roosterd.simulation.demo import Burst

    for item in news:
        minutes, seconds = divmod(round(item.at - show.pool.clock.start), 60)
        clock = text(f"{minutes}:{seconds:02}  ", "dim")
        if isinstance(item, Burst):
            yield Text.assemble(clock, text(f"{item.user} submits {item.jobs} jobs", "bold"))
        elif sentence := _sentence(item, show):
            style = "" if item.state is State.ASLEEP else STYLES[item.state or State.UP]
            yield Text.assemble(clock, text(f"{item.machine}  ", style), text(sentence))


def _sentence(event: "Event", show: "Demo") -> str:
    detail = event.detail
    match event.kind:
        case EventKind.STARTED:
            users = detail.get("users")
            whose = " and ".join(users) if isinstance(users, list) else "nobody"
            again = " again" if _before(event, EventKind.FAILED, show) else ""
            return f"waking{again}, for {detail.get('jobs', 0)} jobs of {whose}"
        case EventKind.UP:
            return f"up after {duration(float(str(detail.get('seconds', 0))))}"
        case EventKind.FAILED:
            return f"{DIAGNOSIS[Diagnosis(event.reason)].text}; its jobs go to other machines"
        case EventKind.QUARANTINED:
            return f"quarantined after {detail['failures']} failed wakes"
        case EventKind.ASLEEP:
            return "idle, and back to sleep"
    return ""


def _before(event: "Event", kind: EventKind, show: "Demo") -> bool:
    """Says whether the event's machine has had an earlier one of this kind."""
    earlier = (other for other in show.events if other.at < event.at)
    return any(other.kind is kind and other.machine == event.machine for other in earlier)


class _Lanes:
    """Each machine has a lane, which grows with the time."""

    def __init__(self, show: "Demo") -> None:
        from roosterd.simulation.demo import LENGTH

        self._show = show
        self._width = max(10, min(80, output.out.width - _BESIDE_THE_LANE))
        self._step = LENGTH / self._width
        self._columns: list[dict[str, State]] = []

    def drawn(self) -> Text:
        show = self._show
        pool = show.pool
        while len(self._columns) * self._step <= pool.clock.elapsed:
            self._columns.append(dict(show.states))
        lines = [Text()]
        for name, state in show.states.items():
            lane = Text(f"{name}  ")
            for column in self._columns[-self._width :]:
                lane.append(_GLYPHS[column[name]], STYLES[column[name]])
            lane.pad_right(len(name) + self._width + 4 - len(lane))
            lane.append(state, STYLES[state])
            if jobs := pool[name].running:
                lane.append(f", {counted(jobs, 'job')}")
            lines.append(lane)
        done = len(pool.jobs) - pool.idle - pool.running
        keys = (Text(f"{_GLYPHS[s]} {s}", STYLES[s]) for s in _GLYPHS if s is not State.MISSING)
        lines.append(Text(" " * 8) + Text("  ").join(keys))
        lines.append(Text(f"jobs    {pool.idle} waiting, {pool.running} running, {done} done"))
        return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _summary(show: "Demo") -> Iterator[tuple[str, str]]:
    from roosterd.simulation.results import results

    counts = results(show.pool, show.events, show.config.policy({}))
    waits = f"; they waited {duration(counts.wait.mean)} on average" if counts.wait else ""
    yield "Jobs", f"{counts.jobs_finished} of {counts.jobs} finished{waits}"
    yield "Boots", f"{counts.boots}, of which {counts.wasted_boots} wasted"
    failures = Counter(event.machine for event in show.events if event.kind is EventKind.FAILED)
    for name in counts.quarantined:
        hidden = "; START = False in the collector" if show.pool[name].marking else ""
        yield "Quarantined", f"{name}, after {counted(failures[name], 'failed wake')}{hidden}"
    on = counts.machine_hours * 60
    always = counts.machine_hours_always_on * 60
    yield "Powered", f"{on:.0f} machine-minutes, against {always:.0f} always on"
