"""The negotiation cycle's worker: reads the whole pool, then plans on what it read."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from roosterd.condor.protocol import PoolView
from roosterd.condor.worker import collector, offline_ads, schedd
from roosterd.condor.worker.forks import Forks
from roosterd.condor.worker.idle_drain import SLEEPER_ATTRIBUTES
from roosterd.condor.worker.negotiator import NegotiatorReader
from roosterd.condor.worker.slot_ads import STATUS_ATTRIBUTES, MachineAds, SlotAdReader
from roosterd.core.classads.ad import Ad, references, wanted_from_target
from roosterd.core.collector_view import CollectorView
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.snapshot import (
    JOB_ATTRIBUTES,
    SLOT_ATTRIBUTES,
    NegotiatorState,
    Slot,
    Snapshot,
)
from roosterd.core.policy import Planning
from roosterd.errors import PoolError

# What condor_submit puts in Requirements. Asking for these at once saves a second reading.
_USUAL = frozenset(
    """consumptiongpus arch opsys hasfiletransfer filesystemdomain hasjobdeferral gpus availablegpus
    dedicatedscheduler memoryusage imagesize diskusage""".split()
)
_OF_SLOTS = SLOT_ATTRIBUTES | STATUS_ATTRIBUTES | SLEEPER_ATTRIBUTES | _USUAL
_MAX_PROJECTION = 2000
_SAMPLE = 199  # slots


class Surveyor:
    """Each side's expressions say what to ask of the other, so the projections are learned."""

    def __init__(self) -> None:
        self.planner = Planner()
        self.of_jobs: set[str] = set(JOB_ATTRIBUTES)
        self.of_slots: set[str] = set(_OF_SLOTS)
        self.machines: dict[str, MachineAds] = {}
        self.queues: dict[str, schedd.Queue | PoolError] = {}
        self._negotiator = NegotiatorState()
        self._reader, self._rules = SlotAdReader(), NegotiatorReader()
        self._forks: Forks[schedd.Queue] = Forks()
        self._learned: set[object] = set()
        self._remembered: dict[bytes, list[Slot]] = {}
        self.turn = 0

    def query_pool(self, planning: Planning, keep: Collection[str], timeout: float) -> PoolView:
        self.turn += 1
        if len(self.of_slots) > _MAX_PROJECTION:
            self.of_slots, self._learned = set(_OF_SLOTS), set()
        self._learn_from_settings(planning)
        if self.turn == 1:
            self._learn_from_some_jobs(timeout)
        for _ in range(3):
            at, asked = time.time(), len(self.of_slots)
            classads = collector.slots(projection=self.of_slots)
            started = collector.started_at()
            self._read(classads, at - planning.stale_after, keep, timeout)
            self._learn_from_settings(planning)
            if len(self.of_slots) == asked:
                break
        queues = {name: q for name, q in self.queues.items() if isinstance(q, schedd.Queue)}
        skipped = [f"{name}#{job}" for name, queue in queues.items() for job in queue.skipped]
        return PoolView(
            CollectorView(at, {name: seen.status for name, seen in self.machines.items()}, started),
            silent={name: str(q) for name, q in self.queues.items() if name not in queues},
            skipped=[*self._reader.skipped, *skipped],
        )

    def _read(
        self, classads: list[Any], stale_before: float, keep: Collection[str], timeout: float
    ) -> None:
        """The schedds do their counting while the slot ads are taken in."""

        def take_in_slots() -> None:
            self.machines = self._reader.read(classads, stale_before)
            self._learn_from_slots([e.slot for s in self.machines.values() for e in s.current])

        if self.turn == 1:
            some = classads[:: 1 + len(classads) // _SAMPLE]
            seen = SlotAdReader().read(some, stale_before).values()
            self._learn_from_slots([entry.slot for each in seen for entry in each.current])
        asked = len(self.of_jobs)
        self._read_queues(keep, timeout, take_in_slots)
        if len(self.of_jobs) != asked:
            self._read_queues(keep, timeout)

    def _learn_from_some_jobs(self, timeout: float) -> None:
        """A guess that usually spares a new process from reading the whole pool twice."""
        tasks = {name: partial(schedd.sample_queue, at) for name, at in schedd.locate_all().items()}
        for queue in Forks[schedd.Queue]().gather(tasks, min(timeout, 2.0), retry=False).values():
            if isinstance(queue, schedd.Queue):
                self.of_slots |= queue.reads - {"currenttime"}

    def _learn_from_settings(self, planning: Planning) -> None:
        for text in filter(None, (planning.unhibernate, self._negotiator.pre_job_rank)):
            found = references(text)
            self.of_slots |= (found.mine | found.unscoped) - {"remoteowner", "currenttime"}
            self.of_jobs |= found.theirs
        if planning.rank:
            self.of_slots |= wanted_from_target(Ad({"rank": planning.rank}))
        if planning.run_time:
            found = references(planning.run_time)
            self.of_jobs |= found.mine | found.unscoped

    def _learn_from_slots(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            if (key := (slot.expressions, slot.resources)) not in self._learned:
                self._learned.add(key)
                wanted = wanted_from_target(slot.ad) | {f"request{name}" for name in slot.resources}
                # One greedy ad must not use up the room that other machines need.
                if len(wanted) <= min(schedd.MAX_REFERENCES, _MAX_PROJECTION - len(self.of_jobs)):
                    self.of_jobs |= wanted - {"currenttime"}
                for name in slot.resources:
                    self.of_slots |= {name, f"totalslot{name}", f"consumption{name}"}
        if len(self._learned) > 10 * _MAX_PROJECTION:
            self._learned.clear()

    def _read_queues(
        self, keep: Collection[str], timeout: float, meanwhile: Callable[[], None] | None = None
    ) -> None:
        tasks = {
            name: partial(
                schedd.read_queue, name, location, self.of_jobs, self._ids(name, keep), self.turn
            )
            for name, location in schedd.locate_all().items()
        }
        self.queues = self._forks.gather(tasks, timeout, meanwhile)
        queues = [queue for queue in self.queues.values() if isinstance(queue, schedd.Queue)]
        self.of_slots.update(*(queue.reads - {"currenttime"} for queue in queues))
        texts = {job.usage.limits for queue in queues for job in queue.classes}
        if texts:
            limits = {name for text in texts for name, _ in concurrency_limits(text)}
            self._negotiator = self._rules.read(limits, timeout)

    def _ids(self, name: str, keys: Collection[str]) -> set[str]:
        """How the schedd last listed the jobs of these classes."""
        last = self.queues.get(name)
        classes = last.classes if isinstance(last, schedd.Queue) else ()
        return {job.job_ids for job in classes if job.key in keys}

    def snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        """`remembered` has the packed ads of machines that the collector has no usable ad for."""
        self._remembered = {
            packed: self._remembered.get(packed) or offline_ads.slots(packed)
            for packed in remembered.values()
        }
        machines = {name: self._remembered[packed] for name, packed in remembered.items()}
        self._learn_from_slots([slot for slots in machines.values() for slot in slots])
        for name, seen in self.machines.items():
            if seen.current:
                machines[name] = [entry.slot for entry in seen.current]
        queues = {name: q for name, q in self.queues.items() if isinstance(q, schedd.Queue)}
        return Snapshot(
            machines,
            classes=[job for queue in queues.values() for job in queue.classes],
            running={k: n for queue in queues.values() for k, n in queue.running.items()},
            negotiator=self._negotiator,
            silent_schedds=frozenset(self.queues.keys() - queues.keys()),
            left_out=sum(queue.left_out for queue in queues.values()),
        )


SURVEYOR = Surveyor()


def query_pool(planning: Planning, keep: Collection[str], timeout: float) -> PoolView:
    return SURVEYOR.query_pool(planning, keep, timeout)


def last_snapshot(remembered: Mapping[str, bytes]) -> Snapshot:
    return SURVEYOR.snapshot(remembered)


def plan(
    planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
) -> tuple[Plan, PlannerMemory]:
    if not SURVEYOR.turn:
        raise PoolError("the worker was restarted between reading the pool and planning")
    began = time.monotonic()
    snapshot = SURVEYOR.snapshot(remembered)
    SURVEYOR.planner.memory = memory
    return SURVEYOR.planner.plan(snapshot, planner_input, lambda: time.monotonic() - began), memory
