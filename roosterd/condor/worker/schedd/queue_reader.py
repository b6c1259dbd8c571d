"""Reads every schedd, and keeps each queue for as long as it does not change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
    """Holds the idle jobs of every schedd, as the last reading found them."""

    def __init__(self) -> None:
        self._forks: Forks[QueueReading] = Forks()
        self._costly_jobs = CostlyJobs()
        self._costly: Mapping[str, str] = {}  # Each skipped class's key has its cause.
        # The schedds' names are the keys of these three.
        self.queues: dict[str, Queue] = {}
        self.readings: Mapping[str, QueueReading] = {}
        self.silent: dict[str, str] = {}

    @contextmanager
    def reading(self, requests: Sequence[QueueRequest], timeout: float) -> Iterator[None]:
        """Reads the schedds side by side during the block, and takes their queues as it ends."""
        tasks = {}
        for request in requests:
            last = self.queues.get(request.schedd)
            reading = self.readings.get(request.schedd)
            unreadable = reading.unreadable if reading else Unreadable()
            tasks[request.schedd] = partial(schedd_reader.read_queue, request, last, unreadable)
        with self._forks.gathering(tasks, timeout) as answers:
            yield
        self.readings, self.silent = answers
        self.queues = {
            name: reading.queue or self.queues[name] for name, reading in self.readings.items()
        }

    def take_only(self, classes: Sequence[JobClass]) -> None:
        """Takes these classes for all that the queues have. The queues get no time of reading."""
        self.queues = {}
        self.silent = {}
        self._costly = {}
        for job in classes:
            queue = self.queues.setdefault(job.schedd, Queue())
            queue.classes.append(job)
            queue.reads |= job.reads
        nothing = QueueReading(
            queue=None, rejections={}, running_limits={}, unreadable=Unreadable()
        )
        self.readings = dict.fromkeys(self.queues, nothing)

    def expire_misjudged(self, slots: Sequence[Slot]) -> bool:
        """Expires the queues whose jobs these slots test otherwise, and says if there are any.

        Jobs are merged into classes by the tests of the slots that were known before the reading.
        """
        queues = self.queues.values()
        tested = {queue.tested for queue in queues}
        tests_now = {names: SlotTests.mentioning(names, slots) for names in tested}
        misjudged = [
            queue for queue in queues if queue.tests.tests != tests_now[queue.tested].tests
        ]
        for queue in misjudged:
            queue.valid_until = 0.0
        return bool(misjudged)

    def skip_costly_jobs(self, slots: Sequence[Slot]) -> None:
        """Finds the classes that are too slow to evaluate, which `classes` then leaves out."""
        classes = [job for queue in self.queues.values() for job in queue.classes]
        self._costly = self._costly_jobs.find(classes, slots)

    def classes(self) -> Iterator[JobClass]:
        """Yields the classes to plan for, each with the negotiator's latest rejection of it."""
        for name, queue in self.queues.items():
            rejections = self.readings[name].rejections
            for job in queue.classes:
                if job.key in self._costly:
                    continue
                own = [rejections[number] for number in job.autoclusters if number in rejections]
                yield replace(job, rejection=max(own)) if own else job

    def read_in_full(self) -> frozenset[str]:
        """Returns the schedds none of whose idle jobs was skipped or left out."""
        return frozenset(
            name
            for name, queue in self.queues.items()
            if not (self.skipped(name) or queue.left_out)
        )

    def skipped(self, name: str) -> list[SkippedJobs]:
        """Returns the jobs of this schedd that cannot be planned for."""
        queue = self.queues.get(name, Queue())
        costly = (job for job in queue.classes if job.key in self._costly)
        return [*queue.skipped, *(skipped(job.job_ids, self._costly[job.key]) for job in costly)]
