"""Follows machines after a command, with a line for each change, until each has got to its goal."""

import time
from collections.abc import Callable
from typing import NamedTuple

from roosterd.cli import output
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.replies import MachineReport
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State, Want
from roosterd.core.enums.service import Gate
from roosterd.core.enums.wakes import Limit
from roosterd.core.setting_declaration import DAY
from roosterd.explain import messages
from roosterd.explain.formatting import counted
from roosterd.explain.intent_text import because, doubt_text
from roosterd.explain.timeline.event_text import phrase

_POLL_INTERVAL = 0.5
_RESTART_WAIT = 60.0  # Commands are stored, so a restart of the daemon is worth waiting for.


class Milestone(NamedTuple):
    line: str
    succeeded: bool | None = None  # This is None while the machine is still on its way.


Goal = Callable[[MachineReport, ControlClient], Milestone]


def follow(daemon: ControlClient, names: list[str], goal: Goal) -> dict[str, Milestone]:
    """Returns where each machine ended."""
    last, heard = dict.fromkeys(names, ""), time.monotonic()
    ends: dict[str, Milestone] = {}
    with output.out.status("", spinner="dots") as spinner:
        while last:
            try:
                machines = daemon.status(list(last))["machines"]
                heard = time.monotonic()
            except NoDaemon:
                if time.monotonic() - heard > _RESTART_WAIT:
                    raise
                machines = []
            for machine in machines:
                name = machine["name"]
                # A machine that only the inventory knew gets its full name when it joins.
                key = name if name in last else name.partition(".")[0]
                step = goal(machine, daemon)
                if step.line != last[key]:
                    style = {True: "green", False: "red", None: ""}[step.succeeded]
                    output.say(f"{name}: {step.line}", style)
                last[key] = step.line
                if step.succeeded is not None:
                    ends[key] = step
                    del last[key]
            spinner.update(f"{len(ends)} of {len(names)} done; Ctrl-C only stops watching")
            time.sleep(_POLL_INTERVAL if last else 0)
    return ends


def woken(machine: MachineReport, _daemon: ControlClient) -> Milestone:
    wake, failure, name = machine["wake"], machine["diagnosis"], machine["name"]
    if machine["warm_up"]:
        return Milestone(f"starting: {machine['refusal'] or 'its health check has yet to report'}")
    if machine["state"] == State.UP and failure:
        return Milestone(f"up, but did not get ready: {machine['refusal']}", False)
    if machine["state"] == State.UP:
        return Milestone("up", True)
    if not wake:
        why = messages.DIAGNOSIS[failure].text if failure else "its wake was withdrawn"
        return Milestone(f"did not come up: {why}; `roosterd why {name}` has more", False)
    if wake["called_off"]:
        return Milestone("a later order has called its wake off", False)
    if not wake["started_at"]:
        return Milestone(f"queued: {messages.LIMIT[wake['waits_for'] or Limit.NEXT_PLAN].text}")
    power = f", power {wake['power']}" if wake["power"] else ""
    diagnosis = f", {messages.DIAGNOSIS[wake['diagnosis']].text}" if wake["diagnosis"] else ""
    return Milestone(f"waking by {wake['method']}{power}{diagnosis}")


def held(machine: MachineReport, _daemon: ControlClient) -> Milestone:
    if not machine["hold"]:
        return Milestone("it has been released", False)
    if failure := machine["gate_failure"]:
        return Milestone(f"held, but {messages.GATE_STAGE[failure].text}", False)
    if machine["gate"] == Gate.NONE:
        return Milestone("held; it was never seen, so whether it has the drop-in is unknown", True)
    if machine["state"] != State.UP:
        return Milestone(f"held while {machine['state']}", True)
    if machine["gate"] != Gate.CLOSED:
        return Milestone("closing its gate")
    if running := machine["jobs_running"]:
        return Milestone(f"held; {counted(running, 'job')} still running", True)
    return Milestone("held; empty" if machine["empty"] else "held", True)


def emptied(machine: MachineReport, daemon: ControlClient) -> Milestone:
    step = held(machine, daemon)
    if machine["state"] == State.MISSING and machine["hold"]:
        return Milestone("it is missing, so roosterd cannot tell what runs there", False)
    if not step.succeeded or machine["state"] != State.UP:
        return step
    if machine["jobs_running"]:
        return Milestone(f"{step.line}: {', '.join(machine['job_ids']) or 'not reported yet'}")
    if not machine["empty"]:
        why = doubt_text(machine["doubt"]) if machine["doubt"] else "asking its startd"
        return Milestone(f"held; not proven empty: {why}")
    return Milestone(step.line + _in_use(machine), True)


def switched_off(machine: MachineReport, daemon: ControlClient) -> Milestone:
    step, hold = emptied(machine, daemon), machine["hold"]
    if machine["state"] == State.UP and hold and (machine["stopping"] or step.succeeded):
        undone = None if machine["stopping"] else _undone(machine, daemon, hold["since"])
        return undone or Milestone(f"held; empty; {_powering_down(machine)}")
    if step.succeeded and machine["state"] == State.WAKING:
        return Milestone("held while waking; it is powered down once it is up")
    if step.succeeded and hold:
        return Milestone(step.line + _was_in_use(machine, daemon, hold["since"]), True)
    return step


def stopped(machine: MachineReport, daemon: ControlClient) -> Milestone:
    if machine["stopping"]:
        return Milestone(_powering_down(machine))
    if machine["state"] == State.MISSING:
        return Milestone("it left the pool, but its BMC never said that it is off", False)
    if machine["state"] != State.UP:
        return Milestone("asleep" + _was_in_use(machine, daemon, machine["since"] - DAY), True)
    return _undone(machine, daemon, machine["since"]) or Milestone("it is up again", False)


def _powering_down(machine: MachineReport) -> str:
    if (intent := machine["intent"]) and intent["want"] != Want.OFF:
        return f"not powered down yet, because {because(intent)}"
    return "powering down" + _in_use(machine)


def _in_use(machine: MachineReport) -> str:
    return f"; in use: {machine['in_use_by']}" if machine["in_use_by"] else ""


def _was_in_use(machine: MachineReport, daemon: ControlClient, since: float) -> str:
    """Says who was at the machine when its last power-down went ahead."""
    for event in reversed(daemon.events([machine["name"]], since)):
        if event["kind"] == EventKind.IN_USE:
            return f"; it was in use: {event['detail']['message']}"
        if event["kind"] in (EventKind.STOPPING, EventKind.UP):
            break
    return ""


def _undone(machine: MachineReport, daemon: ControlClient, since: float) -> Milestone | None:
    for event in reversed(daemon.events([machine["name"]], since)):
        if event["kind"] == EventKind.STOP_UNDONE:
            line = f"still up: {phrase(event['reason'])}. {event['detail'].get('message', '')}"
            return Milestone(line.rstrip(), False)
    return None
