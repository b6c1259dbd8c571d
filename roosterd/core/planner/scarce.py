"""Keeps room on common machines, so that small jobs leave the scarce ones to those that need them.

With the small machines asleep, a small job starts on any large or GPU machine that is up, and may
block a wide job there for hours. Such a job never waits for a plan, so the room has to be ready
before it comes.

Machines of one size are scarce, beside those of a size that is at least as common, if both of
these have lately been seen:

- Half of them were in use, while they ran or were wanted for jobs too large for the common size.
- A job that fits the common size started on one of them.

The room is a share of the cores that are in use, which bounds the energy that it costs.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from roosterd.core.enums.jobs import WITHHELD
from roosterd.core.enums.wakes import Cause
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import CPUS, MEMORY
from roosterd.core.matching.slot import STANDARD_RESOURCES, Slot
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.plan import Assignment
from roosterd.core.planner.sleepers.wakes_without_jobs import MachineUse
from roosterd.core.setting_declaration import DAY

ROOM_SHARE = 0.04  # The free cores of the common machines are this share of the cores in use.
# Each of the two signs counts for so long.
_NEED_COUNTS_FOR = 7 * DAY
_SPILL_COUNTS_FOR = DAY


class ResourceSize(NamedTuple):
    """What a job takes, or what a machine's largest slot has. Disk does not count."""

    cpus: int
    memory: float
    custom: tuple[tuple[str, int], ...]  # GPUs are among these resources.

    def fits_in(self, machine: "ResourceSize") -> bool:
        has = dict(machine.custom)
        has_the_rest = all(amount <= has.get(name, 0) for name, amount in self.custom)
        return self.cpus <= machine.cpus and self.memory <= machine.memory and has_the_rest


def _size(amounts: Mapping[str, int]) -> ResourceSize:
    return _size_of_pairs(tuple(amounts.items()))


@lru_cache(maxsize=4096)
def _size_of_pairs(pairs: tuple[tuple[str, int], ...]) -> ResourceSize:
    amounts = dict(pairs)
    # Machines of one model differ by a few megabytes, so only two digits count.
    memory = float(f"{amounts.get('memory', 0):.2g}")
    custom = [(name, amount) for name, amount in pairs if amount and name not in STANDARD_RESOURCES]
    return ResourceSize(amounts.get("cpus", 0), memory, tuple(sorted(custom)))


def _size_of_machine(slots: Iterable[Slot]) -> ResourceSize:
    return max((_size(slot.total) for slot in slots if not slot.dynamic), default=_size({}))


@dataclass
class Scarcity:
    """When each sign was last seen that one size is scarce beside another."""

    scarce: ResourceSize
    common: ResourceSize
    needed_at: float = 0.0
    spilled_at: float = 0.0


class CommonRoom(NamedTuple):
    kept: frozenset[str] = frozenset()  # These machines have the room, and stay up and open.
    wakes: Sequence[Assignment] = ()


