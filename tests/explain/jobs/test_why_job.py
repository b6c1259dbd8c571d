"""`why JOB` on the state of a running daemon."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import htcondor2  # noqa: F401 (The import makes unscoped names reach the other ad.)
import pytest

from roosterd.condor.call_records import Unread
from roosterd.core.analysis.match_analysis import analyze_match
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds, CollectorView, MachineStatus
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import PowerDownStage
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Machine, Nic
from roosterd.core.model.service import PowerDown
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.snapshot import RunningJob, Snapshot
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.why_job import why_job
from roosterd.settings import load
from roosterd.state import image
from roosterd.state.session import Session
from roosterd.state.sources import Source
from roosterd.store.database import Override, Store

pytestmark = pytest.mark.slow

JOB = Ad.parse('[User = "bob"; JobStatus = 1; RequestCpus = 1; Requirements = true]')
CLASS = JobClass("key", "ap", JOB, 1)
NIC = Nic("02:00:00:00:00:01")
LIVE, OFFLINE = MachineStatus(live=True), MachineStatus(offline=True, nic=NIC)


def slot_text(name):
    return f"""[Name = "slot1@{name}"; Machine = "{name}"; State = "Unclaimed"; Cpus = 1;
        Memory = 1024; Disk = 1024; Start = true; Requirements = START; Offline = {name != "up"};
        Unhibernate = MY.MachineLastMatchTime =!= undefined]"""


class OneJobPool:
    """This pool has one idle job and one-core machines, and plans with the real planner."""

    def __init__(self, statuses, memory, running):
        self.statuses, self.memory, self.running = statuses, memory, running

    def machines(self, cached_ads):
        texts = {name: slot_text(name) for name in self.statuses}
        texts |= {name: packed.decode() for name, packed in cached_ads.items()}
        return {name: [Slot(Ad.parse(text))] for name, text in texts.items()}

    async def call(self, method, *args, **kwargs):
        return await getattr(self, method.__name__)(*args, **kwargs)

    async def schedd_names(self):
        return ["ap"]

    async def find_job(self, *_):
        return {"ap": (JOB, Counter([1]))}, {}

    async def idle_job_count(self):
        return 1

    async def explain_preemption(self, _job):
        return None

    async def begin_query(self, _keep):
        return CollectorView(time.time(), self.statuses)

    async def finish_query(self):
        return Unread({}, ())

    async def match_job(self, _schedd, _job, _planner_input, cached_ads):
        return CLASS.key, analyze_match(CLASS, self.machines(cached_ads))

    async def plan(self, planner_input, cached_ads):
        planner = Planner()
        planner.memory = self.memory
        snapshot = Snapshot(self.machines(cached_ads), [CLASS], self.running)
        if self.running:
            busy = Slot(Ad.parse(slot_text("up").replace("Unclaimed", "Claimed")))
            job = RunningJob("up", busy.name, "bob", busy.free, time.time())
            snapshot = replace(
                snapshot, machines={**snapshot.machines, "up": [busy]}, running_jobs=[job]
            )
        return planner.plan(snapshot, planner_input)


class FakeDaemon:
    """This daemon has the real engine, and its image passes through JSON."""

    def __init__(self, home, store):
        self.home, self.store, self.path = home, store, home / "roosterd.toml"
        self.path.write_text('state_dir = "state"\n')
        self.memory, self.dry_run, self.machines = PlannerMemory(), False, []
        self.most_ad_bytes = None

    def add(self, name, state, **fields):
        self.machines.append(Machine(name, state, time.time() - 60, **fields))

    async def why(self, statuses, running=None):
        config = load.load(self.path, self.store.override_values())
        engine = Engine(self.store, config.policy_for(self.dry_run), SystemClock())
        with engine.deciding() as pool:
            for machine in self.machines:
                pool.put(machine)

        taken = replace(image.take(engine, self.most_ad_bytes), memory=self.memory)
        taken = replace(taken, dry_run_remedy="End it so." if self.dry_run else "")
        sent = image.from_lines(image.to_lines(taken))
        copy = image.engine_of(sent, config.policy_for(self.dry_run))
        pool = OneJobPool(statuses, sent.memory, running or {})
        with closing(copy.store):
            session = Session(config, copy, pool, Source(sent, running=True), [])
            return (await why_job(session, JobId("ap", 1, 0)))[1]


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    with closing(Store(None)) as store:
        yield FakeDaemon(tmp_path, store)


@pytest.mark.parametrize(
    ("stage", "reason", "machine"),
    [(PowerDownStage.WAITING, "room", "up"), (PowerDownStage.DRAINING, "queued", "sleeper")],
)
async def test_a_machine_that_is_being_powered_down_has_no_room(fake, stage, reason, machine):
    fake.add("up", State.UP, power_down=PowerDown("idle", stage, time.time() + 60))
    answer = await fake.why({"up": LIVE, "sleeper": OFFLINE})
    assert (answer.reason, answer.facts["machines"]) == (reason, [machine])


async def test_run_times_that_only_the_daemon_has_learned_count(fake):
    running = {CLASS.runtime_key: 4}
    assert (await fake.why({"sleeper": OFFLINE, "up": LIVE}, running)).reason == "queued"

    for ago, idle in ((20, 21), (10, 11), (1, 1)):
        snapshot = Snapshot({}, [replace(CLASS, count=idle)], running)
        fake.memory.run_times.observe(snapshot, time.time() - ago)
    answer = await fake.why({"sleeper": OFFLINE, "up": LIVE}, running)
    assert answer.reason == "draining"
    assert answer.facts["run_time"] < 60


async def test_every_machine_that_only_the_daemon_has_ads_for_counts(fake):
    names = [f"n{number:03}" for number in range(450)]
    for name in names:
        fake.add(name, State.MISSING)
    fake.store.save_cached_ads({name: CachedAds("1", slot_text(name).encode()) for name in names})
    answer = await fake.why({})
    assert (answer.reason, answer.facts["machines"]) == ("missing", names)


async def test_the_daemons_overrides_and_its_dry_run_count(fake):
    fake.store.set_override("rooster.interval", Override("-1", "admin", 0))
    assert (await fake.why({"sleeper": OFFLINE})).facts["limit"] == "disabled"
    fake.dry_run = True
    answer = await fake.why({"sleeper": OFFLINE})
    assert (answer.facts["limit"], answer.remedy) == ("dry_run", "End it so.")


async def test_a_job_is_not_blamed_while_a_machine_that_is_off_cannot_be_judged(fake, monkeypatch):
    wide = replace(CLASS, ad=JOB.replace({"requirements": "TARGET.Cpus > 1"}))
    monkeypatch.setitem(globals(), "CLASS", wide)
    statuses = {"sleeper": OFFLINE._replace(version="1")}
    blamed = await fake.why(statuses)
    assert (blamed.reason, blamed.remedy.startswith("Change that clause")) == ("no_fit", True)

    fake.add("large", State.MISSING)
    fake.store.save_cached_ads({"large": CachedAds("1", slot_text("large").encode())})
    fake.most_ad_bytes = 0
    answer = await fake.why(statuses)
    assert answer.verdict.endswith("Nothing here says what large can run.")
    assert answer.for_a_user().remedy.startswith("Ask the administrator")
