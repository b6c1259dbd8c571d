"""`roosterd status`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from roosterd.cli import common
from roosterd.cli.common import ConfigOption, Json, JsonOption, counted, duration, moment, text
from roosterd.errors import RequestError
from roosterd.explain import messages

HEADERS = ("MACHINE", "STATE", "FOR", "GROUP", "DETAIL")
STYLES = {
    "quarantined": "red",
    "backoff": "yellow",
    "missing": "magenta",
    "waking": "cyan",
    "queued": "blue",
    "up": "green",
    "asleep": "dim",
}
_MOST_ROWS = 2000


def status(
    hosts: Annotated[list[str] | None, typer.Argument(help="Only these machines.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each machine's state, the wakes under way and the idle jobs."""
    if watch and not as_json and common.out.is_terminal:
        _watch(config, hosts)
    while True:
        most = None if as_json else _MOST_ROWS
        report = common.ask_or_do(config, "status", hosts=hosts or None, most=most)
        if as_json:
            common.print_json(report)
        else:
            for line in summary(report):
                common.out.print(line, soft_wrap=True)
            common.say("")
            common.print_table(HEADERS, rows(report))
            if len(report["machines"]) == _MOST_ROWS:
                common.say(f"At most {_MOST_ROWS} are listed. For others, name them or use --json.")
        if not watch:
            raise typer.Exit(0 if report["running"] else 1)
        common.out.file.flush()
        time.sleep(2)


def _watch(config: Path | None, hosts: list[str] | None) -> None:
    with Live(console=common.out, auto_refresh=False, screen=True) as live:
        while True:
            try:
                report = common.ask(config, "status", hosts=hosts or None, most=common.out.height)
                view = Group(*summary(report), "", common.table(HEADERS, rows(report)))
            except RequestError as refusal:
                if refusal.status == 2:
                    raise
                view = Group(text(refusal, "red"))
            live.update(view, refresh=True)
            time.sleep(1)


def summary(report: Json) -> Iterator[Text]:
    states = ", ".join(f"{count} {state}" for state, count in report["states"].items() if count)
    yield text(f"Machines: {states or 'none seen yet'}", "bold")
    if report["planned_at"]:
        yield text(f"Idle jobs: {idle_jobs(report['idle_jobs'])}")
    saved = f", {report['kwh_saved']:,.1f} kWh saved" if report["kwh_saved"] else ""
    yield text(f"Asleep so far: {report['machine_hours_asleep']:,.1f} machine-hours{saved}")
    for warning in _warnings(report):
        yield text(warning, "yellow")


def idle_jobs(by_reason: Json) -> str:
    parts = (f"{n} {phrase}" for r, phrase in messages.REASONS.items() if (n := by_reason.get(r)))
    return ", ".join(parts) or "none"


def _warnings(report: Json) -> Iterator[str]:
    if not report["running"]:
        yield "roosterd is not running. This is what it last knew."
    if paused := report["paused"]:
        yield f"Paused by {paused['by']} at {moment(paused['since'])}; `roosterd resume` ends it."
    if report["dry_run"]:
        yield "Dry run: nothing is woken or marked."
    if report["breaker_open"]:
        yield "Many wakes failed together; check switches and file servers. Trying slowly."
    if report["pool_in_doubt"]:
        yield "The collector has yet to hear from every machine. Wakes wait for that."
    for trouble in report["troubles"]:
        yield f"{trouble['kind'].replace('_', ' ')}: {trouble['subject']}: {trouble['message']}"


def rows(report: Json) -> list[tuple[object, ...]]:
    now = report["now"]
    return [
        (
            machine["name"],
            common.Styled(machine["state"], STYLES[machine["state"]]),
            duration(now - machine["since"]),
            machine["group"],
            "; ".join(details(machine, now)),
        )
        for machine in report["machines"]
    ]


def details(machine: Json, now: float) -> Iterator[str]:
    if hold := machine["hold"]:
        yield f"held by {hold['by'] or 'an earlier order'}: {hold['reason']}"
    if failure := machine["gate_failure"]:
        yield f"GATE FAILS: {messages.GATE_FAILURES[failure]}"
    if machine["stopping"]:
        yield "powering down"
    if machine["jobs_running"]:
        yield f"{counted(machine['jobs_running'], 'job')} running"
    if wake := machine["wake"]:
        yield from _wake(wake, now)
    elif machine["diagnosis"]:
        yield messages.DIAGNOSES[machine["diagnosis"]]
    if machine["failures"]:
        yield counted(machine["failures"], "failed wake")
    if machine["retry_at"] and not wake:
        what = "trial wake" if machine["state"] == "quarantined" else "usable again"
        yield f"{what} in {duration(machine['retry_at'] - now)}"
    if machine["mark"] == "shadowing":
        yield "hidden, so that jobs go to machines that are up"


def jobs_by_user(shares: list[Json]) -> str:
    counts: defaultdict[str, int] = defaultdict(int)
    for share in shares:
        counts[share["user"]] += share["count"]
    return ", ".join(f"{counted(count, 'job')} of {user}" for user, count in counts.items())


def _wake(wake: Json, now: float) -> Iterator[str]:
    yield f"for {jobs_by_user(wake['jobs'])}" if wake["jobs"] else messages.CAUSES[wake["cause"]]
    if wake["waits_for"]:
        yield messages.LIMITS[wake["waits_for"]]
    if wake["started_at"]:
        yield f"{wake['method']}, attempt {wake['attempt']}"
        if wake["power"]:
            yield f"power {wake['power']}"
        if wake["diagnosis"]:
            yield messages.DIAGNOSES[wake["diagnosis"]]
        overdue = "overdue, " if wake["overdue"] else ""
        yield f"{overdue}times out in {duration(wake['deadline'] - now)}"
