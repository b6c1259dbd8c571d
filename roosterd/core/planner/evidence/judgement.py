"""The one judgement of a kind of job on a machine: is the machine used for it, and when?

The planner's model says which machines fit a job. Three things that the pool has really done may
overrule it: the `TrackRecord` of the job's kind, which says what became of earlier wakes; the
negotiator's answer (`matches`); and room that was left empty (`waiting`).

The machine is blamed first. One that is not ready is no room at all, and one that refuses a user's
claims is none for that user. Only what no machine accounts for counts against the jobs:

- Jobs that have lately started, or that the negotiator confirms, get all their machines at once.
- A submitter's other jobs get one machine at a time, and none for a while after a try has failed.
- A kind whose last try ran nothing gets one machine at a time, an untried one first. After two such
  tries it waits `futile_retry` for each further one. Only repeats of a tried machine wait longer.

A sleeper that the negotiator matches is tried on these terms even if the model says that it does
not fit, or if the jobs could not be read. `pacing` then holds back the wakes that must take turns.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.wakes import Cause
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.wake import JobShare, kind_of
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.evidence.matches import MatchedSlot, Matches, NegotiatorAnswer
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.plan import (
    USABLE,
    Assignment,
    ClassResult,
    Observation,
    PlannerInput,
    job_classes,
)
from roosterd.core.planner.supply import Supply

# The negotiator goes on matching sleepers to jobs with these reasons, and the planner knows it.
_EXPECTS_MATCHES = (*USABLE, Reason.SHORT_JOBS)
_MAX_UNUSED = 200  # So many slots are named for one class that leaves its room unused.
_MAX_LISTED = 20  # An `Observation` lists so many machines.


class Allowance(NamedTuple):
    """How many of a class's jobs may have sleepers at once, and what becomes of the others."""

    confirmed: int = 0  # The pool has shown that it would start so many more of the jobs.
    only_on: Sequence[Slot] | None = None  # The model has been wrong, so these are to be used.
    # The other jobs get no machine, for this reason. With None, they may have one at a time.
    refused: Reason | None = None


class _Unserved(NamedTuple):
    """Jobs of one class that the plan gives no machine, and the negotiator's matches for them."""

    job: JobClass
    jobs: int
    matches: Sequence[MatchedSlot]
    examined: bool  # The model has found no machine for them, as opposed to not having looked.


