"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper, SleeperGroup, group_sleepers
from roosterd.core.planner.sleepers.unhibernate import UnhibernatePolicy
from roosterd.core.planner.snapshot import Snapshot

# Machines that are up, on their way up, or may be woken can take jobs, and do so in this order.
USABLE = (Reason.ROOM, Reason.WAKING, Reason.QUEUED)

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
    def __init__(
        self,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        matcher: Matcher,
        limits: NegotiatorLimits,
        with_good_ads: Collection[str],
    ) -> None:
        self._with_good_ads = with_good_ads
        self._slots, self._inputs = snapshot.machines, planner_input.machine_inputs
        self._matcher, self._limits = matcher, limits
        self._over_cap = planner_input.over_cap
        self._ranks_late = planner_input.planning.rank_after_packing
        self._policy = UnhibernatePolicy(planner_input.planning, matcher.exprs)
        self.machines: defaultdict[Reason, list[str]] = defaultdict(list)
        self.excluded: set[str] = set()
        self.must_wake: set[str] = set()
        self._barred: dict[Slot, Reason] = {}
        self.barred: dict[str, Reason] = {}  # No job may use any slot of these machines.
        # For each user, these machines refuse claims, and these sleepers did when they were up.
        self.refusing: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self.slept_refusing: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        for name, slots in self._slots.items():
            if slots and (machine := self._inputs.get(name)):
                self._bar(name, slots)
                self.machines[self._classify(name, slots, machine.availability)].append(name)
                is_asleep = machine.availability is Reason.QUEUED
                for user in machine.refused_users:
                    (self.slept_refusing if is_asleep else self.refusing)[user] |= {name}

    def _bar(self, name: str, slots: Sequence[Slot]) -> None:
        barred = {}
        for slot in slots:
            if is_broken(slot.ad):
                barred[slot] = Reason.BROKEN
            elif not self._limits.considers(slot.ad):
                barred[slot] = Reason.SLOT_CONSTRAINT
        if barred:
            self._barred |= barred
            if all(slot.dynamic or slot in barred for slot in slots):
                self.barred[name] = next(iter(barred.values()))

    def is_seen(self, slot: Slot) -> bool:
        """Says whether the negotiator looks at the ad that the collector has now."""
        return self._limits.considers(slot.advertised)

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
            if (not slot.dynamic if empty else slot.open) and slot not in self._barred:
                yield SlotCapacity.of(name, slot, self._matcher, empty)

    def capacity(self, name: str, slot: Slot) -> SlotCapacity:
        return SlotCapacity.of(name, slot, self._matcher)

    def fits(self, demand: Demand, name: str, slot: Slot) -> bool:
        """Says whether the model lets the jobs use the slot, whichever machines they avoid."""
        return replace(demand, avoids=frozenset()).fits_in(self.capacity(name, slot))

    def could_serve(self, demand: Demand) -> bool:
        """Says whether some sleeper that is not chosen yet would take one of the jobs."""
        groups = (group for group in self.groups if group.may_take(demand))
        return any(next(group.accepting(demand), None) for group in groups)

    def open_slots(self, availability: Reason, unexamined: Collection[str]) -> list[SlotCapacity]:
        """Returns the open slots, except on machines that were woken for unexamined job classes."""
        return [
            capacity
            for name in self.machines[availability]
            if not any(share.job_class in unexamined for share in self._inputs[name].jobs)
            for capacity in self._capacities(name)
        ]

    def offline_capacities(self) -> Iterator[SlotCapacity]:
        """Yields the empty slots of the machines that may be woken, or are on their way."""
        for name in (*self.machines[Reason.QUEUED], *self.machines[Reason.WAKING]):
            yield from (each for each in self._capacities(name) if each.slot.offline)

    def without_backfill(self, fits: Mapping[SlotClass, Fit]) -> Mapping[SlotClass, Fit]:
        """A backfill slot shares its cores, so it adds nothing for jobs that fit the primary."""
        shared = {c for c, primaries in self._primaries.items() if primaries <= fits.keys()}
        return {c: fit for c, fit in fits.items() if c not in shared} if shared else fits

    @cached_property
    def _primaries(self) -> dict[SlotClass, set[SlotClass]]:
        """Returns the classes of the slots whose cores each class of backfill slot shares."""
        found: defaultdict[SlotClass, set[SlotClass]] = defaultdict(set)
        classes = self._matcher.slot_classes
        for slots in self._slots.values():
            for slot in (slot for slot in slots if slot.backfill and not slot.dynamic):
                others = (s for s in slots if not (s.backfill or s.dynamic or s in self._barred))
                found[classes[slot]].update(classes[other] for other in others)
        return {each: primaries for each, primaries in found.items() if primaries}

    def _sleepers(self, availability: Reason) -> Iterator[Sleeper]:
        for name in self.machines[availability]:
            machine = self._inputs[name]
            site_rank = self._policy.site_rank(self._slots[name], machine.queued)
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
        names.pop(Reason.BUSY, None)  # A full machine is the last obstacle that may pass.
        names[Reason.BUSY] = [name for reason in USABLE for name in self.machines[reason]]
        names |= {Reason.SLOT_CONSTRAINT: [], Reason.BROKEN: []}
        emptied = {
            reason: [c for name in each for c in self._capacities(name, empty=True)]
            for reason, each in names.items()
        }
        for name, slots in self._slots.items() if self._barred else ():
            for slot in (slot for slot in slots if slot in self._barred and not slot.dynamic):
                capacity = SlotCapacity.of(name, slot, self._matcher, empty=True)
                emptied[self._barred[slot]].append(capacity)
        return {reason: SlotIndex(each) for reason, each in emptied.items()}

    def obstacle(self, demand: Demand) -> Reason:
        """Says why jobs that the negotiator would start have no machine."""
        demand.avoids = frozenset()
        for why, index in self._emptied.items() if demand.fits else ():
            if capacity := next(index.accepting(demand), None):
                refuses = capacity.machine in self.refusing[demand.job.user]
                return Reason.NOT_READY if refuses and why is Reason.BUSY else why
        return Reason.NO_FIT

    def fits_only(self, demand: Demand) -> tuple[str, ...]:
        """Returns every machine that the jobs fit when it is empty, or none if those are many."""
        anywhere, names = replace(demand, avoids=frozenset()), set()
        for index in self._emptied.values():
            for capacity in index.accepting(anywhere):
                names.add(capacity.machine)
                if len(names) > _FEW_MACHINES:
                    return ()
        return tuple(sorted(names))
