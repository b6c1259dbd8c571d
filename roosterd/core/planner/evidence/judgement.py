"""The one judgement of a kind of job on a machine: is the machine used for it, and when?

Theory of operation. The planner's model says which machines fit a job. Three things that the pool
has really done may overrule it: the `TrackRecord` of the job's kind, which says what became of
earlier wakes; the negotiator's answer (`matches`); and room that was left empty (`waiting`).

The machine is blamed first. One that is not ready is no room at all, and one that refuses a user's
claims is none for that user. Only what no machine accounts for counts against the jobs:

- Jobs that have lately started, or that the negotiator confirms, get all their machines at once.
- A submitter's other jobs get one machine at a time, and none for a while after a try has failed.
- A kind whose last try ran nothing gets one machine at a time, an untried one first. After two such
  tries it waits `futile_retry` for each further one. Only repeats of a tried machine wait longer.

A parallel job's machines start together, because a schedd can lose its claims on machines that join
one by one.

A sleeper that the negotiator matches is tried on these terms even if the model says that it does
not fit, or if the jobs could not be read.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.wake import JobShare, kind_of
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.evidence.matches import MatchedSlot, Matches
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.plan import (
    Assignment,
    ClassResult,
    Observation,
    PlannerInput,
    observation,
)
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import USABLE, Supply

# The negotiator goes on matching sleepers to jobs with these reasons, and the planner knows it.
_EXPECTS_MATCHES = (*USABLE, Reason.SHORT_JOBS)
_MAX_UNUSED = 200  # So many slots are named for one class that leaves its room unused.
_NO_RECORD = TrackRecord("", "")


class Allowance(NamedTuple):
    """How many sleepers a job class may have."""

    confirmed: int = 0  # The pool has shown that it would start so many more of the jobs.
    only_on: Sequence[Slot] | None = None  # The model has been wrong, so these are to be used.
    # The other jobs get no machine, for this reason. With None, they may have one at a time.
    refused: Reason | None = None


class Judgement:
    def __init__(
        self,
        snapshot: Snapshot,
        given: PlannerInput,
        supply: Supply,
        waiting: Waiting,
        with_good_ads: frozenset[str],
    ) -> None:
        self._input, self._supply, self._waiting = given, supply, waiting
        unseen = given.without_ad | with_good_ads
        self._matches = Matches(snapshot, supply, waiting, given.hidden, unseen)
        self._parallel = {job.key: job for job in snapshot.classes if job.width > 1}
        self._unconfirmed_paused_until: defaultdict[str, float] = defaultdict(float)
        for record in sorted(given.track_records.values(), key=_unconfirmed_pause):
            self._unconfirmed_paused_until[record.submitter] = record.unconfirmed_paused_until
        # Each of these classes has waited in vain beside the room on these machines.
        self.room_unused: dict[Demand, set[str]] = {}
        self._passed_over_kinds: set[str] = set()
        self._confirmed: set[str] = set()  # The matches of these sleepers need no further proof.
        self._seen: dict[str, Observation] = {}  # The key is the job class, here and below.
        self._paused_until: dict[str, float] = {}

    def _record(self, job_class: str) -> TrackRecord:
        return self._input.track_records.get(kind_of(job_class), _NO_RECORD)

    def _has_failed_on(self, job_class: str, machine: str) -> bool:
        record = self._record(job_class)
        return record.tries > 0 and record.holds_for(machine)

    # These methods judge the room on machines that are up.

    def is_ignored(self, job: JobClass) -> bool:
        """Says whether a whole negotiator cycle has neither matched the jobs nor rejected them."""
        return self._waiting.was_negotiated(job) and not (job.rejection or self._matches.of(job))

    def note_room(self, demands: Sequence[Demand], up: Sequence[SlotCapacity]) -> set[Slot]:
        """Notes which classes have room, and returns the slots that two cycles have left empty."""
        index, machines = SlotIndex(up), self._input.machine_inputs
        with_room = {d.job.key for d in demands if up and d.wanted() and index.has_room_for(d)}
        self._waiting.note_room((demand.job for demand in demands), with_room)
        return self._waiting.left_empty(c for c in up if not machines[c.machine].is_starting)

    def not_passed_over(self, demands: Sequence[Demand], left_empty: SlotIndex) -> list[Demand]:
        """Returns the classes that may still count on the slots that were left empty."""
        for demand in demands:
            if demand.wanted() and self._waiting.has_waited_beside_room(demand.job):
                if names := {c.machine for c in islice(left_empty.accepting(demand), _MAX_UNUSED)}:
                    self.room_unused[demand] = names
                    self._waiting.note_passed_over(demand.job, names)
            elif any(self._is_to_blame(name, demand) for name in self._passed_over_on(demand.job)):
                self._waiting.note_passed_over(demand.job, ())
        self._passed_over_kinds = self._waiting.passed_over_kinds()
        return [demand for demand in demands if demand not in self.room_unused]

    def _passed_over_on(self, job: JobClass) -> Sequence[str]:
        return self._waiting.classes[job.key].passed_over_on

    def _is_to_blame(self, name: str, demand: Demand) -> bool:
        machine = self._input.machine_inputs.get(name)
        is_down = machine is None or machine.availability in (Reason.NOT_READY, Reason.MISSING)
        return is_down or name in demand.avoids

    def needed(self, placed: Iterable[Placement]) -> frozenset[str]:
        """Jobs like those that the pool has just failed to start keep no machine awake."""
        needed = set()
        for capacity, demand, _ in placed:
            job = demand.job
            has_just_failed = self._is_paused(job) and self._has_failed_on(
                job.key, capacity.machine
            )
            if not (has_just_failed or kind_of(job.key) in self._passed_over_kinds):
                needed.add(capacity.machine)
        return frozenset(needed)

    # These methods judge the sleepers.

    def allowance(self, demand: Demand, shadowing: Collection[str]) -> Allowance:
        """Also keeps the jobs away from the sleepers that are not to be tried now."""
        job, record = demand.job, self._record(demand.job.key)
        is_suspect = bool(record.tried or record.tries) and self._restrict(demand, record)
        if job.key in self._paused_until:
            return Allowance(refused=Reason.FUTILE)
        if slept_refusing := self._supply.slept_refusing[job.user]:
            self._can_avoid(demand, slept_refusing)
        is_doubted = is_suspect or kind_of(job.key) in self._passed_over_kinds
        if record.started_at and not (is_doubted or self._waiting.has_been_judged(job)):
            return Allowance(demand.left)

        answer = self._matches.answer(demand, is_doubted, shadowing)
        jobs = answer.jobs_matched
        if answer.lacks_sleepers and not (is_doubted or self._is_paused(job)):
            jobs = job.count * job.width
        jobs -= demand.reasons[Reason.ROOM] + demand.reasons[Reason.WAKING]
        # A job that is turned down beside a sleeper that fits shows that the model misjudges it.
        is_misjudged = is_doubted or (bool(answer.unmatched) and answer.found_no_slot)
        matched = [each.slot for each in answer.matches if each.machine not in demand.avoids]

        refused = None
        is_seen = answer.unmatched not in self._input.hidden
        is_left_unmatched = answer.unmatched and is_seen and not answer.matches
        is_overdue = answer.lacks_sleepers and self._has_waited_out_a_pause(job)
        if self._is_paused(job) and not is_overdue and self._supply.could_serve(demand):
            refused = Reason.FUTILE
            self._paused_until[job.key] = self._unconfirmed_paused_until[job.user]
        elif self._passed_over_on(job) and (answer.matches or answer.unmatched):
            refused = Reason.ROOM_UNUSED
        elif is_left_unmatched and self._waiting.was_negotiated(job):
            self._note(Disagreement.NOT_MATCHED, job, job.count, [answer.unmatched])
        only_on = matched if len(matched) >= job.width and is_misjudged else None
        return Allowance(max(0, min(jobs, demand.left)), only_on, refused)

    def _restrict(self, demand: Demand, record: TrackRecord) -> bool:
        """Leaves the jobs the sleepers that are due, and says if failed tries bear on them."""
        if record.fits_only and self._can_avoid(demand, record.fits_only):
            return False
        until = record.paused_until
        if not self._can_avoid(demand, record.tried):
            until = max(until, record.repeats_paused_until)
        if until > self._input.now and self._supply.could_serve(demand):
            self._paused_until[demand.job.key] = until
        return record.tries > 0

    def _can_avoid(self, demand: Demand, machines: Iterable[str]) -> bool:
        """Keeps the jobs from these machines, unless no other sleeper would take them."""
        before = demand.avoids
        demand.avoids = before.union(machines)
        if not (has_others := self._supply.could_serve(demand)):
            demand.avoids = before
        return has_others

    def _is_paused(self, job: JobClass) -> bool:
        """Says whether the submitter gets only the wakes that the negotiator confirms."""
        return self._unconfirmed_paused_until[job.user or job.schedd] > self._input.now

    def _has_waited_out_a_pause(self, job: JobClass) -> bool:
        """Jobs that the negotiator speaks for wait one pause at most for other jobs' sake."""
        return self._input.now - self._waiting.classes[job.key].first_seen >= self._input.retry

    def refuse(self, demand: Demand, reason: Reason) -> None:
        """Sets aside the jobs that the allowance leaves without a machine."""
        if (slots := demand.wanted()) and reason is Reason.FUTILE:
            self._note(Disagreement.WAKE_UNUSED, demand.job, slots // demand.job.width)
        demand.set_aside(reason, slots)

    def report_passed_over(self, unserved: Iterable[Demand]) -> None:
        for job in (demand.job for demand in unserved):
            if names := self._passed_over_on(job):
                self._note(Disagreement.ROOM_UNUSED, job, job.count, names)

    # These methods follow the negotiator where the model has no machine, as condor_rooster would.

    def follow_matches(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass], chosen: Collection[str]
    ) -> list[Assignment]:
        free = set(self._supply.machines[Reason.QUEUED]).difference(chosen)
        under_way = Counter(key for _, jobs in self._under_way() for key in _classes(jobs))
        earlier, self._waiting.unexpected_since = self._waiting.unexpected_since, {}
        wakes = []
        for job, count, matches, examined in self._unserved(demands, unexamined):
            record, now = self._record(job.key), self._input.now
            by_machine = {each.machine: each for each in matches}
            due = [name for name in by_machine if name in free and record.next_try(name) <= now]
            if not (due or (matches and under_way[job.key] and not examined)):
                continue
            # A match may be for jobs that have started or left since, so only a later one counts.
            since = self._waiting.unexpected_since[job.key] = earlier.get(job.key, now)
            if not any(each.match.at > since for each in matches):
                continue
            disagreement = Disagreement.MATCHED if examined else Disagreement.UNREAD
            self._note(disagreement, job, count, by_machine)
            if not examined or record.started_at:
                self._confirmed.update(due)
            elif self._is_paused(job) and not self._has_waited_out_a_pause(job):
                continue
            if examined:
                due = [name for name in due if not by_machine[name].is_out_of_date_for(job)]
            due.sort(key=lambda name: name in record.tried)
            for name in due[: max(0, min(count, len(by_machine)) - under_way[job.key])]:
                slot = by_machine[name].slot.name
                share = JobShare(job.key, 1, job.schedd, job.user, job.job_ids, slot)
                wakes.append(Assignment(name, Cause.MATCHED, (share,)))
                free.remove(name)
        return wakes

    def _unserved(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass]
    ) -> Iterator[tuple[JobClass, int, Sequence[MatchedSlot], bool]]:
        """Yields each class with no machine, its count, its matches, and if it was examined."""
        for demand in demands:
            job, reasons = demand.job, demand.reasons
            if not (matches := self._matches.of(job)):
                continue
            # The negotiator does not count the jobs that the plan has placed under a quota.
            quota = demand.exhausted_quota()
            count = sum(n for reason, n in reasons.items() if reason not in _EXPECTS_MATCHES)
            if reasons[Reason.FUTILE] or reasons[Reason.ROOM_UNUSED]:
                # The allowance has judged the sleepers that fit.
                matches = [m for m in matches if not self._supply.fits(demand, m.machine, m.slot)]
            if count and not (quota and quota.planned > 0):
                yield job, count, matches, not reasons[Reason.NOT_EXAMINED]
        for job in unexamined:
            yield job, job.count, self._matches.of(job), False
        for job, slots in self._matches.unread_jobs():
            yield job, job.count, slots, False

    # These methods let machines start one at a time.

    def paced(
        self,
        wakes: Iterable[Assignment],
        confirmed: Collection[str],
        served: Mapping[str, Sequence[JobShare]],
    ) -> Iterator[Assignment]:
        """Yields each wake with the evidence that it must wait for, if any."""
        submitters, kinds_on_trial = set[str](), set[str]()

        def count(machine: str, jobs: Sequence[JobShare]) -> None:
            submitters.update(share.submitter for share in jobs)
            failed = (key for key in _classes(jobs) if self._has_failed_on(key, machine))
            kinds_on_trial.update(map(kind_of, failed))

        def is_held_back(share: JobShare, machine: str) -> bool:
            kind = kind_of(share.job_class)
            is_on_trial = kind in kinds_on_trial and self._has_failed_on(share.job_class, machine)
            return is_on_trial or kind in awaiting_a_start

        def completes_a_job(share: JobShare) -> bool:
            job = self._parallel.get(share.job_class)
            return job is not None and slots_begun[job.key] % job.width > 0

        awaiting_a_start, slots_begun = set(self._awaiting_a_start(served)), Counter[str]()
        for name, jobs in self._under_way():
            count(name, jobs)
        for wake in wakes:
            is_confirmed = wake.machine in confirmed or wake.machine in self._confirmed
            free = [
                share
                for share in wake.jobs
                if not is_held_back(share, wake.machine)
                or (is_confirmed and completes_a_job(share))
            ]
            may_go_first = (s.submitter not in submitters and self._may_go_first(s) for s in free)
            if wake.awaits or not wake.jobs:
                yield wake
            elif not free:
                yield wake._replace(awaits=Limit.FIRST_USE)
            elif not (is_confirmed or any(may_go_first)):
                yield wake._replace(awaits=Limit.NEGOTIATOR)
            else:
                if not self._input.cannot_start(wake.machine):
                    count(wake.machine, wake.jobs)
                for share in wake.jobs:
                    slots_begun[share.job_class] += share.count
                yield wake

    def _may_go_first(self, share: JobShare) -> bool:
        """One machine is of no use to a parallel job, so it waits for the negotiator's answer."""
        job = self._parallel.get(share.job_class)
        return job is None or self._waiting.was_negotiated(job)

    def _under_way(self) -> Iterator[tuple[str, Sequence[JobShare]]]:
        """Yields the machines that were woken for jobs and may yet run one, with those jobs."""
        for name, machine in self._input.machine_inputs.items():
            if machine.jobs and machine.availability is not Reason.BACKOFF:
                yield name, machine.jobs

    def _awaiting_a_start(self, served: Mapping[str, Sequence[JobShare]]) -> Iterator[str]:
        """Yields the kinds for which a machine is up, whose verdict further wakes wait for."""
        on_their_way = set(self._supply.machines[Reason.WAKING])
        for name, jobs in self._under_way():
            if name in on_their_way or not self._input.machine_inputs[name].up_since:
                continue
            for key in _classes(jobs):
                is_sure = self._record(key).started_at and key in _classes(served.get(name, ()))
                if key in self._waiting.classes and not is_sure:
                    yield kind_of(key)

    @property
    def has_disagreement(self) -> bool:
        return bool(self._seen)

    def with_evidence(self, results: Mapping[str, ClassResult]) -> dict[str, ClassResult]:
        """Jobs that were not read have a result only if the negotiator has matched them."""
        found = {key: ClassResult("", {}, seen=seen) for key, seen in self._seen.items()}
        for key, result in results.items():
            until = self._paused_until.get(key, 0.0) if Reason.FUTILE in result.jobs else 0.0
            found[key] = result._replace(futile_until=until, seen=self._seen.get(key))
        return found

    def _note(
        self, disagreement: Disagreement, job: JobClass, jobs: int, machines: Iterable[str] = ()
    ) -> None:
        self._seen[job.key] = observation(disagreement, job, jobs, machines)


def _unconfirmed_pause(record: TrackRecord) -> float:
    return record.unconfirmed_paused_until


def _classes(jobs: Iterable[JobShare]) -> set[str]:
    return {share.job_class for share in jobs}
