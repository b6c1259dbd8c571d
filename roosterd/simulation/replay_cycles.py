"""The daemon's cycles for a replay of weeks, with only the passes that are likely to matter."""

import asyncio
import math

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.wake.failed_wakes import late_after
from roosterd.core.model.machine import Machine
from roosterd.core.planner.forecast.demand_forecast import PERIOD
from roosterd.core.setting_declaration import DAY
from roosterd.simulation.daemon import SimulatedCycles, SimulatedDaemon
from roosterd.telemetry.readings import CycleName

_LONGEST_GAP = 1800.0
_IDLE_MACHINE_GAP = 60.0
_WHILE_QUEUED = 2.0  # A queued wake starts as soon after its limit lifts as it would in the daemon.


class ReplayCycles(SimulatedCycles):
    _jobs_planned = 0

    def has_work(self, cycle: CycleName) -> bool:
        if cycle is CycleName.ROOSTER:
            return any(map(self._needs_a_look, self._state.pending()))
        if wanted := self._needs_a_plan():
            self._jobs_planned = len(self._world.jobs)
        return wanted

    def _needs_a_look(self, machine: Machine) -> bool:
        """A wake is not repeated for a node that has power, because that would do nothing."""
        now, wake = self._world.clock.now(), machine.wake
        if wake and wake.started_at:
            node = self._world.nodes[machine.name]
            if node.up or not node.power or now >= wake.deadline:
                return True
            return not wake.overdue and now > wake.method_since + late_after(self._state, machine)
        if machine.warm_up:
            return True
        has_task = machine.power_down or machine.restore_ad or machine.shutting_down
        return bool(has_task or 0 < machine.retry_at <= now or 0 < machine.hidden_until <= now)

    def _needs_a_plan(self) -> bool:
        state, world = self._state, self._world
        changes, queried_at = world.last_query
        gap, plan = world.clock.elapsed - queried_at, state.plan
        if not plan or gap >= (PERIOD if world.idle or plan.expected else _LONGEST_GAP):
            return True
        is_new = world.idle and len(world.jobs) > self._jobs_planned
        has_negotiated = world.negotiator.last_cycle > plan.at
        if is_new and (plan.expected or self._lacks_room()):
            return True
        if has_negotiated and (
            state.count(State.QUEUED)
            or self._left_idle() > (0 if is_new else plan.idle_jobs()[Reason.WAKING])
        ):
            return True
        if gap < _IDLE_MACHINE_GAP:
            return False
        if state.policy.calendar:
            return True
        up = [(machine, state.rules(machine)) for machine in state.in_state(State.UP)]
        if world.collector.changes != changes:
            return any(rules.sleep_after or rules.spares for _, rules in up)
        idle = [
            (m, rules.sleep_after) for m, rules in up if rules.sleep_after and not m.jobs_running
        ]
        # On its first day, a forecast keeps machines for a fixed time, which can end at any moment.
        if len(idle) <= sum(plan.expected.values()) and world.clock.elapsed > DAY:
            return False
        return any(after == "auto" or m.idle_since + after <= plan.at + gap for m, after in idle)

    def _left_idle(self) -> int:
        """Counts the idle jobs of the classes that the negotiator's last cycle has seen."""
        world = self._world
        cycle = world.negotiator.last_cycle - world.clock.start
        queue = (each.idle for each in world.advertised_autoclusters())
        return sum(len(idle) for idle in queue if idle and idle[0].submitted <= cycle)

    def _lacks_room(self) -> bool:
        """Jobs that only seem to have room get their plan after the negotiator's next cycle."""
        nodes, queue = self._world.nodes.values(), self._world.advertised_autoclusters()
        free = [slot.free["cpus"] for node in nodes if node.takes_jobs for slot in node.slots]
        widest = max(each.job_class.usage.weight for each in queue if each.idle)
        return self._world.idle > sum(cores // widest for cores in free)

    def _set_timer(self, cycle: CycleName) -> None:
        """Nothing changes before the pool's next event, so the passes until then are left out."""
        if timer := self._timers.get(cycle):
            timer.cancel()
        period = _WHILE_QUEUED if self._state.count(State.QUEUED) else self._period(cycle)
        periods = max(1, math.ceil(min(self._world.clock.next_event(), PERIOD) / period))
        loop = asyncio.get_running_loop()
        self._timers[cycle] = loop.call_later(periods * period, self._on_timer, cycle)


class ReplayDaemon(SimulatedDaemon):
    cycles_class = ReplayCycles
