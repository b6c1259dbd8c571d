"""Random histories of a small pool, its administrator and its faults. `checker` judges them."""

import asyncio
import math
import random
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache

from roosterd.control.requests import ControlCommand
from roosterd.control.window_reports import window_report
from roosterd.core.enums import MaintenanceStage as Stage
from roosterd.core.enums import Method, OnFailure, SleepMethod, WindowKind
from roosterd.core.lifecycle import commands, retirement, window_orders
from roosterd.core.model import Hold, Window
from roosterd.core.policy import MachineRules, Policy
from roosterd.core.setting_declaration import DAY
from roosterd.errors import RequestError
from roosterd.maintain.records import MaintenanceRecords
from roosterd.maintain.rollout import Rollout
from roosterd.maintain.turn import TurnRules
from roosterd.process import Finished
from roosterd.simulation.clock import EPOCH
from roosterd.simulation.pool_adapter import Delays
from tests.core.lifecycle.simulated import declared, only
from tests.invariants.checker import MAINTAINED, READ_BACK, InvariantChecker, KnownWindow
from tests.invariants.harness import CheckedPool, Harness
from tests.invariants.wiring import ADDRESSES, RIGHT

# The timers are short, so that a few dozen ticks hold quarantines, trials and power-downs.
PLAIN = MachineRules(
    timeout=70, repeat=10, max_failures=2, backoff=20, trial_after=300, sleep_after=40.0, watts=100
)
RACK = replace(
    PLAIN,
    group="rack",
    methods=(Method.WOL, Method.IPMI),
    status_method=Method.IPMI,
    sleep_method=SleepMethod.IPMI,
    power_cycle=True,
    off_on_quarantine=True,
)
MAINTENANCE = Hold("new disks", "admin", EPOCH + 100, EPOCH + 300, file="roosterd.toml")
RULES = {
    "n1": replace(RACK, max_failures=1),
    "n2": replace(RACK, methods=(Method.IPMI,), on_failure=OnFailure.ABSENT, check_after=400),
    "n3": replace(PLAIN, sleep_method=SleepMethod.HIBERNATE, max_failures=1),
    "n4": PLAIN,
}
# Each row has the window, its starts and the boots at once, and then the rack's two limits.
LIMITS = (
    (60, 1, 0, 0, 0),
    (60, 2, 2, 0, 1),
    (200, 2, 0, 1, 0),
    (30, 0, 1, 0, 0),
    (60, 0, 0, 0, 0),
)
HEALTHY = dict.fromkeys(("dead", "hung", "deaf", "stubborn"), False)
HEALTHY |= {"bmc": "ok", "link": "ok", "boot": 15, "shutdown": 15, "stop_lag": 0}
AILMENTS = (
    *[{}] * 5,
    *[{"hung": True}] * 2,
    {"dead": True},
    {"deaf": True},
    {"stubborn": True},
    {"boot": 85},
    {"shutdown": 90},
    {"bmc": "unreachable"},
    {"bmc": "refusing"},
    {"bmc": "says_on"},
    {"bmc": "says_off"},
    {"bmc": "loses_replies", "stop_lag": 35},
    {"link": "loses_requests"},
    {"link": "loses_replies"},
    {"link": "loses_everything"},
)
# Each row has the seconds that a query, a device, a startd, the collector and an update take.
DELAYS = ((0, 1, 2, 0.2, 1), (1, 4, 8, 2, 5), (0, 0, 0, 0, 0))
EVENTUALLY = 2000
LENGTH = 50

NAMES = tuple(RULES)
SELECTIONS = (("n1",), ("n1", "n3"), ("n2", "n3"), NAMES[:3])
REASONS = ("repair", "patches")
PAUSES, SPELLS = (0, 0, 3, 10, 30, 90), (20, 60, 150)
STEPS = []  # A step is in the list so often as it is likely.


def step(weight, **choices):
    """Declares a step of a history, and the values that each of its arguments may have."""

    def declare(method):
        STEPS.extend([(method.__name__, choices)] * weight)
        return method

    return declare


