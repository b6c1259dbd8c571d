"""Reads the negotiator's answer to each job class: its matches with sleepers, and its rejections.

The negotiator treats an offline ad like any other, so a match shows that the schedd offers the
job, that no limit stops it, and that the slot suits it. Where the negotiator sees no sleeper that
it could match, turning the job down for want of a slot shows the first two of those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import JobClass, class_key
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_forecast import FORECAST_ATTRIBUTES, depends_on_forecast
from roosterd.core.model.wake import JobShare
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.snapshot import OfflineMatch, Snapshot
from roosterd.core.planner.supply import Supply

_NO_SLOT = "no match found"
_AT_A_LIMIT = "concurrency limit"


class MatchedSlot(NamedTuple):
    """A sleeper's slot that the negotiator has matched."""

    machine: str
    slot: Slot
    match: OfflineMatch

    def is_out_of_date_for(self, job: JobClass) -> bool:
        """Says whether the match may rest on what the ad keeps from the time that it was sent."""
        reads_forecast = not job.reads.isdisjoint(FORECAST_ATTRIBUTES)
        return reads_forecast or depends_on_forecast(self.slot.expressions)


class NegotiatorAnswer(NamedTuple):
    """What the negotiator's last cycle made of one job class."""

    matches: Sequence[MatchedSlot] = ()
    jobs_matched: int = 0  # The matches show that so many of the jobs would start.
    unmatched: str = ""  # It has left this sleeper unmatched, though the planner says that it fits.
    found_no_slot: bool = False  # It has turned a job down, and no limit was the cause.
    # The schedd offers the jobs, and the negotiator has no sleeper's ad that it could match.
    lacks_sleepers: bool = False


class Matches:
    """The negotiator's matches with sleepers, by job class.

    roosterd hides the machines in `hidden` from the negotiator. For those in `unseen`, the
    negotiator lacks the ads by which the planner goes.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        supply: Supply,
        waiting: Waiting,
        hidden: Collection[str],
        unseen: Collection[str],
    ) -> None:
        self._snapshot = snapshot
        self._supply = supply
        self._waiting = waiting
        self._hidden = hidden
        self._unseen = unseen
        self._by_autocluster: defaultdict[tuple[str, int], list[MatchedSlot]] = defaultdict(list)
        self._matched: set[Slot] = set()
        for matched in _matched_slots(snapshot):
            self._by_autocluster[matched.match.schedd, matched.match.autocluster].append(matched)
            self._matched.add(matched.slot)
        # No class that was read accounts for these matches. The key is the schedd.
        self._unaccounted: defaultdict[str, list[MatchedSlot]] = defaultdict(list)
        known = _classes_by_autocluster(snapshot)
        for (schedd, autocluster), slots in self._by_autocluster.items():
            if (schedd, autocluster) not in known:
                self._unaccounted[schedd] += slots
        self.matched_classes = [job for job in snapshot.classes if self.of(job)]
        self._matched_users = {(job.schedd, job.user) for job in self.matched_classes}

    def of(self, job: JobClass) -> list[MatchedSlot]:
        """Returns the slots that the negotiator has matched to jobs of this class."""
        matches: list[MatchedSlot] = []
        for autocluster in job.autoclusters:
            matches += self._by_autocluster.get((job.schedd, autocluster), ())
        return matches

    def unread_jobs(self) -> Iterator[tuple[JobClass, Sequence[MatchedSlot]]]:
        """Yields one class for each schedd, to stand for its matched jobs that were not read."""
        for schedd, slots in self._unaccounted.items():
            if schedd not in self._snapshot.read_in_full:
                job = JobClass(class_key(schedd, Ad({})), schedd, Ad({}), _jobs_offered(slots))
                yield job, slots

    def answer(
        self, demand: Demand, shadowing: Collection[str], *, is_doubted: bool
    ) -> NegotiatorAnswer:
        """Returns what the negotiator made of the class. Doubted jobs have failed before."""
        job = demand.job
        matches = self.of(job)
        negotiated = self._waiting.was_negotiated(job)
        if negotiated and (job.parallel or not job.autoclusters):
            # No autocluster ties a match to these jobs, so they count those of no other class.
            matches = self._unaccounted.get(job.schedd, [])
        rejection = self._rejection(job)
        if not (matches or rejection or negotiated or is_doubted):
            return NegotiatorAnswer()

        unmatched = self._unmatched_sleeper(demand, shadowing, is_doubted=is_doubted)
        jobs_matched = 0
        lacks_sleepers = False
        if matches:
            jobs_matched = self._jobs_matched(demand, matches, rejection, saw_more=bool(unmatched))
        elif not unmatched and _AT_A_LIMIT not in rejection:
            lacks_sleepers = self._is_offered(demand, rejection, negotiated=negotiated)
        return NegotiatorAnswer(
            matches=matches,
            jobs_matched=jobs_matched,
            unmatched=unmatched,
            found_no_slot=rejection.startswith(_NO_SLOT),
            lacks_sleepers=lacks_sleepers,
        )

    def _is_offered(self, demand: Demand, rejection: str, *, negotiated: bool) -> bool:
        """Says whether the schedd has asked the negotiator for slots for the class's user."""
        job = demand.job
        if not negotiated and any(self._unseen_slots.accepting(demand)):
            return False  # The next cycle can tell more, once the sleeper's ad has been restored.
        if rejection or (job.schedd, job.user) in self._matched_users:
            return True
        # A negotiator with no slot at all asks no schedd, so the submitter's ad has to do.
        info = self._snapshot.schedds.get(job.schedd)
        asks = info is not None and info.advertises_idle_jobs(job.usage.submitter)
        return asks and negotiated and not self._negotiator_has_slots

    @cached_property
    def _offline(self) -> list[SlotCapacity]:
        return list(self._supply.offline_capacities())

    @cached_property
    def _unseen_slots(self) -> SlotIndex:
        return SlotIndex(capacity for capacity in self._offline if capacity.machine in self._unseen)

    @cached_property
    def _negotiator_has_slots(self) -> bool:
        for name, slots in self._snapshot.machines.items():
            if name in self._unseen:
                continue
            if any(slot.open and self._supply.is_seen(slot) for slot in slots):
                return True
        return False

    def _rejection(self, job: JobClass) -> str:
        """Returns the negotiator's reason for turning the jobs down, or "" if it has not lately."""
        fresh_since = self._snapshot.activity.fresh_since
        if job.rejection and 0 < fresh_since <= job.rejection.at:
            return job.rejection.reason or _NO_SLOT
        return ""

    def _jobs_matched(
        self, demand: Demand, matches: Sequence[MatchedSlot], rejection: str, *, saw_more: bool
    ) -> int:
        """Counts the jobs that the matches show would start.

        The negotiator matches one job to a slot, and leaves the rest of it to the schedd. With
        `saw_more`, it has left unmatched a further sleeper that fits.
        """
        job = demand.job
        total = job.count * job.width
        jobs = _jobs_offered(matches)
        if _AT_A_LIMIT in rejection:
            jobs = len(matches)
        elif job.parallel or (not saw_more and len(_requests(matches)) < len(job.autoclusters)):
            jobs = total  # The slots ran out before every request had had its turn.
        elif saw_more:
            jobs = self._room_on(demand, matches, jobs)
        return total if jobs >= job.count - job.unmaterialized else jobs

    def _room_on(self, demand: Demand, matches: Sequence[MatchedSlot], most: int) -> int:
        """Counts the jobs, up to `most`, that the matched slots can hold."""
        jobs = 0
        for machine, slot, _ in matches:
            capacity = self._supply.capacity(machine, slot)
            if fit := demand.fits.get(capacity.slot_class):
                jobs += capacity.take(fit, most - jobs)
            if jobs >= most:
                break
        return jobs

    def _unmatched_sleeper(
        self, demand: Demand, shadowing: Collection[str], *, is_doubted: bool
    ) -> str:
        """Returns a sleeper that fits, and that the negotiator could have matched but has not."""
        if not demand.job.reads.isdisjoint(FORECAST_ATTRIBUTES):
            return ""
        visible, hidden = self._unmatched
        if capacity := next(visible.accepting(demand), None):
            return capacity.machine
        # Jobs that have begun to start need not wait for sleepers that were hidden for their sake.
        if self._waiting.classes[demand.job.key].has_progressed and not is_doubted:
            return ""
        for capacity in hidden.accepting(demand):
            if not (is_doubted and capacity.machine in shadowing):
                return capacity.machine
        return ""

    @cached_property
    def _unmatched(self) -> tuple[SlotIndex, SlotIndex]:
        """Returns the unmatched slots that the negotiator sees, and those that roosterd hides."""
        capacities = [each for each in self._offline if self._could_match(each)]
        return (
            SlotIndex(each for each in capacities if each.machine not in self._hidden),
            SlotIndex(each for each in capacities if each.machine in self._hidden),
        )

    def _could_match(self, capacity: SlotCapacity) -> bool:
        """Says whether the slot is unmatched, though the negotiator sees it as the planner does."""
        slot = capacity.slot
        if slot in self._matched or capacity.machine in self._unseen:
            return False
        return self._supply.is_seen(slot) and not depends_on_forecast(slot.expressions)


