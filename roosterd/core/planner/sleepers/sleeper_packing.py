"""Chooses sleepers for the demand that is left, and as few of them as it can.

The job class with the fewest machines to go to leads. Each group of like sleepers puts up its best
machine, and those in the best tier of `SleeperRank` are filled tentatively with the leading class
and with others that complement it. The machine that takes the most work wins, or the smaller one of
equals. The same load then goes on the next such machines for as long as there are such jobs.

Packing of this sort uses up the jobs that fit well, and ends with half-empty machines. So a small
plan is made in several rounds, each giving more weight to the jobs that were left on such machines.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import CUSTOM, DISK, Fit, how_many, largest_amounts
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper, SleeperGroup, group_sleepers

_FILLERS = 5  # So many classes from each end of the order are tried at a time.
_ROUNDS = 12  # At most so many rounds follow the first.
_MAX_LOADS = 600  # No further round begins after so many loads, be they real or tentative.
_EPSILON = 1e-9
_SMALLEST_JOB = 1e-6
_SAME_SIZE = 1.03  # Machines of one model differ by a few megabytes, which must not decide.
_LARGE_FIRST = 1.1  # Weights are raised to this power, because small jobs can fill the gaps later.
_GPU_FIRST = 1e6  # Jobs that want a GPU go on first, or others would take the cores beside it.
_BATCHES = 3  # While classes compete for a slot, each step places a third of the jobs that fit.


class Choice(NamedTuple):
    """A sleeper that is to be woken, and the jobs that go on it."""

    sleeper: Sleeper
    placements: list[Placement]


class _SlotLoad(NamedTuple):
    """So many jobs of one class go on the slot with this index, on any of several like sleepers."""

    slot: int
    demand: Demand
    jobs: int


_Load = list[_SlotLoad]


class _Option(NamedTuple):
    """The best sleeper of one group that is not chosen yet."""

    sleeper: Sleeper
    rest: Iterator[Sleeper]  # These are the group's next best.
    size: float


class Packer:
    """Packs some job classes on sleepers, once.

    The size of a job or a machine is the sum of its resources, each as a share of the largest
    amount that any sleeper's slot has. Disk does not count.
    """

    def __init__(
        self,
        groups: list[SleeperGroup],
        demands: Sequence[Demand],
        starts_left: Mapping[str, int],
        out_of_time: Callable[[], bool],
    ) -> None:
        self._starts_left = dict(starts_left)
        self._out_of_time = out_of_time
        largest = largest_amounts(group.most for group in groups)
        self._scale = [1 / max(1, amount) for amount in largest]
        self._scale[DISK] = 0.0
        self._groups_for = _groups_by_demand(demands, groups)
        self._machines_for = {
            demand: sum(len(group.sleepers) for group in own)
            for demand, own in self._groups_for.items()
        }
        # These classes, in the round's order, fit each class of slot or name each single slot.
        self._waiting: defaultdict[SlotClass | Slot, deque[Demand]] = defaultdict(deque)
        self._loads = 0

    def choose(self, order: Sequence[Demand] | None = None) -> list[Choice]:
        """Places the jobs, and returns their sleepers. A given `order` gets a single round."""
        for demand in self._groups_for:
            demand.size = demand.weight = min(map(self._job_size, set(demand.fits.values())))
        best = latest = self._round(order or self._order())
        if order or len(self._groups_for) < 2:
            return best
        for _ in range(_ROUNDS):
            if self._loads > _MAX_LOADS or self._is_tight(best) or self._out_of_time():
                break
            _reweigh(latest)
            self._undo(latest)
            latest = self._round(self._order())
            best = min(best, latest, key=self._cost)
        if best is latest:
            return best
        self._undo(latest)
        return self._redo(best)

    def _order(self) -> list[Demand]:
        """Returns the classes in the order in which they lead."""

        def precedence(demand: Demand) -> tuple[float, ...]:
            # A quota that users share goes to the user with the best priority.
            priority = demand.priority if demand.quotas else 0
            machines = self._machines_for[demand]
            return not demand.job.parallel, not demand.quotas, priority, machines, -demand.weight

        return sorted(self._groups_for, key=precedence)

    def _round(self, order: Sequence[Demand]) -> list[Choice]:
        """Packs all the jobs, with each class leading in its turn."""
        self._waiting.clear()
        for demand in order:
            if demand in self._groups_for:
                places = demand.fits if demand.pinned is None else demand.pinned
                for place in places:
                    self._waiting[place].append(demand)
        return [choice for demand in order for choice in self._pack(demand)]

    def _undo(self, chosen: list[Choice]) -> None:
        for sleeper, placements in chosen:
            sleeper.chosen = False
            self._count_starts(sleeper, -1)
            for capacity, demand, jobs in placements:
                capacity.clear()
                demand.count_placed(-jobs)
        for groups in self._groups_for.values():
            for group in groups:
                group.skip = 0

    def _redo(self, chosen: list[Choice]) -> list[Choice]:
        """Places the jobs of a round that was undone."""
        again = []
        for sleeper, before in chosen:
            load = [
                _SlotLoad(sleeper.capacities.index(capacity), demand, jobs)
                for capacity, demand, jobs in before
            ]
            if placements := self._place(sleeper, load):  # A class may have timed out since.
                again.append(Choice(sleeper, placements))
        return again

    def _cost(self, chosen: list[Choice]) -> tuple[float, ...]:
        """Ranks a round: the most jobs, then the fewest machines, new wakes and resources."""
        jobs = sum(placement.jobs for _, placements in chosen for placement in placements)
        # A plan that is only as good as the wakes that are queued already must not replace them.
        new_wakes = sum(sleeper.rank.not_queued for sleeper, _ in chosen)
        size = sum(self._size(sleeper) for sleeper, _ in chosen)
        return -jobs, len(chosen), new_wakes, round(size, 1)

    def _is_tight(self, chosen: list[Choice]) -> bool:
        """Says whether one machine fewer could not even supply the cores, or the memory."""
        if len(chosen) < 2:
            return True
        capacities = [capacity for sleeper, _ in chosen for capacity in sleeper.capacities]
        for resource, name in enumerate(capacities[0].resources):
            used = sum(c.slot.free.get(name, 0) - c.free[resource] for c in capacities)
            if used * self._scale[resource] > len(chosen) - 1:
                return True
        return False

    def _job_size(self, fit: Fit) -> float:
        size = sum((cost or least) * self._scale[resource] for resource, least, cost in fit.needs)
        return max(_SMALLEST_JOB, size)

    def _size(self, sleeper: Sleeper) -> float:
        return sum(
            capacity.slot.free.get(name, 0) * scale
            for capacity in sleeper.capacities
            for name, scale in zip(capacity.resources, self._scale, strict=True)
        )

    def _pack(self, lead: Demand) -> Iterator[Choice]:
        """Chooses machines until the leading class is served, or nothing more can take it."""
        if not lead.wanted() or self._out_of_time():
            return
        options = []
        for group in self._groups_for.get(lead, ()):
            sleepers = group.accepting(lead)
            if best := next(sleepers, None):
                options.append(_Option(best, sleepers, self._size(best)))
        while lead.wanted() and options and not self._out_of_time():
            yield from self._repeat(self._best(options, lead), options, lead)

    def _repeat(
        self, equals: dict[_Option, _Load], options: list[_Option], lead: Demand
    ) -> Iterator[Choice]:
        """Loads like machines alike, best rank first, while there are jobs for a full load.

        Each option that is used gives way, in `options`, to the next sleeper of its group.
        """
        tier = self._tier(next(iter(equals)).sleeper, lead)
        option = min(equals, key=_rank_of)
        while True:
            load = equals.pop(option)
            options.remove(option)
            if placements := self._place(option.sleeper, load):
                yield Choice(option.sleeper, placements)
            if sleeper := next(option.rest, None):
                successor = _Option(sleeper, option.rest, option.size)
                options.append(successor)
                if self._tier(sleeper, lead) == tier:
                    equals[successor] = load
            if not (placements and equals):
                return
            option = min(equals, key=_rank_of)
            if self._tier(option.sleeper, lead) != tier or not _has_jobs_for(equals[option]):
                return

    def _tier(self, sleeper: Sleeper, lead: Demand) -> SleeperRank:
        first = sleeper.capacities[0]
        fit = lead.fits.get(first.slot_class)
        return sleeper.rank.tier(
            group_out_of_starts=self._is_out_of_starts(sleeper),
            idles_gpu=any(first.free[CUSTOM:]) and not (fit and fit.wants_gpu),
        )

    def _best(self, options: list[_Option], lead: Demand) -> dict[_Option, _Load]:
        """Returns the smallest of the options in the best tier that take the most work."""
        tiers = [self._tier(option.sleeper, lead) for option in options]
        top = min(tiers)
        in_top = [option for option, tier in zip(options, tiers, strict=True) if tier == top]
        loads: dict[_Option, _Load] = {}
        work: dict[_Option, float] = {}
        most_work = 0.0
        for option in sorted(in_top, key=lambda option: -option.size):
            if option.size < most_work - _EPSILON:
                break  # No load weighs more than its machine's size.
            loads[option] = self._tentative_load(option.sleeper, lead)
            work[option] = sum(demand.weight * jobs for _, demand, jobs in loads[option])
            most_work = max(most_work, work[option])
        equals = [option for option in loads if work[option] > most_work - _EPSILON]
        smallest = min(option.size for option in equals)
        return {option: loads[option] for option in equals if option.size <= smallest * _SAME_SIZE}

    def _tentative_load(self, sleeper: Sleeper, lead: Demand) -> _Load:
        """Fills copies of the sleeper's slots, beginning with a leading job, and takes it back."""
        self._loads += 1
        for capacity in sleeper.capacities:
            _trim_served(self._waiting[capacity.slot_class])
        copies = [capacity.copy() for capacity in sleeper.capacities]
        for first, capacity in enumerate(copies):
            if lead.place(capacity, 1):
                counts = defaultdict(int, {(first, lead): 1})
                break
        else:
            return []
        must_wait = self._must_wait(sleeper)
        for slot, capacity in enumerate(copies):
            for demand, jobs in self._fill(capacity, lead, must_wait=must_wait):
                counts[slot, demand] += jobs
        for (_, demand), jobs in counts.items():
            demand.count_placed(-jobs)
        return [_SlotLoad(slot, demand, jobs) for (slot, demand), jobs in counts.items()]

    def _is_out_of_starts(self, sleeper: Sleeper) -> bool:
        return self._starts_left.get(sleeper.config_group, 1) <= 0

    def _must_wait(self, sleeper: Sleeper) -> bool:
        """Says whether a power cap or its group's limits would hold back the sleeper's wake."""
        return sleeper.rank.over_cap or self._is_out_of_starts(sleeper)

    def _can_start_elsewhere(self, demand: Demand) -> bool:
        best = (group.best_for(demand) for group in self._groups_for[demand])
        return any(sleeper and not self._must_wait(sleeper) for sleeper in best)

    def _fill(
        self, capacity: SlotCapacity, lead: Demand, *, must_wait: bool
    ) -> Iterator[tuple[Demand, int]]:
        """Fills one slot, and tries further classes while some of those tried run out of jobs."""
        tried: set[Demand] = set()
        while not capacity.full:
            classes = self._classes_to_try(capacity, lead, tried)
            if not classes:
                return
            tried.update(classes)
            if must_wait:
                classes = [d for d in classes if d is lead or not self._can_start_elsewhere(d)]
            yield from _fill_with(capacity, classes)
            if all(map(Demand.wanted, classes)):
                return

    def _classes_to_try(
        self, capacity: SlotCapacity, lead: Demand, tried: set[Demand]
    ) -> list[Demand]:
        """Returns the lead, classes that name this slot, and some from each end of the order."""
        waiting = self._waiting[capacity.slot_class]
        pinned = self._waiting.get(capacity.slot, ())
        classes: list[Demand] = []
        for source in ([lead], pinned, waiting, reversed(waiting)):
            untried = (d for d in source if d.left and d not in tried and d.wanted())
            classes += islice(untried, _FILLERS)
        return list(dict.fromkeys(classes))

    def _place(self, sleeper: Sleeper, load: _Load) -> list[Placement]:
        """Puts as much of the load as fits on the sleeper, and chooses it if that is anything."""
        placements = []
        for slot, demand, jobs in load:
            capacity = sleeper.capacities[slot]
            if placed := demand.place(capacity, jobs):
                placements.append(Placement(capacity, demand, placed))
        if placements:
            self._loads += 1
            sleeper.chosen = True
            self._count_starts(sleeper, 1)
        return placements

    def _count_starts(self, sleeper: Sleeper, starts: int) -> None:
        if sleeper.config_group in self._starts_left:
            self._starts_left[sleeper.config_group] -= starts


