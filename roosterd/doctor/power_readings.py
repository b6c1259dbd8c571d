"""Asks many devices at once whether their machines have power, and compares that with the pool."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from roosterd.control.reports.machines import device_doubt
from roosterd.core.actions import PowerResult
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Device, Method, PowerAnswer, PowerState
from roosterd.core.lifecycle.state import PoolState
from roosterd.doctor import devices
from roosterd.inventory.selection import NEVER_SEEN
from roosterd.power.bmc_owners import bmc_methods, for_each
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.power.host import Host
from roosterd.state.session import Session

_LOOK_UP_TIME = 10.0  # The names of all BMCs get so many seconds to be looked up.
_NO_DEVICE = "it has no BMC, plug or status_command"


@dataclass
class PowerReading:
    """What one machine's device says, beside what the pool says."""

    power: PowerAnswer
    """What the device says. It is `unknown` too if the device may be another machine's."""
    state: str
    """The machine's state in the pool, or `never_seen`."""
    method: Method | None
    """The method that was asked."""
    disagrees: bool
    """Whether it is up with no power, or has power and is neither up nor waking."""
    detail: str
    """How the two disagree, or why the power is unknown."""


async def read_all(session: Session, names: Sequence[str]) -> dict[str, PowerReading]:
    """Returns a reading for each of these machines. A device that fails delays no other."""
    pool = session.engine.pool_state
    hosts = session.config.all_hosts(session.engine.roster)
    results: dict[str, PowerResult] = {}
    doubts = {
        name: doubt
        for name in names
        if name in pool.machines and (doubt := device_doubt(pool, pool.machines[name]))
    }
    async with aclosing(PowerDispatcher()) as power:
        power.owners.follow(hosts)

        async def read(name: str) -> None:
            if method := hosts[name].rules.status_method:
                broker = session.config.settings.mqtt
                results[name] = await devices.read_power(power, hosts[name], method, broker)

        async def check_owner(name: str) -> None:
            method = hosts[name].rules.status_method
            if not (method and method in bmc_methods(hosts[name]) and results[name].power):
                return
            if why := await power.owners.why_shared(method, hosts[name], results[name]):
                doubts[name] = why

        await for_each(names, read, devices.AT_ONCE)
        await power.owners.look_up_addresses(_LOOK_UP_TIME)
        await for_each(results, check_owner)
    return {
        name: _reading(pool, hosts[name], results.get(name), doubts.get(name, "")) for name in names
    }


def _reading(pool: PoolState, host: Host, result: PowerResult | None, doubt: str) -> PowerReading:
    machine = pool.machines.get(host.name)
    state = machine.state if machine else NEVER_SEEN
    method = host.rules.status_method

    def unknown(why: str) -> PowerReading:
        return PowerReading(PowerAnswer.UNKNOWN, state, method, disagrees=False, detail=why)

    if method is None or result is None:
        return unknown(host.problem or _NO_DEVICE)
    if doubt:
        return unknown(doubt)
    if result.diagnosis or result.power is None:
        return unknown(result.detail)
    is_plug = pool.policy.capabilities[method].device is Device.PLUG
    detail = ""
    if result.power is PowerState.OFF and state is State.UP:
        detail = "the pool has it up: its ad has outlived it, or the device is another machine's"
    elif result.power is PowerState.ON and machine and not machine.is_up_or_waking:
        # A plug stays on while its machine sleeps.
        is_usual = is_plug and machine.state is not State.MISSING
        detail = "" if is_usual else "it has power, and no startd in the pool: it may hang"
    power = PowerAnswer(result.power)
    return PowerReading(power, state, method, disagrees=bool(detail), detail=detail)