class CommonRoomChoice:
    """Chooses the common room of one plan, and keeps `signs` up to date for the next."""

    def __init__(self, use: MachineUse, signs: list[Scarcity]) -> None:
        self._use = use
        self._signs = signs
        self._now = use.given.now

    def choose(
        self, demands: Sequence[Demand], open_slots: Iterable[SlotCapacity], woken: Collection[str]
    ) -> CommonRoom:
        """`open_slots` are those of machines up or waking, and the plan wakes `woken` anyway."""
        if not self._use.snapshot.running_jobs or len(self._machines_of) < 2:
            return CommonRoom()
        self._note_signs(demands)
        shown = [
            each
            for each in self._signs
            if self._now - each.needed_at < _NEED_COUNTS_FOR
            and self._now - each.spilled_at < _SPILL_COUNTS_FOR
        ]
        scarce = {each.scarce for each in shown}
        common = max(
            (each.common for each in shown),
            key=lambda size: (size not in scarce, self._machines_of[size], size),
            default=None,
        )
        return self._room_on(common, open_slots, woken) if common else CommonRoom()

    @cached_property
    def _size_of(self) -> dict[str, ResourceSize]:
        slots = self._use.snapshot.machines
        by_use = self._use.supply.machines.values()
        return {name: _size_of_machine(slots[name]) for names in by_use for name in names}

    @cached_property
    def _machines_of(self) -> Counter[ResourceSize]:
        return Counter(size for size in self._size_of.values() if size.cpus > 0)

    @cached_property
    def _in_use(self) -> Counter[ResourceSize]:
        in_use = set(self._use.powered).difference(self._use.idle)
        return Counter(self._size_of[name] for name in in_use)

    def _note_signs(self, demands: Sequence[Demand]) -> None:
        self._renew_pairs()
        started_at: defaultdict[tuple[ResourceSize, ResourceSize], float] = defaultdict(float)
        for job in self._use.snapshot.running_jobs:
            if job.machine in self._size_of:
                sizes = _size(job.sizes), self._size_of[job.machine]
                started_at[sizes] = max(started_at[sizes], job.started)
        jobs_for = defaultdict(list)
        for job_size, machine_size in {*started_at, *self._sizes_of_idle_jobs(demands)}:
            jobs_for[machine_size].append(job_size)

        for signs in self._signs:
            is_half_in_use = 2 * self._in_use[signs.scarce] >= self._machines_of[signs.scarce]
            for job_size in jobs_for[signs.scarce]:
                if job_size.fits_in(signs.common):
                    started = started_at.get((job_size, signs.scarce), 0.0)
                    signs.spilled_at = min(self._now, max(signs.spilled_at, started))
                elif is_half_in_use:
                    signs.needed_at = self._now

    def _renew_pairs(self) -> None:
        """Keeps signs for each size in use beside each that is as common, and has no GPU."""
        known = {(each.scarce, each.common): each for each in self._signs}
        self._signs.clear()
        for scarce, few in self._machines_of.items():
            for common, many in self._machines_of.items():
                if scarce == common or many < few or common.custom:
                    continue
                if (scarce, common) in known:
                    self._signs.append(known[scarce, common])
                elif self._in_use[scarce]:
                    self._signs.append(Scarcity(scarce, common))

    def _sizes_of_idle_jobs(
        self, demands: Sequence[Demand]
    ) -> Iterator[tuple[ResourceSize, ResourceSize]]:
        """Yields the size of each job that wants a slot, with each size in use that it fits."""
        wanting = [demand for demand in demands if not WITHHELD.issuperset(+demand.reasons)]
        one_of_each_size = {self._size_of[name]: name for name in self._use.powered}
        for capacity in self._use.supply.emptied_capacities(one_of_each_size.values()):
            for demand in wanting:
                if demand.fits_in(capacity):
                    needs = demand.fits[capacity.slot_class].needs
                    amounts = {capacity.resources[need.resource]: need.least for need in needs}
                    yield _size(amounts), self._size_of[capacity.machine]

    def _room_on(
        self, common: ResourceSize, open_slots: Iterable[SlotCapacity], woken: Collection[str]
    ) -> CommonRoom:
        """Counts on the room that is there, that of busy machines first, and wakes the rest."""
        given = self._use.given
        cores_in_use = sum(size.cpus * count for size, count in self._in_use.items())
        lacking: float = math.ceil(ROOM_SHARE * cores_in_use / common.cpus)  # It counts machines.

        slots = list(open_slots)
        asleep = []
        for sleeper in self._use.supply.sleepers:
            if sleeper.name in woken:
                slots += sleeper.capacities
            elif self._size_of[sleeper.name] == common:
                asleep.append(sleeper)
        room = self._free_shares(common, slots)
        idle = set(self._use.idle)

        def turn(name: str) -> tuple[bool, bool, float, float, str]:
            ready_in = given.machine_inputs[name].seconds
            return name in idle, name in given.closed, ready_in, -room[name], name

        kept = set()
        for name in sorted(room, key=turn):
            if lacking > 0:
                kept.add(name)
                lacking -= room[name]
        asleep.sort(key=lambda sleeper: sleeper.rank)
        to_wake = asleep[: max(0, math.ceil(lacking))]
        wakes = [Assignment(sleeper.name, Cause.COMMON_ROOM) for sleeper in to_wake]
        return CommonRoom(frozenset(kept), wakes)

    def _free_shares(self, common: ResourceSize, slots: Iterable[SlotCapacity]) -> dict[str, float]:
        """Returns the share of each common machine that is free, in both cores and memory."""
        shares: defaultdict[str, float] = defaultdict(float)
        for capacity in slots:
            name = capacity.machine
            is_in_doubt = self._use.given.machine_inputs[name].is_in_doubt
            if self._size_of[name] == common and not (is_in_doubt or capacity.full):
                memory = capacity.free[MEMORY] / max(1, capacity.slot.total.get("memory", 0))
                shares[name] += min(capacity.free[CPUS] / common.cpus, memory)
        return shares