@cache
def policy(interval, rate, booting, rack_rate, rack_booting, with_hold=True):
    racked = {"max_unhibernate": rack_rate, "max_booting": rack_booting}
    rules = {n: replace(r, **racked) if r.group == "rack" else r for n, r in RULES.items()}
    return Policy(
        calendar=declared(MAINTENANCE, "n4") if with_hold else (),
        tick=10,
        negotiation_interval=30,
        interval=interval,
        max_unhibernate=rate,
        max_booting=booting,
        breaker_failures=3,
        breaker_probe=40,
        unused_after=60,
        futile_retry=60,
        settle=40,
        min_awake=30,
        sleep_timeout=50,
        rules=rules,
    )


class History:
    def __init__(self, delays, limits, faults, jobs, bmcs_have_ids=True):
        pool = self.pool = CheckedPool(negotiator_interval=20)
        pool.bmcs_have_ids = bmcs_have_ids
        self.answers_take(delays)
        for name, fault in zip(RULES, faults, strict=True):
            slots = {"cpus": 2, "static": True} if name == "n1" else {}
            pool.add(name, attrs={"Release": "0"}, **slots, **HEALTHY | fault)
        pool["n1"].gate_delay = pool["n2"].gate_delay = 30
        self.nodes = list(pool.nodes.values())  # No namesake is among these.
        self.rollout = self.clone = None
        self.without_mains, self.has_lost_database = set(), False
        pool["n4"].hibernate_after, pool["n4"].loses_ad = 50, True
        pool.collector.started -= 1000
        self.checker = InvariantChecker(pool, policy(*limits))
        self.sim = Harness(pool, policy(*limits), self.checker)
        self.releases = dict.fromkeys(RULES, 0)
        pool.submit(jobs, 60)
        self.sim.run(0)

    def close(self):
        self.maintain_is_killed()
        self.sim.close()

    def then(self, wait):
        self.checker.set_visible(not self.pool.collector.down)
        self.sim.run(wait)
        self.checker.check_no_job_was_lost()
        if self.rollout and self.rollout.done():
            self.rollout.result()

    def comes_true(self, condition):
        with suppress(TimeoutError):
            self.sim.run_until(condition, EVENTUALLY)
        self.checker.check_no_job_was_lost()
        return condition()

    def end_outages(self, chosen):
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.pool.silent_schedds.clear()
        self.pool.remove_idle_jobs()
        for node in self.nodes:
            node.link, node.has_owner = "ok", False
        self.checker.set_visible(True)
        self.the_namesake_goes()
        self.maintain_is_killed()
        for name in sorted(self.checker.in_maintenance):
            self.release_one_hold(name, MAINTAINED)
        self.windows_are_cancelled()
        self.sim.reload(chosen, RIGHT)
        self.sim.command(commands.resume)
        self.then(0)

    def trust_the_barred(self):
        for name in sorted(self.checker.barred):
            self.trust_a_device(name)

    def job_for(self, requirements):
        user = f"u{len(self.pool.autoclusters)}"
        return self.pool.submit(1, 25, requirements=requirements, user=user)[0]

    # These steps change the pool.

    @step(3, wait=SPELLS)
    def time_passes(self, wait):
        self.then(wait)

    @step(8, count=(1, 4), length=(25, 25, 200))
    def jobs_arrive(self, count, length):
        self.pool.submit(count, length)

    @step(4)
    def jobs_are_removed(self):
        self.pool.remove_idle_jobs()

    @step(10, name=NAMES, fault=AILMENTS)
    def a_machine_breaks_or_is_mended(self, name, fault):
        vars(self.pool[name]).update(HEALTHY | fault)
        self.pool[name].dead |= name in self.without_mains

    @step(3, name=NAMES[:3])
    def a_machines_ad_changes(self, name):
        """Nobody could know of a change on a machine that is on its way down, or about to be."""
        machine, node = self.sim.pool_state.machines.get(name), self.pool[name]
        if node.up and not node.drained and not (machine and machine.is_going_down):
            self.releases[name] += 1
            self.pool.reconfigure(self.pool[name], Release=self.releases[name])
            self.pool.collector.catch_up()

    @step(3, name=NAMES)
    def someone_presses_a_power_button(self, name):
        if (node := self.pool[name]).power:
            self.crash(node)
        else:
            self.pool.power_on(node)

    @step(3, name=NAMES)
    def someone_reboots_a_machine(self, name):
        self.crash(self.pool[name])
        self.pool.power_on(self.pool[name])

    def crash(self, node):
        self.checker.note_restored()
        if node.name in self.checker.namesake_since:
            self.the_namesake_goes()
        if node.power:
            self.checker.known_asleep.pop(node.name, None)
        self.pool.evict(node, "crash")
        self.pool.cut(node)

    @step(5, name=NAMES[:3], comes=(True, True, False))
    def an_owner_comes_or_goes(self, name, comes):
        """The collector hears of it only with the node's next update."""
        if (node := self.pool[name]).up and node.has_owner != comes:
            node.has_owner, self.checker.owner_since[name] = comes, self.checker.now

    @step(2, name=NAMES[:3])
    def a_namesake_appears(self, name):
        """Nothing could tell the clone from a machine that roosterd has not seen up."""
        machine, node = self.sim.pool_state.machines.get(name), self.pool[name]
        if node.up and name in self.checker.up and not (self.clone or machine.is_going_down):
            self.clone = self.pool.add_namesake(node)
            self.pool.collector.catch_up()
            self.checker.namesake_since[name] = self.checker.now
            self.checker.had_namesake.add(name)
            self.checker.met["8: namesakes"] += 1

    @step(2)
    def the_namesake_goes(self):
        if self.clone:
            self.pool.remove_namesake(self.clone)
            self.clone = None
            self.checker.namesake_since.clear()

    # These steps are the administrator's commands.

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
            self.note_windows(names, {"added": added, "removed": removed})

    @step(2, names=SELECTIONS, watts=(150, 250), drains=(True, False))
    def a_cap(self, names, watts, drains):
        end = self.pool.clock.now() + 200
        self.order_window(ControlCommand.CAP, names, watts=watts, drains=drains, end=end)

    @step(3, names=SELECTIONS, lead=(60, 160), evict=(True, True, False), late=(0, 0, 200))
    def an_outage(self, names, lead, evict, late):
        """The mains go at the start, unless it is cancelled, and may return late."""
        start = self.pool.clock.now() + lead
        times = {"start": start, "end": start + 60, "drain_before": 20}
        if not (outage := self.order_window(ControlCommand.OUTAGE, names, evict=evict, **times)):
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

    def order_window(self, command, names, **fields):
        with suppress(RequestError):
            reply = self.sim.client.window(command, {"hosts": list(names), **fields})
            return self.note_windows(names, reply)

    def note_windows(self, names, reply):
        def known(report):
            keys = ("holds_from", "evicts_from", "powers_down_from", "start", "end")
            times = [report[key] or math.inf for key in keys]
            more = bool(report["wakes_from"]), report["max_watts"] or 0.0
            return KnownWindow(report["kind"], names, *times, *more)

        removed = [(r["kind"], names, r["start"]) for r in reply["removed"]]
        left = [w for w in self.checker.windows if (w.kind, w.machines, w.start) not in removed]
        self.checker.windows = [*left, known(reply["added"])]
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
        records = MaintenanceRecords(self.sim.client, MAINTAINED, self.sim.client.status_of(names))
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

    # These steps are faults.

    @step(2, delays=DELAYS)
    def answers_take(self, delays):
        self.pool.query_time, self.pool.delays = delays[0], Delays(*delays[1:4])
        self.pool.collector.lag = delays[4]

    @step(4, before_acting=(True, False), down=(0, 10, 30, 90))
    def roosterd_is_killed(self, before_acting, down):
        self.sim.kill(losing_requests_for=10 if before_acting else 0)
        self.sim.run(down)
        self.sim.restart()
        self.checker.check_remembered(self.sim.pool_state.machines)

    @step(2)
    def the_standby_takes_over(self):
        if not (self.pool.collector.down or self.sim.bad_commits or self.clone):
            self.sim.hand_over()
            self.checker.met["6: take-overs"] += 1
            self.checker.check_remembered(self.sim.pool_state.machines)

    @step(1)
    def the_database_is_lost(self):
        self.the_namesake_goes()
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.sim.restart(lose_database=True)
        self.checker.lose_database()
        self.has_lost_database = True
        self.then(self.pool.query_time)  # The first query reads the marks back.

    @step(2, after=range(4), count=(1, 2, 20))
    def commits_fail(self, after, count):
        self.sim.bad_commits = [False] * after + [True] * count

    @step(2, spell=SPELLS, lasts=(True, False, False))
    def the_collector_is_silent(self, spell, lasts):
        self.pool.collector.down = True
        self.then(spell)
        self.pool.collector.down = lasts

    @step(4, down=(0, 0, 90), keeps_offline_ads=(True, False))
    def the_collector_restarts(self, down, keeps_offline_ads):
        self.pool.collector.down = True
        self.then(down)
        self.pool.collector.down = False
        self.pool.restart_collector(keeps_offline_ads)
        self.checker.collector_restarts.append(self.checker.now)

    @step(2, names=SELECTIONS[:2])
    def the_collector_restarts_as_maintain_waits(self, names):
        """Chance alone seldom has a long job beside a short one at just this moment."""
        if self.pool["n1"].takes_jobs:
            for length in (200, 30):
                self.pool.submit(1, length, requirements=only("n1"), user=f"u{length}")
            self.pool.negotiate()
            self.maintain(names, most=1, reboots=True, fails=False)
            self.then(25)
            self.the_collector_restarts(down=0, keeps_offline_ads=True)

    @step(2, silent=(True, False, False))
    def the_schedd_falls_silent_or_answers(self, silent):
        self.pool.silent_schedds = {"submit"} if silent else set()

    @step(1, seconds=(3600, -3600, 45, -45))
    def the_clock_steps(self, seconds):
        self.checker.note_clock_step()
        self.pool.clock.start += seconds

    @step(1)
    def the_clock_is_days_ahead_for_a_while(self):
        now = self.pool.clock.now()
        windows = [w for w in self.checker.windows if w not in self.checker.ended]
        outages = [w for w in windows if w.kind is WindowKind.OUTAGE]
        for seconds in (3 * DAY, -3 * DAY):
            self.the_clock_steps(seconds)
            self.then(15)
        kept = {window.end for window in self.sim.pool_state.global_state.windows}
        for outage in outages:
            if outage.end > now + 30:
                self.checker.met["6: outages that outlast a wrong clock"] += 1
                assert outage.end in kept, "invariant 6: an outage was lost"

    # These steps say what must come about once the outages are over. Broken machines stay broken.

    @step(1)
    def a_job_gets_its_sleeper(self):
        self.end_outages(self.checker.policies[-1])
        sleepers = list(filter(self.checker.is_healthy_sleeper, self.nodes))
        if not sleepers:
            return
        dead = [n for n in self.nodes if (n.dead or n.hung) and not n.up]
        job = self.job_for(only(*(node.name for node in (*dead, sleepers[-1]))))
        self.checker.met["4: jobs for one healthy sleeper among dead ones"] += bool(dead)
        name = sleepers[-1].name
        ran = self.comes_true(lambda: job.started is not None or name in self.checker.barred)
        assert ran, f"invariant 4: {name} never ran the job"

    @step(4)
    def drained_machines_go_off(self):
        owed = [self.pool[name] for name, reasons in self.checker.owed_off.items() if reasons]
        if not owed:
            return
        self.end_outages(self.checker.policies[-1])
        for node in owed:
            self.mend(node)

        def are_off():
            self.trust_the_barred()
            return not any(self.checker.owed_off.get(node.name) and node.power for node in owed)

        self.checker.met["7: machines that must go off"] += 1
        assert self.comes_true(are_off), f"invariant 7: {self.checker.owed_off} stay on"

    @step(1)
    def every_mark_is_undone(self):
        self.end_outages(policy(*LIMITS[0], with_hold=False))
        self.checker.met["6: marks, gates and drains to undo"] += bool(self.checker.traces())
        self.sim.command(commands.pause)
        for _ in range(10):  # A wake under way may yet fail, and be marked.
            self.sim.run(10)
            for name in RULES:
                self.release(name)
            self.sim.run(10)
            if not self.checker.traces():
                self.sim.command(commands.resume)
                return
            self.sim.run(30)
        raise AssertionError(f"invariant 6: {self.checker.traces()} stay marked")

    def mend(self, node):
        hangs = node.power and not node.up and node.boots[-1].up is None
        vars(node).update(HEALTHY)
        if hangs:
            self.someone_reboots_a_machine(node.name)

    def the_faults_stop(self):
        """Ends every history. The administrator acts only on what they did, or were told of."""
        checker = self.checker
        self.end_outages(policy(*LIMITS[-1], with_hold=False))
        for node in self.nodes:
            self.mend(node)

        def are_back():
            self.trust_the_barred()
            checker.note_restored()
            return not checker.owed_on

        assert self.comes_true(are_back), f"invariant 9: {checker.owed_on} stay off"
        if checker.retired or self.has_lost_database:
            self.then(60)  # A machine that roosterd has forgotten may yet go off.
        for node in self.nodes:
            is_booting = node.power and node.boots[-1].up is None
            if not (node.up or is_booting or checker.is_known_sleeper(node)):
                self.someone_reboots_a_machine(node.name)

        self.drained_machines_go_off()
        jobs = {n: self.job_for(f"{only(n)} && Release == {r}") for n, r in self.releases.items()}

        def all_have_served():
            self.trust_the_barred()
            for name in sorted(checker.may_be_held):
                if name in self.sim.pool_state.machines and self.sim[name].holds:
                    self.release(name)
            for name, reasons in list(checker.held.items()):
                for reason in list(reasons):
                    self.release_one_hold(name, reason)
            return all(job.started is not None for job in jobs.values())

        checker.met["7: machines that were out of use"] += len(checker.traces())
        served = self.comes_true(all_have_served)
        unused = [name for name, job in jobs.items() if job.started is None]
        assert served, f"invariant 7: {unused} never served a job again"


