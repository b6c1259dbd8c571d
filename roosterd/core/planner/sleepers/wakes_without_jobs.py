"""Wakes for UNHIBERNATE, spares and expected demand, and of shadowing sleepers left visible."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause
from roosterd.core.planner.demand import Placement
from roosterd.core.planner.forecast.demand_forecast import DemandForecast, GroupUse, Outlook
from roosterd.core.planner.plan import Assignment, PlannerInput
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply
from roosterd.core.setting_declaration import DAY

_RECENT_MATCH = 120.0  # By default, the negotiator runs two cycles in so many seconds.
_FORGET = 28 * DAY  # The forecast of a group that is gone lasts so long, in case it comes back.


@dataclass
class MachineDemand:
    """Says which machines the jobs of a plan need."""

    snapshot: Snapshot
    given: PlannerInput
    supply: Supply
    placed: Sequence[Placement]
    for_jobs: Sequence[Assignment]

    @cached_property
    def powered(self) -> list[str]:
        with_power = (Reason.ROOM, Reason.NOT_READY, Reason.WAKING)
        return [name for reason in with_power for name in self.supply.machines[reason]]

    @cached_property
    def idle(self) -> list[str]:
        """Returns the machines that are up or waking, and that no job has or counts on."""
        in_use, slots = {each.capacity.machine for each in self.placed}, self.snapshot.machines
        unplanned = (name for name in self.powered if name not in in_use)
        return [name for name in unplanned if not any(slot.claimed for slot in slots[name])]

    @cached_property
    def spare(self) -> list[str]:
        """Returns the idle machines that could take the next job, now or once they are ready."""
        return [name for name in self.idle if not self.given.machine_inputs[name].is_in_doubt]

    def outlooks(self, forecasts: dict[str, DemandForecast]) -> dict[str, Outlook]:
        """Tells each group's forecast of the demand that there is now."""
        machines = self.given.machine_inputs
        groups = {name: m.group for name, m in machines.items() if m.sleeps_by_forecast}
        for group in [g for g, each in forecasts.items() if self.given.now - each.at > _FORGET]:
            del forecasts[group]
        if not groups:
            return {}
        for_jobs = [wake.machine for wake in self.for_jobs]
        powered, idle, woken, sizes = (
            Counter(map(groups.get, names)) for names in (self.powered, self.idle, for_jobs, groups)
        )
        outlooks, fixed_time = {}, self.given.planning.auto_budget
        for group in set(groups.values()):
            forecast = forecasts.get(group) or forecasts.setdefault(group, DemandForecast())
            busy = powered[group] - idle[group]
            usage = GroupUse(busy + woken[group], busy, powered[group], sizes[group])
            outlooks[group] = forecast.observe(self.given.now, usage, fixed_time)
        return outlooks


def wakes_without_jobs(
    demand: MachineDemand,
    outlooks: Mapping[str, Outlook],
    shadowing: Collection[str],
    for_jobs: Iterable[Assignment],
) -> list[Assignment]:
    given, supply, machines = demand.given, demand.supply, demand.given.machine_inputs
    has_room = (machines[p.capacity.machine].availability is Reason.ROOM for p in demand.placed)
    unhidden = shadowing if not given.may_hide and any(has_room) else ()
    expected = {group: outlook.wake for group, outlook in outlooks.items() if outlook.wake}
    if not (supply.must_wake or given.spares or expected or unhidden):
        return []
    idle = Counter(machines[name].group for name in demand.spare)
    spare = Counter(given.spare_sets.get(name, machines[name].group) for name in demand.spare)
    wakes, woken = [], {wake.machine for wake in for_jobs}
    for sleeper in sorted(
        (s for s in supply.sleepers if s.name not in woken), key=lambda s: s.rank
    ):
        group = sleeper.config_group
        spare_set = given.spare_sets.get(sleeper.name, group)
        if sleeper.name in supply.must_wake:
            cause = Cause.UNHIBERNATE
        elif spare[spare_set] < given.spares.get(spare_set, 0):
            cause = Cause.SPARE
        elif idle[group] < expected.get(group, 0) and machines[sleeper.name].sleeps_by_forecast:
            cause = Cause.EXPECTED
        elif sleeper.name in unhidden and given.now - _last_match(sleeper) < _RECENT_MATCH:
            cause = Cause.SHADOWING
        else:
            continue
        idle[group] += 1
        spare[spare_set] += 1
        wakes.append(Assignment(sleeper.name, cause))
    return wakes


def _last_match(sleeper: Sleeper) -> float:
    return max(each.slot.ad.number("machinelastmatchtime") for each in sleeper.capacities)
