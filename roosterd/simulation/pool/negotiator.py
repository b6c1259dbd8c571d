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
from roosterd.core.matching.job_class import Rejection
from roosterd.core.matching.slot import STANDARD_RESOURCES
from roosterd.core.planner.snapshot import OfflineMatch
from roosterd.simulation.pool.records import SimAutocluster, SimSlot

DEFAULT_PRE_JOB_RANK = (
    "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"
)
_QUANTUM = {"memory": 128, "disk": 1024}
_MAX_REMEMBERED = 200_000

Resources = dict[str, int]


class SimNegotiator:
    """Users take turns, least served first. A job takes the fullest slot that it fits."""

    def __init__(self) -> None:
        self.limits: dict[str, float] = {}  # The keys are concurrency limits, in lower case.
        self.in_use: Counter[str] = Counter()
        self.prefers_sleepers = False  # HTCondor's default rank prefers smaller sleepers.
        self.breadth_first = False  # A job then takes the machine with the fewest jobs instead.
        # The last cycle began at this time, and had these results for the jobs that it left idle.
        self.last_cycle = 0.0
        self.offline_matches: list[OfflineMatch] = []
        self.rejections: dict[SimAutocluster, Rejection] = {}
        self.failed_claims: dict[str, str] = {}  # Each slot has its submitter.
        self._reads: dict[SimAutocluster, frozenset[str]] = {}
        self._answers: dict[object, Resources | None] = {}

    def begin_cycle(self, now: float) -> None:
        """Forgets the results of the cycle before."""
        self.last_cycle = now
        self.offline_matches = []
        self.rejections = {}
        self.failed_claims = {}

    def negotiate(
        self,
        autoclusters: Iterable[SimAutocluster],
        slots: Iterable[SimSlot],
        sleepers: Iterable[SimSlot],
        start: Callable[[SimAutocluster, SimSlot, Resources], None],
    ) -> None:
        """Matches idle jobs to live slots and to sleepers', and calls `start` for each claim."""
        waiting = [autocluster for autocluster in autoclusters if autocluster.idle]
        free = [slot for slot in slots if _has_room(slot)]
        lost: Counter[SimAutocluster] = Counter()  # So many matches have started nothing.
        live = set(free)

        def claim(autocluster: SimAutocluster, slot: SimSlot, taken: Resources) -> bool:
            """Acts on one match, and says whether a job has started."""
            job = autocluster.job_class
            if slot not in live:
                match = OfflineMatch(
                    slot=slot.asleep.name,
                    at=self.last_cycle,
                    schedd=job.schedd,
                    autocluster=min(job.autoclusters),
                    offered=len(autocluster.idle),
                )
                self.offline_matches.append(match)
            elif slot.node.refuses_claims or not slot.node.up:
                self.failed_claims[slot.empty.name] = job.usage.submitter
            else:
                start(autocluster, slot, taken)
                return True
            return False

        if self.prefers_sleepers:
            self._take_turns(waiting, [*free, *sleepers], lost, claim)
        else:
            self._take_turns(waiting, free, lost, claim)
            if waiting := [autocluster for autocluster in waiting if autocluster.idle]:
                self._take_turns(waiting, list(sleepers), lost, claim)
        for autocluster in waiting:
            if self._wants_a_slot(autocluster, lost):
                self.rejections[autocluster] = Rejection(self.last_cycle, "no match found")

    def _take_turns(
        self,
        autoclusters: Iterable[SimAutocluster],
        free: list[SimSlot],
        lost: Counter[SimAutocluster],
        claim: Callable[[SimAutocluster, SimSlot, Resources], bool],
    ) -> None:
        """Gives each user one match in turn, until no job finds a slot."""
        free.sort(key=lambda slot: (slot.free.get("cpus", 0), slot.free.get("memory", 0)))
        search_from = dict.fromkeys(autoclusters, 0)  # No earlier slot of `free` takes the jobs.
        spent: set[SimSlot] = set()  # These slots were matched in vain.
        while search_from:
            turns: dict[str, SimAutocluster] = {}
            for autocluster in sorted(search_from, key=lambda autocluster: autocluster.running):
                turns.setdefault(autocluster.job_class.user, autocluster)
            for autocluster in turns.values():
                match = None
                if self.breadth_first:  # Each match changes the order, so each search starts anew.
                    free.sort(key=lambda slot: slot.node.running)
                    search_from[autocluster] = 0
                if self._wants_a_slot(autocluster, lost):
                    match = self._search(autocluster, free, search_from[autocluster], spent)
                if match is None:
                    del search_from[autocluster]
                    continue
                index, taken = match
                search_from[autocluster] = index
                if not claim(autocluster, free[index], taken):
                    lost[autocluster] += 1
                    spent.add(free[index])

    def _wants_a_slot(self, autocluster: SimAutocluster, lost: Counter[SimAutocluster]) -> bool:
        return len(autocluster.idle) > lost[autocluster] and self.allows(autocluster)

    def allows(self, autocluster: SimAutocluster) -> bool:
        """Says whether the concurrency limits have room for one more of the jobs."""
        return all(
            self.in_use[limit] + amount <= self.limits.get(limit, math.inf)
            for limit, amount in autocluster.limits
        )

    def _search(
        self, autocluster: SimAutocluster, slots: Sequence[SimSlot], first: int, spent: set[SimSlot]
    ) -> tuple[int, Resources] | None:
        """Returns the index of the next slot that matches, and what a job takes of it."""
        for index in range(first, len(slots)):
            slot = slots[index]
            marking = slot.node.marking
            if marking and autocluster.job_class.user in marking.users:
                continue
            if not _has_room(slot) or slot in spent:
                continue
            if taken := self.match(autocluster, slot):
                return index, taken
        return None

    def match(self, autocluster: SimAutocluster, slot: SimSlot) -> Resources | None:
        """Returns what one job would take of the slot, or None if they do not match.

        Slots that agree on all that the two ads read get one answer.
        """
        if autocluster not in self._reads:
            self._reads[autocluster] = frozenset(wanted_from_target(autocluster.job_class.ad))
        names = _names_read(slot.empty.expressions, self._reads[autocluster])
        key = (autocluster, *map(slot.empty.ad.attrs.get, names), *slot.free.items())
        if key not in self._answers:
            if len(self._answers) > _MAX_REMEMBERED:
                self._answers.clear()
            self._answers[key] = _try_match(autocluster.job_class.ad, slot)
        return self._answers[key]


