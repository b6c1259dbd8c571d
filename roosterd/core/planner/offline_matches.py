"""Holds the planner's demand against the negotiator's matches with offline ads.

The negotiator treats an offline ad like any other, so a match shows that the schedd offers the
job, that no limit stops it, and that the slot suits it. Where the negotiator sees no sleeper that
it could match, turning the job down for want of a slot shows the first two of those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from roosterd.core.classads.ad import evaluate, is_true
from roosterd.core.enums import Reason
from roosterd.core.model import JobShare, kind_of
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.slot_forecast import FORECAST_ATTRIBUTES, depends_on_forecast
from roosterd.core.planner.snapshot import OfflineMatch, Snapshot
from roosterd.core.planner.supply import Supply
from roosterd.core.planner.unused_room import Waiting

_NO_SLOT = "no match found"
_AT_A_LIMIT = "concurrency limit"
_KEEP = 3600.0


class MatchedSlot(NamedTuple):
    machine: str
    slot: Slot
    match: OfflineMatch


class Confirmation(NamedTuple):
    jobs: int  # The pool has shown that it would start so many more jobs of the class.
    only_on: Sequence[Slot] | None = (
        None  # The planner has been wrong, so these slots are to be used.
    )
    # The negotiator has matched no job of the class, though it saw this machine, which fits.
    ignored: str = ""
    can_tell: bool = True  # The negotiator sees some sleeper that fits, or will once it is shown.


@dataclass
class MatchHistory:
    matched_at: dict[str, float] = field(default_factory=dict)  # The key is a kind of job class.
    # The negotiator has matched these job classes against the planner's verdict since these times.
    unexpected_since: dict[str, float] = field(default_factory=dict)


class OfflineMatches:
    def __init__(
        self,
        snapshot: Snapshot,
        given: PlannerInput,
        supply: Supply,
        waiting: Waiting,
        history: MatchHistory,
    ) -> None:
        self._input, self._supply, self._waiting, self.history = given, supply, waiting, history
        self._snapshot = snapshot
        self._fresh_since = snapshot.activity.fresh_since
        self._by_autocluster: defaultdict[tuple[str, int], list[MatchedSlot]] = defaultdict(list)
        self._matched: set[Slot] = set()
        for each in _matched_slots(snapshot):
            self._by_autocluster[each.match.schedd, each.match.autocluster].append(each)
            self._matched.add(each.slot)
        known = {(job.schedd, id_) for job in snapshot.classes for id_ in job.autoclusters}
        # No class that was read accounts for these matches. The key is the schedd.
        self.unclaimed: defaultdict[str, list[MatchedSlot]] = defaultdict(list)
        for key, slots in self._by_autocluster.items():
            if key not in known:
                self.unclaimed[key[0]] += slots
        matched = [job for job in snapshot.classes if self.of(job)]
        self._matched_users = {(job.schedd, job.user) for job in matched}
        recent = {kind: at for kind, at in history.matched_at.items() if at > given.now - _KEEP}
        history.matched_at = recent | {kind_of(job.key): given.now for job in matched}

    def of(self, job: JobClass) -> list[MatchedSlot]:
        found = (self._by_autocluster.get((job.schedd, id_), ()) for id_ in job.autoclusters)
        return [each for slots in found for each in slots]

    def is_trusted(self, job: JobClass) -> bool:
        """Lately proven jobs need no confirmation, unless the negotiator can judge and has."""
        kind = kind_of(job.key)
        has_judged = self._waiting.was_negotiated(job) and kind in self.history.matched_at
        return kind in self._input.record.proven and not has_judged

    @cached_property
    def _doubted_kinds(self) -> set[str]:
        return self._waiting.passed_over_kinds() | self._input.record.suspect

    def confirm(self, demand: Demand, shadowing: Collection[str]) -> Confirmation:
        job, record = demand.job, self._input.record
        doubted = kind_of(job.key) in self._doubted_kinds
        if self.is_trusted(job) and not doubted:
            return Confirmation(demand.left)
        matches = self.of(job)
        negotiated = self._waiting.was_negotiated(job)
        if negotiated and (job.parallel or not job.autoclusters):
            matches = self.unclaimed.get(job.schedd, [])
        rejection = self._rejection(job)
        if not (matches or rejection or negotiated or doubted):
            return Confirmation(0)

        unmatched = self._unmatched_sleeper(demand, doubted, shadowing)
        offered = self._is_offered(demand, rejection, negotiated)
        if matches:
            jobs = self._jobs_matched(demand, matches, rejection, saw_more=bool(unmatched))
        elif offered and not (unmatched or doubted or _AT_A_LIMIT in rejection):
            jobs = 0 if job.user in record.backed_off else job.count * job.width
        else:
            jobs = 0
        jobs -= demand.reasons[Reason.ROOM] + demand.reasons[Reason.WAKING]
        # A job that is turned down beside a sleeper that fits shows that the planner misjudges it.
        misjudged = doubted or (bool(unmatched) and rejection.startswith(_NO_SLOT))
        ignored = unmatched if negotiated and not matches else ""
        return Confirmation(
            jobs=max(0, min(jobs, demand.left)),
            only_on=[each.slot for each in matches] if matches and misjudged else None,
            ignored="" if ignored in self._input.hidden else ignored,
            can_tell=bool(matches or unmatched),
        )

    def _is_offered(self, demand: Demand, rejection: str, negotiated: bool) -> bool:
        """Says whether the schedd has asked the negotiator for slots for the class's user."""
        job = demand.job
        if not negotiated and any(self._without_ad.accepting(demand)):
            return False  # The next cycle can tell more, once the sleeper's ad has been restored.
        if rejection or (job.schedd, job.user) in self._matched_users:
            return True
        # A negotiator with no slot at all asks no schedd, so the submitter's ad has to do.
        info = self._snapshot.schedds.get(job.schedd)
        submitter = info and info.submitters.get(job.usage.submitter.lower())
        asks = bool(submitter and submitter.number("idlejobs"))
        return asks and negotiated and not self._negotiator_has_slots

    @cached_property
    def _offline(self) -> list[SlotCapacity]:
        return list(self._supply.offline_capacities())

    @cached_property
    def _without_ad(self) -> SlotIndex:
        return SlotIndex(c for c in self._offline if c.machine in self._input.without_ad)

    @cached_property
    def _negotiator_has_slots(self) -> bool:
        machines, without_ad = self._snapshot.machines.items(), self._input.without_ad
        slots = (slot for name, own in machines if name not in without_ad for slot in own)
        return any(slot.open and self._supply.is_seen(slot) for slot in slots)

    def _rejection(self, job: JobClass) -> str:
        fresh = job.rejection and job.rejection.at >= self._fresh_since > 0
        return job.rejection.reason or _NO_SLOT if job.rejection and fresh else ""

    def _jobs_matched(
        self, demand: Demand, matches: Sequence[MatchedSlot], rejection: str, saw_more: bool
    ) -> int:
        """The negotiator matches one job to a slot, and leaves the rest of it to the schedd."""
        job, total = demand.job, demand.job.count * demand.job.width
        requests = {(each.match.autocluster, each.match.offered) for each in matches}
        jobs = max(len(matches), sum(offered for _, offered in requests))
        if _AT_A_LIMIT in rejection:
            jobs = len(matches)
        elif job.parallel or (not saw_more and len(requests) < len(job.autoclusters)):
            jobs = total  # The slots ran out before every request had had its turn.
        elif saw_more:
            jobs = self._room_on(demand, matches, jobs)
        return total if jobs >= job.count - job.unmaterialized else jobs

    def _room_on(self, demand: Demand, matches: Sequence[MatchedSlot], most: int) -> int:
        jobs = 0
        for machine, slot, _ in matches:
            capacity = self._supply.capacity(machine, slot)
            if fit := demand.fits.get(capacity.slot_class):
                jobs += capacity.take(fit, most - jobs)
            if jobs >= most:
                break
        return jobs

    def _unmatched_sleeper(self, demand: Demand, doubted: bool, shadowing: Collection[str]) -> str:
        """Returns a sleeper that fits, and that the negotiator could have matched but has not."""
        if not demand.job.reads.isdisjoint(FORECAST_ATTRIBUTES):
            return ""
        visible, hidden = self._unmatched
        if found := next(visible.accepting(demand), None):
            return found.machine
        # Jobs that have begun to start need not wait for sleepers that were hidden for their sake.
        if self._waiting.classes[demand.job.key].progressed_at and not doubted:
            return ""
        names = (each.machine for each in hidden.accepting(demand))
        return next((name for name in names if not (doubted and name in shadowing)), "")

    @cached_property
    def _unmatched(self) -> tuple[SlotIndex, SlotIndex]:
        """Returns the unmatched slots that the negotiator sees, and those that roosterd hides."""
        capacities = [c for c in self._offline if self._could_match(c)]
        hidden = self._input.hidden
        return (
            SlotIndex(each for each in capacities if each.machine not in hidden),
            SlotIndex(each for each in capacities if each.machine in hidden),
        )

    def _could_match(self, capacity: SlotCapacity) -> bool:
        slot = capacity.slot
        if slot in self._matched or capacity.machine in self._input.without_ad:
            return False
        return self._supply.is_seen(slot) and not depends_on_forecast(slot.expressions)


def _matched_slots(snapshot: Snapshot) -> Iterator[MatchedSlot]:
    if snapshot.activity.matches:
        machines = snapshot.machines.items()
        offline = {s.name: (name, s) for name, slots in machines for s in slots if s.offline}
        for match in snapshot.activity.matches:
            if found := offline.get(match.slot):
                yield MatchedSlot(*found, match)


def rooster_wakes(snapshot: Snapshot, unhibernate: str) -> dict[str, tuple[JobShare, ...]]:
    """Returns the sleepers that condor_rooster would wake, and the idle jobs matched to them."""
    classes = {(job.schedd, id_): job for job in snapshot.classes for id_ in job.autoclusters}
    jobs: defaultdict[str, dict[str, JobShare]] = defaultdict(dict)
    for machine, _, match in _matched_slots(snapshot):
        if job := classes.get((match.schedd, match.autocluster)):
            jobs[machine][job.key] = JobShare(job.key, job.count, job.schedd, job.user, job.job_ids)
    return {
        name: tuple(jobs[name].values())
        for name, slots in snapshot.machines.items()
        if any(slot.offline and is_true(evaluate(unhibernate, slot.advertised)) for slot in slots)
    }
