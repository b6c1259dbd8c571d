"""Reads every schedd, and keeps each queue for as long as it does not change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from roosterd.condor.worker.forks import Forks
from roosterd.condor.worker.schedd import schedd_reader
from roosterd.condor.worker.schedd.costly_jobs import CostlyJobs
from roosterd.condor.worker.schedd.job_groups import SkippedJobs, skipped
from roosterd.condor.worker.schedd.schedd_reader import (
    Queue,
    QueueReading,
    QueueRequest,
    Unreadable,
)
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_tests import SlotTests


class QueueReader:
    def __init__(self) -> None:
        self._forks: Forks[QueueReading] = Forks()
        self._costly_jobs = CostlyJobs()
        self._costly: Mapping[str, str] = {}
        # The schedds' names are the keys of these three.
        self.queues: dict[str, Queue] = {}
        self.readings: Mapping[str, QueueReading] = {}
        self.silent: dict[str, str] = {}

    def read(
        self, requests: Sequence[QueueRequest], timeout: float, meanwhile: Callable[[], None]
    ) -> None:
        tasks = {}
        for request in requests:
            last, reading = self.queues.get(request.schedd), self.readings.get(request.schedd)
            unreadable = reading.unreadable if reading else Unreadable()
            tasks[request.schedd] = partial(schedd_reader.read_queue, request, last, unreadable)
        self.readings, self.silent = self._forks.gather(tasks, timeout, meanwhile)
        self.queues = {n: each.queue or self.queues[n] for n, each in self.readings.items()}

    def take_only(self, classes: Sequence[JobClass]) -> None:
        """Asks no schedd. The queues then have these classes, and no time of reading."""
        self.queues, self.silent, self._costly = {}, {}, {}
        for job in classes:
            queue = self.queues.setdefault(job.schedd, Queue())
            queue.classes.append(job)
            queue.reads |= job.reads
        self.readings = dict.fromkeys(self.queues, QueueReading(None, {}, {}, Unreadable()))

    def expire_misjudged(self, slots: Sequence[Slot]) -> bool:
        """Expires the queues whose jobs these slots test otherwise, and says if there are any."""
        tests = {
            t: SlotTests.mentioning(t, slots) for t in {q.tested for q in self.queues.values()}
        }
        misjudged = [q for q in self.queues.values() if q.tests.tests != tests[q.tested].tests]
        for queue in misjudged:
            queue.valid_until = 0.0
        return bool(misjudged)

    def try_jobs(self, slots: Sequence[Slot]) -> None:
        classes = [job for queue in self.queues.values() for job in queue.classes]
        self._costly = self._costly_jobs.find(classes, slots)

    def classes(self) -> Iterator[JobClass]:
        for name, queue in self.queues.items():
            rejections = self.readings[name].rejections
            for job in (job for job in queue.classes if job.key not in self._costly):
                own = [rejections[each] for each in job.autoclusters if each in rejections]
                yield replace(job, rejection=max(own)) if own else job

    def skipped(self, name: str) -> list[SkippedJobs]:
        queue = self.queues.get(name, Queue())
        costly = (job for job in queue.classes if job.key in self._costly)
        return [*queue.skipped, *(skipped(job.job_ids, self._costly[job.key]) for job in costly)]