class Judgement:
    """Weighs the pool's evidence for one plan, and collects where the pool disagrees with it."""

    def __init__(
        self, given: PlannerInput, supply: Supply, waiting: Waiting, matches: Matches
    ) -> None:
        self._given = given
        self._supply = supply
        self._waiting = waiting
        self._matches = matches
        self._submitter_paused_until = _latest_pauses(given.track_records.values())
        # Each of these classes has waited in vain beside the room on these machines.
        self.room_unused: dict[Demand, set[str]] = {}
        self.confirmed_by_match: set[str] = set()  # These sleepers' wakes need no further proof.
        self._passed_over_kinds: set[str] = set()
        # The key of these two is the job class.
        self._observations: dict[str, Observation] = {}
        self._class_paused_until: dict[str, float] = {}

    # These methods judge the room on machines that are up.

    def is_ignored(self, job: JobClass) -> bool:
        """Says whether a whole negotiator cycle has neither matched the jobs nor rejected them."""
        return self._waiting.was_negotiated(job) and not (job.rejection or self._matches.of(job))

    def note_room(self, demands: Sequence[Demand], up: Sequence[SlotCapacity]) -> set[Slot]:
        """Notes which classes have room, and returns the slots that two cycles have left empty."""
        with_room: set[str] = set()
        if up:
            index = SlotIndex(up)
            with_room = {d.job.key for d in demands if d.wanted() and index.has_room_for(d)}
        self._waiting.note_room((demand.job for demand in demands), with_room)
        machines = self._given.machine_inputs
        willing = (
            capacity.slot
            for capacity in up
            if not (
                machines[capacity.machine].is_starting or capacity.machine in self._given.closed
            )
        )
        return self._waiting.note_open_slots(willing)

    def note_passed_over(
        self, demands: Sequence[Demand], left_empty: SlotIndex
    ) -> Collection[Demand]:
        """Notes and returns the classes that have waited in vain beside the slots left empty."""
        for demand in demands:
            job = demand.job
            if demand.wanted() and self._waiting.has_waited_beside_room(job):
                slots = islice(left_empty.accepting(demand), _MAX_UNUSED)
                if machines := {capacity.machine for capacity in slots}:
                    self.room_unused[demand] = machines
                    self._waiting.note_passed_over(job, machines)
            elif any(self._is_to_blame(name, demand) for name in self._passed_over_on(job)):
                self._waiting.note_passed_over(job, ())
        self._passed_over_kinds = self._waiting.passed_over_kinds()
        return self.room_unused.keys()

    def _passed_over_on(self, job: JobClass) -> Sequence[str]:
        return self._waiting.classes[job.key].passed_over_on

    def _is_to_blame(self, name: str, demand: Demand) -> bool:
        """Says whether the machine's own state explains why the jobs did not start on it."""
        machine = self._given.machine_inputs.get(name)
        is_down = machine is None or machine.availability in (Reason.NOT_READY, Reason.MISSING)
        return is_down or name in demand.avoids

    def needed(self, placed: Iterable[Placement]) -> frozenset[str]:
        """Returns the machines that must stay up for the jobs that are placed on them.

        Jobs like those that the pool has just failed to start keep no machine awake.
        """
        needed = set()
        for capacity, demand, _ in placed:
            job = demand.job
            machine = capacity.machine
            if self._is_submitter_paused(job) and self._given.has_failed_on(job.key, machine):
                continue
            if kind_of(job.key) not in self._passed_over_kinds:
                needed.add(machine)
        return frozenset(needed)

    # These methods judge the sleepers.

    def allot(self, demand: Demand, shadowing: Collection[str]) -> Allowance:
        """Keeps the jobs from the sleepers that are not due, and says what else they may have."""
        job = demand.job
        record = self._given.track_record(job.key)
        has_failed = self._apply_track_record(demand, record)
        if job.key in self._class_paused_until:
            return Allowance(refused=Reason.FUTILE)
        if slept_refusing := self._supply.slept_refusing[job.user]:
            self._steer_away(demand, slept_refusing)

        is_doubted = has_failed or kind_of(job.key) in self._passed_over_kinds
        if record.started_at and not is_doubted and not self._waiting.has_been_judged(job):
            return Allowance(confirmed=demand.left)

        answer = self._matches.answer(demand, shadowing, is_doubted=is_doubted)
        return Allowance(
            confirmed=self._jobs_confirmed(demand, answer, is_doubted=is_doubted),
            only_on=_slots_to_trust(demand, answer, is_doubted=is_doubted),
            refused=self._judge_unconfirmed(demand, answer),
        )

    def _apply_track_record(self, demand: Demand, record: TrackRecord) -> bool:
        """Steers the jobs away from the machines that were tried, and pauses them if that is due.

        Returns True if failed tries bear on the sleepers that the jobs are left with.
        """
        if not (record.tried or record.tries):
            return False
        if record.fits_only and self._steer_away(demand, record.fits_only):
            return False  # These jobs fit machines about which the tries say nothing.
        until = record.paused_until
        has_untried = self._steer_away(demand, record.tried)
        if not has_untried:
            until = max(until, record.repeats_paused_until)
        if until > self._given.now and self._supply.could_serve(demand):
            self._class_paused_until[demand.job.key] = until
        return record.tries > 0

    def _steer_away(self, demand: Demand, machines: Iterable[str]) -> bool:
        """Keeps the jobs from these machines if another sleeper takes them, and says if it did."""
        before = demand.avoids
        demand.avoids = before.union(machines)
        if self._supply.could_serve(demand):
            return True
        demand.avoids = before
        return False

    def _jobs_confirmed(self, demand: Demand, answer: NegotiatorAnswer, *, is_doubted: bool) -> int:
        """Counts the jobs still without a slot that the negotiator's answer shows would start."""
        job = demand.job
        if answer.lacks_sleepers and not is_doubted and not self._is_submitter_paused(job):
            would_start = job.count * job.width
        else:
            would_start = answer.jobs_matched
        placed = demand.reasons[Reason.ROOM] + demand.reasons[Reason.WAKING]
        return max(0, min(would_start - placed, demand.left))

    def _judge_unconfirmed(self, demand: Demand, answer: NegotiatorAnswer) -> Reason | None:
        """Returns the reason why the unconfirmed jobs get no machine, or None if they may try one.

        A pause, or a sleeper that the negotiator leaves unmatched, is noted for the class's result.
        """
        job = demand.job
        is_overdue = answer.lacks_sleepers and self._has_waited_out_a_pause(job)
        if self._is_submitter_paused(job) and not is_overdue and self._supply.could_serve(demand):
            self._class_paused_until[job.key] = self._submitter_paused_until[job.user]
            return Reason.FUTILE
        if self._passed_over_on(job) and (answer.matches or answer.unmatched):
            return Reason.ROOM_UNUSED
        sees_a_sleeper = bool(answer.unmatched) and answer.unmatched not in self._given.hidden
        if sees_a_sleeper and not answer.matches and self._waiting.was_negotiated(job):
            self._note(Disagreement.NOT_MATCHED, job, job.count, [answer.unmatched])
        return None

    def _is_submitter_paused(self, job: JobClass) -> bool:
        """Says whether the submitter gets only the wakes that the negotiator confirms."""
        return self._submitter_paused_until[job.user or job.schedd] > self._given.now

    def _has_waited_out_a_pause(self, job: JobClass) -> bool:
        """Says whether the class has been idle for `futile_retry`.

        Jobs that the negotiator speaks for wait one pause at most for other jobs' sake.
        """
        return self._given.now - self._waiting.classes[job.key].first_seen >= self._given.retry

    def refuse(self, demand: Demand, reason: Reason) -> None:
        """Sets aside the jobs that the allowance leaves without a machine."""
        slots = demand.wanted()
        if slots and reason is Reason.FUTILE:
            self._note(Disagreement.WAKE_UNUSED, demand.job, slots // demand.job.width)
        demand.set_aside(reason, slots)

    def report_passed_over(self, unserved: Iterable[Demand]) -> None:
        """Notes a disagreement for each of these classes that has waited in vain beside room."""
        for demand in unserved:
            if machines := self._passed_over_on(demand.job):
                self._note(Disagreement.ROOM_UNUSED, demand.job, demand.job.count, machines)

    # These methods follow the negotiator where the model has no machine, as condor_rooster would.

    def follow_matches(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass], chosen: Collection[str]
    ) -> list[Assignment]:
        """Returns wakes of matched sleepers, other than `chosen`, for jobs without a machine."""
        now = self._given.now
        free = set(self._supply.machines[Reason.QUEUED]).difference(chosen)
        under_way = Counter(key for _, jobs in self._given.under_way() for key in job_classes(jobs))
        unexpected_before = self._waiting.unexpected_since
        self._waiting.unexpected_since = {}
        wakes = []
        for unserved in self._unserved(demands, unexamined):
            job, jobs, matches, examined = unserved
            record = self._given.track_record(job.key)
            by_machine = {matched.machine: matched for matched in matches}
            due = [name for name in by_machine if name in free and record.next_try(name) <= now]
            is_being_followed = bool(matches) and under_way[job.key] > 0 and not examined
            if not (due or is_being_followed):
                continue

            # A match may be for jobs that have started or left since, so only a later one counts.
            since = unexpected_before.get(job.key, now)
            self._waiting.unexpected_since[job.key] = since
            if not any(matched.match.at > since for matched in matches):
                continue
            disagreement = Disagreement.MATCHED if examined else Disagreement.UNREAD
            self._note(disagreement, job, jobs, by_machine)

            if not examined or record.started_at:
                self.confirmed_by_match.update(due)
            elif self._is_submitter_paused(job) and not self._has_waited_out_a_pause(job):
                continue
            wanted = max(0, min(jobs, len(by_machine)) - under_way[job.key])
            candidates = [by_machine[name] for name in due]
            for matched in _worth_trying(candidates, unserved, record)[:wanted]:
                share = JobShare(job.key, 1, job.schedd, job.user, job.job_ids, matched.slot.name)
                wakes.append(Assignment(matched.machine, Cause.MATCHED, (share,)))
                free.remove(matched.machine)
        return wakes

    def _unserved(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass]
    ) -> Iterator[_Unserved]:
        """Yields the classes with jobs that have no machine, even those not examined or read."""
        for demand in demands:
            job = demand.job
            reasons = demand.reasons
            matches = self._matches.of(job)
            if not matches:
                continue
            if reasons[Reason.FUTILE] or reasons[Reason.ROOM_UNUSED]:
                # The allowance has judged the sleepers that fit.
                matches = [m for m in matches if not self._supply.fits(demand, m.machine, m.slot)]
            jobs = sum(count for reason, count in reasons.items() if reason not in _EXPECTS_MATCHES)
            # The negotiator does not count the jobs that the plan has placed under a quota.
            quota = demand.exhausted_quota()
            plan_used_up_quota = quota is not None and quota.planned > 0
            if jobs and not plan_used_up_quota:
                yield _Unserved(job, jobs, matches, examined=not reasons[Reason.NOT_EXAMINED])
        for job in unexamined:
            yield _Unserved(job, job.count, self._matches.of(job), examined=False)
        for job, slots in self._matches.unread_jobs():
            yield _Unserved(job, job.count, slots, examined=False)

    # These methods report where the pool disagrees with the plan.

    @property
    def has_disagreement(self) -> bool:
        return bool(self._observations)

    def with_evidence(self, results: Mapping[str, ClassResult]) -> dict[str, ClassResult]:
        """Returns the results, each with its class's disagreement and the end of its pause.

        Jobs that were not read have a result only if the negotiator has matched them.
        """
        judged = {key: ClassResult("", {}, seen=seen) for key, seen in self._observations.items()}
        for key, result in results.items():
            until = self._class_paused_until.get(key, 0.0) if Reason.FUTILE in result.jobs else 0.0
            judged[key] = result._replace(futile_until=until, seen=self._observations.get(key))
        return judged

    def _note(
        self, disagreement: Disagreement, job: JobClass, jobs: int, machines: Iterable[str] = ()
    ) -> None:
        listed = tuple(sorted(machines)[:_MAX_LISTED])
        observation = Observation(disagreement, job.schedd, job.job_ids, jobs, listed)
        self._observations[job.key] = observation


