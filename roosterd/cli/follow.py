"""Follows machines after an order, until each has reached its goal or cannot."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.cli import output
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.replies.events import EventReport
from roosterd.control.replies.machines import MachineReport
from roosterd.control.requests import EventsRequest, StatusRequest
from roosterd.core.addresses import short_name

_POLL_INTERVAL = 0.5
_RESTART_WAIT = 60.0  # Commands are stored, so a restart of the daemon is worth waiting for.


class Milestone(NamedTuple):
    """Where a machine has got to."""

    line: str
    succeeded: bool | None = None  # This is None while the machine is still on its way.
    event: EventReport | None = None  # This event has decided it.


@dataclass(frozen=True)
class Goal:
    """What a command waits for. `goals.py` has one for each command."""

    # This is given a machine, and its events since the order.
    milestone: Callable[[MachineReport, Sequence[EventReport]], Milestone]
    if_forgotten: Milestone = Milestone("it has been retired or forgotten", False)
    # If no machine reaches an end for so many seconds, the rest end with `if_late`.
    patience: float = math.inf
    if_late: Milestone = Milestone("it took too long", False)
    prints_changes: bool = True


def follow(
    daemon: ControlClient, names: Collection[str], goal: Goal, after_id: int
) -> dict[str, Milestone]:
    """Returns where each machine ended. The order's events are those after `after_id`."""
    watch = _MachineWatch(daemon, names, after_id)
    ends: dict[str, Milestone] = {}
    lines: dict[str, str] = {}
    deadline = time.monotonic() + goal.patience
    with output.out.status("", spinner="dots") as spinner:
        while waiting := [name for name in names if name not in ends]:
            for name, machine in watch.look(waiting).items():
                step = goal.milestone(machine, watch.events[name]) if machine else goal.if_forgotten
                if goal.prints_changes and step.line != lines.get(name):
                    output.say(f"{machine.name if machine else name}: {step.line}", _style(step))
                lines[name] = step.line
                if step.succeeded is not None:
                    ends[name] = step
                    deadline = time.monotonic() + goal.patience
            if time.monotonic() > deadline:
                return dict.fromkeys(names, goal.if_late) | ends
            spinner.update(f"{len(ends)} of {len(names)} done; Ctrl-C only stops watching")
            if len(ends) < len(names):
                time.sleep(_POLL_INTERVAL)
    return ends


def _style(step: Milestone) -> str:
    if step.succeeded is None:
        return ""
    return "green" if step.succeeded else "red"


class _MachineWatch:
    """Keeps the machines and their events under the names that the order had for them.

    A machine that only the inventory knew has a short name there, and gets its full name when it
    joins the pool.
    """

    def __init__(self, daemon: ControlClient, names: Collection[str], after_id: int) -> None:
        self._daemon = daemon
        self._after_id = after_id
        self._answered_at = time.monotonic()
        self._present_names = {name: name for name in names}
        self.events: dict[str, list[EventReport]] = {name: [] for name in names}

    def look(self, names: list[str]) -> dict[str, MachineReport | None]:
        """Returns each machine, or None for one that is gone. Returns nothing in a restart."""
        try:
            machines = self._read_machines(names)
            # The events are read last, so that they tell all that the machines show.
            self._read_events()
        except NoDaemon:
            if time.monotonic() - self._answered_at > _RESTART_WAIT:
                raise
            return {}
        self._answered_at = time.monotonic()
        return {name: machines.get(name) for name in sorted(names)}

    def _read_machines(self, names: list[str]) -> dict[str, MachineReport]:
        machines = self._status([self._present_names[name] for name in names])
        lost = [name for name in names if self._present_names[name] not in machines]
        if any("." not in name for name in lost):  # Such a machine may have got its full name.
            machines = self._status(None)
            full_names = {short_name(name): name for name in machines}
            for name in lost:
                self._present_names[name] = full_names.get(name, name)
        return {
            name: machines[self._present_names[name]]
            for name in names
            if self._present_names[name] in machines
        }

    def _status(self, names: list[str] | None) -> dict[str, MachineReport]:
        reply = self._daemon.ask(StatusRequest(names=names))
        return {machine.name: machine for machine in reply.machines}

    def _read_events(self) -> None:
        for event in self._daemon.history(EventsRequest(after_id=self._after_id)).events:
            self._after_id = event.id
            name = event.machine if event.machine in self.events else short_name(event.machine)
            if name in self.events:
                self.events[name].append(event)
