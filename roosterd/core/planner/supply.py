"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import Fit
from roosterd.core.matching.matcher import Matcher
from roosterd.core.matching.slot import Slot, is_broken
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.negotiator_limits import NegotiatorLimits
from roosterd.core.planner.plan import USABLE, PlannerInput
from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper, SleeperGroup, group_sleepers
from roosterd.core.planner.sleepers.unhibernate import Unhibernate, UnhibernatePolicy
from roosterd.core.planner.snapshot import Snapshot

# A job is told the first obstacle that applies. The others come after these, and then BUSY.
_OBSTACLES = (
    Reason.BACKOFF,
    Reason.QUARANTINED,
    Reason.HELD,
    Reason.NOT_READY,
    Reason.UNWAKEABLE,
    Reason.EXCLUDED,
    Reason.MISSING,
)
_FEW_MACHINES = 20


class Supply:
    """The machines of one plan. `with_good_ads` names those that are planned with other ads."""

    def __init__(
        self,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        matcher: Matcher,
        limits: NegotiatorLimits,
        with_good_ads: Collection[str],
    ) -> None:
        self._slots = snapshot.machines
        self._inputs = planner_input.machine_inputs
        self._matcher = matcher
        self._limits = limits
        self._with_good_ads = with_good_ads
        self._over_cap = planner_input.over_cap
        self._ranks_late = planner_input.planning.rank_after_packing
        self._policy = UnhibernatePolicy(planner_input.planning, matcher.exprs)

        self.machines: defaultdict[Reason, list[str]] = defaultdict(list)  # The key is their use.
        self.excluded: set[str] = set()  # UNHIBERNATE never lets these machines wake.
        self.must_wake: set[str] = set()  # UNHIBERNATE wakes these machines without any job.
        self._barred_slots: dict[Slot, Reason] = {}
        self.barred: dict[str, Reason] = {}  # No job may use any slot of these machines.
        # For each user, these machines refuse claims, and these sleepers did when they were up.
        self.refusing: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self.slept_refusing: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        for name, slots in self._slots.items():
            if slots and name in self._inputs:
                self._add(name, slots)

    def _add(self, name: str, slots: Sequence[Slot]) -> None:
        """Sorts one machine into the tables."""
        machine = self._inputs[name]
        self._bar(name, slots)
        answers = [self._policy.when(slot) for slot in slots if not slot.dynamic]
        if Unhibernate.ALWAYS in answers:
            self.must_wake.add(name)
        elif Unhibernate.IF_MATCHED not in answers:
            self.excluded.add(name)

        use = machine.availability
        if use is Reason.QUEUED and name in self.excluded:
            use = Reason.EXCLUDED
        elif use is Reason.ROOM and slots[0].offline:
            use = Reason.WAKING  # The machine has come up since the snapshot was taken.
        self.machines[use].append(name)

        for user in machine.refused_users:
            if machine.availability is Reason.QUEUED:
                self.slept_refusing[user] |= {name}
            else:
                self.refusing[user] |= {name}

    def _bar(self, name: str, slots: Sequence[Slot]) -> None:
        """Notes the slots that no job may use, and the machine if it has no others."""
        barred = {}
        for slot in slots:
            if is_broken(slot.ad):
                barred[slot] = Reason.BROKEN
            elif not self._limits.considers(slot.ad):
                barred[slot] = Reason.SLOT_CONSTRAINT
        if barred:
            self._barred_slots |= barred
            if all(slot.dynamic or slot in barred for slot in slots):
                self.barred[name] = next(iter(barred.values()))

    def is_seen(self, slot: Slot) -> bool:
        """Says whether the negotiator looks at the ad that the collector has now."""
        return self._limits.considers(slot.advertised)

    def _open_capacities(self, name: str) -> Iterator[SlotCapacity]:
        for slot in self._slots[name]:
            if slot.open and slot not in self._barred_slots:
                yield SlotCapacity.of(name, slot, self._matcher)

    def emptied_capacities(self, names: Iterable[str]) -> Iterator[SlotCapacity]:
        """Yields the machines' slots as they would be with no job on them."""
        for name in names:
            for slot in self._slots[name]:
                if not slot.dynamic and slot not in self._barred_slots:
                    yield SlotCapacity.of(name, slot, self._matcher, empty=True)

    def capacity(self, name: str, slot: Slot) -> SlotCapacity:
        """Returns what the slot's ad has free, without the jobs that the plan has placed."""
        return SlotCapacity.of(name, slot, self._matcher)

    def fits(self, demand: Demand, name: str, slot: Slot) -> bool:
        """Says whether the model lets the jobs use the slot, whichever machines they avoid."""
        return replace(demand, avoids=frozenset()).fits_in(self.capacity(name, slot))

    def could_serve(self, demand: Demand) -> bool:
        """Says whether some sleeper that is not chosen yet would take one of the jobs."""
        return any(group.may_take(demand) and group.best_for(demand) for group in self.groups)

    def open_slots(self, availability: Reason, unexamined: Collection[str]) -> list[SlotCapacity]:
        """Returns the open slots, except on machines that were woken for unexamined job classes."""
        capacities: list[SlotCapacity] = []
        for name in self.machines[availability]:
            if not any(share.job_class in unexamined for share in self._inputs[name].jobs):
                capacities += self._open_capacities(name)
        return capacities

    def offline_capacities(self) -> Iterator[SlotCapacity]:
        """Yields the empty slots of the machines that may be woken, or are on their way."""
        for name in (*self.machines[Reason.QUEUED], *self.machines[Reason.WAKING]):
            for capacity in self._open_capacities(name):
                if capacity.slot.offline:
                    yield capacity

    def without_backfill(self, fits: Mapping[SlotClass, Fit]) -> Mapping[SlotClass, Fit]:
        """Drops the backfill slots for jobs that fit the primary ones, whose cores they share."""
        needless = {
            backfill for backfill, primaries in self._primaries.items() if primaries <= fits.keys()
        }
        if not needless:
            return fits
        return {slot_class: fit for slot_class, fit in fits.items() if slot_class not in needless}

    @cached_property
    def _primaries(self) -> dict[SlotClass, set[SlotClass]]:
        """Returns the classes of the slots whose cores each class of backfill slot shares."""
        primaries: defaultdict[SlotClass, set[SlotClass]] = defaultdict(set)
        class_of = self._matcher.slot_classes
        for slots in self._slots.values():
            for slot in slots:
                if slot.backfill and not slot.dynamic:
                    others = filter(self._is_usable_primary, slots)
                    primaries[class_of[slot]].update(class_of[other] for other in others)
        return {backfill: classes for backfill, classes in primaries.items() if classes}

    def _is_usable_primary(self, slot: Slot) -> bool:
        return not (slot.backfill or slot.dynamic or slot in self._barred_slots)

    def _sleepers(self, availability: Reason) -> Iterator[Sleeper]:
        for name in self.machines[availability]:
            machine = self._inputs[name]
            site_rank = self._policy.site_rank(self._slots[name], queued=machine.queued)
            rank = SleeperRank(
                over_cap=name in self._over_cap,
                was_unhealthy=name in self._with_good_ads or bool(machine.refused_users),
                negated_priority=-machine.priority,
                unused_count=machine.unused_count,
                risk=machine.risk,
                may_stay_asleep=name not in self.must_wake,
                negated_site_rank=0.0 if self._ranks_late else -site_rank,
                negated_late_rank=-site_rank if self._ranks_late else 0.0,
                not_queued=not machine.queued,
                boots=machine.boots,
                name=name,
            )
            if capacities := list(self._open_capacities(name)):
                yield Sleeper(name, capacities, machine.group, rank)

    @cached_property
    def sleepers(self) -> list[Sleeper]:
        """Returns the machines that may be woken."""
        return list(self._sleepers(Reason.QUEUED))

    @cached_property
    def groups(self) -> list[SleeperGroup]:
        return group_sleepers(self.sleepers)

    def advertised_groups(self) -> list[SleeperGroup]:
        """Returns the sleepers that the negotiator matches, even those that cannot be woken."""
        return self.groups + group_sleepers(self._sleepers(Reason.UNWAKEABLE))

    @cached_property
    def _emptied(self) -> dict[Reason, SlotIndex]:
        """Returns all slots as if empty, by what keeps jobs from them, in the order of blame."""
        unusable = [*_OBSTACLES, *(use for use in self.machines if use not in USABLE)]
        emptied: dict[Reason, list[SlotCapacity]] = {
            reason: list(self.emptied_capacities(self.machines[reason]))
            for reason in dict.fromkeys(unusable)
            if reason is not Reason.BUSY
        }
        # A full machine is the last obstacle that may pass.
        usable = [name for use in USABLE for name in self.machines[use]]
        emptied[Reason.BUSY] = list(self.emptied_capacities(usable))
        emptied[Reason.SLOT_CONSTRAINT] = []
        emptied[Reason.BROKEN] = []
        if self._barred_slots:
            for name, slots in self._slots.items():
                for slot in slots:
                    if slot in self._barred_slots and not slot.dynamic:
                        capacity = SlotCapacity.of(name, slot, self._matcher, empty=True)
                        emptied[self._barred_slots[slot]].append(capacity)
        return {reason: SlotIndex(capacities) for reason, capacities in emptied.items()}

    def obstacle(self, demand: Demand) -> Reason:
        """Says why jobs that the negotiator would start have no machine."""
        if not demand.fits:
            return Reason.NO_FIT
        for reason, index in self._emptied.items():
            if capacity := next(index.accepting(demand), None):
                if reason is Reason.BUSY and capacity.machine in self.refusing[demand.job.user]:
                    return Reason.NOT_READY
                return reason
        return Reason.NO_FIT

    def fitting_when_empty(self, demands: Collection[Demand], among: Iterable[str]) -> set[str]:
        """Returns those of the machines that would take one of these jobs if they were empty."""
        if not demands:
            return set()
        fitting = set()
        for capacity in self.emptied_capacities(name for name in among if name in self._slots):
            if any(demand.fits_in(capacity) for demand in demands):
                fitting.add(capacity.machine)
        return fitting

    def fits_only(self, demand: Demand) -> tuple[str, ...]:
        """Returns every machine that the jobs fit when it is empty, or none if those are many."""
        avoiding_none = replace(demand, avoids=frozenset())
        names = set()
        for index in self._emptied.values():
            for capacity in index.accepting(avoiding_none):
                names.add(capacity.machine)
                if len(names) > _FEW_MACHINES:
                    return ()
        return tuple(sorted(names))