def _latest_pauses(records: Iterable[TrackRecord]) -> defaultdict[str, float]:
    """Returns the time until which each submitter gets only the wakes that are confirmed."""
    until: defaultdict[str, float] = defaultdict(float)
    for record in records:
        until[record.submitter] = max(until[record.submitter], record.unconfirmed_paused_until)
    return until


def _slots_to_trust(
    demand: Demand, answer: NegotiatorAnswer, *, is_doubted: bool
) -> list[Slot] | None:
    """Returns the slots that the negotiator matched, if they are to replace the model's choice."""
    # A job that is turned down beside a sleeper that fits shows that the model misjudges it.
    is_misjudged = is_doubted or (bool(answer.unmatched) and answer.found_no_slot)
    slots = [matched.slot for matched in answer.matches if matched.machine not in demand.avoids]
    return slots if is_misjudged and len(slots) >= demand.job.width else None


def _worth_trying(
    matches: list[MatchedSlot], unserved: _Unserved, record: TrackRecord
) -> list[MatchedSlot]:
    """Drops the matches that the model knows better than, and puts untried machines first."""
    if unserved.examined:
        matches = [matched for matched in matches if not matched.is_out_of_date_for(unserved.job)]
    return sorted(matches, key=lambda matched: matched.machine in record.tried)
