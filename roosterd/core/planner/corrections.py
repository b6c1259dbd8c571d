"""Corrects one plan by what the pool really does, and notes where the two disagree.

- Room that the negotiator leaves empty is no longer counted on (`unused_room`).
- Wakes are confirmed by the negotiator's matches with offline ads (`offline_matches`).
- Jobs for which earlier wakes were in vain get only confirmed ones, or none (`TrackRecord`).
- Sleepers that the negotiator matches against the plan are woken (`matched_sleepers`).
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from roosterd.core.enums import Disagreement, Reason
from roosterd.core.model import kind_of
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.matched_sleepers import MatchedSleepers, UnservedJobs, unread_jobs
from roosterd.core.planner.offline_matches import Confirmation, MatchHistory, OfflineMatches
from roosterd.core.planner.plan import (
    Assignment,
    ClassResult,
    Observation,
    PlannerInput,
    observation,
)
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import USABLE, Supply
from roosterd.core.planner.unused_room import Waiting

# The negotiator goes on matching sleepers to jobs with these reasons, and the planner knows it.
_EXPECTS_MATCHES = (*USABLE, Reason.DRAINING, Reason.FUTILE, Reason.ROOM_UNUSED)
_MAX_UNUSED = 200  # So many slots are named for one class that leaves its room unused.


class Corrections:
    def __init__(
        self,
        snapshot: Snapshot,
        given: PlannerInput,
        supply: Supply,
        waiting: Waiting,
        history: MatchHistory,
    ) -> None:
        self._snapshot, self._input, self._supply, self._waiting = snapshot, given, supply, waiting
        self._matches = OfflineMatches(snapshot, given, supply, waiting, history)
        # Each of these classes has waited in vain beside the room on these machines.
        self.room_unused: dict[Demand, set[str]] = {}
        self.seen: dict[str, Observation] = {}  # The key is the job class.

    def is_ignored(self, job: JobClass) -> bool:
        """Says whether a whole negotiator cycle has neither matched the jobs nor rejected them."""
        return self._waiting.was_negotiated(job) and not (job.rejection or self._matches.of(job))

    def note_room(self, demands: Sequence[Demand], up: Sequence[SlotCapacity]) -> set[Slot]:
        """Notes which classes have room, and returns the slots that two cycles have left empty."""
        index, machines = SlotIndex(up), self._input.machine_inputs
        with_room = {d.job.key for d in demands if up and d.wanted() and any(index.accepting(d))}
        self._waiting.note_room((demand.job for demand in demands), with_room)
        return self._waiting.left_empty(c for c in up if not machines[c.machine].gate_booting)

    def not_passed_over(self, demands: Sequence[Demand], left_empty: SlotIndex) -> list[Demand]:
        """Returns the classes that may still count on the slots that were left empty."""
        for demand in filter(Demand.wanted, demands):
            # A parallel job waits for all its slots, so it may well leave some of them empty.
            if demand.job.parallel or not self._waiting.has_waited_beside_room(demand.job):
                continue
            if names := {c.machine for c in islice(left_empty.accepting(demand), _MAX_UNUSED)}:
                self.room_unused[demand] = names
                self._waiting.note_passed_over(demand.job, names)
        return [demand for demand in demands if demand not in self.room_unused]

    def give_up_futile(self, demands: Iterable[Demand]) -> None:
        for demand in demands:
            if kind_of(demand.job.key) in self._input.record.futile:
                self._give_up(demand)

    def confirm(
        self, unserved: Sequence[Demand], shadowing: Collection[str]
    ) -> dict[Demand, Confirmation]:
        if not (unserved and self._supply.sleepers):
            return {}
        return {demand: self._matches.confirm(demand, shadowing) for demand in unserved}

    def give_up_unconfirmed(
        self, confirmations: Mapping[Demand, Confirmation], could_serve: Callable[[Demand], bool]
    ) -> None:
        """Sets aside the jobs that the pool has failed to start, and has not confirmed since."""
        for demand, confirmation in confirmations.items():
            job = demand.job
            if job.user in self._input.record.backed_off and could_serve(demand):
                self._give_up(demand)
            elif self._waiting.classes[job.key].passed_over_on and confirmation.can_tell:
                demand.set_aside(Reason.ROOM_UNUSED, demand.wanted())
            elif confirmation.ignored:
                self._note(Disagreement.NOT_MATCHED, job, job.count, [confirmation.ignored])

    def report_passed_over(self, unserved: Iterable[Demand]) -> None:
        for job in (demand.job for demand in unserved):
            if names := self._waiting.classes[job.key].passed_over_on:
                self._note(Disagreement.ROOM_UNUSED, job, job.count, names)

    def follow_matches(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass], wakes: Iterable[Assignment]
    ) -> MatchedSleepers:
        chosen = {wake.machine for wake in wakes}
        matched = MatchedSleepers(self._input, self._supply, self._matches, chosen)
        for unserved in self._unserved(demands, unexamined):
            if seen := matched.follow(unserved):
                self.seen[unserved.job.key] = seen
        return matched

    def needed(self, placed: Sequence[Placement]) -> frozenset[str]:
        """Jobs like those that the pool has just failed to start keep no machine awake."""
        record, doubted = self._input.record, self._waiting.passed_over_kinds()
        jobs = {placement.demand.job.key: placement.demand.job.user for placement in placed}
        doubted |= record.suspect & {kind_of(k) for k, u in jobs.items() if u in record.backed_off}
        wanted = (each for each in placed if kind_of(each.demand.job.key) not in doubted)
        return frozenset(each.capacity.machine for each in wanted)

    def with_evidence(self, results: Mapping[str, ClassResult]) -> dict[str, ClassResult]:
        """Jobs that were not read have a result only if the negotiator has matched them."""
        found = {key: ClassResult("", {}, seen=seen) for key, seen in self.seen.items()}
        for key, result in results.items():
            progressed_at = self._waiting.classes[key].progressed_at
            found[key] = result._replace(progressed_at=progressed_at, seen=self.seen.get(key))
        return found

    def _give_up(self, demand: Demand) -> None:
        if slots := demand.wanted():
            demand.set_aside(Reason.FUTILE, slots)
            self._note(Disagreement.WAKE_UNUSED, demand.job, slots // demand.job.width)

    def _note(
        self, disagreement: Disagreement, job: JobClass, jobs: int, machines: Iterable[str] = ()
    ) -> None:
        self.seen[job.key] = observation(disagreement, job, jobs, machines)

    def _unserved(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass]
    ) -> Iterator[UnservedJobs]:
        """Yields the jobs that get no machine, where the negotiator may know better."""
        for demand in demands if self._snapshot.activity.matches else ():
            job, reasons = demand.job, demand.reasons
            # The negotiator does not count the jobs that the plan has placed under a quota.
            quota = demand.exhausted_quota()
            count = sum(n for reason, n in reasons.items() if reason not in _EXPECTS_MATCHES)
            if count and not (job.parallel or (quota and quota.planned > 0)):
                examined = not reasons[Reason.NOT_EXAMINED]
                yield UnservedJobs(job, count, self._matches.of(job), examined)
        for job in unexamined:
            yield UnservedJobs(job, job.count, self._matches.of(job), examined=False)
        yield from unread_jobs(self._matches, self._snapshot.read_in_full)
