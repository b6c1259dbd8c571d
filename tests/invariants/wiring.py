"""Puts the daemon's own dispatcher between the executor and the simulated devices."""

import asyncio
import math
from contextvars import ContextVar
from dataclasses import replace

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.power import Method, PowerOp
from roosterd.power.backend import Target
from roosterd.power.bmc import BmcSettings
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.power.host import Host
from roosterd.power.ipmi import IpmiBackend
from roosterd.power.wol import WolBackend

# Each BMC has a name, the address behind that name, and a second network port.
ADDRESSES = {
    "n1": ("n1-bmc", "192.0.2.1", "192.0.2.101"),
    "n2": ("n2-bmc", "192.0.2.2", "192.0.2.102"),
}
OWNERS = {address: name for name, all_three in ADDRESSES.items() for address in all_three}
RIGHT = {name: all_three[0] for name, all_three in ADDRESSES.items()}

_request = ContextVar("request")


class Settings:
    """These stand for the loaded configuration. `bmcs` has the address given for each machine."""

    def __init__(self, policy, bmcs):
        self.bmcs = bmcs
        self._hosts = {
            name: Host(name, rules=rules, method_settings=(BmcSettings(bmcs.get(name, "")),))
            for name, rules in policy.rules.items()
        }

    def target(self, names, request, ad):
        return Target(request.machine, self._hosts[request.machine], request.nic)

    def all_hosts(self, names):
        return self._hosts


class _Packets(WolBackend):
    libraries = ()

    def __init__(self, pool):
        self._pool = pool

    async def perform(self, op, target):
        with self._pool.checker.keeping_breaches():
            self._pool.checker.leaving(_request.get())
            return self._pool.obey_device(self._pool[target.name], _request.get())


class _Bmcs(IpmiBackend):
    def __init__(self, pool):
        self._pool = pool

    async def perform(self, op, target):
        with self._pool.checker.keeping_breaches():
            return await self._perform(op, target)

    async def _perform(self, op, target):
        pool, address = self._pool, target.host.settings(BmcSettings).address
        node, request = pool[OWNERS[address]], _request.get()
        if op is PowerOp.STATUS:
            request = PowerRequest(target.name, op, Method.IPMI)
        pool.checker.leaving(request)
        await asyncio.sleep(pool.delays.device / 2)
        pool.checker.check_addressee(request, node, second_port=address == ADDRESSES[node.name][2])
        result = pool.obey_device(node, request)
        await asyncio.sleep(pool.delays.device / 2)
        has_id = target.identify and pool.bmcs_have_ids and not result.diagnosis
        if target.identify and target.name == node.name:
            since = pool.checker.id_known_since
            since[node.name] = (
                min(since.get(node.name, 0.0), pool.checker.now) if has_id else math.inf
            )
        return replace(result, identity=f"id of {node.name}") if has_id else result


async def _resolve(name):
    return [ADDRESSES[OWNERS[name]][1] if name.endswith("-bmc") else name]


def dispatcher_for(pool):
    """Returns what the executor calls to switch power. `pool.settings` may change at any time."""
    dispatcher = PowerDispatcher({Method.WOL: _Packets(pool), Method.IPMI: _Bmcs(pool)}, _resolve)

    async def switch_power(names, request, ad, last_check):
        _request.set(request)
        return await dispatcher.request(lambda: pool.settings, names, request, ad, last_check)

    return switch_power
