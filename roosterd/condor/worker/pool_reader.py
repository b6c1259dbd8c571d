"""Reads the whole pool for a negotiation cycle, and plans on what it read."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from classad2 import ClassAd

from roosterd.condor.call_records import NotPlanned
from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector import offline_ads
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.slot_ads import MachineAds, SlotAd, SlotAdReader
from roosterd.condor.worker.forks import ask_each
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
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.evidence.matches import rooster_wakes
from roosterd.core.planner.job_verdicts import verdicts_of
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.snapshot import (
    NegotiatorActivity,
    NegotiatorConfig,
    ScheddInfo,
    Snapshot,
    running_jobs,
)
from roosterd.core.policy import PlannerSettings
from roosterd.errors import PoolError

_SAMPLED = 40  # A new worker first reads one slot ad in so many.
_MAX_SAMPLE = 397


class PoolReader:
    def __init__(self, collectors: Collectors) -> None:
        self._collectors, self._projections, self._planner = collectors, Projections(), Planner()
        self._slot_reader, self._negotiator_reader = SlotAdReader(), NegotiatorReader(collectors)
        self._jobs, self._history = QueueReader(), HistoryReader()
        self._unpacked: dict[bytes, list[Slot]] = {}
        self._queries = self._collector_started = 0
        # The last query found the following.
        self.machines: dict[str, MachineAds] = {}
        self._negotiator, self._activity = NegotiatorConfig(), NegotiatorActivity()
        self._schedds: Mapping[str, ScheddInfo] = {}
        self._submitters_to_ask_about: tuple[str, ...] = ()  # The last plan has named these.
        self._asked_about: tuple[float, tuple[str, ...]] = 0.0, ()  # The first is a cycle's time.

    def query(
        self, planning: PlannerSettings, keep: Collection[str], turn: int, timeout: float
    ) -> PoolView:
        """Reads the pool, and again if what it read refers to attributes that it left out."""
        self._queries += 1
        projections = self._projections
        read_queues = partial(self._read_queues, keep, turn, timeout)
        projections.forget_if_too_large()
        self._read_schedds_and_negotiator(planning, timeout)
        overlap = self._queries == 1 and self._learn_from_samples(timeout)
        for _ in range(3):
            at, asked = time.time(), (len(projections.of_slots), len(projections.of_jobs))
            classads = None if overlap else self._collectors.slots(projections.of_slots)
            # The schedds do their counting while the slot ads are read.
            read_queues(partial(self._read_slots, classads, at - planning.stale_after))
            if self._jobs.expire_misjudged(self._slots()) or len(projections.of_jobs) != asked[1]:
                read_queues(lambda: None)
            if len(projections.of_slots) == asked[0]:
                break
        self._read_negotiator(timeout)
        self._jobs.try_jobs(self._slots())
        return self._view(at)

    def _view(self, at: float) -> PoolView:
        statuses = {name: ads.status for name, ads in self.machines.items()}
        skipped = [
            f"{name}#{jobs.job_ids}: {jobs.cause}"
            for name in self._jobs.queues
            for jobs in self._jobs.skipped(name)
        ]
        others = map(
            SlotAd, readable(self._collectors.ignored_slots(["Name", "Machine", "RoosterdMark"]))
        )
        ignored = {ad.machine: bool(ad.mark) for ad in sorted(others, key=lambda ad: bool(ad.mark))}
        view = CollectorView(at, statuses, self._collector_started, ignored=ignored)
        return PoolView(view, self._jobs.silent, [*self._slot_reader.skipped, *skipped])

    def query_for(
        self, planning: PlannerSettings, jobs: Sequence[tuple[str, Ad]], timeout: float
    ) -> PoolView:
        """Reads the machines, and takes these whole job ads for all the idle jobs there are."""
        self._queries += 1
        self._jobs.take_only([schedd_reader.lone_class(name, ad) for name, ad in jobs])
        self._read_schedds_and_negotiator(planning, timeout)
        self._projections.learn_from_jobs(queue.reads for queue in self._jobs.queues.values())
        self._learn_from_slot_sample()
        for _ in range(3):
            at, asked = time.time(), len(self._projections.of_slots)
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
        if (question := (activity.last_cycle, self._submitters_to_ask_about)) != self._asked_about:
            self._asked_about, given = question, given_slots(self._collectors, question[1])
        self._activity = replace(activity, given_slots=given)
        self._projections.learn_from_settings(planning, self._negotiator)

    def _slots(self) -> list[Slot]:
        advertised = [each.slot for machine in self.machines.values() for each in machine.current]
        return advertised + [slot for slots in self._unpacked.values() for slot in slots]

    def _learn_from_samples(self, timeout: float) -> bool:
        """Guesses what to ask for, to spare a new worker from reading the whole pool twice.

        Returns True for a pool so large that the schedds should not wait for its slot ads.
        """
        tasks = {
            n: partial(schedd_reader.sample_queue, s.location) for n, s in self._schedds.items()
        }
        self._projections.learn_from_jobs(ask_each(tasks, min(timeout, 2.0))[0].values())
        return self._learn_from_slot_sample()

    def _learn_from_slot_sample(self) -> bool:
        sample = self._collectors.slots(self._projections.of_slots, f"random({_SAMPLED}) == 0")
        if not (is_large := len(sample) >= _SAMPLED):
            sample = self._collectors.slots(self._projections.of_slots)
        self.machines = SlotAdReader().read(sample[:: 1 + len(sample) // _MAX_SAMPLE], 0)
        self._projections.learn_from_slots(self._slots())
        return is_large

    def _read_slots(self, ads: list[ClassAd] | None, stale_before: float) -> None:
        ads = self._collectors.slots(self._projections.of_slots) if ads is None else ads
        self._collector_started = self._collectors.started_at()
        self.machines = self._slot_reader.read(ads, stale_before, self._collectors.lag)
        self._projections.learn_from_slots(self._slots())

    def _read_queues(
        self, keep: Collection[str], turn: int, timeout: float, meanwhile: Callable[[], None]
    ) -> None:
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
        self._jobs.read(requests, timeout, meanwhile)
        self._projections.learn_from_jobs(queue.reads for queue in self._jobs.queues.values())

    def _read_negotiator(self, timeout: float) -> None:
        """Which concurrency limits to ask for depends on the jobs that were last read."""
        texts = {job.usage.limits for queue in self._jobs.queues.values() for job in queue.classes}
        limits = {name for text in texts for name, _ in concurrency_limits(text)}
        self._negotiator = self._negotiator_reader.read(limits, timeout)

    def snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        self._unpacked = {
            packed: self._unpacked.get(packed) or offline_ads.slots(packed)
            for packed in remembered.values()
        }
        cached = {name: self._unpacked[packed] for name, packed in remembered.items()}
        machines, good = latest_and_good(cached)
        self._projections.learn_from_slots(slot for slots in cached.values() for slot in slots)
        for name, ads in self.machines.items():
            if ads.current:
                machines[name] = [each.slot for each in ads.current]
        queues, readings = self._jobs.queues.values(), self._jobs.readings.values()
        return Snapshot(
            machines,
            classes=list(self._jobs.classes()),
            running={key: count for queue in queues for key, count in queue.running.items()},
            negotiator=self._negotiator,
            activity=self._activity,
            schedds=self._schedds,
            running_limits={k: v for each in readings for k, v in each.running_limits.items()},
            rounding=request_rounding.of_this_host(),
            silent_schedds=frozenset(self._jobs.silent),
            read_in_full=frozenset(
                name
                for name, queue in self._jobs.queues.items()
                if not (self._jobs.skipped(name) or queue.left_out)
            ),
            running_jobs=running_jobs(machines) if any(queue.classes for queue in queues) else (),
            left_out=sum(queue.left_out for queue in queues),
            remembered=good,
        )

    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> Plan:
        """Plans, and adds to `memory` what the planner learns."""
        if not self._queries:
            raise PoolError("the worker was restarted between reading the pool and planning")
        if planner_input.planning.read_history:
            queues = ((n, q) for n, q in self._jobs.queues.items() if q.classes and q.read_at)
            schedds = {
                name: (self._schedds[name].location, queue.read_at) for name, queue in queues
            }
            self._history.read(schedds, memory.run_times.past)
        began, self._planner.memory = time.monotonic(), memory
        snapshot = self.snapshot(remembered)
        plan = self._planner.plan(snapshot, planner_input, lambda: time.monotonic() - began)
        self._submitters_to_ask_about = plan.failed_claims.submitters
        unhibernate = planner_input.planning.unhibernate
        rivals = rooster_wakes(snapshot, unhibernate) if planner_input.dry_run else {}
        return replace(plan, verdicts=verdicts_of(snapshot, plan), rooster_wakes=rivals)

    def class_of(self, schedd_name: str, job: Ad) -> JobClass | NotPlanned:
        """Finds the class of a whole job ad among those of the last query."""
        if schedd_name not in self._schedds:
            return NotPlanned(schedd_left_out=True)
        queue = self._jobs.queues.get(schedd_name, schedd_reader.Queue())
        if queue.read_at:
            found = schedd_reader.class_of(schedd_name, queue, job)
        else:
            found = schedd_reader.lone_class(schedd_name, job)
        if found and any(each.key == found.key for each in self._jobs.classes()):
            return found
        job_id = int(job.number("clusterid")), int(job.number("procid"))
        around = (s for s in self._jobs.skipped(schedd_name) if s.first <= job_id <= s.last)
        nearest = max(around, key=lambda skipped: skipped.first, default=None)
        return NotPlanned(nearest.cause if nearest else "")
