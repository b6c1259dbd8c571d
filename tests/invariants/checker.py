"""Checks the invariants against what an outside observer knows."""

import math
from collections import Counter
from contextlib import contextmanager

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.power import READ_ONLY, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from tests.invariants.knowledge import DEVICE_FAULTS, READ_BACK, Knowledge

ROOSTER_REST = 0.1  # The rooster cycle acts on an answer within this time.
ROUNDING = 1e-6  # Two sums of seconds may differ by this much, and still be the same time.
_IN_FLIGHT = 30.0  # An order reaches its BMC at most so long after the BMCs were compared.


class InvariantChecker(Knowledge):
    def __init__(self, pool, policy):
        super().__init__(pool, policy)
        self.breaches = []

    def hear(self, event):
        name = event.machine
        failures_before = self.failures.get(name) or self.until_ready.get(name) or 0
        super().hear(event)
        match event.kind:
            case EventKind.STARTED:
                self.check_caps(name)
            case EventKind.NOT_RESTORED:
                has_cause = failures_before or name in self.barred
                assert has_cause or "held" in event.detail["message"], f"invariant 9: {event}"
            case EventKind.FAILED:
                if event.detail["blamed"] or event.detail["failures"] > failures_before:
                    self.check_blame(event)

    @contextmanager
    def keeping_breaches(self):
        """The dispatcher takes any exception in a power method for a fault of the device."""
        try:
            yield
        except Exception as error:
            self.breaches.append(error)
            raise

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
            began = self.begun[request.wake_id].at
            # A node that has joined and crashed in this wake is up, for all that its ad tells.
            has_joined = any(boot.up and boot.up >= began for boot in node.boots)
            if self.wakes.get(node.name) == request.wake_id and not has_joined:
                self.boots[node.name] = node.boots[-1], began + self.rules(node.name).timeout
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
            is_blind = self.pool.collector.down and self.gaps[-1][0] < checked_at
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

    def check_blame(self, event):
        self.met["5: blames"] += 1
        name, began = event.machine, self.begun[event.wake_id].at
        if event.reason == Diagnosis.NEVER_READY:
            self.met["5: blames for a warm-up"] += 1
            was_unwell = self.unwell_at.get(name, -math.inf) >= began
            assert was_unwell, f"invariant 5: {name} was blamed though its check passed"
            return
        longest_gap = max((min(b, self.now) - max(a, began) for a, b in self.gaps), default=0)
        max_gap = max(15, 5 * self.policies[-1].tick)
        assert longest_gap <= max_gap, (
            f"invariant 5: {name} was blamed after {longest_gap} s of blindness"
        )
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
        unready = {n: count for n, count in self.until_ready.items() if failures[n] == count}
        assert failures == +Counter(unready | self.failures), (
            f"invariant 6: {self.failures} -> {failures}"
        )


def _within(groups, most, group, most_of_group):
    return not (len(groups) > most > 0 or groups.count(group) > most_of_group > 0)
