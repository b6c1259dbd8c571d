"""Chooses the machines that the jobs can do without, so that they take no new ones and empty.

A negotiator that fills breadth first puts a trickle of jobs on every machine that is up, and none
is ever idle for long enough to sleep. So a machine is surplus if the other machines in use could
hold the highest load of the last minutes. Those that will be empty soonest are chosen first.

That sum says nothing of what single jobs require. So the planner counts on a closed machine's room
before it wakes another, and a machine is no longer surplus once a job needs it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from roosterd.core.enums.jobs import WITHHELD, Reason
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.forecast.job_ends import RunningKeys, time_until_all_end
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.snapshot import RunningJob, Snapshot
from roosterd.core.planner.supply import Supply

# The load counts for so many seconds, or for the idle time of a machine if that is shorter.
_LONGEST_WINDOW = 300.0
# Jobs with these reasons have a slot, or would not start on a further one.
_NEED_NO_ROOM = WITHHELD | {Reason.ROOM, Reason.ROOM_UNUSED, Reason.FUTILE, Reason.NO_FIT}

Resources = Counter[str]


class _Load(NamedTuple):
    at: float
    resources: dict[str, int]


@dataclass
class RecentUse:
    """What the last plans have seen of the machines that are up."""

    loads: list[_Load] = field(default_factory=list)
    busy_at: dict[str, float] = field(default_factory=dict)  # Each last had a job at this time.
    # Each of these machines was closed, and jobs last needed it at this time.
    reopened_at: dict[str, float] = field(default_factory=dict)

    def keep_between(self, earliest: float, now: float) -> None:
        """Forgets what is older, and what a clock that was set back has left in the future."""
        self.loads = [load for load in self.loads if earliest <= load.at <= now]
        for times in (self.busy_at, self.reopened_at):
            for name in [name for name, at in times.items() if not earliest <= at <= now]:
                del times[name]

    def peak(self) -> Resources:
        peak = Resources()
        for load in self.loads:
            peak |= Resources(load.resources)  # The union of counters has the larger of each count.
        return peak


@dataclass
class SurplusChoice:
    """Chooses the surplus machines of one plan."""

    snapshot: Snapshot
    given: PlannerInput
    supply: Supply
    recent: RecentUse
    past: PastRunTimes

    @cached_property
    def in_order_of_reopening(self) -> list[str]:
        """Returns the closed machines, beginning with the one that will be empty last."""
        closed = self.given.closed.intersection(self._up)
        return sorted(closed, key=self._order_of_closing, reverse=True)

    def choose(
        self, demands: Sequence[Demand], placed: Sequence[Placement], common_room: Collection[str]
    ) -> frozenset[str]:
        """Returns the machines that are to be closed, or to stay closed."""
        given = self.given
        if not given.closable:
            return frozenset()
        load = self._note_use()
        needed = self._needed(demands, placed)
        self.recent.reopened_at |= dict.fromkeys(needed & given.closed, given.now)
        peak = self.recent.peak()
        if not peak or self._may_cost_a_job(demands):
            return frozenset()

        stay_open = {*needed, *common_room, *self.recent.reopened_at, *self.supply.excluded}
        closable = given.closable.keys() - stay_open - self.supply.must_wake
        surplus = [name for name in self.in_order_of_reopening if name in closable]
        still_open = set(self._up).difference(surplus)
        if not still_open:  # The next job would have to wait for a machine to reopen.
            return frozenset(surplus[1:])

        # A machine that has had no job lately may take none, and goes to sleep as it is.
        in_use = still_open.intersection(self.recent.busy_at)
        capacity = sum(map(self._total, in_use), Resources())
        about_to_start = sum(int(each.demand.job.usage.weight) * each.jobs for each in placed)
        peak["cpus"] = max(peak["cpus"], load["cpus"] + about_to_start)
        candidates = [name for name in in_use & closable if capacity - self._total(name) >= peak]
        for name in sorted(candidates, key=self._order_of_closing):
            if capacity - self._total(name) >= peak:
                capacity -= self._total(name)
                surplus.append(name)
        return frozenset(surplus)

    @cached_property
    def _up(self) -> list[str]:
        return [
            name for name in self.supply.machines[Reason.ROOM] if name not in self.supply.barred
        ]

    def _note_use(self) -> Resources:
        """Notes which machines have jobs, and notes and returns what those take."""
        now = self.given.now
        window = min(_LONGEST_WINDOW, *self.given.closable.values())
        self.recent.keep_between(now - window, now)
        load = Resources()
        for name in self._up:
            if used := self._used(name):
                load.update(used)
                self.recent.busy_at[name] = now
        self.recent.loads.append(_Load(now, dict(load)))
        return load

    def _needed(self, demands: Iterable[Demand], placed: Iterable[Placement]) -> set[str]:
        """Returns the machines that jobs count on, and those that jobs without room would fit."""
        needed = {placement.capacity.machine for placement in placed}
        waiting = [each for each in demands if (+each.reasons).keys() - _NEED_NO_ROOM]
        return needed | self.supply.fitting_when_empty(waiting, self.given.closable)

    def _may_cost_a_job(self, demands: Collection[Demand]) -> bool:
        """Says whether jobs that the plan has not seen may wait, or a new job might evict one."""
        snapshot = self.snapshot
        is_unread = snapshot.silent_schedds or snapshot.left_out
        is_unexamined = len(demands) < len(snapshot.classes) or any(
            demand.reasons[Reason.NOT_EXAMINED] for demand in demands
        )
        slots = (slot.ad for name in self._up for slot in snapshot.machines[name])
        return bool(is_unread) or is_unexamined or snapshot.negotiator.may_evict_from(slots)

    def _total(self, name: str) -> Resources:
        total = Resources()
        for slot in self.snapshot.machines[name]:
            if not (slot.dynamic or slot.backfill):
                total.update(slot.total)
        return total

    def _used(self, name: str) -> Resources:
        """Returns what the machine's jobs take. A static slot's memory says nothing of its job."""
        used = Resources()
        for slot in self.snapshot.machines[name]:
            if slot.dynamic or slot.backfill:
                continue
            if slot.partitionable:
                used.update(slot.total)
                used.subtract(slot.free)
            elif slot.claimed:
                used.update(slot.total)
                del used["memory"]
        del used["disk"]  # The free disk changes with no job starting or ending.
        return +used  # The unary plus drops the resources of which nothing is used.

    @cached_property
    def _jobs_on(self) -> defaultdict[str, list[RunningJob]]:
        jobs = defaultdict(list)
        for job in self.snapshot.running_jobs:
            jobs[job.machine].append(job)
        return jobs

    @cached_property
    def _running_keys(self) -> RunningKeys:
        return RunningKeys(self.snapshot)

    def _order_of_closing(self, name: str) -> tuple[float, int, int, str]:
        jobs = self._jobs_on[name]
        empty_in = time_until_all_end(jobs, self._running_keys, self.past, self.given.now)
        return empty_in, len(jobs), self.given.machine_inputs[name].priority, name
