"""`roosterd status`: prints a summary of the pool, and a row for each machine."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from roosterd.cli import connection, output
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
    selection,
)
from roosterd.cli.output import text
from roosterd.control.replies import MachineReport, StatusReply, WakeReport
from roosterd.core.enums.machines import Condition, Mark, State, Want, Why
from roosterd.errors import RequestError
from roosterd.explain import messages
from roosterd.explain.dry_run_text import dry_run_lines
from roosterd.explain.formatting import (
    counted,
    disagreement_text,
    duration,
    holder,
    jobs_by_reason,
    jobs_by_user,
    moment,
    pool_in_doubt_text,
)
from roosterd.explain.intent_text import because, doubt_text, while_up
from roosterd.explain.window_text import cap_line, maintenance_line, window_line
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import NEVER_SEEN

HEADERS = ("MACHINE", "STATE", "FOR", "GROUP", "DETAIL")
STYLES: dict[str, str] = {
    State.QUARANTINED: "red",
    State.BACKOFF: "yellow",
    State.MISSING: "magenta",
    State.WAKING: "cyan",
    State.QUEUED: "blue",
    State.UP: "green",
    State.ASLEEP: "dim",
}
_SHOWN_OTHERWISE = (
    Why.MAINTENANCE_COMMAND,
    Why.MAINTENANCE,
    Why.MAINTENANCE_FAILED,
    Why.KEPT_ON,
    Why.NOT_IDLE,
    Why.HELD,
    Why.DEVICE_IN_DOUBT,
    Why.NO_SLEEP_METHOD,
    Why.STARTING,
    Why.NOT_READY,
)
_SHOWN_CONDITIONS = (
    *(Condition.STARTING, Condition.UNHEALTHY),
    *(Condition.DRAINED, Condition.UNREACHABLE),
)
_MOST_ROWS, _MOST_WINDOWS = 2000, 20


def status(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    names: Annotated[
        bool, typer.Option("--names", help="Print only their names, as a range for clush or pdsh.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each machine's state, the wakes under way and the idle jobs."""
    hosts = selection(hosts, every, states, held)
    if watch and not (as_json or names) and output.out.is_terminal:
        _watch(config, hosts)
    while True:
        most = None if as_json or names else _MOST_ROWS
        report = connection.daemon_or_database(config).status(hosts, most)
        if names:
            _print_names(report, as_json)
        elif as_json:
            output.print_json(report)
        else:
            for line in summary(report):
                output.out.print(line, soft_wrap=True)
            output.say("")
            output.print_table(HEADERS, rows(report))
            if len(_names(report)) >= _MOST_ROWS:
                output.say(f"At most {_MOST_ROWS} are listed. For others, name them or use --json.")
        if not watch:
            raise typer.Exit(0 if report["running"] else 1)
        output.out.file.flush()
        time.sleep(2)


def _names(report: StatusReply) -> list[str]:
    never_seen = [each["name"] for each in report.get("never_seen", ())]
    return [machine["name"] for machine in report["machines"]] + never_seen


def _print_names(report: StatusReply, as_json: bool) -> None:
    folded = fold(_names(report))
    if as_json:
        output.print_json({"names": folded})
    elif folded:
        output.say(folded)


def _watch(config: Path | None, hosts: list[str] | None) -> None:
    with Live(console=output.out, auto_refresh=False, screen=True) as live:
        while True:
            try:
                report = connection.daemon_or_database(config).status(hosts, output.out.height)
                view = Group(*summary(report), "", output.table(HEADERS, rows(report)))
            except RequestError as refusal:
                if refusal.status == 2:
                    raise
                view = Group(text(refusal, "red"))
            live.update(view, refresh=True)
            time.sleep(1)


def summary(report: StatusReply) -> Iterator[Text]:
    states = ", ".join(f"{count} {state}" for state, count in report["states"].items() if count)
    yield text(f"Machines: {states or 'none seen yet'}", "bold")
    if report["planned_at"]:
        yield text(f"Idle jobs: {jobs_by_reason(report['idle_jobs'])}")
    saved = f", {report['kwh_saved']:,.1f} kWh saved" if report["kwh_saved"] else ""
    yield text(f"Asleep so far: {report['machine_hours_asleep']:,.1f} machine-hours{saved}")
    for cap in report["caps"]:
        yield text(cap_line(cap), "yellow" if cap["watts"] > cap["max_watts"] else "")
    windows = report["windows"]
    for window in windows[:_MOST_WINDOWS]:
        yield text(window_line(window, report["now"]))
    if more := len(windows[_MOST_WINDOWS:]):
        yield text(f"{more} more windows follow; --json lists them.")
    for warning in _warnings(report):
        yield text(warning, "yellow")


