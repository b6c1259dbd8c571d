"""Steps that are the administrator's commands."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace

from roosterd.control.replies.orders import WindowsReply
from roosterd.control.reports.windows import window_report
from roosterd.control.requests import CapRequest, OutageRequest, StatusRequest
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.service import retirement, window_orders
from roosterd.core.model.service import Hold, Window
from roosterd.errors import RequestError
from roosterd.maintain.records import MaintenanceRecords
from roosterd.maintain.rollout import Rollout
from roosterd.maintain.turn import TurnRules
from roosterd.process import Finished
from tests.invariants.knowledge import MAINTAINED, READ_BACK, KnownWindow
from tests.invariants.site import (
    LIMITS,
    NAMES,
    SELECTIONS,
    policy,
)
from tests.invariants.steps.declaration import step
from tests.invariants.wiring import ADDRESSES, RIGHT

REASONS = ("repair", "patches")


class OrderSteps:
    @step(7, name=NAMES[:3], reason=REASONS, then_off=(True, False), deadline=(0, 0, 5, 60))
    def drain(self, name, reason, then_off, deadline):
        now = self.pool.clock.now()
        hold = Hold(reason, "admin", now, then_off=then_off, evict_at=deadline and now + deadline)
        if self.sim.command(commands.drain, name, hold).startswith("held"):
            self.checker.drain(name, reason, then_off, deadline or math.inf)

    @step(8, name=NAMES)
    def release(self, name):
        if self.sim.command(commands.release, name) != "not_stored":
            self.checker.release(name)

    @step(4, name=NAMES[:3], reason=REASONS)
    def release_one_hold(self, name, reason):
        result = self.sim.command(commands.release_hold, name, "admin", reason)
        is_free = result in ("released", "still_held") and not self.sim[name].is_held_by_hand
        if is_free and READ_BACK in self.checker.held.get(name, {}):
            self.checker.release_hold(name, READ_BACK)
        if result != "not_stored":
            self.checker.release_hold(name, reason)

    @step(2, name=tuple(ADDRESSES))
    def trust_a_device(self, name):
        if self.sim.command(commands.trust_device, name) != "not_stored":
            self.checker.barred.discard(name)

    @step(7, name=NAMES)
    def wake(self, name):
        result = self.sim.command(commands.wake, name)
        if result in ("queued", "already_waking"):
            self.checker.wake(name)

    @step(2, name=NAMES)
    def cancel_a_wake(self, name):
        wake = self.checker.wakes.get(name)  # `maintain` may queue a new one at once.
        if self.sim.command(commands.cancel_wake, name) in ("cancelled", "called_off"):
            self.checker.cancel_wake(name, wake)

    @step(4, name=NAMES[:3])
    def sleep(self, name):
        if self.sim.command(commands.sleep, name) == "stopping":
            self.checker.told_to_sleep.add(name)

    @step(2, name=NAMES)
    def check(self, name):
        if self.sim.command(commands.check, name) in ("queued", "already_waking"):
            self.checker.wake(name)

    @step(1, name=NAMES)
    def retire(self, name):
        if self.sim.command(retirement.retire, name) == "retiring":
            self.checker.cancel_wake(name, self.checker.wakes.get(name))
            self.checker.retired.add(name)

    @step(3, names=SELECTIONS, lead=(0, 150), keep_on=(True, False), no_jobs=("", "hold", "evict"))
    def a_window(self, names, lead, keep_on, no_jobs):
        start = self.pool.clock.now() + lead
        window = Window(WindowKind.WINDOW, "class", machines=frozenset(names), start=start)
        rules = {"keep_on": keep_on, "no_jobs": bool(no_jobs), "evict": no_jobs == "evict"}
        window = replace(window, end=start + 120, **rules)
        if (replaced := self.sim.command(window_orders.add, "", window)) != "not_stored":
            added, *removed = (window_report(self.sim.pool_state, w) for w in (window, *replaced))
            self.note_windows(names, WindowsReply(added, removed))

    @step(2, names=SELECTIONS, watts=(150, 250), drains=(True, False))
    def a_cap(self, names, watts, drains):
        end = self.pool.clock.now() + 200
        self.order_window(CapRequest, names, watts=watts, drain_to_cap=drains, end=end)

    @step(3, names=SELECTIONS, lead=(60, 160), evict=(True, True, False), late=(0, 0, 200))
    def an_outage(self, names, lead, evict, late):
        """The mains go at the start, unless it is cancelled, and may return late."""
        start = self.pool.clock.now() + lead
        times = {"start": start, "end": start + 60, "drain_before": 20}
        if not (outage := self.order_window(OutageRequest, names, evict=evict, **times)):
            return

        def mains_go():
            for name in names if outage in self.checker.windows else ():
                self.without_mains.add(name)
                self.crash(self.pool[name])
                self.pool[name].dead = True

        self.pool.clock.after(lead, mains_go)
        self.pool.clock.after(lead + 60 + late, self.mains_return)

    def mains_return(self):
        while self.without_mains:
            self.pool[self.without_mains.pop()].dead = False

    @step(1)
    def windows_are_cancelled(self):
        self.mains_return()
        for kind in (WindowKind.WINDOW, WindowKind.OUTAGE, WindowKind.CAP):
            if self.sim.command(window_orders.cancel, "", kind, None, "", "admin") != "not_stored":
                self.checker.windows = [w for w in self.checker.windows if w.kind is not kind]

    def order_window(self, request_type, names, **fields):
        with suppress(RequestError):
            reply = self.sim.client.ask(request_type(list(names), **fields))
            return self.note_windows(names, reply)

    def note_windows(self, names, reply):
        def known(report):
            keys = ("holds_from", "evicts_from", "powers_down_from", "start", "end")
            times = [getattr(report, key) or math.inf for key in keys]
            more = bool(report.wakes_from), report.max_watts or 0.0
            return KnownWindow(report.kind, names, *times, *more)

        removed = [(r.kind, names, r.start) for r in reply.removed]
        left = [w for w in self.checker.windows if (w.kind, w.machines, w.start) not in removed]
        self.checker.windows = [*left, known(reply.added)]
        return self.checker.windows[-1]

    @step(6, names=SELECTIONS, most=(1, 2), reboots=(True, False), fails=(False, False, True))
    def maintain(self, names, most, reboots, fails):
        if self.rollout and not self.rollout.done():
            return

        async def run(argv, _timeout):
            stage, node = argv[0], self.pool[argv[1]]
            with self.checker.keeping_breaches():
                self.checker.check_command(node)
            self.checker.in_command.add(node.name)
            try:
                await asyncio.sleep(60 if stage is Stage.RUNNING else 0)
            finally:
                self.checker.in_command.discard(node.name)
            if stage is Stage.REBOOTING:
                self.someone_reboots_a_machine(node.name)
            return Finished(int(fails), "", False)

        async def roll_out():
            with suppress(RequestError):  # The first request may meet a full disk.
                rollout = Rollout(records, lines, TurnRules(100, 150, run, 5), most, 1)
                await rollout.run(show=lambda _: None)

        stages = (Stage.RUNNING, Stage.REBOOTING) if reboots else (Stage.RUNNING,)
        machines = self.sim.client.ask(StatusRequest(names=list(names))).machines
        records = MaintenanceRecords(self.sim.client, MAINTAINED, machines)
        lines = {name: {stage: [stage, name] for stage in stages} for name in records.machines}
        self.rollout = self.sim.loop.create_task(roll_out())

    @step(1)
    def maintain_is_killed(self):
        if self.rollout:
            self.rollout.cancel()
            self.sim.loop.run_for(0)
            self.rollout = None

    @step(2, command=("pause", "resume", "resume"))
    def pause_or_resume(self, command):
        self.sim.command(getattr(commands, command))

    @step(4, limits=LIMITS)
    def a_reload(self, limits):
        self.sim.reload(policy(*limits), RIGHT)

    @step(2, names=(("n1", "n2"), ("n2", "n1")), port=(1, 2))
    def a_reload_with_another_machines_bmc(self, names, port):
        """Only its id shows that a BMC's second port is the same BMC."""
        self.checker.met["8: settings with another machine's BMC"] += 1
        address = ADDRESSES[names[1]][port if self.pool.bmcs_have_ids else 1]
        self.sim.reload(self.checker.policies[-1], RIGHT | {names[0]: address})