def _groups_by_demand(
    demands: Sequence[Demand], groups: list[SleeperGroup]
) -> dict[Demand, list[SleeperGroup]]:
    """Returns the groups that each class may use. A class with none is left out."""
    owners: dict[Slot, Sleeper] = {}
    if any(demand.pinned for demand in demands):
        sleepers = (sleeper for group in groups for sleeper in group.sleepers)
        owners = {capacity.slot: sleeper for sleeper in sleepers for capacity in sleeper.capacities}
    by_demand = {}
    for demand in demands:
        if demand.pinned is None:
            own = [group for group in groups if group.may_take(demand)]
        else:
            named = dict.fromkeys(owners[slot] for slot in demand.pinned if slot in owners)
            own = group_sleepers(named)
        if own:
            by_demand[demand] = own
    return by_demand


def _rank_of(option: _Option) -> SleeperRank:
    return option.sleeper.rank


def _trim_served(waiting: deque[Demand]) -> None:
    """Drops the classes that have no jobs left from both ends of the queue."""
    while waiting and not waiting[0].left:
        waiting.popleft()
    while waiting and not waiting[-1].left:
        waiting.pop()


def _fill_with(capacity: SlotCapacity, classes: Iterable[Demand]) -> Iterator[tuple[Demand, int]]:
    """Places, a few at a time, the jobs with the most weight per share of what is free.

    This is the planner's innermost loop, so it calls as little as it can.
    """
    candidates = {}
    for demand in classes:
        if fit := demand.fits.get(capacity.slot_class):
            weight = demand.weight**_LARGE_FIRST
            if fit.wants_gpu:
                weight *= _GPU_FIRST
            candidates[demand] = weight, fit.needs
    free = capacity.free
    while candidates and not capacity.full:
        best = None
        best_ratio = 0.0
        for demand, (weight, needs) in list(candidates.items()):
            share = _EPSILON
            for resource, least, cost in needs:
                if free[resource] < least:
                    del candidates[demand]
                    break
                if least > 0 and resource != DISK:
                    share += (cost or least) / free[resource]
            else:  # The job still fits.
                if weight > best_ratio * share:
                    best = demand
                    best_ratio = weight / share
        if best is None:
            return
        _, needs = candidates[best]
        batch = how_many(needs, free)
        if len(candidates) > 1:
            batch //= _BATCHES
        if placed := best.place(capacity, max(1, batch)):
            yield best, placed
        if not (placed and best.left):
            del candidates[best]


def _reweigh(chosen: list[Choice]) -> None:
    """Shares out the price of each machine among its jobs, and moves their weight toward that."""
    paid: defaultdict[Demand, float] = defaultdict(float)
    placed: defaultdict[Demand, float] = defaultdict(float)
    for _, placements in chosen:
        work = sum(demand.weight * jobs for _, demand, jobs in placements)
        for _, demand, jobs in placements:
            paid[demand] += jobs / work
            placed[demand] += jobs
    for demand in paid:
        demand.weight *= (paid[demand] / placed[demand]) ** 0.5
    excess = max((demand.weight / demand.size for demand in paid), default=1.0)
    for demand in paid:
        demand.weight /= excess  # `_best` relies on no load weighing more than its machine's size.


def _has_jobs_for(load: _Load) -> bool:
    """Says whether enough jobs are still wanted to repeat the whole load."""
    needed: dict[Demand, int] = {}
    for _, demand, jobs in load:
        needed[demand] = needed.get(demand, 0) + jobs
    return all(demand.wanted() >= jobs for demand, jobs in needed.items())