def _warnings(report: StatusReply) -> Iterator[str]:
    if remote := report.get("remote"):
        yield f"This is from the ad of roosterd on {remote['host']}, of {moment(remote['heard'])}."
        yield from (f"Note: {note}." for note in remote["notes"])
    if not report["running"]:
        yield "roosterd is not running. This is what it last knew."
    if (active := report.get("standby")) is not None:
        yield f"This is the standby. {f'{active} is active' if active else 'No other is known'}."
    if paused := report["paused"]:
        yield f"Paused by {paused['by']} at {moment(paused['since'])}; `roosterd resume` ends it."
    if report["dry_run"]:
        yield "Dry run: nothing is woken or marked."
    if trial := report.get("trial"):
        yield from dry_run_lines(trial, report["now"])
    if report["breaker_open"]:
        yield "Many wakes failed together; check switches and file servers. Trying slowly."
    if report["pool_in_doubt"]:
        yield pool_in_doubt_text(report["pool_in_doubt_until"])
    for disagreement in report["disagreements"]:
        yield f"The pool and roosterd disagree: {disagreement_text(disagreement)}."
    for each in report["troubles"]:
        yield f"{str(each['kind']).replace('_', ' ')}: {each['subject']}: {each['message']}"


def rows(report: StatusReply) -> list[tuple[object, ...]]:
    now = report["now"]
    known: list[tuple[object, ...]] = [
        (
            machine["name"],
            output.Styled(machine["state"], STYLES[machine["state"]]),
            duration(now - machine["since"]) if machine["since"] else "unknown",
            machine["group"],
            "; ".join(details(machine, now)),
        )
        for machine in report["machines"]
    ]
    detail = "in the inventory only, so it is not woken for jobs"
    never_seen = report.get("never_seen", ())
    return known + [(each["name"], NEVER_SEEN, "", each["group"], detail) for each in never_seen]


def details(machine: MachineReport, now: float) -> Iterator[str]:
    for hold in machine["holds"]:
        yield f"held by {holder(hold['by'])}: {hold['reason']}"
    yield from map(maintenance_line, machine["maintenance"])
    if window := machine["kept_on_by"]:
        yield f"kept on for {window}"
    if machine["retiring"]:
        yield "being retired"
    if doubt := machine["device_doubt"]:
        yield doubt
    if failure := machine["gate_failure"]:
        yield f"GATE FAILS: {messages.GATE_STAGE[failure].text}"
    if machine["condition"] in _SHOWN_CONDITIONS:
        yield ": ".join(filter(None, (machine["condition"], machine["refusal"])))
    elif machine["refusal"] and machine["state"] != State.UP:
        yield "unhealthy when it went down"
    if machine["state"] == State.UP:
        yield from _intent(machine)
    if machine["jobs_running"]:
        yield f"{counted(machine['jobs_running'], 'job')} running"
    if wake := machine["wake"]:
        yield from _wake(wake, now)
    elif machine["diagnosis"]:
        yield messages.DIAGNOSIS[machine["diagnosis"]].text
    if machine["power_cut"]:
        yield "power cut since"
    if machine["failures"]:
        yield counted(machine["failures"], "failed wake")
    if machine["retry_at"] and not wake:
        what = "trial wake" if machine["state"] == State.QUARANTINED else "usable again"
        yield f"{what} in {duration(machine['retry_at'] - now)}"
    if machine["mark"] == Mark.SHADOWING:
        yield "hidden, so that jobs go to machines that are up"


def _intent(machine: MachineReport) -> Iterator[str]:
    intent, doubt = machine["intent"], machine["doubt"]
    why = intent["why"] if intent else None
    if intent and why == Why.CONFLICT:
        yield f"CONFLICT: {because(intent)}"
        return
    if intent and machine["stopping"] and intent["want"] == Want.OFF:
        yield "powering down"
    elif intent and why not in _SHOWN_OTHERWISE:
        yield while_up(intent)
    if machine["in_use_by"] and why != Why.IN_USE:
        yield f"in use: {machine['in_use_by']}"
    if doubt:
        yield f"not proven empty: {doubt_text(doubt)}"


def _wake(wake: WakeReport, now: float) -> Iterator[str]:
    jobs = jobs_by_user(wake["jobs"])
    yield f"for {jobs}" if jobs else messages.CAUSE[wake["cause"]].text
    if wake["waits_for"]:
        yield messages.LIMIT[wake["waits_for"]].text
    if wake["started_at"] and wake["deadline"]:
        yield f"{wake['method']}, attempt {wake['attempt']}"
        if wake["power"]:
            yield f"power {wake['power']}"
        if wake["diagnosis"]:
            yield messages.DIAGNOSIS[wake["diagnosis"]].text
        overdue = "overdue, " if wake["overdue"] else ""
        yield f"{overdue}times out in {duration(wake['deadline'] - now)}"
