"""Lets machines start one at a time, where the pool has yet to show that their jobs will run.

A wake that must wait stays in the plan, and names the evidence that it waits for:

- `Limit.FIRST_USE`: a job must first start on a machine that was already woken for its kind.
- `Limit.NEGOTIATOR`: the negotiator has not confirmed the jobs, and their submitter already has a
  machine under way. An unconfirmed parallel job also waits until a cycle has seen it.

A parallel job's machines start together, because a schedd can lose its claims on machines that join
one by one.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Limit
from roosterd.core.model.wake import JobShare, kind_of
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.plan import Assignment, PlannerInput, job_classes
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply


class Pacing:
    """Paces the wakes of one plan. `served` has the plan's jobs on machines up or waking."""

    def __init__(
        self,
        snapshot: Snapshot,
        given: PlannerInput,
        supply: Supply,
        waiting: Waiting,
        served: Mapping[str, Sequence[JobShare]],
    ) -> None:
        self._given = given
        self._supply = supply
        self._waiting = waiting
        self._parallel = {job.key: job for job in snapshot.classes if job.width > 1}
        self._awaiting_a_start = set(self._kinds_awaiting_a_start(served))
        self._submitters_under_way: set[str] = set()
        # The last try of these kinds ran nothing, and the machine for the next is under way.
        self._kinds_on_probation: set[str] = set()
        self._slots_begun: Counter[str] = Counter()  # The key is the job class.

    def pace(self, wakes: Iterable[Assignment], confirmed: Collection[str]) -> list[Assignment]:
        """Returns the wakes in their order, each with the evidence that it must wait for."""
        for machine, jobs in self._given.under_way():
            self._note_under_way(machine, jobs)
        paced = []
        for wake in wakes:
            if wake.awaits or not wake.jobs:
                paced.append(wake)
            elif evidence := self._missing_evidence(wake, is_confirmed=wake.machine in confirmed):
                paced.append(wake._replace(awaits=evidence))
            else:
                self._note_let_through(wake)
                paced.append(wake)
        return paced

    def _missing_evidence(self, wake: Assignment, *, is_confirmed: bool) -> Limit | None:
        ready = [
            share
            for share in wake.jobs
            if not self._is_held_back(share, wake.machine)
            or (is_confirmed and self._completes_a_parallel_job(share))
        ]
        if not ready:
            return Limit.FIRST_USE
        if is_confirmed or any(self._may_go_unconfirmed(share) for share in ready):
            return None
        return Limit.NEGOTIATOR

    def _is_held_back(self, share: JobShare, machine: str) -> bool:
        """Says whether the jobs must see what becomes of another machine for their kind."""
        kind = kind_of(share.job_class)
        if kind in self._awaiting_a_start:
            return True
        is_on_probation = kind in self._kinds_on_probation
        return is_on_probation and self._given.has_failed_on(share.job_class, machine)

    def _completes_a_parallel_job(self, share: JobShare) -> bool:
        """Says whether the wakes let through so far hold only a part of one of these jobs."""
        job = self._parallel.get(share.job_class)
        return job is not None and self._slots_begun[job.key] % job.width > 0

    def _may_go_unconfirmed(self, share: JobShare) -> bool:
        """Says whether the jobs may have their submitter's one unconfirmed machine."""
        if share.submitter in self._submitters_under_way:
            return False
        # One machine is of no use to a parallel job, so it waits for the negotiator's answer.
        job = self._parallel.get(share.job_class)
        return job is None or self._waiting.was_negotiated(job)

    def _note_let_through(self, wake: Assignment) -> None:
        # A wake that a cap or its group's limits keep waiting must not hold back the others.
        if not self._given.cannot_start(wake.machine):
            self._note_under_way(wake.machine, wake.jobs)
        for share in wake.jobs:
            self._slots_begun[share.job_class] += share.count

    def _note_under_way(self, machine: str, jobs: Sequence[JobShare]) -> None:
        self._submitters_under_way.update(share.submitter for share in jobs)
        for key in job_classes(jobs):
            if self._given.has_failed_on(key, machine):
                self._kinds_on_probation.add(kind_of(key))

    def _kinds_awaiting_a_start(self, served: Mapping[str, Sequence[JobShare]]) -> Iterator[str]:
        """Yields the kinds for which a machine has come up, and may yet prove of no use."""
        on_their_way = set(self._supply.machines[Reason.WAKING])
        for machine, jobs in self._given.under_way():
            if machine in on_their_way or not self._given.machine_inputs[machine].up_since:
                continue
            for key in job_classes(jobs):
                has_started_before = self._given.track_record(key).started_at > 0
                will_start = has_started_before and key in job_classes(served.get(machine, ()))
                if key in self._waiting.classes and not will_start:
                    yield kind_of(key)
