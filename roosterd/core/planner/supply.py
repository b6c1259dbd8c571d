"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from roosterd.core.enums import Reason
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.ranking import SleeperRank
from roosterd.core.planner.sleeper_groups import Sleeper, SleeperGroup, group_sleepers
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.unhibernate import UnhibernatePolicy

# Machines that are up, on their way up, or may be woken can take jobs, and do so in this order.
USABLE = (Reason.ROOM, Reason.WAKING, Reason.QUEUED)

# A job is told the first obstacle that applies. The others come after these, and then BUSY.
_OBSTACLES = (
    Reason.BACKOFF,
    Reason.QUARANTINED,
    Reason.HELD,
    Reason.UNWAKEABLE,
    Reason.EXCLUDED,
    Reason.MISSING,
)


class Supply:
    def __init__(self, snapshot: Snapshot, planner_input: PlannerInput, matcher: Matcher) -> None:
        self._slots, self._inputs = snapshot.machines, planner_input.machine_inputs
        self._matcher = matcher
        self._policy = UnhibernatePolicy(planner_input.planning, matcher.exprs)
        self.machines: defaultdict[Reason, list[str]] = defaultdict(list)
        self.excluded: set[str] = set()
        self.must_wake: set[str] = set()
        for name, slots in self._slots.items():
            if slots and (machine := self._inputs.get(name)):
                self.machines[self._classify(name, slots, machine.availability)].append(name)

    def _classify(self, name: str, slots: Sequence[Slot], availability: Reason) -> Reason:
        answers = {self._policy.may_and_must_wake(slot) for slot in slots if not slot.dynamic}
        if (True, True) in answers:
            self.must_wake.add(name)
        elif (True, False) not in answers:
            self.excluded.add(name)
            if availability is Reason.QUEUED:
                return Reason.EXCLUDED
        if availability is Reason.ROOM and slots[0].offline:
            return Reason.WAKING  # The machine has come up since the snapshot was taken.
        return availability

    def _capacities(self, name: str, empty: bool = False) -> Iterator[SlotCapacity]:
        for slot in self._slots[name]:
            if not slot.dynamic if empty else slot.open:
                yield SlotCapacity.of(name, slot, self._matcher, empty)

    def index(self, availability: Reason, unexamined: Collection[str]) -> SlotIndex:
        """Returns the open slots, except on machines that were woken for unexamined job classes."""
        return SlotIndex(
            capacity
            for name in self.machines[availability]
            if not any(share.job_class in unexamined for share in self._inputs[name].jobs)
            for capacity in self._capacities(name)
        )

    def _sleepers(self, availability: Reason) -> Iterator[Sleeper]:
        for name in self.machines[availability]:
            machine = self._inputs[name]
            rank = SleeperRank(
                unused_count=machine.unused_count,
                may_stay_asleep=name not in self.must_wake,
                negated_site_rank=-self._policy.site_rank(self._slots[name], machine.queued),
                not_queued=not machine.queued,
                boots=machine.boots,
                name=name,
            )
            if capacities := list(self._capacities(name)):
                yield Sleeper(name, capacities, machine.group, rank)

    @cached_property
    def sleepers(self) -> list[Sleeper]:
        return list(self._sleepers(Reason.QUEUED))

    @cached_property
    def groups(self) -> list[SleeperGroup]:
        return group_sleepers(self.sleepers)

    def advertised_groups(self) -> list[SleeperGroup]:
        """Returns the sleepers that the negotiator matches, even those that cannot be woken."""
        return self.groups + group_sleepers(self._sleepers(Reason.UNWAKEABLE))

    @cached_property
    def _emptied(self) -> dict[Reason, SlotIndex]:
        reasons = (*_OBSTACLES, *(reason for reason in self.machines if reason not in USABLE))
        names = {reason: self.machines[reason] for reason in reasons}
        names.pop(Reason.BUSY, None)  # A full machine is the last obstacle to name.
        names[Reason.BUSY] = [name for reason in USABLE for name in self.machines[reason]]
        return {
            reason: SlotIndex(c for name in each for c in self._capacities(name, empty=True))
            for reason, each in names.items()
        }

    def obstacle(self, demand: Demand) -> Reason:
        """Says why jobs that the negotiator would start have no machine."""
        indexes = self._emptied.items() if demand.fits else ()
        return next((why for why, index in indexes if any(index.accepting(demand))), Reason.NO_FIT)
