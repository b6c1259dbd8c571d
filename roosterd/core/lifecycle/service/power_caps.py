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
from roosterd.core.lifecycle.state import PoolState, WattReading
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Window
from roosterd.core.setting_declaration import HOUR, MILLION

POOL = "pool"
_READ_EVERY = 60.0
_READINGS_AT_ONCE = 200
_READING_LASTS = 10 * _READ_EVERY
_NEVER_READ = WattReading(at=0.0, watts=0.0, was_busy=False)


def caps(pool: PoolState) -> list[Window]:
    """Returns the caps in force. Each `max_watts` of the settings is a window with no end."""
    policy = pool.policy

    def standing(name: str, watts: float, machines: frozenset[str] | None) -> Window:
        return Window(
            WindowKind.CAP,
            name,
            machines=machines,
            max_watts=watts,
            drain_to_cap=policy.drain_to_cap,
        )

    members = defaultdict(list)
    for name, rules in policy.rules.items():
        if rules.max_watts:
            members[rules.group, rules.max_watts].append(name)
    in_force = [standing(POOL, policy.max_watts, machines=None)]
    for (group, watts), names in members.items():
        in_force.append(standing(f"@{group}", watts, frozenset(names)))
    in_force += windows.in_force(pool)
    return [window for window in in_force if window.max_watts]


def powered(pool: PoolState, cap: Window) -> list[Machine]:
    """Returns the machines under the cap that are up or waking."""
    machines = pool.in_state(State.UP, State.WAKING)
    return [machine for machine in machines if cap.covers(machine.name)]


def reading(pool: PoolState, machine: Machine) -> float | None:
    """Returns the watts that the machine was last read to draw, if that still counts.

    A reading lapses when it is old, and when the machine has since got busy or idle.
    """
    last = pool.watts_read.get(machine.name)
    if last is None or machine.state is not State.UP:
        return None
    is_fresh = last.at >= machine.since and last.at > pool.now - _READING_LASTS
    return last.watts if is_fresh and last.was_busy == bool(machine.jobs_running) else None


def draw(pool: PoolState, machine: Machine) -> float:
    """Returns the machine's present watts, by its reading or else by its settings."""
    if not machine.is_up_or_waking:
        return 0.0
    is_idle = machine.state is State.UP and not machine.jobs_running
    estimate = pool.rules(machine).watts if is_idle else busy_watts(pool, machine)
    return reading(pool, machine) or estimate


def busy_watts(pool: PoolState, machine: Machine) -> float:
    """Returns what the machine draws with jobs.

    A machine that was read to draw more than its settings say is believed, also once asleep.
    """
    rules = pool.rules(machine)
    last = pool.watts_read.get(machine.name)
    return max(rules.busy_watts, rules.watts, last.watts if last else 0.0)


class Headroom:
    """Keeps account of the watts that each cap has left for further wakes."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._caps = caps(pool)
        self._left = [
            cap.max_watts - sum(map(self._reserved, powered(pool, cap))) for cap in self._caps
        ]

    @property
    def has_caps(self) -> bool:
        return bool(self._caps)

    def _reserved(self, machine: Machine) -> float:
        """Returns the watts to keep free: the busy draw, unless the machine is held and empty."""
        if machine.holds and not machine.jobs_running:
            return draw(self._pool, machine)
        return busy_watts(self._pool, machine)

    def admits(self, machine: Machine) -> bool:
        """Says whether every cap over the machine has room for it to get busy.

        A machine that is up needs room only for what it would draw on top.
        """
        watts = busy_watts(self._pool, machine)
        if machine.state is State.UP:
            watts -= self._reserved(machine)
        left = zip(self._caps, self._left, strict=True)
        return all(watts <= room for cap, room in left if cap.covers(machine.name))

    def take(self, machine: Machine) -> None:
        """Counts the machine as busy under each of its caps."""
        for index, cap in enumerate(self._caps):
            if cap.covers(machine.name):
                self._left[index] -= busy_watts(self._pool, machine)


def request_readings(pool: PoolState) -> None:
    """Asks for the draw of machines under a cap, those with the oldest readings first."""
    in_force = caps(pool)
    if not in_force:
        return

    def is_capped(machine: Machine) -> bool:
        return any(cap.covers(machine.name) for cap in in_force)

    def last_reading(machine: Machine) -> WattReading:
        return pool.watts_read.get(machine.name, _NEVER_READ)

    asked = 0
    for machine in sorted(filter(is_capped, pool.in_state(State.UP)), key=last_reading):
        method = pool.rules(machine).status_method
        if not method or not pool.policy.capabilities[method].reads_watts or machine.power_down:
            continue
        if asked >= _READINGS_AT_ONCE:
            return
        if pool.take_if_due((PowerOp.METER, machine.name), _READ_EVERY):
            asked += 1
            pool.request(PowerRequest(machine.name, PowerOp.METER, method))


def on_reading(pool: PoolState, name: str, result: PowerResult) -> None:
    """Keeps a reading, or leaves a device that gave none alone for a while."""
    machine = pool.machines.get(name)
    if machine and result.watts and 0 < result.watts <= MILLION:
        pool.watts_read[name] = WattReading(pool.now, result.watts, bool(machine.jobs_running))
        return
    # A device that has never given a reading may have no meter, or refuse the password.
    pause = _READING_LASTS / 2 if name in pool.watts_read else HOUR
    pool.timers.postpone((PowerOp.METER, name), pool.now + pause)