def random_history(seed):
    """Returns the arguments of a History, and its steps, each with the pause after it."""
    choose = random.Random(seed).choice
    faults = [choose(AILMENTS) for _ in RULES]
    setup = (choose(DELAYS), choose(LIMITS), faults, choose((4, 2, 0)), choose((True, True, False)))
    steps, last = [], None
    for name, choices in (choose(STEPS) for _ in range(LENGTH)):
        arguments = {key: choose(values) for key, values in choices.items()}
        # Steps collide most when they are about the same machine.
        if last in choices.get("name", ()) and choose((True, False)):
            arguments["name"] = last
        last = arguments.get("name", last)
        steps.append((name, arguments, choose(PAUSES)))
    return setup, steps


def play(setup, steps):
    """Raises at the first broken invariant. Returns how often each was put to the test."""
    with closing(History(*setup)) as history:
        for name, arguments, pause in steps:
            getattr(history, name)(**arguments)
            history.then(pause)
        history.the_faults_stop()
        history.checker.met["seconds"] = round(history.checker.now)
        return history.checker.met


def breach(setup, steps):
    try:
        play(setup, steps)
    except AssertionError as error:
        return str(error)
    return ""


def shortest(setup, steps):
    """Leaves out every step without which the history still breaks the same invariant."""
    invariant = breach(setup, steps).partition(":")[0]
    for position in reversed(range(len(steps))):
        without = steps[:position] + steps[position + 1 :]
        if breach(setup, without).partition(":")[0] == invariant:
            steps = without
    return steps
