"""Writes the two samples of this version: `python -m tests.store.write_samples FOLDER`.

Each story runs the real engine on a small simulated pool, and is stopped at the commit that
reaches its goal. All stories end at the same moment, and one Store then writes all their records.
"""

import json
import sqlite3
import sys
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

from roosterd.core import commands
from roosterd.core.census import Portrait
from roosterd.core.model import Hold, Nic, Outcome
from roosterd.core.policy import Planning, Policy
from roosterd.core.terms import Diagnosis, EventKind, Gate, Method, SleepMethod, State
from roosterd.simulation.driver import Simulation
from roosterd.simulation.pool import SimulatedPool
from roosterd.store.database import FILE_NAME, Override, Store
from tests.core.farm import BMC_ONLY, POWER_DOWN, WITH_BMC, only, policy

END = 1_750_000_000.0
AD = (
    '[ Machine = "asleep"; Name = "slot1@asleep"; MyType = "Machine"; Cpus = 8; Memory = 16384; '
    'HardwareAddress = "02:00:00:00:00:01"; Requirements = START; Start = true ]'
)


class Reached(Exception):
    """The story has committed the state that it was written for."""


class Story:
    def __init__(self, name, start, number, last_wake_id):
        self.name, self._number, self._last_wake_id = name, number, last_wake_id
        self.pool = SimulatedPool(negotiator_interval=10, start=start)
        self.pool.collector.started -= 86400

    def add(self, name, **traits):
        mac = f"02:00:00:00:{len(self.pool.nodes):02x}:{self._number:02x}"
        return self.pool.add(name, **{"boot": 30, "nic": Nic(mac, "127.255.255.255")} | traits)[0]

    def begin(self, traits=None, own=None, **settings):
        self.node = self.add(self.name, **traits or {})
        self.sim = Simulation(self.pool, policy(self.pool, own, watts=200, **settings))
        self.sim.engine.clock.boot = "5d1c7e0a-3b52-4f0e-9a41-6c2f8d7b1e90"
        with self.sim.engine.deciding() as ledger:
            ledger.update_farm(last_wake_id=self._last_wake_id)
        self.sim.tick()

    def submit(self, count=1, seconds=86400, **job):
        return self.pool.submit(count, seconds, requirements=only(self.name), **job)

    def order(self, command):
        self.sim.command(command, self.name)

    def drain(self, **hold):
        note = 'the fan\'s "rattle" in the café'
        self.sim.command(commands.drain, self.name, Hold(note, "alice", self.now, **hold))

    @property
    def now(self):
        return self.pool.clock.now()

    def until(self, goal):
        self.sim.run_until(lambda: goal(self.sim[self.name]))

    def end_when(self, goal):
        store = self.sim.engine.store
        commit = store.commit

        def commit_and_check(ledger, meta):
            commit(ledger, meta)
            if goal(ledger.machines[self.name]):
                raise Reached

        if not goal(self.sim[self.name]):
            store.commit = commit_and_check
            with suppress(Reached):
                self.sim.run(3600)
                raise TimeoutError(self.sim[self.name])


def state_is(state):
    return lambda machine: machine.state is state


def at_rest(traits=None, **settings):
    return lambda story: story.begin(traits, **settings)


def wanted(goal, traits=None, **settings):
    def tell(story):
        story.begin(traits, **settings)
        story.submit()
        story.end_when(goal)

    return tell


def wake_has(**values):
    return lambda m: m.wake and all(getattr(m.wake, k) == v for k, v in values.items())


def stop_has(**values):
    return lambda m: m.stop and all(getattr(m.stop, k) == v for k, v in values.items())


def by(method):
    return {"methods": (method,), "reporter": method}


def idle(story):
    story.begin(**by(Method.REDFISH))
    story.submit(seconds=20)
    story.until(lambda m: m.jobs_running)
    story.end_when(lambda m: not m.jobs_running)


def arrived(story):
    """A machine that resumes from a suspend keeps its startd and its count of job starts."""
    story.begin(**by(Method.MQTT))
    node, startd, join = story.node, story.node.startd, story.pool._join

    def resume(node):
        join(node)
        node.startd, node.job_starts = startd, 7

    story.pool._join, story.pool.negotiator.allows, node.boot = resume, lambda _: False, 50
    story.submit()
    story.end_when(lambda m: m.arrival)


