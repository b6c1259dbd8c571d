"""Reads the whole pool for a negotiation cycle, and plans on what it read.

Whole ads would be too large, so each query asks only for the attributes that some expression reads.
Which those are shows only in the answers: see `projections`. So a query is made again if its answer
refers to an attribute that was not asked for.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from classad2 import ClassAd

from roosterd.condor.call_records import NotPlanned, Unread
from roosterd.condor.group_constraints import group_met
from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector import offline_ads
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.machine_ads import MachineAds, SlotAdReader
from roosterd.condor.worker.collector.slot_ads import SlotAd
from roosterd.condor.worker.forks import Forks
from roosterd.condor.worker.negotiator.negotiator_activity import given_slots, read_activity
from roosterd.condor.worker.negotiator.negotiator_reader import NegotiatorReader
from roosterd.condor.worker.projections import Projections
from roosterd.condor.worker.schedd import schedd_reader
from roosterd.condor.worker.schedd.history_reader import HistoryReader
from roosterd.condor.worker.schedd.queue_reader import QueueReader
from roosterd.condor.worker.schedd.schedd_ads import read_schedds
from roosterd.condor.worker.startd import request_rounding
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CollectorView, latest_and_good
from roosterd.core.matching.job_class import JobClass, RuntimeKey
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.evidence.matches import rooster_wakes
from roosterd.core.planner.job_verdicts import verdicts_of
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.snapshot import (
    NegotiatorActivity,
    NegotiatorConfig,
    RunningLimit,
    ScheddInfo,
    Snapshot,
    running_jobs,
)
from roosterd.core.policy import PlannerSettings
from roosterd.errors import PoolError

_SAMPLED = 40  # A new worker first reads one slot ad in so many.
_MAX_SAMPLE = 397  # Of those ads, it looks into so many at most.
_SAMPLE_TIMEOUT = 2.0
_MAX_ROUNDS = 3  # One query reads the slots so often at most, each time with more attributes.


class PoolReader:
    """Keeps what the last query found, for the plan and the other calls that follow it."""

    def __init__(self, collectors: Collectors) -> None:
        self._collectors = collectors
        self._projections = Projections()
        self._planner = Planner()
        self._slot_reader = SlotAdReader()
        self._negotiator_reader = NegotiatorReader(collectors)
        self._jobs = QueueReader()
        self._history = HistoryReader()
        self._unpacked: dict[bytes, list[Slot]] = {}  # The key is a machine's packed ads.
        self._queries = 0
        self._rounds_left: Iterator[float] | None = None  # `begin_query` has left these.
        self._submitters_to_ask_about: tuple[str, ...] = ()  # The last plan has named these.
        # The negotiator was last asked for its accounts after this cycle, about these submitters.
        self._asked_about: tuple[float, tuple[str, ...]] = (0.0, ())
        # The last query found the following.
        self.machines: dict[str, MachineAds] = {}
        self._collector_started = 0
        self._negotiator = NegotiatorConfig()
        self._activity = NegotiatorActivity()
        self._schedds: Mapping[str, ScheddInfo] = {}

    def query(
        self, planning: PlannerSettings, keep: Collection[str], turn: int, timeout: float
    ) -> PoolView:
        """Reads the whole pool."""
        *_, at = self._rounds(planning, keep, turn, timeout)
        return self._view(at)

    def begin_query(
        self, planning: PlannerSettings, keep: Collection[str], timeout: float
    ) -> CollectorView:
        """Returns the machines as soon as they are read, and leaves the schedds at work."""
        self._rounds_left = self._rounds(planning, keep, turn=1, timeout=timeout)
        return self._collector_view(at=next(self._rounds_left))

    def finish_query(self) -> Unread:
        """Does the rest of what `begin_query` began."""
        if self._rounds_left is None:
            raise PoolError("the worker was restarted while it read the pool")
        for _ in self._rounds_left:
            pass
        return self._unread()

    def _rounds(
        self, planning: PlannerSettings, keep: Collection[str], turn: int, timeout: float
    ) -> Iterator[float]:
        """Reads the pool, and again if what it read refers to attributes that it left out.

        Each round yields the time at which it began, once it has the machines and not yet the jobs.
        """
        self._queries += 1
        projections = self._projections
        reading_queues = partial(self._reading_queues, keep, turn, timeout)
        projections.forget_if_too_large()
        self._read_schedds_and_negotiator(planning, timeout)
        schedds_go_first = False
        if self._queries == 1:
            # Samples tell a new worker what to ask for, which spares it from reading all twice.
            with self._learning_from_job_sample(timeout):
                is_large_pool = self._learn_from_slot_sample()
            schedds_go_first = is_large_pool
        for _ in range(_MAX_ROUNDS):
            at = time.time()
            asked_of_slots = len(projections.of_slots)
            asked_of_jobs = len(projections.of_jobs)
            classads = None if schedds_go_first else self._collectors.slots(projections.of_slots)
            with reading_queues():  # The schedds do their counting while the slot ads are read.
                self._read_slots(classads, at - planning.stale_after)
                yield at
            were_misjudged = self._jobs.expire_misjudged(self._slots())
            if were_misjudged or len(projections.of_jobs) != asked_of_jobs:
                with reading_queues():
                    pass
            if len(projections.of_slots) == asked_of_slots:
                break
        self._read_negotiator(timeout)  # The jobs may have named further concurrency limits.
        self._jobs.skip_costly_jobs(self._slots())

    def _view(self, at: float) -> PoolView:
        silent, skipped = self._unread()
        return PoolView(self._collector_view(at), silent, skipped)

    def _collector_view(self, at: float) -> CollectorView:
        statuses = {name: ads.status for name, ads in self.machines.items()}
        ignored = self._ignored_machines()
        return CollectorView(at, statuses, self._collector_started, ignored=ignored)

    def _unread(self) -> Unread:
        skipped = list(self._slot_reader.skipped)
        for schedd in self._jobs.queues:
            skipped += (
                f"{schedd}#{jobs.job_ids}: {jobs.cause}" for jobs in self._jobs.skipped(schedd)
            )
        return Unread(self._jobs.silent, skipped)

    def _ignored_machines(self) -> dict[str, bool]:
        """Returns the machines whose offline ads are left alone, and whether each has a mark."""
        classads = self._collectors.ignored_slots(["Name", "Machine", "RoosterdMark"])
        slots = map(SlotAd, readable(classads))
        # The slots with a mark come last, so that one of them decides for its machine.
        in_order = sorted(slots, key=lambda slot: bool(slot.mark))
        return {slot.machine: bool(slot.mark) for slot in in_order}

    def query_for(
        self, planning: PlannerSettings, jobs: Sequence[tuple[str, Ad]], timeout: float
    ) -> PoolView:
        """Reads the machines, and takes these whole job ads for all the idle jobs there are."""
        self._queries += 1
        self._jobs.take_only([schedd_reader.lone_class(name, ad) for name, ad in jobs])
        self._read_schedds_and_negotiator(planning, timeout)
        self._projections.learn_from_jobs(queue.reads for queue in self._jobs.queues.values())
        self._learn_from_slot_sample()
        for _ in range(_MAX_ROUNDS):
            at = time.time()
            asked = len(self._projections.of_slots)
            self._read_slots(None, at - planning.stale_after)
            if len(self._projections.of_slots) == asked:
                break
        return self._view(at)

    def _read_schedds_and_negotiator(self, planning: PlannerSettings, timeout: float) -> None:
        self._read_negotiator(timeout)
        self._schedds, by_address = read_schedds(
            self._collectors, planning.schedd_constraint, self._negotiator
        )
        given = self._activity.given_slots
        activity = read_activity(self._collectors, self._negotiator, by_address)
        # The negotiator's accounts change only with a cycle, so it is asked once after each.
        question = (activity.last_cycle, self._submitters_to_ask_about)
        if question != self._asked_about:
            given = given_slots(self._collectors, self._submitters_to_ask_about)
            self._asked_about = question
        self._activity = replace(activity, given_slots=given)
        self._projections.learn_from_settings(planning, self._negotiator)

    def _slots(self) -> list[Slot]:
        """Returns the slots that the collector has, and those from remembered ads."""
        advertised = [ad.slot for machine in self.machines.values() for ad in machine.current]
        return advertised + [slot for slots in self._unpacked.values() for slot in slots]

    @contextmanager
    def _learning_from_job_sample(self, timeout: float) -> Iterator[None]:
        """Samples the queues during the block, and then learns what those jobs read of slots."""
        tasks = {
            name: partial(schedd_reader.sample_queue, schedd.location)
            for name, schedd in self._schedds.items()
        }
        forks = Forks[set[str]](retry=False)
        with forks.gathering(tasks, min(timeout, _SAMPLE_TIMEOUT)) as (answers, _):
            yield
        self._projections.learn_from_jobs(answers.values())

    def _learn_from_slot_sample(self) -> bool:
        """Learns what some slots read of jobs, and says whether the pool is a large one."""
        sample = self._collectors.slots(self._projections.of_slots, f"random({_SAMPLED}) == 0")
        is_large = len(sample) >= _SAMPLED
        if not is_large:
            sample = self._collectors.slots(self._projections.of_slots)
        step = 1 + len(sample) // _MAX_SAMPLE
        self.machines = SlotAdReader().read(sample[::step], stale_before=0)
        self._projections.learn_from_slots(self._slots())
        return is_large

    def _read_slots(self, ads: list[ClassAd] | None, stale_before: float) -> None:
        """Sorts these slot ads into machines. With None, it asks the collector for them."""
        if ads is None:
            ads = self._collectors.slots(self._projections.of_slots)
        self._collector_started = self._collectors.started_at()
        groups = self._collectors.group_constraints
        self.machines = self._slot_reader.read(ads, stale_before, self._collectors.lag, groups)
        self._projections.learn_from_slots(self._slots())

    @contextmanager
    def _reading_queues(self, keep: Collection[str], turn: int, timeout: float) -> Iterator[None]:
        """Reads the queues during the block, and then learns what their jobs read of slots."""
        request = partial(
            schedd_reader.QueueRequest,
            projection=frozenset(self._projections.of_jobs),
            needed=frozenset(self._projections.needed_of_jobs),
            slots=self._slots(),
            keep=keep,
            turn=turn,
            rejected_since=self._activity.fresh_since,
            timeout=timeout,
        )
        requests = [request(name, info.location) for name, info in self._schedds.items()]
        with self._jobs.reading(requests, timeout):
            yield
        self._projections.learn_from_jobs(queue.reads for queue in self._jobs.queues.values())

    def _read_negotiator(self, timeout: float) -> None:
        """Reads its settings, with the concurrency limits of the jobs that were last read."""
        texts = {job.usage.limits for queue in self._jobs.queues.values() for job in queue.classes}
        limits = {name for text in texts for name, _ in concurrency_limits(text)}
        self._negotiator = self._negotiator_reader.read(limits, timeout)

    def snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        """Returns what the last query found, with `remembered` for the machines that have no ad."""
        machines, last_good = latest_and_good(self._unpack(remembered))
        for name, ads in self.machines.items():
            if ads.current:
                machines[name] = [ad.slot for ad in ads.current]
        queues = self._jobs.queues.values()
        running: dict[RuntimeKey, int] = {}
        for queue in queues:
            running.update(queue.running)
        running_limits: dict[tuple[str, str, str], RunningLimit] = {}
        for reading in self._jobs.readings.values():
            running_limits.update(reading.running_limits)
        return Snapshot(
            machines,
            classes=list(self._jobs.classes()),
            running=running,
            negotiator=self._negotiator,
            activity=self._activity,
            schedds=self._schedds,
            running_limits=running_limits,
            rounding=request_rounding.of_this_host(),
            silent_schedds=frozenset(self._jobs.silent),
            read_in_full=self._jobs.read_in_full(),
            running_jobs=running_jobs(machines),
            left_out=sum(queue.left_out for queue in queues),
            remembered=last_good,
        )

    def _unpack(self, remembered: Mapping[str, bytes]) -> dict[str, list[Slot]]:
        """Turns packed ads into slots, and learns from them. The last call's are used again."""
        self._unpacked = {
            packed: self._unpacked.get(packed) or offline_ads.slots(packed)
            for packed in remembered.values()
        }
        unpacked = {name: self._unpacked[packed] for name, packed in remembered.items()}
        self._projections.learn_from_slots(slot for slots in unpacked.values() for slot in slots)
        return unpacked

    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> Plan:
        """Plans, and adds to `memory` what the planner learns."""
        if not self._queries:
            raise PoolError("the worker was restarted between reading the pool and planning")
        if planner_input.planning.read_history:
            schedds = {
                name: (self._schedds[name].location, queue.read_at)
                for name, queue in self._jobs.queues.items()
                if queue.read_at and (queue.classes or (queue.running and planner_input.closable))
            }
            self._history.read(schedds, memory.run_times.past)
        began = time.monotonic()
        self._planner.memory = memory
        snapshot = self.snapshot(remembered)
        plan = self._planner.plan(snapshot, planner_input, lambda: time.monotonic() - began)
        self._submitters_to_ask_about = plan.failed_claims.submitters
        unhibernate = planner_input.planning.unhibernate
        of_rooster = rooster_wakes(snapshot, unhibernate) if planner_input.dry_run else {}
        constraints = planner_input.planning.group_constraints
        groups = {
            name: group_met(constraints, (slot.ad for slot in snapshot.machines[name]))
            for name in planner_input.without_ad & snapshot.machines.keys()
        }
        return replace(
            plan,
            verdicts=verdicts_of(snapshot, plan),
            rooster_wakes=of_rooster,
            groups_by_cached_ads=groups,
        )

    def class_of(self, schedd_name: str, job: Ad) -> JobClass | NotPlanned:
        """Finds the class of a whole job ad among those of the last query."""
        if schedd_name not in self._schedds:
            return NotPlanned(schedd_left_out=True)
        queue = self._jobs.queues.get(schedd_name, schedd_reader.Queue())
        if queue.read_at:  # A queue from `query_for` was never read, and has only lone jobs.
            job_class = schedd_reader.class_of(schedd_name, queue, job)
        else:
            job_class = schedd_reader.lone_class(schedd_name, job)
        if job_class and any(planned.key == job_class.key for planned in self._jobs.classes()):
            return job_class
        job_id = int(job.number("clusterid")), int(job.number("procid"))
        # Ranges of skipped jobs may overlap, so the one that begins nearest gives the cause.
        around = (
            jobs for jobs in self._jobs.skipped(schedd_name) if jobs.first <= job_id <= jobs.last
        )
        nearest = max(around, key=lambda skipped: skipped.first, default=None)
        return NotPlanned(nearest.cause if nearest else "")
