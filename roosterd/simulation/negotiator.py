"""A plain negotiator. It shares no matching with the planner, so that it can prove that wrong."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from roosterd.core.classads.ad import (
    Ad,
    as_number,
    evaluate,
    is_true,
    references,
    wanted_from_target,
)
from roosterd.core.planner.snapshot import STANDARD_RESOURCES
from roosterd.simulation.parts import SimAutocluster, SimSlot

DEFAULT_PRE_JOB_RANK = (
    "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"
)
_QUANTUM = {"memory": 128, "disk": 1024}
_MOST_REMEMBERED = 200_000

Taken = dict[str, int]


class SimNegotiator:
    """Users take turns, least served first. A job takes the fullest slot that it fits."""

    def __init__(self) -> None:
        self.limits: dict[str, float] = {}  # concurrency limits, by lower-case name
        self.in_use: Counter[str] = Counter()
        self.prefers_sleepers = False  # as by default it does, if they are smaller
        self._reads: dict[SimAutocluster, frozenset[str]] = {}
        self._answers: dict[object, Taken | None] = {}

    def negotiate(
        self,
        lines: Iterable[SimAutocluster],
        bays: Iterable[SimSlot],
        sleepers: Iterable[SimSlot],
        start: Callable[[SimAutocluster, SimSlot, Taken], None],
    ) -> None:
        free = [bay for bay in bays if _has_room(bay)]
        if free and self.prefers_sleepers:
            free += sleepers
        free.sort(key=lambda bay: (bay.free.get("cpus", 0), bay.free.get("memory", 0)))
        places = {line: 0 for line in lines if line.idle}
        lost: Counter[SimAutocluster] = Counter()  # matches to sleepers, which start nothing
        spent: set[SimSlot] = set()
        while places:
            turns: dict[str, SimAutocluster] = {}
            for line in sorted(places, key=lambda line: line.running):
                turns.setdefault(line.job_class.user, line)
            for line in turns.values():
                wanted = len(line.idle) > lost[line] and self.allows(line)
                found = self._search(line, free, places[line], spent) if wanted else None
                if found is None:
                    del places[line]
                    continue
                places[line], taken = found
                if (bay := free[places[line]]).node.up:
                    start(line, bay, taken)
                else:
                    lost[line] += 1
                    spent.add(bay)

    def allows(self, line: SimAutocluster) -> bool:
        limits = self.limits
        return all(self.in_use[n] + amount <= limits.get(n, math.inf) for n, amount in line.limits)

    def _search(
        self, line: SimAutocluster, bays: Sequence[SimSlot], first: int, spent: set[SimSlot]
    ) -> tuple[int, Taken] | None:
        for index in range(first, len(bays)):
            bay = bays[index]
            if _has_room(bay) and bay not in spent and (taken := self._match(line, bay)):
                return index, taken
        return None

    def _match(self, line: SimAutocluster, bay: SimSlot) -> Taken | None:
        """Slots that agree on all that the two ads read get one answer."""
        if (reads := self._reads.get(line)) is None:
            reads = self._reads[line] = frozenset(wanted_from_target(line.job_class.ad))
        names = _closure(bay.empty.expressions, reads)
        key = (line, *map(bay.empty.ad.attrs.get, names), *bay.free.items())
        if key not in self._answers:
            if len(self._answers) > _MOST_REMEMBERED:
                self._answers.clear()
            self._answers[key] = _judge(line.job_class.ad, bay)
        return self._answers[key]


def _has_room(bay: SimSlot) -> bool:
    return bay.free.get("cpus", 0) > 0


@lru_cache(maxsize=1024)
def _closure(expressions: frozenset[tuple[str, str]], reads: frozenset[str]) -> tuple[str, ...]:
    names = {*reads, "start", "requirements", "partitionableslot"}
    for name, text in expressions:
        found = references(text)
        names |= {name, *found.mine, *found.unscoped}
    return tuple(sorted(names))


def _judge(job: Ad, bay: SimSlot) -> Taken | None:
    slot = Ad(bay.ad().attrs)
    if not all(is_true(evaluate("MY.Requirements", *ads)) for ads in ((job, slot), (slot, job))):
        return None
    return _carve(job, slot, bay.free) if bay.empty.partitionable else dict(bay.free)


def _carve(job: Ad, slot: Ad, free: Mapping[str, int]) -> Taken | None:
    taken = {}
    for name, left in free.items():
        asked = as_number(evaluate(f"MY.Request{name}", job, slot)) or 0
        asked = max(math.ceil(asked), int(name in STANDARD_RESOURCES))
        if asked > left:
            return None
        quantum = _QUANTUM.get(name, 1)
        taken[name] = min(left, -(-asked // quantum) * quantum)
    return taken