def vanished(story):
    gone = story.add("forgotten", up=True)
    story.begin({"up": True})
    story.pool.shut_down(gone)
    story.pool.shut_down(story.node)
    story.until(state_is(State.MISSING))
    story.sim.command(commands.forget, "forgotten")


def hidden(story):
    story.add("hidden-rival", up=True, cpus=4)
    story.pool.negotiator.prefers_sleepers = True
    story.begin()
    story.pool.submit()
    story.end_when(lambda m: m.hidden_until and m.marked)


def queued_shadowing(story):
    story.add("shadowed", up=True, cpus=4)
    story.pool.negotiator.prefers_sleepers, story.pool.collector.takes_marks = True, False
    story.begin({"attrs": {"MachineLastMatchTime": str(int(story.now))}}, max_powered=1)
    story.pool.submit()
    story.end_when(state_is(State.QUEUED))


def queued_demand(story):
    story.begin({"cpus": 4}, dry_run=True)
    story.submit()
    story.until(state_is(State.QUEUED))
    story.pool.remove_idle_jobs()
    story.until(state_is(State.ASLEEP))
    story.submit(3)
    story.submit(user="bob", schedd="other")
    story.end_when(state_is(State.QUEUED))


def queued_missing(story):
    story.begin({"up": True})
    story.pool.shut_down(story.node)
    story.until(state_is(State.MISSING))
    story.order(commands.wake)


def queued_backoff(story):
    story.begin({"dead": True})
    story.submit()
    story.until(state_is(State.BACKOFF))
    story.order(commands.wake)


def queued_trial(story):
    story.begin({"dead": True}, max_failures=1, trial_after=60)
    story.submit()
    story.until(state_is(State.QUARANTINED))
    story.sim.command(commands.pause)
    story.end_when(state_is(State.QUEUED))


def waking_unseen(story):
    story.begin({"boot": 100})
    story.submit()
    story.until(state_is(State.WAKING))
    story.pool.restart_collector()
    story.end_when(wake_has(unseen=True))


def device_error(story):
    fault = Outcome(diagnosis=Diagnosis.DEVICE_ERROR, detail="the command exited with 1")
    story.pool.perform = lambda *_: fault
    wanted(state_is(State.BACKOFF), methods=(Method.COMMAND,))(story)


def held(goal, traits=None, gate=None, error=""):
    """`gate` is what the machine's ad keeps saying, and `error` is its answer to every errand."""

    def tell(story):
        story.begin(traits)
        if gate:
            story.pool.collector.sightings()
            story.pool.run_errand = lambda *_: error
            seen = story.pool.collector._sightings
            seen[story.name] = seen[story.name]._replace(gate=gate)
        story.drain()
        story.end_when(goal)

    return tell


def draining(story):
    story.begin({"up": True}, **POWER_DOWN)
    story.submit()
    story.until(lambda m: m.jobs_running)
    story.drain(then_off=True, evict_at=story.now + 7200)
    story.end_when(lambda m: m.gate is Gate.CLOSED)


def drained(story):
    story.begin({"up": True}, **POWER_DOWN)
    story.submit()
    story.until(lambda m: m.jobs_running)
    story.drain(then_off=True, evict_at=story.now + 20)
    story.end_when(stop_has(ordered=True))


def declared(story):
    hold = Hold("new disks", "configuration", END - 3600, END + 86400, "/etc/roosterd/holds.toml")
    story.begin(holds=(hold,))
    story.end_when(lambda m: m.marked)


def released(error):
    def tell(story):
        story.begin({"up": True, "gate": False})
        story.drain()
        story.until(lambda m: m.gate_failure)
        story.node.gate = True
        story.pool.collector.hear(story.node)
        story.until(lambda m: not m.gate_failure)
        story.pool.run_errand = lambda *_: error
        story.order(commands.release)
        story.end_when(lambda m: bool(m.gate_failure) == bool(error))

    return tell


