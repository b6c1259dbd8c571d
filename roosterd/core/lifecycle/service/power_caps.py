"""The caps on power, and how much machines draw.

A wake must fit under every cap even if all machines that may take jobs get busy. A cap is exceeded
only if the present draw is over it, which a reading gives where there is one.
"""

from collections import defaultdict

from roosterd.core.actions import PowerRequest, PowerResult
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.service import windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Window
from roosterd.core.setting_declaration import HOUR, MILLION

POOL = "pool"
_READ_EVERY = 60.0
_READINGS_AT_ONCE = 200
_READING_LASTS = 10 * _READ_EVERY


def caps(pool: PoolState) -> list[Window]:
    """Returns the caps in force. Those of the settings are windows with no end."""
    policy = pool.policy

    def standing(name: str, watts: float, machines: frozenset[str] | None) -> Window:
        drains = policy.drain_to_cap
        return Window(WindowKind.CAP, name, machines=machines, max_watts=watts, drain_to_cap=drains)

    groups = defaultdict(list)
    for name, rules in policy.rules.items():
        if rules.max_watts:
            groups[rules.group, rules.max_watts].append(name)
    found = [
        standing(POOL, policy.max_watts, None),
        *(standing(f"@{group}", watts, frozenset(own)) for (group, watts), own in groups.items()),
        *windows.in_force(pool),
    ]
    return [cap for cap in found if cap.max_watts]


def powered(pool: PoolState, cap: Window) -> list[Machine]:
    return [m for m in pool.in_state(State.UP, State.WAKING) if cap.covers(m.name)]


def reading(pool: PoolState, machine: Machine) -> float | None:
    """A reading lapses when it is old, and when the machine has since got busy or idle."""
    at, watts, was_busy = pool.watts_read.get(machine.name, (0.0, 0.0, False))
    is_fresh = machine.since <= at > pool.now - _READING_LASTS
    is_valid = machine.state is State.UP and is_fresh and was_busy == bool(machine.jobs_running)
    return watts if is_valid else None


def draw(pool: PoolState, machine: Machine) -> float:
    if machine.state not in (State.UP, State.WAKING):
        return 0.0
    is_idle = machine.state is State.UP and not machine.jobs_running
    estimate = pool.rules(machine).watts if is_idle else busy_watts(pool, machine)
    return reading(pool, machine) or estimate


def busy_watts(pool: PoolState, machine: Machine) -> float:
    """A machine that was read to draw more than its settings say is believed, also once asleep."""
    rules, (_, last_read, _) = pool.rules(machine), pool.watts_read.get(machine.name, (0, 0.0, 0))
    return max(rules.busy_watts, rules.watts, last_read)


class Headroom:
    """Keeps account of the watts that each cap has left for further wakes."""

    def __init__(self, pool: PoolState) -> None:
        self._pool, self._caps = pool, caps(pool)
        self._left = [
            cap.max_watts - sum(map(self._reserved, powered(pool, cap))) for cap in self._caps
        ]

    def __bool__(self) -> bool:
        return bool(self._caps)

    def _reserved(self, machine: Machine) -> float:
        takes_no_job = machine.holds and not machine.jobs_running
        return (draw if takes_no_job else busy_watts)(self._pool, machine)

    def admits(self, machine: Machine) -> bool:
        """A machine that is up needs room only for what it would draw on top."""
        is_up = machine.state is State.UP
        watts = busy_watts(self._pool, machine) - (self._reserved(machine) if is_up else 0.0)
        left = zip(self._caps, self._left, strict=True)
        return all(watts <= room for cap, room in left if cap.covers(machine.name))

    def take(self, machine: Machine) -> None:
        for index, cap in enumerate(self._caps):
            self._left[index] -= busy_watts(self._pool, machine) * cap.covers(machine.name)


def request_readings(pool: PoolState) -> None:
    """Only machines under a cap are read, those with the oldest readings first."""
    if not (found := caps(pool)):
        return
    capped = (m for m in pool.in_state(State.UP) if any(cap.covers(m.name) for cap in found))
    asked = 0
    for machine in sorted(capped, key=lambda m: pool.watts_read.get(m.name, (0.0,))):
        method = pool.rules(machine).status_method
        if not (method and pool.policy.capabilities[method].reads_watts) or machine.power_down:
            continue
        if asked < _READINGS_AT_ONCE and pool.due((PowerOp.METER, machine.name), _READ_EVERY):
            asked += 1
            pool.request(PowerRequest(machine.name, PowerOp.METER, method))


def on_reading(pool: PoolState, name: str, result: PowerResult) -> None:
    """A device with no meter, or one that refuses the password, is left alone for an hour."""
    if (machine := pool.machines.get(name)) and result.watts and 0 < result.watts <= MILLION:
        pool.watts_read[name] = pool.now, result.watts, bool(machine.jobs_running)
    else:
        pool.timers.reset((PowerOp.METER, name))
        pool.due((PowerOp.METER, name), _READING_LASTS / 2 if name in pool.watts_read else HOUR)