def _requests(matches: Sequence[MatchedSlot]) -> set[tuple[int, int]]:
    """Returns the schedd's requests behind the matches, as autocluster and count of jobs."""
    return {(each.match.autocluster, each.match.offered) for each in matches}


def _jobs_offered(matches: Sequence[MatchedSlot]) -> int:
    return max(len(matches), sum(offered for _, offered in _requests(matches)))


def _classes_by_autocluster(snapshot: Snapshot) -> dict[tuple[str, int], JobClass]:
    return {(job.schedd, id_): job for job in snapshot.classes for id_ in job.autoclusters}


def _matched_slots(snapshot: Snapshot) -> Iterator[MatchedSlot]:
    """Yields the negotiator's fresh matches with slots that are still offline."""
    if not snapshot.activity.matches:
        return
    offline = {}
    for machine, slots in snapshot.machines.items():
        for slot in slots:
            if slot.offline:
                offline[slot.name] = machine, slot
    for match in snapshot.activity.matches:
        if match.slot in offline:
            machine, slot = offline[match.slot]
            yield MatchedSlot(machine, slot, match)


def rooster_wakes(snapshot: Snapshot, unhibernate: str) -> dict[str, tuple[JobShare, ...]]:
    """Returns the sleepers that condor_rooster would wake, and the idle jobs matched to them."""
    classes = _classes_by_autocluster(snapshot)
    jobs: defaultdict[str, dict[str, JobShare]] = defaultdict(dict)
    for machine, _, match in _matched_slots(snapshot):
        if job := classes.get((match.schedd, match.autocluster)):
            jobs[machine][job.key] = JobShare(job.key, job.count, job.schedd, job.user, job.job_ids)
    return {
        name: tuple(jobs[name].values())
        for name, slots in snapshot.machines.items()
        if any(slot.offline and is_true(evaluate(unhibernate, slot.advertised)) for slot in slots)
    }