def stop_waiting(story):
    story.begin({"up": True}, **POWER_DOWN)
    story.order(commands.sleep)


def stopping(goal, traits=None, error="", **settings):
    def tell(story):
        story.begin({"up": True} | (traits or {}), **POWER_DOWN | settings)
        if error:
            story.pool.run_errand = lambda *_: error
        story.end_when(goal)

    return tell


def queued(traits=None, **settings):
    def tell(story):
        story.begin(traits, dry_run=True, **settings)
        story.end_when(state_is(State.QUEUED))

    return tell


def whole_pool(story):
    """This story gives the sample its pause, stagger windows, strikes and breaker results."""
    pool = story.pool
    story.add("pool-off", up=True)
    story.add("pool-dead", dead=True)
    story.add("pool-slow", boot=100)
    story.add("pool-unused")
    own = {"pool-off": {"sleep_after": 60, "sleep_method": SleepMethod.IPMI, **BMC_ONLY}}
    story.begin(own=own, min_awake=60, unused_after=60, group="rack")
    sim = story.sim
    pool.clock.step(-40)
    sim.run(35)
    sim.command(commands.pause)
    sim.command(commands.resume)
    with sim.engine.deciding() as ledger:
        change = {"key": "wake.timeout", "old": "15m", "new": "20m", "needs_restart": False}
        ledger.record(EventKind.CONFIGURED, None, "set", None, by="bob", **change)
    sim.run_until(lambda: sim["pool-off"].state is State.ASLEEP)
    pool.negotiator.allows = lambda _: False
    pool.submit(2, user="carol", requirements=only(story.name, "pool-unused"))
    pool.submit(requirements=only("pool-dead"))
    sim.run_until(lambda: sim.seen(EventKind.FUTILE) and sim.seen(EventKind.FAILED))
    sim.command(commands.wake, "pool-slow")
    sim.run(10)
    pool.restart_collector()
    sim.run(5)
    sim.command(commands.pause, "", "dave (as root)")


def breaker(closes):
    def tell(story):
        other = story.add(f"{story.name}-too", dead=True)
        story.begin({"dead": True}, breaker_failures=2, max_failures=1)
        story.pool.submit(2, 86400)
        story.sim.run_until(lambda: story.sim.seen(EventKind.BREAKER_OPENED))
        if closes:
            story.node.dead = other.dead = False
            story.sim.run_until(lambda: story.sim.seen(EventKind.BREAKER_CLOSED))

    return tell


