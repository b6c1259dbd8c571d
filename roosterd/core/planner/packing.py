"""Chooses sleepers for the demand that is left, and as few of them as it can.

The job class with the fewest places to go picks first. Each pile of like sleepers offers its best
machine, which is filled on trial with that class and with others that complement it. The machine
that takes the most work wins, or the smaller one of equals. The same load then goes on the next
such machines for as long as there are such jobs.

Packing of this sort uses up the jobs that fit well, and ends with half-empty machines. So a small
plan is made several times, each time valuing more the jobs that were left on such machines.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.planner.capacity import CUSTOM, DISK, SlotCapacity, how_many
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.matcher import Fit, SlotClass
from roosterd.core.planner.sleeper_groups import Sleeper, SleeperGroup
from roosterd.core.planner.snapshot import Slot

_COMPANIONS = 5  # classes from each end of the order that are tried beside the one that picks
_ROUNDS = 12
_EFFORT = 600  # machines loaded, really or on trial, after which no further round begins
_CLOSE = 1e-9
_LARGE_FIRST = 1.1  # as a power of worth; small jobs can fill the gaps later

Load = list[tuple[int, Demand, int]]  # slot number, class, jobs
Choice = tuple[Sleeper, list[Placement]]


class _Offer(NamedTuple):
    sleeper: Sleeper
    rest: Iterator[Sleeper]
    size: float


class Packer:
    def __init__(
        self,
        piles: list[SleeperGroup],
        demands: Sequence[Demand],
        starts_left: Mapping[str, int],
        out_of_time: Callable[[], bool],
    ) -> None:
        """`starts_left` is what the groups that have limits may still start at once."""
        self._starts_left, self._out_of_time = dict(starts_left), out_of_time
        largest = [max(column) for column in zip(*(pile.most for pile in piles), strict=True)]
        self._scale = [0.0 if i == DISK else 1 / max(1, most) for i, most in enumerate(largest)]
        named = any(demand.pinned for demand in demands)
        sleepers = (sleeper for pile in piles if named for sleeper in pile.sleepers)
        owners = {room.slot: sleeper for sleeper in sleepers for room in sleeper.rooms}
        found = ((demand, _piles_that_may_take(demand, piles, owners)) for demand in demands)
        self._piles_for = {demand: own for demand, own in found if own}
        self._places = {d: sum(len(p.sleepers) for p in own) for d, own in self._piles_for.items()}
        for demand in self._piles_for:
            demand.size = demand.worth = min(map(self._size_of_job, demand.fits.values()))
        self._waiting: defaultdict[SlotClass | Slot, deque[Demand]] = defaultdict(deque)
        self._effort = 0

    def choose(self, order: Sequence[Demand] | None = None) -> list[Choice]:
        """Given an `order`, there is one round, in which the classes pick in that order."""
        best = latest = self._round(order or self._order())
        for _ in range(0 if order or len(self._piles_for) < 2 else _ROUNDS):
            if self._effort > _EFFORT or self._is_tight(best) or self._out_of_time():
                break
            _revalue(latest)
            self._undo(latest)
            latest = self._round(self._order())
            best = min(best, latest, key=self._cost)
        if best is latest:
            return best
        self._undo(latest)
        return list(self._redo(best))

    def _order(self) -> list[Demand]:
        def precedence(d: Demand) -> tuple[float, ...]:
            # A limit that users share goes to the one with the best priority.
            capped = (0, d.priority) if d.caps else (1, 0)
            return not d.job.parallel, *capped, self._places[d], -d.worth

        return sorted(self._piles_for, key=precedence)

    def _round(self, order: Sequence[Demand]) -> list[Choice]:
        self._waiting.clear()
        for demand in filter(self._piles_for.__contains__, order):
            for place in demand.fits if demand.pinned is None else demand.pinned:
                self._waiting[place].append(demand)
        return [choice for demand in order for choice in self._pack(demand)]

    def _undo(self, chosen: list[Choice]) -> None:
        for sleeper, placements in chosen:
            self._mark(sleeper, chosen=False)
            for room, demand, jobs in placements:
                room.clear()
                demand.spend(-jobs)
        for piles in self._piles_for.values():
            for pile in piles:
                pile.passed = 0

    def _redo(self, chosen: list[Choice]) -> Iterator[Choice]:
        for sleeper, before in chosen:
            load = [(sleeper.rooms.index(room), demand, jobs) for room, demand, jobs in before]
            if placements := self._put(sleeper, load):  # a class may have been cut short since
                yield sleeper, placements

    def _cost(self, chosen: list[Choice]) -> tuple[float, ...]:
        jobs = sum(each.jobs for _, placements in chosen for each in placements)
        # A plan as good as the wakes that are queued already must not replace them.
        new = sum(sleeper.wear[0] for sleeper, _ in chosen)
        return -jobs, len(chosen), new, round(sum(self._size_of(s) for s, _ in chosen), 1)

    def _is_tight(self, chosen: list[Choice]) -> bool:
        """Whether one machine fewer could not even supply the cores, or the memory."""
        rooms = [room for sleeper, _ in chosen for room in sleeper.rooms]
        return len(chosen) < 2 or any(
            sum(r.slot.free.get(name, 0) - r.free[i] for r in rooms) * self._scale[i]
            > len(chosen) - 1
            for i, name in enumerate(rooms[0].resources)
        )

    def _size_of_job(self, fit: Fit) -> float:
        return max(1e-6, sum((cost or least) * self._scale[i] for i, least, cost in fit.needs))

    def _size_of(self, sleeper: Sleeper) -> float:
        return sum(
            room.slot.free.get(name, 0) * scale
            for room in sleeper.rooms
            for name, scale in zip(room.resources, self._scale, strict=True)
        )

    def _pack(self, seed: Demand) -> Iterator[Choice]:
        """Chooses machines until the class is served, or nothing more can take it."""
        offers: list[_Offer] | None = None
        while seed.wanted() and offers != [] and not self._out_of_time():
            if offers is None:
                rests = [pile.offers(seed) for pile in self._piles_for.get(seed, ())]
                tops = ((next(rest, None), rest) for rest in rests)
                offers = [_Offer(top, rest, self._size_of(top)) for top, rest in tops if top]
            else:
                yield from self._repeat(self._best(offers, seed), offers, seed)

    def _repeat(
        self, equals: dict[_Offer, Load], offers: list[_Offer], seed: Demand
    ) -> Iterator[Choice]:
        """Loads like machines alike, the least worn first, while there are jobs for a full load."""
        tier = self._tier(next(iter(equals)).sleeper, seed)
        offer = min(equals, key=lambda each: each.sleeper.wear)
        while True:
            load = equals.pop(offer)
            offers.remove(offer)
            if placements := self._put(offer.sleeper, load):
                yield offer.sleeper, placements
            if sleeper := next(offer.rest, None):
                offers.append(following := _Offer(sleeper, offer.rest, offer.size))
                if self._tier(following.sleeper, seed) == tier:
                    equals[following] = load
            if not (placements and equals):
                return
            offer = min(equals, key=lambda each: each.sleeper.wear)
            if self._tier(offer.sleeper, seed) != tier or not _enough_for(equals[offer]):
                return

    def _tier(self, sleeper: Sleeper, seed: Demand) -> tuple[object, ...]:
        room = sleeper.rooms[0]
        fit = seed.fits.get(room.kind)
        idles_a_gpu = any(room.free[CUSTOM:]) and not (fit and _wants_a_gpu(fit))
        return sleeper.standing, self._starts_left.get(sleeper.group, 1) <= 0, idles_a_gpu

    def _best(self, offers: list[_Offer], seed: Demand) -> dict[_Offer, Load]:
        tiers = [self._tier(offer.sleeper, seed) for offer in offers]
        top = min(tiers)
        rivals = [offer for offer, tier in zip(offers, tiers, strict=True) if tier == top]
        trials: list[tuple[float, _Offer, Load]] = []
        most_work = 0.0
        for offer in sorted(rivals, key=lambda each: -each.size):
            if offer.size < most_work - _CLOSE:
                break
            load = self._try(offer.sleeper, seed)
            work = sum(demand.worth * count for _, demand, count in load)
            trials.append((work, offer, load))
            most_work = max(most_work, work)
        equals = [(offer, load) for work, offer, load in trials if work > most_work - _CLOSE]
        least = min(offer.size for offer, _ in equals)
        # Machines of one model differ by a few megabytes; that must not decide over wear.
        return {offer: load for offer, load in equals if offer.size <= least * 1.03}

    def _try(self, sleeper: Sleeper, seed: Demand) -> Load:
        self._effort += 1
        counts: Counter[tuple[int, Demand]] = Counter()
        rooms = [room.copy() for room in sleeper.rooms]
        first = next((i for i, room in enumerate(rooms) if seed.place(room, 1)), None)
        if first is not None:
            counts[first, seed] = 1
            for number, room in enumerate(rooms):
                for demand, count in self._fill(room, seed):
                    counts[number, demand] += count
        for (_, demand), count in counts.items():
            demand.spend(-count)
        return [(number, demand, count) for (number, demand), count in counts.items()]

    def _fill(self, room: SlotCapacity, seed: Demand) -> Iterator[tuple[Demand, int]]:
        """Takes, a few at a time, the jobs worth most for the share of the rest that they use."""
        choices = {
            demand: (demand.worth**_LARGE_FIRST * (1e6 if _wants_a_gpu(fit) else 1), fit.needs)
            for demand in self._companions(room, seed)
            if (fit := demand.fits.get(room.kind))
        }
        free = room.free
        while choices and not room.full:
            best, most = seed, 0.0
            for demand, (worth, needs) in list(choices.items()):
                share = _CLOSE
                for resource, least, cost in needs:
                    if free[resource] < least:
                        del choices[demand]
                        break
                    if least > 0 and resource != DISK:
                        share += (cost or least) / free[resource]
                else:
                    if worth > most * share:
                        best, most = demand, worth / share
            if not most:
                return
            batch = how_many(choices[best][1], free) // (1 if len(choices) == 1 else 3)
            if count := best.place(room, max(1, batch)):
                yield best, count
            if not (count and best.left):
                del choices[best]

    def _companions(self, room: SlotCapacity, seed: Demand) -> Iterable[Demand]:
        waiting = self._waiting[room.kind]
        while waiting and not waiting[0].left:
            waiting.popleft()
        while waiting and not waiting[-1].left:
            waiting.pop()
        ends = (islice(filter(Demand.wanted, e), _COMPANIONS) for e in (waiting, reversed(waiting)))
        pinned = self._waiting.get(room.slot, ())
        return dict.fromkeys([seed, *pinned, *(demand for end in ends for demand in end)])

    def _put(self, sleeper: Sleeper, load: Load) -> list[Placement]:
        placements = [
            Placement(sleeper.rooms[number], demand, count)
            for number, demand, jobs in load
            if (count := demand.place(sleeper.rooms[number], jobs))
        ]
        if placements:
            self._effort += 1
            self._mark(sleeper, chosen=True)
        return placements

    def _mark(self, sleeper: Sleeper, chosen: bool) -> None:
        sleeper.chosen = chosen
        if sleeper.group in self._starts_left:
            self._starts_left[sleeper.group] -= 1 if chosen else -1


def _piles_that_may_take(
    demand: Demand, piles: list[SleeperGroup], owners: Mapping[Slot, Sleeper]
) -> list[SleeperGroup]:
    if demand.pinned is None:
        return [pile for pile in piles if pile.may_take(demand)]
    named = dict.fromkeys(owners[slot] for slot in demand.pinned if slot in owners)
    return [SleeperGroup([sleeper]) for sleeper in named]


def _revalue(chosen: list[Choice]) -> None:
    """Shares out the price of each machine among its jobs, and moves their worth toward that."""
    paid: defaultdict[Demand, float] = defaultdict(float)
    placed: defaultdict[Demand, float] = defaultdict(float)
    for _, placements in chosen:
        work = sum(demand.worth * jobs for _, demand, jobs in placements)
        for _, demand, jobs in placements:
            paid[demand] += jobs / work
            placed[demand] += jobs
    for demand in paid:
        demand.worth *= (paid[demand] / placed[demand]) ** 0.5
    excess = max((demand.worth / demand.size for demand in paid), default=1.0)
    for demand in paid:
        demand.worth /= excess  # so that no load is worth more than its machine's size


def _wants_a_gpu(fit: Fit) -> bool:
    """Or another custom resource. Such jobs go on first, or others would take their cores."""
    return any(need.resource >= CUSTOM and need.least > 0 for need in fit.needs)


def _enough_for(load: Load) -> bool:
    jobs: dict[Demand, int] = {}
    for _, demand, count in load:
        jobs[demand] = jobs.get(demand, 0) + count
    return all(demand.wanted() >= count for demand, count in jobs.items())
