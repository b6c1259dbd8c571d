"""A simulated collector, which knows only what it last heard of each node."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from roosterd.condor.group_constraints import group_met
from roosterd.core.actions import Marking
from roosterd.core.collector_view import CollectorView, MachineStatus
from roosterd.core.enums.machines import LIVE_MARKS, MARKS_WITH_REASON, Mark
from roosterd.core.enums.service import Gate
from roosterd.core.matching import start_clauses
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Startd, StartVerdict
from roosterd.core.policy import GroupConstraints
from roosterd.simulation.clock import VirtualClock
from roosterd.simulation.pool.records import SimNode

_NEWS = 20.0  # An update counts as news for so many seconds.


class WholeAds(NamedTuple):
    """A machine's ads as they would read asleep. roosterd caches these, and may restore them."""

    slots: Sequence[Slot]
    hold_note: str | None


class _Update(NamedTuple):
    node: SimNode
    heard: float
    offline: WholeAds | None


class SimCollector:
    """Holds each node's last update, and the marks that roosterd has put on its ads."""

    def __init__(self, clock: VirtualClock) -> None:
        self.started = int(clock.now()) - 86400
        self.changes = 0  # The count rises with everything that an answer could differ by.
        self.group_constraints: GroupConstraints = ()  # The daemon's settings give these.
        self._clock = clock
        self._updates: dict[str, _Update] = {}
        self._news: dict[str, float] = {}
        # Most updates are overtaken before anyone asks, so these two are built on demand.
        self._statuses: dict[str, MachineStatus] = {}
        self._slots: dict[str, Sequence[Slot]] = {}
        # These machines have had an update since their entry was built.
        self._stale_statuses: dict[str, None] = {}
        self._stale_slots: dict[str, None] = {}

    def hear(self, node: SimNode, offline: bool = False, ads: WholeAds | None = None) -> None:
        """Takes an update from the node or, with `ads`, one that roosterd sends in its name."""
        node.marking = None
        if offline and not ads:
            ads = _whole_ads(node)
        self.store(node, ads)

    def store(self, node: SimNode, offline: WholeAds | None) -> None:
        """Keeps an update. The node is read only at the next query, and may be an earlier copy."""
        self.changes += 1
        self._updates[node.name] = _Update(node, self._clock.now(), offline)
        self._stale_statuses[node.name] = self._stale_slots[node.name] = None
        if offline or node.delayed:
            self._news[node.name] = self._clock.elapsed + _NEWS

    def drop(self, node: SimNode, stale: bool = False) -> None:
        """Removes the node's ads. With `stale`, they stay listed as too old, with their mark."""
        self.changes += 1
        tables = (self._statuses, self._slots, self._stale_statuses, self._stale_slots)
        for table in (self._updates, *tables):
            table.pop(node.name, None)
        if stale:
            mark = node.marking.mark if node.marking else None
            self._statuses[node.name] = MachineStatus(stale=True, mark=mark)
        else:
            node.marking = None

    def statuses(self) -> Mapping[str, MachineStatus]:
        for name in self._stale_statuses:
            self._statuses[name] = _status(*self._updates[name])
        self._stale_statuses.clear()
        return self._statuses

    def slots(self) -> dict[str, Sequence[Slot]]:
        for name in self._stale_slots:
            node, _, offline = self._updates[name]
            live = (ad for slot in node.slots for ad in slot.advertised())
            self._slots[name] = offline.slots if offline else list(live)
        self._stale_slots.clear()
        return dict(self._slots)

    def whole_ads(self, name: str) -> WholeAds | None:
        update = self._updates.get(name)
        if update is None:
            return None
        return update.offline or _whole_ads(update.node)

    def news(self) -> Collection[str]:
        """Returns the machines that have just gone to sleep, or booted behind a closed gate."""
        if self._news:
            self._news = {n: end for n, end in self._news.items() if end > self._clock.elapsed}
        return self._news.keys()

    def view(self, asked: Collection[str] | None = None) -> CollectorView:
        """Answers a query for the whole pool, or for the machines that are asked about."""
        seen = self._with_groups(self.statuses())
        now = self._clock.now()
        if asked is None:
            return CollectorView(now, dict(seen), self.started)
        answers = {name: seen[name] for name in sorted(asked) if name in seen}
        return CollectorView(now, answers, self.started, whole=False, asked=frozenset(asked))

    def _with_groups(self, seen: Mapping[str, MachineStatus]) -> Mapping[str, MachineStatus]:
        if not self.group_constraints:
            return seen
        with_groups = dict(seen)
        for name, update in self._updates.items():
            group = group_of(self.group_constraints, update.node)
            with_groups[name] = seen[name]._replace(group=group)
        return with_groups

    def mark(self, node: SimNode, marking: Marking) -> None:
        """Puts a mark on the node's ads, or takes it off. Each mark suits live or offline ads."""
        seen = self.statuses().get(node.name)
        if not seen:
            return
        suits_the_ads = not seen.offline if marking.mark in LIVE_MARKS else seen.offline
        if marking.mark and not suits_the_ads:
            return
        self.changes += 1
        node.marking = marking if marking.mark else None
        own_note = "" if seen.stale else _status(*self._updates[node.name]).hold_note
        self._statuses[node.name] = seen._replace(
            hold_note=marking.reason if marking.mark is Mark.HELD else own_note,
            mark=marking.mark,
            marked_reason=marking.reason if marking.mark in MARKS_WITH_REASON else "",
            marked_absent=marking.absent,
            marked_failures=marking.failures,
        )


def group_of(constraints: GroupConstraints, node: SimNode) -> str:
    return _group_of_slots(constraints, tuple(slot.empty for slot in node.slots))


@lru_cache(maxsize=1 << 15)
def _group_of_slots(constraints: GroupConstraints, slots: tuple[Slot, ...]) -> str:
    return group_met(constraints, (slot.ad for slot in slots))


def _whole_ads(node: SimNode) -> WholeAds:
    return WholeAds([slot.asleep for slot in node.slots], node.hold_note)


@lru_cache(maxsize=1 << 15)
def start_verdict(slots: tuple[Slot, ...]) -> StartVerdict:
    return start_clauses.verdict_of([slot.ad for slot in slots])


def _status(node: SimNode, heard: float, offline: WholeAds | None) -> MachineStatus:
    note = offline.hold_note if offline else node.hold_note
    slots = offline.slots if offline else (slot.empty for slot in node.slots)
    users = {user for slot in node.slots for user in slot.users()}
    return MachineStatus(
        live=not offline,
        offline=bool(offline),
        heard=heard,
        startd=node.startd,
        address=node.name,
        startds=() if offline else (Startd(node.name, node.name, node.name),),
        # As in a real pool, the version changes with each sleep and each start of the startd.
        version=f"offline {heard}" if offline else f"live {node.startd}",
        nic=node.nic,
        hardware=node.hardware,
        start=start_verdict(tuple(slots)),
        jobs_running=node.running,
        users=tuple(sorted(users)),
        job_starts=node.job_starts,
        gate=_gate(node, note, is_live=not offline),
        hold_note=note or "",
        drained=node.drained and not offline,
        has_owner=node.has_owner and not offline,
        awake_until=node.awake_until if node.gate else None,
        surplus_until=node.surplus_until if node.gate else None,
    )


def _gate(node: SimNode, hold_note: str | None, *, is_live: bool) -> Gate:
    if not node.gate:
        return Gate.NONE
    if hold_note is not None:
        return Gate.CLOSED
    return Gate.BOOTING if node.delayed and is_live else Gate.OPEN
