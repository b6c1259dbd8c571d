"""A simulated collector: what was last heard from each node."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from roosterd.core.actions import Marking
from roosterd.core.collector_view import CollectorView, MachineStatus
from roosterd.core.enums import Gate
from roosterd.core.planner.snapshot import Slot
from roosterd.errors import PoolError
from roosterd.simulation.parts import SimNode, VirtualClock

_NEWS = 20.0


class _Report(NamedTuple):
    node: SimNode
    offline: bool
    heard: float


class SimCollector:
    def __init__(self, clock: VirtualClock) -> None:
        self.down = False
        self.takes_marks = True
        self.started = int(clock.now()) - 86400
        self.changes = 0  # counts everything that an answer could differ by
        self._clock = clock
        self._statuses: dict[str, MachineStatus] = {}
        self._slots: dict[str, Sequence[Slot]] = {}
        self._unread: dict[str, _Report] = {}
        self._unbuilt: dict[str, SimNode] = {}
        self._news: dict[str, float] = {}

    def hear(self, node: SimNode, offline: bool = False) -> None:
        """Ads are built when they are asked for: most updates are overtaken before that."""
        self.changes += 1
        self._unread[node.name] = _Report(node, offline, self._clock.now())
        if not offline:
            node.marking = None
        if offline or node.delayed:
            self._news[node.name] = self._clock.elapsed + _NEWS

    def drop(self, node: SimNode, stale: bool = False) -> None:
        self.changes += 1
        node.marking = None
        for table in (self._unread, self._unbuilt, self._statuses, self._slots):
            table.pop(node.name, None)
        if stale:
            self._statuses[node.name] = MachineStatus()

    def statuses(self) -> Mapping[str, MachineStatus]:
        for name, report in self._unread.items():
            self._statuses[name], self._unbuilt[name] = _status(*report), report.node
        self._unread.clear()
        return self._statuses

    def slots(self) -> dict[str, Sequence[Slot]]:
        seen = self.statuses()
        for name, node in self._unbuilt.items():
            if seen[name].offline:
                self._slots[name] = [bay.asleep for bay in node.bays]
            else:
                self._slots[name] = [slot for bay in node.bays for slot in bay.slots()]
        self._unbuilt.clear()
        return dict(self._slots)

    def news(self) -> Collection[str]:
        """Machines that have just gone to sleep, or booted behind a closed gate."""
        if self._news:
            self._news = {
                n: until for n, until in self._news.items() if until > self._clock.elapsed
            }
        return self._news.keys()

    def answer(self) -> None:
        if self.down:
            raise PoolError("the collector does not answer")

    def collector_view(self, asked: Collection[str] | None = None) -> CollectorView:
        self.answer()
        seen, now = self.statuses(), self._clock.now()
        if asked is None:
            return CollectorView(now, dict(seen), self.started)
        found = {name: seen[name] for name in sorted(asked) if name in seen}
        return CollectorView(now, found, self.started, False, frozenset(asked))

    def mark(self, node: SimNode, marking: Marking) -> None:
        seen = self.statuses().get(node.name)
        if seen and seen.offline:
            self.changes += 1
            node.marking = marking if marking.mark else None
            self._statuses[node.name] = seen._replace(
                mark=marking.mark, marked_absent=marking.absent, marked_failures=marking.failures
            )


def _status(node: SimNode, offline: bool, heard: float) -> MachineStatus:
    gate = Gate.BOOTING if node.delayed and not offline else Gate.OPEN
    return MachineStatus(
        live=not offline,
        offline=offline,
        heard=heard,
        startd=node.startd,
        address=node.name,
        version="1",  # a simulated machine's whole ads never change
        nic=node.nic,
        jobs_running=node.running,
        job_starts=node.job_starts,
        gate=Gate.NONE if not node.gate else gate if node.hold_note is None else Gate.CLOSED,
        hold_note=node.hold_note or "",
        drained=node.drained and not offline,
    )