UP, DEAD, HUNG = {"up": True}, {"dead": True}, {"hung": True}
STUBBORN, HIBERNATES = {"stubborn": True}, {"sleep_method": SleepMethod.HIBERNATE}
RESTS, ANY = state_is(State.BACKOFF), Planning(unhibernate="Offline")
ALL_METHODS = {"methods": tuple(Method), "reporter": Method.IPMI}
POOL = {
    "asleep": at_rest({"nic": Nic("02:00:00:00:00:01", "127.255.255.255", 7)}),
    "no-mac": at_rest({"nic": Nic()}),
    "busy": wanted(lambda m: m.jobs_running),
    "joined": wanted(state_is(State.UP), **BMC_ONLY),
    "idle": idle,
    "arrived": arrived,
    "vanished": vanished,
    "hidden": hidden,
    "queued-demand": queued_demand,
    "queued-shadowing": queued_shadowing,
    "queued-spare": queued(spares=1),
    "queued-unhibernate": queued(planning=ANY),
    "queued-missing": queued_missing,
    "queued-backoff": queued_backoff,
    "queued-trial": queued_trial,
    "waking-trial": wanted(wake_has(cause="trial"), DEAD, max_failures=1, trial_after=60),
    "waking-unsent": wanted(wake_has(attempt=1), **ALL_METHODS),
    "waking-escalated": wanted(wake_has(methods=("ipmi",)), {"deaf": True}, **WITH_BMC),
    "waking-errors": wanted(wake_has(errors=2), {"bmc": "unreachable"}, **BMC_ONLY),
    "waking-cycled": wanted(wake_has(cycled=True, power="on"), HUNG, power_cycle=True, **BMC_ONLY),
    "waking-overdue": wanted(wake_has(overdue=True), DEAD, **BMC_ONLY),
    "waking-unseen": waking_unseen,
    "backoff-unreachable": wanted(RESTS, {"bmc": "unreachable"}, **BMC_ONLY),
    "backoff-refused": wanted(RESTS, {"bmc": "refusing"}, **BMC_ONLY),
    "backoff-error": device_error,
    "backoff-off": wanted(RESTS, DEAD, **BMC_ONLY),
    "backoff-hung": wanted(RESTS, HUNG, **BMC_ONLY),
    "quarantined": wanted(state_is(State.QUARANTINED), DEAD, max_failures=2),
    "held-asleep": held(lambda m: m.marked),
    "held-declared": declared,
    "held-found": at_rest(UP | {"hold_note": "erin: bad memory"}),
    "held-draining": draining,
    "held-drained": drained,
    "gate-booting": wanted(
        lambda m: m.gate is Gate.BOOTING, {"gate_delay": 60}, methods=(Method.COMMAND,)
    ),
    "gate-closing": held(lambda m: m.gated, UP),
    "gate-absent": held(lambda m: m.gate_failure, UP | {"gate": False}),
    "gate-refused": held(lambda m: m.gate_failure, UP, Gate.OPEN, "permission denied"),
    "gate-not-closing": held(lambda m: m.gate_failure, UP, Gate.OPEN),
    "gate-bypassed": held(lambda m: m.gate_failure, UP, Gate.BYPASSED),
    "gate-opening": released(""),
    "gate-not-opening": released("permission denied"),
    "stop-waiting": stop_waiting,
    "stop-fencing": stopping(stop_has(fenced=False)),
    "stop-fenced": stopping(stop_has(fenced=True)),
    "stop-ordered": stopping(stop_has(ordered=True)),
    "stop-hibernate-asked": stopping(stop_has(ordered=True), **HIBERNATES),
    "stop-hibernate-fenced": stopping(stop_has(fenced=True), **HIBERNATES),
    "stop-undoing": stopping(stop_has(undoing=True), STUBBORN),
    "stop-fence-failed": stopping(stop_has(undoing=True), error="permission denied"),
    "stop-done": stopping(lambda m: m.restore_ad),
    "breaker-closed": breaker(closes=True),
    "pool": whole_pool,
}
BREAKER = {"tripped": breaker(closes=False)}


def told(name, tell, number, last_wake_id):
    """The first run only measures how long the story takes."""
    start = END
    for _ in range(2):
        story = Story(name, start, number, last_wake_id)
        tell(story)
        start -= story.now - END
    return story.sim.engine.store


def write(stories, store):
    ledger, meta = store.load(Policy()), {}
    for number, (name, tell) in enumerate(stories.items(), 1):
        source = told(name, tell, number, ledger.farm.last_wake_id)
        part = source.load(Policy())
        ledger.farm, meta = part.farm, {"clock": source.meta("clock")}
        for machine in part.machines.values():
            ledger.put(machine)
        ledger.events += [event for _, event in source.events(None, 0, 0, 1000)]
        for key, value in source.tallies().items():
            ledger.tallies[key] += value
    ledger.events.sort(key=lambda event: event.at)
    store.commit(ledger, meta)
    if stories is POOL:
        store.keep_portraits(
            {"asleep": Portrait("9f2c41d07ab35e68", zlib.compress(json.dumps([AD]).encode()))}
        )
        store.set_override("wake.timeout", Override("20m", "bob", END - 300))
        store.set_override("rooster.max_unhibernate", Override("5", "dave (as root)", END - 60.5))


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        yield "-- A release wrote this database. Never edit it: a new release adds its own."
        for name in ("journal_mode", "application_id", "user_version"):
            yield f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
        yield from db.iterdump()


def main(folder):
    folder.mkdir(parents=True)
    for name, stories in (("pool", POOL), ("breaker", BREAKER)):
        with tempfile.TemporaryDirectory() as state_dir:
            with closing(Store(Path(state_dir))) as store:
                write(stories, store)
            text = "".join(f"{line}\n" for line in dump(Path(state_dir, FILE_NAME)))
        (folder / f"{name}.sql").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
