"""Chooses sleepers for the demand that is left, and as few of them as it can.

The job class with the fewest machines to go to leads. Each group of like sleepers puts up its best
machine, and those in the best tier of `SleeperRank` are filled on trial with the leading class and
with others that complement it. The machine that takes the most work wins, or the smaller one of
equals. The same load then goes on the next such machines for as long as there are such jobs.

Packing of this sort uses up the jobs that fit well, and ends with half-empty machines. So a small
plan is made in several rounds, each giving more weight to the jobs that were left on such machines.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import CUSTOM, DISK, Fit, how_many
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper, SleeperGroup, group_sleepers

_FILLERS = 5  # So many classes from each end of the order are tried at a time.
_ROUNDS = 12
_MAX_LOADS = 600  # No further round begins once so many machines were loaded, really or on trial.
_EPSILON = 1e-9
_SAME_SIZE = 1.03  # Machines of one model differ by a few megabytes, which must not decide.
_LARGE_FIRST = 1.1  # Weights are raised to this power, because small jobs can fill the gaps later.

Load = list[tuple[int, Demand, int]]  # Each entry is a slot's number, a class and a count of jobs.
Choice = tuple[Sleeper, list[Placement]]


class _Option(NamedTuple):
    """The best sleeper of one group that is not chosen yet."""

    sleeper: Sleeper
    rest: Iterator[Sleeper]
    size: float


class Packer:
    def __init__(
        self,
        groups: list[SleeperGroup],
        demands: Sequence[Demand],
        starts_left: Mapping[str, int],
        out_of_time: Callable[[], bool],
    ) -> None:
        self._starts_left, self._out_of_time = dict(starts_left), out_of_time
        largest = [max(column) for column in zip(*(group.most for group in groups), strict=True)]
        self._scale = [0.0 if i == DISK else 1 / max(1, most) for i, most in enumerate(largest)]
        any_pinned = any(demand.pinned for demand in demands)
        sleepers = (sleeper for group in groups if any_pinned for sleeper in group.sleepers)
        owners = {each.slot: sleeper for sleeper in sleepers for each in sleeper.capacities}
        self._groups = {d: own for d in demands if (own := _groups_for(d, groups, owners))}
        self._machines = {d: sum(len(g.sleepers) for g in own) for d, own in self._groups.items()}
        for demand in self._groups:
            demand.size = demand.weight = min(map(self._job_size, set(demand.fits.values())))
        self._waiting: defaultdict[SlotClass | Slot, deque[Demand]] = defaultdict(deque)
        self._loads = 0

    def choose(self, order: Sequence[Demand] | None = None) -> list[Choice]:
        """Returns the sleepers to wake. A given `order` of the classes gets a single round."""
        best = latest = self._round(order or self._order())
        for _ in range(0 if order or len(self._groups) < 2 else _ROUNDS):
            if self._loads > _MAX_LOADS or self._is_tight(best) or self._out_of_time():
                break
            _reweigh(latest)
            self._undo(latest)
            latest = self._round(self._order())
            best = min(best, latest, key=self._cost)
        if best is latest:
            return best
        self._undo(latest)
        return list(self._redo(best))

    def _order(self) -> list[Demand]:
        def precedence(d: Demand) -> tuple[float, ...]:
            # A quota that users share goes to the user with the best priority.
            limited = (0, d.priority) if d.quotas else (1, 0)
            return not d.job.parallel, *limited, self._machines[d], -d.weight

        return sorted(self._groups, key=precedence)

    def _round(self, order: Sequence[Demand]) -> list[Choice]:
        self._waiting.clear()
        for demand in filter(self._groups.__contains__, order):
            for place in demand.fits if demand.pinned is None else demand.pinned:
                self._waiting[place].append(demand)
        return [choice for demand in order for choice in self._pack(demand)]

    def _undo(self, chosen: list[Choice]) -> None:
        for sleeper, placements in chosen:
            self._set_chosen(sleeper, False)
            for capacity, demand, jobs in placements:
                capacity.clear()
                demand.count_placed(-jobs)
        for groups in self._groups.values():
            for group in groups:
                group.skip = 0

    def _redo(self, chosen: list[Choice]) -> Iterator[Choice]:
        for sleeper, before in chosen:
            load = [(sleeper.capacities.index(p.capacity), p.demand, p.jobs) for p in before]
            if placements := self._place(sleeper, load):  # A class may have timed out since.
                yield sleeper, placements

    def _cost(self, chosen: list[Choice]) -> tuple[float, ...]:
        jobs = sum(each.jobs for _, placements in chosen for each in placements)
        # A plan that is only as good as the wakes that are queued already must not replace them.
        new = sum(sleeper.rank.not_queued for sleeper, _ in chosen)
        return -jobs, len(chosen), new, round(sum(self._size(s) for s, _ in chosen), 1)

    def _is_tight(self, chosen: list[Choice]) -> bool:
        """Says whether one machine fewer could not even supply the cores, or the memory."""
        capacities = [capacity for sleeper, _ in chosen for capacity in sleeper.capacities]
        return len(chosen) < 2 or any(
            sum(c.slot.free.get(name, 0) - c.free[i] for c in capacities) * self._scale[i]
            > len(chosen) - 1
            for i, name in enumerate(capacities[0].resources)
        )

    def _job_size(self, fit: Fit) -> float:
        return max(1e-6, sum((cost or least) * self._scale[i] for i, least, cost in fit.needs))

    def _size(self, sleeper: Sleeper) -> float:
        return sum(
            capacity.slot.free.get(name, 0) * scale
            for capacity in sleeper.capacities
            for name, scale in zip(capacity.resources, self._scale, strict=True)
        )

    def _pack(self, lead: Demand) -> Iterator[Choice]:
        """Chooses machines until the leading class is served, or nothing more can take it."""
        options: list[_Option] | None = None
        while lead.wanted() and options != [] and not self._out_of_time():
            if options is None:
                rests = [group.accepting(lead) for group in self._groups.get(lead, ())]
                tops = ((next(rest, None), rest) for rest in rests)
                options = [_Option(top, rest, self._size(top)) for top, rest in tops if top]
            else:
                yield from self._repeat(self._best(options, lead), options, lead)

    def _repeat(
        self, equals: dict[_Option, Load], options: list[_Option], lead: Demand
    ) -> Iterator[Choice]:
        """Loads like machines alike, best rank first, while there are jobs for a full load."""
        tier = self._tier(next(iter(equals)).sleeper, lead)
        option = min(equals, key=lambda each: each.sleeper.rank)
        while True:
            load = equals.pop(option)
            options.remove(option)
            if placements := self._place(option.sleeper, load):
                yield option.sleeper, placements
            if sleeper := next(option.rest, None):
                options.append(following := _Option(sleeper, option.rest, option.size))
                if self._tier(sleeper, lead) == tier:
                    equals[following] = load
            if not (placements and equals):
                return
            option = min(equals, key=lambda each: each.sleeper.rank)
            if self._tier(option.sleeper, lead) != tier or not _enough_for(equals[option]):
                return

    def _tier(self, sleeper: Sleeper, lead: Demand) -> SleeperRank:
        first = sleeper.capacities[0]
        fit = lead.fits.get(first.slot_class)
        return sleeper.rank.tier(
            group_out_of_starts=self._starts_left.get(sleeper.config_group, 1) <= 0,
            idles_gpu=any(first.free[CUSTOM:]) and not (fit and fit.wants_gpu),
        )

    def _best(self, options: list[_Option], lead: Demand) -> dict[_Option, Load]:
        """Returns the smallest of the options in the best tier that take the most work."""
        tiers = [self._tier(option.sleeper, lead) for option in options]
        top = min(tiers)
        in_top = [option for option, tier in zip(options, tiers, strict=True) if tier == top]
        trials: list[tuple[float, _Option, Load]] = []
        most_work = 0.0
        for option in sorted(in_top, key=lambda each: -each.size):
            if option.size < most_work - _EPSILON:
                break
            load = self._try(option.sleeper, lead)
            work = sum(demand.weight * count for _, demand, count in load)
            trials.append((work, option, load))
            most_work = max(most_work, work)
        equals = [(option, load) for work, option, load in trials if work > most_work - _EPSILON]
        least = min(option.size for option, _ in equals)
        return {option: load for option, load in equals if option.size <= least * _SAME_SIZE}

    def _try(self, sleeper: Sleeper, lead: Demand) -> Load:
        self._loads += 1
        for waiting in (self._waiting[capacity.slot_class] for capacity in sleeper.capacities):
            while waiting and not waiting[0].left:
                waiting.popleft()
            while waiting and not waiting[-1].left:
                waiting.pop()
        counts: defaultdict[tuple[int, Demand], int] = defaultdict(int)
        copies = [capacity.copy() for capacity in sleeper.capacities]
        first = next((i for i, capacity in enumerate(copies) if lead.place(capacity, 1)), None)
        if first is not None:
            counts[first, lead] = 1
            for number, capacity in enumerate(copies):
                for demand, count in self._fill(capacity, lead, self._must_wait(sleeper)):
                    counts[number, demand] += count
        for (_, demand), count in counts.items():
            demand.count_placed(-count)
        return [(number, demand, count) for (number, demand), count in counts.items()]

    def _must_wait(self, sleeper: Sleeper) -> bool:
        return sleeper.rank.over_cap or self._starts_left.get(sleeper.config_group, 1) <= 0

    def _can_start_elsewhere(self, demand: Demand) -> bool:
        tops = (next(group.accepting(demand), None) for group in self._groups[demand])
        return any(top and not self._must_wait(top) for top in tops)

    def _fill(
        self, capacity: SlotCapacity, lead: Demand, must_wait: bool
    ) -> Iterator[tuple[Demand, int]]:
        """Tries further classes for as long as some of those tried run out of jobs."""
        tried: set[Demand] = set()
        while not capacity.full and (classes := self._classes_to_try(capacity, lead, tried)):
            tried.update(classes)
            if must_wait:
                classes = [d for d in classes if d is lead or not self._can_start_elsewhere(d)]
            yield from self._fill_with(capacity, classes)
            if all(map(Demand.wanted, classes)):
                return

    def _fill_with(
        self, capacity: SlotCapacity, classes: Iterable[Demand]
    ) -> Iterator[tuple[Demand, int]]:
        """Places, a few at a time, the jobs with the most weight per share of what is free."""
        # Jobs that want a GPU go on first, or others would take the cores beside it.
        choices = {
            demand: (demand.weight**_LARGE_FIRST * (1e6 if fit.wants_gpu else 1), fit.needs)
            for demand in classes
            if (fit := demand.fits.get(capacity.slot_class))
        }
        free = capacity.free
        while choices and not capacity.full:
            best, most = None, 0.0
            for demand, (weight, needs) in list(choices.items()):
                share = _EPSILON
                for resource, least, cost in needs:
                    if free[resource] < least:
                        del choices[demand]
                        break
                    if least > 0 and resource != DISK:
                        share += (cost or least) / free[resource]
                else:
                    if weight > most * share:
                        best, most = demand, weight / share
            if best is None:
                return
            batch = how_many(choices[best][1], free) // (1 if len(choices) == 1 else 3)
            if count := best.place(capacity, max(1, batch)):
                yield best, count
            if not (count and best.left):
                del choices[best]

    def _classes_to_try(
        self, capacity: SlotCapacity, lead: Demand, tried: set[Demand]
    ) -> list[Demand]:
        def untried(demands: Iterable[Demand]) -> Iterator[Demand]:
            return islice(
                (d for d in demands if d.left and d not in tried and d.wanted()), _FILLERS
            )

        waiting, pinned = self._waiting[capacity.slot_class], self._waiting.get(capacity.slot, ())
        ends = ([lead], pinned, waiting, reversed(waiting))
        return list(dict.fromkeys(demand for each in ends for demand in untried(each)))

    def _place(self, sleeper: Sleeper, load: Load) -> list[Placement]:
        placements = [
            Placement(sleeper.capacities[number], demand, count)
            for number, demand, jobs in load
            if (count := demand.place(sleeper.capacities[number], jobs))
        ]
        if placements:
            self._loads += 1
            self._set_chosen(sleeper, True)
        return placements

    def _set_chosen(self, sleeper: Sleeper, chosen: bool) -> None:
        sleeper.chosen = chosen
        if sleeper.config_group in self._starts_left:
            self._starts_left[sleeper.config_group] -= 1 if chosen else -1


def _groups_for(
    demand: Demand, groups: list[SleeperGroup], owners: Mapping[Slot, Sleeper]
) -> list[SleeperGroup]:
    if demand.pinned is None:
        return [group for group in groups if group.may_take(demand)]
    named = dict.fromkeys(owners[slot] for slot in demand.pinned if slot in owners)
    return group_sleepers(named)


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


def _enough_for(load: Load) -> bool:
    jobs: dict[Demand, int] = {}
    for _, demand, count in load:
        jobs[demand] = jobs.get(demand, 0) + count
    return all(demand.wanted() >= count for demand, count in jobs.items())
