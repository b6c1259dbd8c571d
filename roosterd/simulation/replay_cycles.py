"""The daemon's cycles for a replay of weeks, with only the passes that are likely to matter."""

import asyncio
import math

from roosterd.core.enums import Reason, State
from roosterd.core.lifecycle.failed_wakes import late_after
from roosterd.core.model import Machine
from roosterd.core.planner.demand_forecast import PERIOD
from roosterd.simulation.daemon import SimulatedCycles, SimulatedDaemon
from roosterd.telemetry.readings import CycleName

_LONGEST_GAP = 1800.0
_IDLE_MACHINE_GAP = 60.0


class ReplayCycles(SimulatedCycles):
    _jobs_seen = 0

    def has_work(self, cycle: CycleName) -> bool:
        if cycle is CycleName.ROOSTER:
            return any(map(self._needs_a_look, self._state.pending()))
        wanted, self._jobs_seen = self._needs_a_plan(), len(self._world.jobs)
        return wanted

    def _needs_a_look(self, machine: Machine) -> bool:
        """A wake is not repeated for a node that has power, because that would do nothing."""
        now, wake = self._world.clock.now(), machine.wake
        if wake and wake.started_at:
            node = self._world.nodes[machine.name]
            if node.up or not node.power or now >= wake.deadline:
                return True
            return not wake.overdue and now > wake.method_since + late_after(self._state, machine)
        has_task = machine.power_down or machine.restore_ad or machine.shutting_down
        return bool(has_task or 0 < machine.retry_at <= now or 0 < machine.hidden_until <= now)

    def _needs_a_plan(self) -> bool:
        state, world = self._state, self._world
        changes, queried_at = world.last_query
        gap, plan = world.clock.elapsed - queried_at, state.plan
        if not plan or gap >= (PERIOD if world.idle or plan.expected else _LONGEST_GAP):
            return True
        if world.idle and len(world.jobs) > self._jobs_seen:
            return True
        if world.negotiator.last_cycle > plan.at and (
            state.count(State.QUEUED) or world.idle > plan.idle_jobs()[Reason.WAKING]
        ):
            return True
        if gap < _IDLE_MACHINE_GAP:
            return False
        up = [(machine, state.rules(machine)) for machine in state.in_state(State.UP)]
        if world.collector.changes != changes:
            return any(rules.sleep_after or rules.spares or rules.holds for _, rules in up)
        idle = [
            (m, rules.sleep_after) for m, rules in up if rules.sleep_after and not m.jobs_running
        ]
        if len(idle) <= sum(plan.expected.values()):
            return False
        return any(after == "auto" or m.idle_since + after <= plan.at + gap for m, after in idle)

    def _set_timer(self, cycle: CycleName) -> None:
        """Nothing changes before the pool's next event, so the passes until then are left out."""
        if timer := self._timers.get(cycle):
            timer.cancel()
        period = self._period(cycle)
        periods = max(1, math.ceil(min(self._world.clock.next_event(), PERIOD) / period))
        loop = asyncio.get_running_loop()
        self._timers[cycle] = loop.call_later(periods * period, self._on_timer, cycle)


class ReplayDaemon(SimulatedDaemon):
    cycles_class = ReplayCycles
