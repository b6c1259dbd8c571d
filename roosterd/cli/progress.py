"""Follows machines after an order, a line for each change, until each has reached its goal."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from roosterd.cli import common
from roosterd.cli.common import Json, counted
from roosterd.control.client import NoDaemon
from roosterd.core.enums import Limit
from roosterd.explain import messages

_PACE = 0.5
_RESTART = 60.0  # orders are stored, so a restart of the daemon is worth waiting for


class Step(NamedTuple):
    line: str
    succeeded: bool | None = None  # None while it is under way


Goal = Callable[[Json, Path | None], Step]


def follow(config: Path | None, names: list[str], goal: Goal) -> bool:
    last = dict.fromkeys(names, "")
    succeeded, heard = True, time.monotonic()
    with common.out.status("", spinner="dots") as spinner:
        while last:
            try:
                machines = common.ask(config, "status", hosts=list(last))["machines"]
                heard = time.monotonic()
            except NoDaemon:
                if time.monotonic() - heard > _RESTART:
                    raise
                machines = []
            for machine in machines:
                name = machine["name"]
                key = name if name in last else name.partition(".")[0]  # it has a full name now
                step = goal(machine, config)
                if step.line != last[key]:
                    style = {True: "green", False: "red", None: ""}[step.succeeded]
                    common.say(f"{name}: {step.line}", style)
                last[key] = step.line
                if step.succeeded is not None:
                    succeeded &= step.succeeded
                    del last[key]
            spinner.update(
                f"{len(names) - len(last)} of {len(names)} done; Ctrl-C only stops watching"
            )
            time.sleep(_PACE if last else 0)
    return succeeded


def woken(machine: Json, _config: Path | None) -> Step:
    wake = machine["wake"]
    if machine["state"] == "up":
        return Step("up", True)
    if not wake:
        why = messages.DIAGNOSES.get(machine["diagnosis"], "its wake was withdrawn")
        return Step(f"did not come up: {why}; `roosterd why {machine['name']}` has more", False)
    if not wake["started_at"]:
        return Step(f"queued: {messages.LIMITS[wake['waits_for'] or Limit.NEXT_PLAN]}")
    power = f", power {wake['power']}" if wake["power"] else ""
    trouble = f", {messages.DIAGNOSES[wake['diagnosis']]}" if wake["diagnosis"] else ""
    return Step(f"waking by {wake['method']}{power}{trouble}")


def held(machine: Json, _config: Path | None) -> Step:
    if not machine["hold"]:
        return Step("it has been released", False)
    if failure := machine["gate_failure"]:
        return Step(f"held, but {messages.GATE_FAILURES[failure]}", False)
    if machine["state"] != "up":
        return Step(f"held while {machine['state']}", True)
    if machine["gate"] != "closed":
        return Step("closing its gate")
    running = machine["jobs_running"]
    return Step(
        f"held; {counted(running, 'job')} still running" if running else "held; empty", True
    )


def emptied(machine: Json, config: Path | None) -> Step:
    step = held(machine, config)
    if machine["state"] == "missing" and machine["hold"]:
        return Step("it is missing, so roosterd cannot tell what runs there", False)
    if step.succeeded and machine["jobs_running"]:
        return Step(f"{step.line}: {', '.join(machine['job_ids']) or 'not reported yet'}")
    return step


def switched_off(machine: Json, config: Path | None) -> Step:
    step = emptied(machine, config)
    if step.succeeded and machine["state"] == "up":
        undone = not machine["stopping"] and _undone(machine, config, machine["hold"]["since"])
        return undone or Step("held; empty; powering down")
    return step


def stopped(machine: Json, config: Path | None) -> Step:
    if machine["stopping"]:
        return Step("powering down")
    if machine["state"] == "missing":
        return Step("it left the pool, but its BMC never said that it is off", False)
    if machine["state"] != "up":
        return Step("asleep", True)
    return _undone(machine, config, machine["since"]) or Step("it is up again", False)


def _undone(machine: Json, config: Path | None, since: float) -> Step | None:
    events = common.ask(config, "events", hosts=[machine["name"]], since=since)["events"]
    for event in reversed(events):
        if event["kind"] == "stop_undone":
            why = messages.REFUSALS.get(event["reason"], event["reason"].replace("_", " "))
            return Step(f"still up: {why}. {event['detail'].get('message', '')}".rstrip(), False)
    return None
