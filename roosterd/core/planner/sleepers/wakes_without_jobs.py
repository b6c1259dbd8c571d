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
class MachineUse:
    """Says which machines have power, and which of those the jobs of a plan leave idle."""

    snapshot: Snapshot
    given: PlannerInput
    supply: Supply
    placed: Sequence[Placement]

    @cached_property
    def powered(self) -> list[str]:
        with_power = (Reason.ROOM, Reason.NOT_READY, Reason.WAKING)
        return [name for reason in with_power for name in self.supply.machines[reason]]

    @cached_property
    def idle(self) -> list[str]:
        """Returns the machines that are up or waking, and that no job has or counts on."""
        in_use = {placement.capacity.machine for placement in self.placed}
        slots = self.snapshot.machines
        unplanned = (name for name in self.powered if name not in in_use)
        return [name for name in unplanned if not any(slot.claimed for slot in slots[name])]

    @cached_property
    def spare(self) -> list[str]:
        """Returns the idle machines that could take the next job, now or once they are ready."""
        return [name for name in self.idle if not self.given.machine_inputs[name].is_in_doubt]

    def update_forecasts(
        self, forecasts: dict[str, DemandForecast], for_jobs: Iterable[Assignment]
    ) -> dict[str, Outlook]:
        """Tells each group's forecast of the demand that there is now, and returns its outlook."""
        now = self.given.now
        for group, forecast in list(forecasts.items()):
            if now - forecast.at > _FORGET:
                del forecasts[group]
        machines = self.given.machine_inputs
        group_of = {name: m.group for name, m in machines.items() if m.sleeps_by_forecast}
        if not group_of:
            return {}
        size = Counter(group_of.values())
        powered = Counter(map(group_of.get, self.powered))
        idle = Counter(map(group_of.get, self.idle))
        woken = Counter(group_of.get(wake.machine) for wake in for_jobs)
        outlooks = {}
        for group in size:
            if group not in forecasts:
                forecasts[group] = DemandForecast()
            busy = powered[group] - idle[group]
            use = GroupUse(
                needed=busy + woken[group], busy=busy, powered=powered[group], size=size[group]
            )
            outlooks[group] = forecasts[group].observe(now, use, self.given.planning.auto_budget)
        return outlooks


def wakes_without_jobs(
    use: MachineUse,
    outlooks: Mapping[str, Outlook],
    shadowing: Collection[str],
    for_jobs: Iterable[Assignment],
) -> list[Assignment]:
    """Returns the wakes that no job asks for, of the best sleepers that `for_jobs` leaves."""
    given = use.given
    supply = use.supply
    machines = given.machine_inputs
    # A shadowing sleeper that cannot be hidden keeps jobs from a machine that is up until it wakes.
    counted_on = (machines[placement.capacity.machine] for placement in use.placed)
    unhidden: Collection[str] = ()
    if not given.may_hide and any(machine.availability is Reason.ROOM for machine in counted_on):
        unhidden = shadowing
    expected = {group: outlook.wake for group, outlook in outlooks.items() if outlook.wake}
    if not (supply.must_wake or given.spares or expected or unhidden):
        return []

    idle = Counter(machines[name].group for name in use.spare)
    spare = Counter(given.spare_sets.get(name, machines[name].group) for name in use.spare)
    woken = {wake.machine for wake in for_jobs}
    candidates = [sleeper for sleeper in supply.sleepers if sleeper.name not in woken]
    wakes = []
    for sleeper in sorted(candidates, key=lambda sleeper: sleeper.rank):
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
    return max(capacity.slot.ad.number("machinelastmatchtime") for capacity in sleeper.capacities)
