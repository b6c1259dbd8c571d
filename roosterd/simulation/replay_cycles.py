"""The daemon's cycles for a replay of weeks. They skip passes that may well change something.

A replay trades exactness for speed, by guessing from the simulated pool's true state which passes
matter. `simulate --exact` uses the plain `SimulatedCycles`, which skip passes only at rest.

A timed negotiation pass runs only if one of these holds:

- The last plan is 30 minutes old, or 5 while jobs are idle or a forecast keeps machines up.
- New jobs have come, and the free cores cannot hold the idle jobs or a forecast keeps machines up.
- The negotiator has run since the last plan, and a wake is queued or more jobs were left idle than
  the plan has on waking machines. After new jobs have come, any job left idle is enough.
- The last plan is a minute old, and there is a calendar or a surplus machine, or a machine may be
  due to sleep, or a spare or common room may have been taken.

A timed rooster pass runs only for a machine that has come up, lacks the power that it was asked
for, is late, is warming up, reopening or being stopped, lacks its ad, or has reached the end of a
backoff or of its hiding. No timer fires before the pool's next event, unless that is over five
minutes away.
A pass that another pass or a finished action asks for is never skipped. `scenario_runner` also
stretches a replay's tick to the negotiation interval, and repeats a wake once a minute at most.

So a replay can differ from the daemon in these ways:

- Jobs that seem to have room, and do not, get their wake only after the negotiator's next cycle.
- A queued wake may be withdrawn late, and a wake is repeated less often.
- A machine may be powered down late, and a spare or a periodic check woken late.
- Run times, forecasts and the pool's evidence are learned from fewer snapshots.

Waits, boots and machine-hours may all move with that.
"""

import asyncio
import math

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.wake.failed_wakes import late_after
from roosterd.core.model.machine import Machine
from roosterd.core.planner.forecast.demand_forecast import PERIOD
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import DAY
from roosterd.simulation.daemon import SimulatedCycles, SimulatedDaemon
from roosterd.telemetry.readings import CycleName

_OLDEST_PLAN = 1800.0
_OLDEST_PLAN_FOR_SLEEP = 60.0
_WHILE_QUEUED = 2.0  # A queued wake starts as soon after its limit lifts as it would in the daemon.


class ReplayCycles(SimulatedCycles):
    _jobs_planned = 0  # So many jobs had been submitted when a timer last called for a plan.

    def has_work(self, cycle: CycleName) -> bool:
        if cycle is CycleName.ROOSTER:
            return bool(self._state.opened_at) or any(
                map(self._needs_a_look, self._state.pending())
            )
        if not self._needs_a_plan():
            return False
        self._jobs_planned = len(self._world.jobs)
        return True

    def _needs_a_look(self, machine: Machine) -> bool:
        """Says whether a rooster pass is likely to do something for the machine."""
        now = self._world.clock.now()
        wake = machine.wake
        if wake and wake.started_at:
            node = self._world.nodes[machine.name]
            if node.up or not node.power or now >= wake.deadline:
                return True
            # The node is booting, so a repeat would do nothing. Only its being late is news.
            return not wake.overdue and now > wake.method_since + late_after(self._state, machine)
        if machine.warm_up or machine.power_down or machine.restore_ad or machine.shutting_down:
            return True
        if machine.is_reopening:
            return True
        return 0 < machine.retry_at <= now or 0 < machine.hidden_until <= now

    def _needs_a_plan(self) -> bool:
        plan = self._state.plan
        if not plan:
            return True
        age = self._world.clock.elapsed - self._world.last_query.at
        is_active = self._world.idle or plan.expected
        if age >= (PERIOD if is_active else _OLDEST_PLAN):
            return True
        if self._jobs_may_need_wakes(plan):
            return True
        return age >= _OLDEST_PLAN_FOR_SLEEP and self._machines_may_be_due(plan, age)

    def _jobs_may_need_wakes(self, plan: Plan) -> bool:
        """Says whether the queue has changed in a way that may add a wake or withdraw one."""
        world = self._world
        has_new_jobs = world.idle > 0 and len(world.jobs) > self._jobs_planned
        if has_new_jobs and (plan.expected or self._lacks_room()):
            return True
        if world.negotiator.last_cycle <= plan.at:
            return False
        if self._state.count(State.QUEUED):
            return True
        provided_for = 0 if has_new_jobs else plan.idle_jobs()[Reason.WAKING]
        return self._left_idle() > provided_for

    def _machines_may_be_due(self, plan: Plan, age: float) -> bool:
        """Says whether a machine may be due to sleep, to be woken with no job, or for an order."""
        state = self._state
        world = self._world
        if state.policy.calendar or plan.surplus:
            return True
        if plan.common_room and world.collector.changes != world.last_query.changes:
            return True
        up = [(machine, state.rules(machine)) for machine in state.in_state(State.UP)]
        if world.collector.changes != world.last_query.changes:
            return any(rules.sleep_after or rules.spares for _, rules in up)
        idle = [
            (machine, rules.sleep_after)
            for machine, rules in up
            if rules.sleep_after and not machine.jobs_running
        ]
        # On its first day, a forecast keeps machines for a fixed time, which can end at any moment.
        if len(idle) <= sum(plan.expected.values()) and world.clock.elapsed > DAY:
            return False
        return any(
            sleep_after == "auto" or machine.idle_since + sleep_after <= plan.at + age
            for machine, sleep_after in idle
        )

    def _left_idle(self) -> int:
        """Counts the idle jobs of the classes that the negotiator's last cycle has seen."""
        world = self._world
        cycle = world.negotiator.last_cycle - world.clock.start
        queue = (each.idle for each in world.advertised_autoclusters())
        return sum(len(idle) for idle in queue if idle and idle[0].submitted <= cycle)

    def _lacks_room(self) -> bool:
        """Says whether the free cores are too few, if all idle jobs were as wide as the widest."""
        nodes = self._world.nodes.values()
        free = [slot.free["cpus"] for node in nodes if node.takes_jobs for slot in node.slots]
        queue = self._world.advertised_autoclusters()
        widest = max(
            autocluster.job_class.usage.weight for autocluster in queue if autocluster.idle
        )
        return self._world.idle > sum(cores // widest for cores in free)

    def _set_timer(self, cycle: CycleName) -> None:
        """Sets the timer for the first tick at or after the pool's next event."""
        if timer := self._timers.get(cycle):
            timer.cancel()
        period = _WHILE_QUEUED if self._state.count(State.QUEUED) else self._period(cycle)
        periods = max(1, math.ceil(min(self._world.clock.next_event(), PERIOD) / period))
        loop = asyncio.get_running_loop()
        self._timers[cycle] = loop.call_later(periods * period, self._on_timer, cycle)


class ReplayDaemon(SimulatedDaemon):
    cycles_class = ReplayCycles
