"""Chooses sleepers for the demand that is left, and as few of them as it can.

The job class with the fewest places to go picks first. Each pile of like sleepers offers its best
machine, which is filled on trial with that class and with others that complement it. The machine
that takes the most work wins, or the smaller one of equals. The same load then goes on the next
machines of its pile for as long as there are such jobs.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from roosterd.core.demand import Demand, Placement
from roosterd.core.matcher import Fit, Kind
from roosterd.core.rooms import Room, how_many
from roosterd.core.snapshot import STANDARD_RESOURCES, Slot

_DISK = STANDARD_RESOURCES.index("disk")
_CUSTOM = len(STANDARD_RESOURCES)
_COMPANIONS = 8  # classes from each end of the order that are tried beside the one that picks
_CLOSE = 1e-9

Standing = tuple[int, bool, float]  # misses, not bound to wake anyway, rank negated
Wear = tuple[bool, int, str]  # not queued already, boots, name
Load = list[tuple[int, Demand, int]]  # slot number, class, jobs


class Sleeper:
    __slots__ = ("chosen", "group", "name", "rooms", "standing", "wear")

    def __init__(
        self, name: str, rooms: list[Room], group: str, standing: Standing, wear: Wear
    ) -> None:
        self.name, self.rooms, self.group = name, rooms, group
        self.standing = standing  # never traded for a better packing
        self.wear = wear  # settles what packing leaves open
        self.chosen = False

    def accepts(self, demand: Demand) -> bool:
        return any(map(demand.fits_in, self.rooms))


class Pile:
    """Sleepers with the same slots, up to free disk and a few percent of memory; best first."""

    def __init__(self, sleepers: list[Sleeper]) -> None:
        self.sleepers = deque(sorted(sleepers, key=lambda each: (each.standing, each.wear)))
        self.kinds = {room.kind for room in sleepers[0].rooms}
        rooms = (room.free for sleeper in sleepers for room in sleeper.rooms)
        self.most = [max(column) for column in zip(*rooms, strict=True)]

    def may_take(self, demand: Demand) -> bool:
        fits = demand.fits
        return any(kind in fits and how_many(fits[kind].needs, self.most, 1) for kind in self.kinds)

    def offers(self, demand: Demand) -> Iterator[Sleeper]:
        while self.sleepers and self.sleepers[0].chosen:
            self.sleepers.popleft()
        return (each for each in self.sleepers if not each.chosen and each.accepts(demand))


def piles_of(sleepers: Iterable[Sleeper]) -> list[Pile]:
    alike = defaultdict(list)
    for sleeper in sleepers:
        shape = [(r.kind, r.free[0], _roughly(r.free[1]), *r.free[_CUSTOM:]) for r in sleeper.rooms]
        alike[sleeper.group, *shape].append(sleeper)
    return [Pile(pile) for pile in alike.values()]


def _roughly(amount: int) -> int:
    dropped = max(0, amount.bit_length() - 6)
    return amount >> dropped << dropped


class _Offer(NamedTuple):
    sleeper: Sleeper
    rest: Iterator[Sleeper]
    size: float


class Packer:
    def __init__(
        self, piles: list[Pile], demands: Sequence[Demand], starts_left: Mapping[str, int]
    ) -> None:
        """`starts_left` is what the groups that have limits may still start at once."""
        self._piles, self._starts_left = piles, dict(starts_left)
        largest = [max(column) for column in zip(*(pile.most for pile in piles), strict=True)]
        self._scale = [0.0 if i == _DISK else 1 / max(1, most) for i, most in enumerate(largest)]
        self._owner = {r.slot: s for pile in piles for s in pile.sleepers for r in s.rooms}
        self._piles_for = {each: self._piles_that_may_take(each) for each in demands}
        places = {d: sum(len(p.sleepers) for p in piles) for d, piles in self._piles_for.items()}
        for demand in demands:
            demand.size = min((self._size_of_job(fit) for fit in demand.fits.values()), default=0)
        self.order = sorted(
            (demand for demand in demands if places[demand]),
            # A limit that users share goes to the one with the best priority.
            key=lambda d: (
                not d.job.parallel,
                not d.caps,
                d.caps and d.priority,
                places[d],
                -d.size,
            ),
        )
        self._waiting: defaultdict[Kind | Slot, deque[Demand]] = defaultdict(deque)
        for demand in self.order:
            for place in demand.fits if demand.pinned is None else demand.pinned:
                self._waiting[place].append(demand)

    def _piles_that_may_take(self, demand: Demand) -> list[Pile]:
        if demand.pinned is None:
            return [pile for pile in self._piles if pile.may_take(demand)]
        named = dict.fromkeys(self._owner[slot] for slot in demand.pinned if slot in self._owner)
        return [Pile([sleeper]) for sleeper in named]

    def _size_of_job(self, fit: Fit) -> float:
        scale = self._scale
        size = sum((cost or least) * scale[i] for i, least, cost in fit.needs) if scale else 0
        return max(size, 1e-6)

    def _size_of(self, sleeper: Sleeper) -> float:
        return sum(a * b for r in sleeper.rooms for a, b in zip(r.free, self._scale, strict=True))

    def pack(
        self, seed: Demand, out_of_time: Callable[[], bool]
    ) -> Iterator[tuple[Sleeper, list[Placement]]]:
        """Chooses machines until the class is served, or nothing more can take it."""
        if seed.wanted() and out_of_time():
            return
        rests = [pile.offers(seed) for pile in self._piles_for.get(seed, ()) if seed.wanted()]
        offers = [offer for rest in rests if (offer := self._next_offer(rest))]
        while offers and seed.wanted() and not out_of_time():
            yield from self._repeat(self._best(offers, seed), offers, seed)

    def _repeat(
        self, equals: dict[_Offer, Load], offers: list[_Offer], seed: Demand
    ) -> Iterator[tuple[Sleeper, list[Placement]]]:
        """Loads like machines alike, the least worn first, while there are jobs for a full load."""
        tier = self._tier(next(iter(equals)).sleeper, seed)
        offer = min(equals, key=lambda each: each.sleeper.wear)
        while True:
            load = equals.pop(offer)
            offers.remove(offer)
            if placements := self._put(offer.sleeper, load):
                yield offer.sleeper, placements
            if following := self._next_offer(offer.rest):
                offers.append(following)
                if self._tier(following.sleeper, seed) == tier:
                    equals[following] = load
            if not (placements and equals):
                return
            offer = min(equals, key=lambda each: each.sleeper.wear)
            if self._tier(offer.sleeper, seed) != tier or not _enough_for(equals[offer]):
                return

    def _next_offer(self, rest: Iterator[Sleeper]) -> _Offer | None:
        sleeper = next(rest, None)
        return _Offer(sleeper, rest, self._size_of(sleeper)) if sleeper else None

    def _tier(self, sleeper: Sleeper, seed: Demand) -> tuple[object, ...]:
        room = sleeper.rooms[0]
        fit = seed.fits.get(room.kind)
        asks_for_more = fit is not None and any(need.resource >= _CUSTOM for need in fit.needs)
        idles_a_gpu = any(room.free[_CUSTOM:]) and not asks_for_more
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
            work = sum(demand.size * count for _, demand, count in load)
            trials.append((work, offer, load))
            most_work = max(most_work, work)
        equals = [(offer, load) for work, offer, load in trials if work > most_work - _CLOSE]
        least = min(offer.size for offer, _ in equals)
        # Machines of one model differ by a few megabytes; that must not decide over wear.
        return {offer: load for offer, load in equals if offer.size <= least * 1.03}

    def _try(self, sleeper: Sleeper, seed: Demand) -> Load:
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

    def _fill(self, room: Room, seed: Demand) -> Iterator[tuple[Demand, int]]:
        """Takes the jobs that best match the shape of what is free, half a machine at a time."""
        weights = [1 / max(1, total) ** 2 for total in room.free]
        weights[_DISK] = 0.0
        choices = [
            (demand, fit.needs, [(i, (cost or least) * weights[i]) for i, least, cost in fit.needs])
            for demand in self._companions(room, seed)
            if (fit := demand.fits.get(room.kind))
        ]
        free = room.free
        while choices and not room.full:
            choices = [each for each in choices if how_many(each[1], free, 1) and each[0].wanted()]
            if not choices:
                return
            best = max(choices, key=lambda each: sum([w * free[i] for i, w in each[2]]))
            batch = how_many(best[1], free) // (1 if len(choices) == 1 else 2)
            if count := best[0].place(room, max(1, batch)):
                yield best[0], count
            else:
                choices.remove(best)

    def _companions(self, room: Room, seed: Demand) -> Iterable[Demand]:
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
            sleeper.chosen = True
            if sleeper.group in self._starts_left:
                self._starts_left[sleeper.group] -= 1
        return placements


def _enough_for(load: Load) -> bool:
    jobs: Counter[Demand] = Counter()
    for _, demand, count in load:
        jobs[demand] += count
    return all(demand.wanted() >= count for demand, count in jobs.items())