def _has_room(slot: SimSlot) -> bool:
    return slot.free.get("cpus", 0) > 0


@lru_cache(maxsize=1024)
def _names_read(expressions: frozenset[tuple[str, str]], reads: frozenset[str]) -> tuple[str, ...]:
    """Returns the slot attributes that a match may read: the job's `reads`, and the slot's own."""
    names = {*reads, "start", "requirements", "partitionableslot"}
    for name, text in expressions:
        named = references(text)
        names |= {name, *named.mine, *named.unscoped}
    return tuple(sorted(names))


def _try_match(job: Ad, slot: SimSlot) -> Resources | None:
    ad = Ad(slot.ad().attrs)
    if not all(is_true(evaluate("MY.Requirements", *ads)) for ads in ((job, ad), (ad, job))):
        return None
    return _carve(job, ad, slot.free) if slot.empty.partitionable else dict(slot.free)


def _carve(job: Ad, slot: Ad, free: Mapping[str, int]) -> Resources | None:
    """Returns the rounded resources of the job's dynamic slot, or None if too little is free."""
    taken = {}
    for name, left in free.items():
        asked = as_number(evaluate(f"MY.Request{name}", job, slot)) or 0
        asked = max(math.ceil(asked), 1 if name in STANDARD_RESOURCES else 0)
        if asked > left:
            return None
        quantum = _QUANTUM.get(name, 1)
        taken[name] = min(left, math.ceil(asked / quantum) * quantum)
    return taken
