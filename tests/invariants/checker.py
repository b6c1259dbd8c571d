"""Checks the invariants from outside, and never reads the pool state to do so.

The checker knows how the machines really stand, what the administrator ordered, when roosterd
could not see the pool, and what roosterd announced in its events.
"""

import math
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from roosterd.core.enums import (
    READ_ONLY,
    Diagnosis,
    EventKind,
    Gate,
    Mark,
    PowerOp,
    State,
    WindowKind,
)

DECLARED = "n4"  # This machine's holds come and go with the configuration.
ROOSTER_REST = 0.1  # The rooster cycle acts on an answer within this time.
ROUNDING = 1e-6  # Two sums of seconds may differ by this much, and still be the same time.
DEVICE_FAULTS = (Diagnosis.BMC_UNREACHABLE, Diagnosis.CREDENTIALS_REFUSED, Diagnosis.SHARED_BMC)
MAINTAINED = "kernel"  # This is the reason of every `roosterd maintain`.
READ_BACK = ""  # This stands for the reasons of the holds that outlasted a database.

_IN_FLIGHT = 30.0  # An order reaches its BMC at most so long after the BMCs were compared.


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


class InvariantChecker:
    def __init__(self, pool, policy):
        self.pool, self.policies = pool, [policy]
        self.met = Counter()  # Each check counts how often it had something to judge.
        self.outages = []  # Each spell is a list of its start and its end.
        self.collector_restarts = []
        self.last_checks = {}  # Each time is when the last check before a cut began.
        self.breaches = []
        self.may_be_held = set()  # roosterd may have found a hold on these that it did not know.
        self.id_known_since = {}  # Each BMC has given its id at its own address since then.
        self.owner_since = {}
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
        self.found_holds = {}  # Each machine has the reasons that were read back from the pool.
        self.held = {}  # Each machine has the deadline of each of its holds, by reason.
        self.manual, self.cancelled, self.known_asleep = set(), set(), {}
        self.owed_off = {}  # Each machine is to go off for the holds with these reasons.
        self.up, self.barred = set(), set()
        self.quarantined = {}  # Each time is that of the quarantine, or of the last trial.
        self.failures, self.wakes, self.begun = {}, {}, {}
        self.first_requests = {}  # Each wake has the time of its first request, and its group.
        self.boots = {}  # Each boot that a request caused has its wake's deadline.

    @property
    def now(self):
        return self.pool.clock.elapsed

    def rules(self, name):
        return self.policies[-1].rules_for(name)

    @contextmanager
    def keeping_breaches(self):
        """The dispatcher takes any exception in a power method for a fault of the device."""
        try:
            yield
        except Exception as error:
            self.breaches.append(error)
            raise

    def set_visible(self, sees):
        outage = self.outages and self.outages[-1][1] == math.inf
        if outage and sees:
            self.outages[-1][1] = self.now
        elif not (outage or sees):
            self.outages.append([self.now, math.inf])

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
        match event.kind:
            case EventKind.QUEUED:
                self.wakes[name] = event.wake_id
                self.restoring_again.discard(name)
                if event.reason == "restore" and name in self.came_back:
                    self.restoring_again.add(name)  # It went off before roosterd was sure of it.
            case EventKind.STARTED:
                self.begun[event.wake_id] = Begun(self.now, len(self.policies))
                self.waking.add(name)
                self.check_caps(name)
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
                has_cause = self.failures.get(name) or name in self.barred
                assert has_cause or "held" in event.detail["message"], f"invariant 9: {event}"
                self.owed_on.discard(name)
            case EventKind.ASLEEP:
                self.known_asleep[name] = len(self.pool[name].boots)
            case EventKind.DEVICE_BARRED:
                self.barred.add(name)
                self.met["8: devices barred"] += 1
            case EventKind.QUARANTINED:
                self.quarantined[name] = self.now
            case EventKind.FAILED:
                if event.reason in DEVICE_FAULTS:  # roosterd cannot know that an order arrived.
                    self.boots.pop(name, None)
                if event.detail["failures"] > self.failures.get(name, 0):
                    self.check_blame(event)
                self.failures[name] = event.detail["failures"]
                if name in self.quarantined:
                    self.quarantined[name] = self.now
            case EventKind.UP | EventKind.PARDONED:
                if event.kind is EventKind.UP:
                    self.known_asleep.pop(name, None)
                    self.owed_on |= {name} if self.outages_over(name) else set()
                self.quarantined.pop(name, None)
                self.failures.pop(name, None)
        if event.kind in (EventKind.UP, EventKind.FAILED, EventKind.WITHDRAWN):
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

    def check_caps(self, name):
        for cap in self.binding(name, "start"):
            if cap.max_watts:
                self.met["3: wakes under a cap"] += 1
                least = sum(self.rules(n).watts for n in self.up | self.waking if n in cap.machines)
                assert least <= cap.max_watts, f"invariant 3: {name} was woken past a cap"

    def asking(self, request):
        """The timers and the rate are judged when the core asks for a request."""
        if request.op is PowerOp.ON and request.machine not in self.up:
            self.check_may_be_woken(request.machine)
            if request.wake_id not in self.first_requests:
                self.first_requests[request.wake_id] = self.now, self.rules(request.machine).group
                self.check_rate(request)

    def leaving(self, request):
        """Orders are judged against the administrator's when they leave, and are beyond recall."""
        name = request.machine
        if request.op is PowerOp.SHUTDOWN:
            self.stopping(name)
        if request.op in (PowerOp.ON, PowerOp.CUT):
            is_asked_for = name in self.manual or name in self.in_maintenance
            assert is_asked_for or name not in self.held, f"invariant 2: {name} is held"
            assert request.wake_id not in self.cancelled, f"invariant 2: {name}'s wake is cancelled"

    def check_addressee(self, request, node, second_port):
        """A second port is known only by the BMC's id. An order to switch on waits for none."""
        is_new = self.id_known_since.get(node.name, 0.0) > self.now - _IN_FLIGHT
        lacks_id = request.op is PowerOp.ON or is_new
        if request.op not in READ_ONLY and not (second_port and lacks_id):
            self.met["8: orders to BMCs"] += 1
            assert node.name == request.machine, (
                f"invariant 8: {request.op} for {request.machine} reached {node.name}"
            )

    def check_eviction(self, name):
        self.met["1: evictions at a deadline"] += 1
        deadline = min(self.held.get(name, {}).values(), default=math.inf)
        is_due = deadline <= self.now + ROUNDING or self.windows_over(name, "evicts_from")
        is_step_unseen = self.now - self.stepped_at <= self.policies[-1].tick
        is_due = is_due or (is_step_unseen and name in self.evicting_at_step)
        assert is_due, f"invariant 1: {name} evicts with no deadline past"

    def check_command(self, node):
        self.met["1: commands of maintain"] += 1
        assert not node.running, f"invariant 1: a command ran on {node.name}, which runs a job"
        assert not node.takes_jobs, f"invariant 1: a command ran on {node.name}, open to jobs"

    def stopping(self, name):
        """People and commands are judged when the order to stop a machine that is up leaves."""
        asked_at = self.last_checks.get(name, math.inf)
        assert name not in self.in_command, f"invariant 1: {name} was stopped under a command"
        has_namesake = self.namesake_since.get(name, math.inf) < asked_at
        assert not has_namesake, f"invariant 8: {name} was stopped while it had a namesake"
        if self.pool[name].has_owner and self.owner_since[name] < asked_at:
            self.met["1: ordered stops under an owner"] += 1
            is_ordered = name in self.told_to_sleep | self.told_to_go_off
            is_ordered = is_ordered or self.windows_over(name, "off_from")
            assert is_ordered, f"invariant 1: {name} was stopped under its owner"

    @contextmanager
    def watching(self, request, node):
        """Jobs and boots are judged when a request reaches its machine."""
        boots, was_up = len(node.boots), node.up
        if request.op in (PowerOp.CUT, PowerOp.SHUTDOWN):
            self.check_switching_off(node, request.op)
        yield
        if len(node.boots) > boots and node.name == request.machine:
            deadline = self.begun[request.wake_id].at + self.rules(node.name).timeout
            self.boots[node.name] = node.boots[-1], deadline
            self.check_booting(request)
        if was_up and not node.up:
            self.known_asleep[node.name] = boots

    def check_switching_off(self, node, op):
        self.met[f"1: {op}"] += 1
        assert not node.running, f"invariant 1: {op} for {node.name}, which runs a job"
        if op is PowerOp.CUT:
            # A startd that starts while the cut is on its way is beyond any check.
            checked_at = self.last_checks.pop(node.name, math.inf)
            was_up = node.up and node.boots[-1].up <= checked_at
            assert not was_up, f"invariant 1: {node.name} was cut with its startd running"
            is_blind = self.pool.collector.down and self.outages[-1][0] < checked_at
            assert not is_blind, f"invariant 1: {node.name} was cut blindly"
        else:
            assert not node.takes_jobs, f"invariant 1: {node.name} was shut down open to jobs"

    def check_no_job_was_lost(self):
        lost = [each for each in self.pool.evictions if each.cause not in ("crash", "evicted")]
        assert not lost, f"invariant 1: {lost[0].machine} lost a job: {lost[0].cause}"

    def check_may_be_woken(self, name):
        barred = self.held or self.quarantined
        self.met["2: orders beside a held or quarantined machine"] += bool(barred)
        if name in self.manual or name in self.in_maintenance:
            return
        is_held = self.binding(name, "holds_from")
        is_kept_on = any(w.keep_on and name in w.machines for w in self.windows)
        is_restored = name in self.owed_on or self.pool[name].up  # Its ad may be on its way.
        is_restored = is_restored or name in self.restoring_again
        assert not is_held or is_kept_on or is_restored, (
            f"invariant 2: {name} was woken in a window with no jobs"
        )
        assert not self.is_declared(name), f"invariant 2: {name} was woken in a declared hold"
        rested = self.now + ROUNDING - self.quarantined.get(name, -math.inf)
        assert rested >= self.rules(name).trial_after, f"invariant 2: {name} is quarantined"

    def in_force(self, request):
        """A reload does not take back a wake that has started."""
        return self.policies[self.begun[request.wake_id].policies - 1 :]

    def check_rate(self, request):
        def allows(policy):
            rules, since = policy.rules_for(request.machine), self.now - policy.interval
            groups = [group for at, group in self.first_requests.values() if at > since + ROUNDING]
            self.met["3: starts that reach the rate"] += len(groups) == policy.max_unhibernate
            return _within(groups, policy.max_unhibernate, rules.group, rules.max_unhibernate)

        assert any(map(allows, self.in_force(request))), f"invariant 3: {self.first_requests}"

    def check_booting(self, request):
        groups = [
            self.rules(name).group
            for name, (boot, deadline) in self.boots.items()
            if boot.up is None and boot.off is None and self.now < deadline
        ]

        def allows(policy):
            rules = policy.rules_for(request.machine)
            self.met["3: boots that reach max_booting"] += len(groups) == policy.max_booting
            return _within(groups, policy.max_booting, rules.group, rules.max_booting)

        assert any(map(allows, self.in_force(request))), f"invariant 3: booting at once: {groups}"

    def is_known_sleeper(self, node):
        """A machine that vanished is never woken."""
        seen = self.pool.collector.statuses().get(node.name)
        return (seen and seen.offline) or self.known_asleep.get(node.name) == len(node.boots)

    def is_healthy_sleeper(self, node):
        slow = node.boot > self.rules(node.name).timeout
        broken = node.dead or node.hung or node.deaf or slow or {node.bmc, node.link} != {"ok"}
        held = node.name in (*self.held, *self.may_be_held, *self.barred, *self.in_maintenance)
        held = held or node.name in (DECLARED, *self.retired)
        return self.is_known_sleeper(node) and not (node.power or broken or held)

    def check_blame(self, event):
        self.met["5: blames"] += 1
        name, began = event.machine, self.begun[event.wake_id].at
        outage = max((min(b, self.now) - max(a, began) for a, b in self.outages), default=0)
        max_gap = max(15, 5 * self.policies[-1].tick)
        assert outage <= max_gap, f"invariant 5: {name} was blamed after {outage} s of blindness"
        if event.reason not in DEVICE_FAULTS:  # A device's fault is seen without the collector.
            # The verdict rests on the collector's last answer, which took a moment to arrive.
            asked, node = self.now - self.pool.query_time - ROOSTER_REST, self.pool[name]
            was_up = node.up and node.boots[-1].up + self.pool.collector.lag <= asked
            assert not was_up, f"invariant 5: {name} was blamed though it is up"
            restarted = any(began < at <= asked for at in self.collector_restarts)
            assert not restarted, f"invariant 5: {name} was blamed across a collector's restart"

    def check_remembered(self, machines):
        """`machines` is what a new process has read from the database."""
        self.met["6: restarts with something to lose"] += bool(
            self.wakes or self.held or self.failures
        )
        wakes = {name: machine.wake.id for name, machine in machines.items() if machine.wake}
        assert wakes == self.wakes, f"invariant 6: wakes {self.wakes} became {wakes}"
        for name, reasons in self.held.items():
            kept = {hold.reason for hold in machines[name].holds}
            assert reasons.keys() - {READ_BACK} <= kept, f"invariant 6: {name} lost a hold"
        failures = +Counter({name: machine.failures for name, machine in machines.items()})
        assert failures == +Counter(self.failures), f"invariant 6: {self.failures} -> {failures}"

    def traces(self):
        """Returns the machines on which something of roosterd's still keeps jobs off."""
        nodes = self.pool.nodes.values()
        closed = {node for node in nodes if node.hold_note is not None or node.drained}
        return [node.name for node in nodes if node.marking or (node.up and node in closed)]


def _within(groups, most, group, most_of_group):
    return not (len(groups) > most > 0 or groups.count(group) > most_of_group > 0)
