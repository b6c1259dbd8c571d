"""What an observer outside roosterd knows, who never reads the pool state.

The observer knows how the machines really stand, what the administrator ordered, when roosterd
could not see the pool, and what roosterd announced in its events.
"""

import math
from collections import Counter
from typing import NamedTuple

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.service import Gate, WindowKind
from roosterd.core.enums.wakes import Diagnosis

DECLARED = "n4"  # This machine's holds come and go with the configuration.
DEVICE_FAULTS = (Diagnosis.BMC_UNREACHABLE, Diagnosis.CREDENTIALS_REFUSED, Diagnosis.SHARED_BMC)
MAINTAINED = "kernel"  # This is the reason of every `roosterd maintain`.
READ_BACK = ""  # This stands for the reasons of the holds that outlasted a database.


class KnownWindow(NamedTuple):
    """A window was announced with these times of day."""

    kind: WindowKind
    machines: tuple
    holds_from: float
    evicts_from: float
    off_from: float
    start: float
    end: float
    keep_on: bool = False
    max_watts: float = 0.0


class Begun(NamedTuple):
    at: float
    policies: int  # So many policies had been in force by then.


class Knowledge:
    def __init__(self, pool, policy):
        self.pool, self.policies = pool, [policy]
        self.met = Counter()  # Each check counts how often it had something to judge.
        self.gaps = []  # Each gap is a list of its start and its end.
        self.collector_restarts = []
        self.last_checks = {}  # Each time is when the last check before a cut began.
        self.may_be_held = set()  # roosterd may have found a hold on these that it did not know.
        self.id_known_since = {}  # Each BMC has given its id at its own address since then.
        self.owner_since = {}
        self.unwell_at = {}  # Each was last seen to fail its health check at this time.
        self.stepped_at, self.evicting_at_step = -math.inf, set()
        self.namesake_since, self.had_namesake = {}, set()
        self.forget()

    def forget(self):
        self.windows, self.ended = [], set()
        self.owed_on = set()  # These were up when an outage held them.
        self.came_back, self.restoring_again = set(), set()
        self.told_to_sleep = set()
        self.told_to_go_off = set()  # `drain --then off` was given for these, in their last boot.
        self.in_command = set()
        self.in_maintenance = set()
        self.waking = set()
        self.retired = set()
        self.conflicts = set()  # roosterd has announced the present namesakes of these.
        self.found_holds = {}  # Each machine has the reasons that were read back from the pool.
        self.held = {}  # Each machine has the deadline of each of its holds, by reason.
        self.manual, self.cancelled, self.known_asleep = set(), set(), {}
        self.owed_off = {}  # Each machine is to go off for the holds with these reasons.
        self.up, self.barred = set(), set()
        self.quarantined = {}  # Each time is that of the quarantine, or of the last trial.
        self.failures, self.wakes, self.begun = {}, {}, {}
        self.until_ready = {}  # Each came up with so many failures, which last until it is ready.
        self.first_requests = {}  # Each wake has the time of its first request, and its group.
        self.boots = {}  # Each boot that a request caused has its wake's deadline.

    @property
    def now(self):
        return self.pool.clock.elapsed

    def rules(self, name):
        return self.policies[-1].rules_for(name)

    def set_visible(self, sees):
        is_in_a_gap = self.gaps and self.gaps[-1][1] == math.inf
        if is_in_a_gap and sees:
            self.gaps[-1][1] = self.now
        elif not (is_in_a_gap or sees):
            self.gaps.append([self.now, math.inf])

    def is_declared(self, name):
        now = self.pool.clock.now()
        entries = (entry for entry in self.policies[-1].calendar if entry.window.covers(name))
        return any((span := e.first_ending_after(now)) and span.start <= now for e in entries)

    def windows_over(self, name, since):
        """Returns the machine's windows whose time `since` has come, and that have not ended."""
        now = self.pool.clock.now()
        return [w for w in self.windows if name in w.machines and getattr(w, since) <= now < w.end]

    def binding(self, name, since):
        """A window that has ended may return with a step of the clock, but need not."""
        return [window for window in self.windows_over(name, since) if window not in self.ended]

    def note_clock_step(self):
        self.evicting_at_step = {n for n in self.up if self.windows_over(n, "evicts_from")}
        self.stepped_at = self.now
        self.ended.update(w for w in self.windows if w.end <= self.pool.clock.now())

    def outages_over(self, name):
        return [w for w in self.binding(name, "holds_from") if w.kind is WindowKind.OUTAGE]

    def forget_machine(self, name):
        """A machine that comes back after it was retired brings its hold file along."""
        self.release(name)
        self.known_asleep.pop(name, None)
        self.may_be_held.add(name)
        for names in (self.barred, self.owed_on, self.in_maintenance, self.in_command):
            names.discard(name)

    def lose_database(self):
        """Of holds and quarantines, there remains what the pool shows."""
        self.forget()
        self.may_be_held |= {n.name for n in self.pool.nodes.values() if n.hold_note is not None}
        for name, seen in self.pool.collector.statuses().items():
            if seen.gate is Gate.CLOSED or seen.mark is Mark.HELD:
                self.may_be_held.add(name)
                if name != DECLARED:
                    self.held[name] = {READ_BACK: math.inf}
            if seen.mark is Mark.QUARANTINED:
                self.quarantined[name] = self.now
                self.failures[name] = seen.marked_failures

    def drain(self, name, reason, then_off, deadline):
        """A drain overrules an earlier wake."""
        self.met["2: drains over a manual wake"] += name in self.manual
        self.met["6: holds on top of another"] += bool(self.held.get(name, {}).keys() - {reason})
        self.held.setdefault(name, {})[reason] = self.now + deadline
        self.manual.discard(name)
        self.owed_off.get(name, set()).discard(reason)
        if then_off and (name in self.up or self.wakes.get(name) in self.first_requests):
            self.owed_off.setdefault(name, set()).add(reason)
        if then_off:
            self.told_to_go_off.add(name)

    def wake(self, name):
        self.manual.add(name)
        self.cancelled.discard(self.wakes.get(name))
        self.owed_off.pop(name, None)

    def cancel_wake(self, name, wake):
        self.manual.discard(name)
        self.cancelled.add(wake)

    def release(self, name):
        for table in (self.held, self.quarantined, self.failures, self.owed_off):
            table.pop(name, None)

    def release_hold(self, name, reason):
        self.owed_off.get(name, set()).discard(reason)
        self.held.get(name, {}).pop(reason, None)
        if not self.held.get(name):
            self.held.pop(name, None)

    def hear(self, event):
        name = event.machine
        self.note_restored()
        self.unwell_at |= {n: self.now for n, node in self.pool.nodes.items() if not node.healthy}
        match event.kind:
            case EventKind.QUEUED:
                self.wakes[name] = event.wake_id
                self.restoring_again.discard(name)
                if event.reason == "restore" and name in self.came_back:
                    self.restoring_again.add(name)  # It went off before roosterd was sure of it.
            case EventKind.STARTED:
                self.begun[event.wake_id] = Begun(self.now, len(self.policies))
                self.waking.add(name)
            case EventKind.FORGOTTEN:
                self.forget_machine(name)
            case EventKind.MAINTENANCE if event.reason == "draining":
                self.in_maintenance.add(name)
                self.cancelled.discard(self.wakes.get(name))
            case EventKind.RELEASED if event.detail.get("note") == MAINTAINED:
                self.in_maintenance.discard(name)
                if self.found_holds.get(name) == {MAINTAINED}:
                    self.release_hold(name, READ_BACK)
            case EventKind.HELD if event.reason == "found_on_node":
                self.found_holds.setdefault(name, set()).add(event.detail["note"])
                if name in self.had_namesake:  # The order to open the gate went to the namesake.
                    self.may_be_held.add(name)
            case EventKind.HELD if event.detail["note"] == "power cut" and name in self.up:
                self.owed_on.add(name)
            case EventKind.NOT_RESTORED:
                self.owed_on.discard(name)
            case EventKind.ASLEEP:
                self.known_asleep[name] = len(self.pool[name].boots)
            case EventKind.CONFLICT:
                self.conflicts.add(name)
            case EventKind.DEVICE_BARRED:
                self.barred.add(name)
                self.met["8: devices barred"] += 1
            case EventKind.QUARANTINED:
                self.quarantined[name] = self.now
            case EventKind.FAILED:
                if event.reason in DEVICE_FAULTS:  # roosterd cannot know that an order arrived.
                    self.boots.pop(name, None)
                self.failures[name] = event.detail["failures"]
                if name in self.quarantined:
                    self.quarantined[name] = self.now
            case EventKind.READY:
                self.failures.pop(name, None)
                self.until_ready.pop(name, None)
            case EventKind.UP | EventKind.PARDONED:
                if event.kind is EventKind.UP:
                    self.known_asleep.pop(name, None)
                    self.until_ready[name] = self.failures.get(name) or self.until_ready.get(name)
                    self.owed_on |= {name} if self.outages_over(name) else set()
                self.quarantined.pop(name, None)
                self.failures.pop(name, None)
        is_ended = event.kind is EventKind.RELEASED and event.reason == "wake_ended"
        if is_ended:
            self.cancelled.add(self.wakes.get(name))
            self.boots.pop(name, None)
            self.owed_off.pop(name, None)
        if is_ended or event.kind in (EventKind.UP, EventKind.FAILED, EventKind.WITHDRAWN):
            self.manual.discard(name)
            self.wakes.pop(name, None)
            self.waking.discard(name)
        if event.kind in (EventKind.ASLEEP, EventKind.FAILED, EventKind.WITHDRAWN):
            self.owed_off.pop(name, None)
        if event.kind is EventKind.ASLEEP:
            self.told_to_sleep.discard(name)
            self.told_to_go_off.discard(name)
        if event.state:
            (self.up.add if event.state is State.UP else self.up.discard)(name)

    def note_restored(self):
        for name in sorted(self.owed_on):
            if self.pool[name].up and not self.outages_over(name):
                self.met["9: machines that are up after an outage"] += 1
                self.came_back.add(name)
                self.owed_on.discard(name)

    def is_known_sleeper(self, node):
        """A machine that vanished is never woken."""
        seen = self.pool.collector.statuses().get(node.name)
        return (seen and seen.offline) or self.known_asleep.get(node.name) == len(node.boots)

    def is_healthy_sleeper(self, node):
        slow = node.boot > self.rules(node.name).timeout
        broken = node.dead or node.hung or node.deaf or slow or {node.bmc, node.link} != {"ok"}
        broken = broken or node.sick or node.refuses_claims
        held = node.name in (*self.held, *self.may_be_held, *self.barred, *self.in_maintenance)
        held = held or node.name in (DECLARED, *self.retired)
        return self.is_known_sleeper(node) and not (node.power or broken or held)

    def traces(self):
        """Returns the machines on which something of roosterd's still keeps jobs off."""
        nodes = self.pool.nodes.values()
        closed = {node for node in nodes if node.hold_note is not None or node.drained}
        return [node.name for node in nodes if _is_marked(node) or (node.up and node in closed)]


def _is_marked(node):
    """The ad that a crash has left behind stays hidden until the node is back."""
    return node.marking and (node.up or node.marking.mark is not Mark.UNUSABLE)
