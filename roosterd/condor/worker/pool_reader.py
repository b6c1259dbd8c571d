"""Reads the whole pool for a negotiation cycle, and plans on what it read."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from classad2 import ClassAd

from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker import offline_ads, request_rounding, schedd
from roosterd.condor.worker.collector import Collectors
from roosterd.condor.worker.forks import Forks, ask_each
from roosterd.condor.worker.negotiator import NegotiatorReader
from roosterd.condor.worker.negotiator_activity import read_activity
from roosterd.condor.worker.projections import Projections
from roosterd.condor.worker.schedd_ads import read_schedds
from roosterd.condor.worker.slot_ads import MachineAds, SlotAdReader
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CollectorView
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.snapshot import (
    NegotiatorActivity,
    NegotiatorConfig,
    ScheddInfo,
    Snapshot,
)
from roosterd.core.policy import PlannerSettings
from roosterd.errors import PoolError

_SAMPLED_SLOTS = 199


class PoolReader:
    def __init__(self, collectors: Collectors) -> None:
        self._collectors, self._projections, self._planner = collectors, Projections(), Planner()
        self._slot_reader, self._negotiator_reader = SlotAdReader(), NegotiatorReader(collectors)
        self._forks: Forks[schedd.Queue] = Forks()
        self._unpacked: dict[bytes, list[Slot]] = {}
        self._queries = 0
        # The last query found the following.
        self.machines: dict[str, MachineAds] = {}
        self._queues: dict[str, schedd.Queue] = {}
        self._silent: dict[str, str] = {}
        self._negotiator, self._activity = NegotiatorConfig(), NegotiatorActivity()
        self._schedds: Mapping[str, ScheddInfo] = {}

    def query(
        self, planning: PlannerSettings, keep: Collection[str], turn: int, timeout: float
    ) -> PoolView:
        """Reads the pool, and again if what it read refers to attributes that it left out."""
        self._queries += 1
        projections = self._projections
        read_queues = partial(self._read_queues, keep, turn, timeout)
        projections.forget_if_too_large()
        self._read_negotiator(timeout)
        self._schedds, by_address = read_schedds(
            self._collectors, planning.schedd_constraint, self._negotiator
        )
        self._activity = read_activity(self._collectors, self._negotiator, by_address)
        projections.learn_from_settings(planning, self._negotiator)
        if self._queries == 1:
            self._learn_from_some_jobs(timeout)
        for _ in range(3):
            at, asked_of_slots = time.time(), len(projections.of_slots)
            classads = self._collectors.slots(projections.of_slots)
            started, stale_before = self._collectors.started_at(), at - planning.stale_after
            if self._queries == 1:
                step = 1 + len(classads) // _SAMPLED_SLOTS
                self._read_slots(SlotAdReader(), classads[::step], stale_before)
            asked_of_jobs = len(projections.of_jobs)
            # The schedds do their counting while the slot ads are read.
            read_queues(partial(self._read_slots, self._slot_reader, classads, stale_before))
            if len(projections.of_jobs) != asked_of_jobs:
                read_queues(lambda: None)
            if len(projections.of_slots) == asked_of_slots:
                break
        self._read_negotiator(timeout)
        view = CollectorView(at, {name: ads.status for name, ads in self.machines.items()}, started)
        skipped = [f"{name}#{job}" for name, queue in self._queues.items() for job in queue.skipped]
        return PoolView(view, self._silent, [*self._slot_reader.skipped, *skipped])

    def _learn_from_some_jobs(self, timeout: float) -> None:
        """Makes a guess that usually spares a new worker from reading the whole pool twice."""
        tasks = {n: partial(schedd.sample_queue, s.location) for n, s in self._schedds.items()}
        self._projections.learn_from_queues(ask_each(tasks, min(timeout, 2.0))[0].values())

    def _read_slots(self, reader: SlotAdReader, ads: list[ClassAd], stale_before: float) -> None:
        self.machines = reader.read(ads, stale_before, self._collectors.lag)
        slots = (each.slot for machine in self.machines.values() for each in machine.current)
        self._projections.learn_from_slots(slots)

    def _read_queues(
        self, keep: Collection[str], turn: int, timeout: float, meanwhile: Callable[[], None]
    ) -> None:
        names, tasks = self._projections.of_jobs, {}
        for name, info in self._schedds.items():
            last = self._queues.get(name, schedd.Queue())
            kept_ids = {job.job_ids for job in last.classes if job.key in keep}
            tasks[name] = partial(schedd.read_queue, name, info.location, names, kept_ids, turn)
        self._queues, self._silent = self._forks.gather(tasks, timeout, meanwhile)
        self._projections.learn_from_queues(self._queues.values())

    def _read_negotiator(self, timeout: float) -> None:
        """Which concurrency limits to ask for depends on the jobs that were last read."""
        texts = {job.usage.limits for queue in self._queues.values() for job in queue.classes}
        limits = {name for text in texts for name, _ in concurrency_limits(text)}
        self._negotiator = self._negotiator_reader.read(limits, timeout)

    def snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        self._unpacked = {
            packed: self._unpacked.get(packed) or offline_ads.slots(packed)
            for packed in remembered.values()
        }
        machines = {name: self._unpacked[packed] for name, packed in remembered.items()}
        self._projections.learn_from_slots(slot for slots in machines.values() for slot in slots)
        for name, ads in self.machines.items():
            if ads.current:
                machines[name] = [each.slot for each in ads.current]
        queues = self._queues.values()
        return Snapshot(
            machines,
            classes=[job for queue in queues for job in queue.classes],
            running={key: count for queue in queues for key, count in queue.running.items()},
            negotiator=self._negotiator,
            activity=self._activity,
            schedds=self._schedds,
            running_limits={k: v for queue in queues for k, v in queue.running_limits.items()},
            rounding=request_rounding.of_this_host(),
            silent_schedds=frozenset(self._silent),
            read_in_full=frozenset(
                name
                for name, queue in self._queues.items()
                if not (queue.skipped or queue.left_out)
            ),
            left_out=sum(queue.left_out for queue in queues),
        )

    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> Plan:
        """Plans, and adds to `memory` what the planner learns."""
        if not self._queries:
            raise PoolError("the worker was restarted between reading the pool and planning")
        began, self._planner.memory = time.monotonic(), memory
        snapshot = self.snapshot(remembered)
        return self._planner.plan(snapshot, planner_input, lambda: time.monotonic() - began)

    def class_of(self, schedd_name: str, job: Ad) -> JobClass | None:
        """Finds the class of a whole job ad among those of the last query."""
        asked = {key: text for key, text in job.attrs.items() if key in self._projections.of_jobs}
        least = schedd.job_class(schedd_name, Ad(asked), 1, "").ad.attrs.items()
        # The schedd adds to the projection whatever the projected attributes refer to.
        for each in self._queues.get(schedd_name, schedd.Queue()).classes:
            if least <= each.ad.attrs.items() <= job.attrs.items():
                return each
        return None
