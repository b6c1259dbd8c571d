"""Finds out whether a machine's BMC is another machine's, however the two are written.

Two BMCs are one if they report the same system id. Where an id is lacking, they are one if their
names resolve to the same address. A BMC that reports a known host name settles whose it is.
"""

import asyncio
import ipaddress
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from roosterd.core.actions import PowerResult
from roosterd.core.addresses import short_name
from roosterd.core.enums.power import Device, Method
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power.backend import DeviceError
from roosterd.power.bmc import BmcSettings, look_up
from roosterd.power.host import Host
from roosterd.power.redfish_settings import RedfishSettings
from roosterd.power.registry import backends_in_use
from roosterd.process import in_thread

T = TypeVar("T")
Identify = Callable[[Method, Host], Awaitable[PowerResult]]
Resolve = Callable[[str], Awaitable[list[str]]]

_AT_ONCE = 32
_PATIENCE = 30.0  # A command waits so long for the names.
_FRESH = 60.0  # An id that was read within so many seconds is not read again to confirm it.
_MAX_INTERFACES = 2  # An id that more addresses report is one that a vendor gave to all its boards.
_ADDRESSES_LAST = 600.0  # The names are looked up again after so many seconds.
_IDS_LAST = 6 * 3600.0  # More frequent logins could lock an account whose password is wrong.


class _Reading(NamedTuple):
    """What a BMC answered, and when by the event loop's clock."""

    at: float
    result: PowerResult


async def resolve(name: str) -> list[str]:
    """Returns the addresses of a name, or none if it cannot be looked up."""
    with suppress(ValueError):
        return [str(ipaddress.ip_address(name))]
    with suppress(DeviceError):
        return await in_thread(lambda: look_up(name))
    return []


def bmc_methods(host: Host) -> list[Method]:
    """Returns the methods by which the machine's BMC is used."""
    in_use = backends_in_use(host.rules).items()
    return [method for method, backend in in_use if backend.capabilities.device is Device.BMC]


class BmcOwners:
    """Remembers each BMC's addresses and last answer, and compares the machines by them."""

    def __init__(self, identify: Identify, resolve: Resolve = resolve) -> None:
        self._identify = identify
        self._resolve = resolve
        self._hosts: dict[str, Host] = {}  # Only the machines that have a BMC are here.
        self._by_short_name: dict[str, str] = {}
        self._by_address = defaultdict[tuple[str, int], set[str]](set)
        self._addresses_of: dict[str, list[tuple[str, int]]] = {}
        self._resolving: asyncio.Task[None] | None = None
        self._resolved_at = 0.0
        self._readings: dict[tuple[Method, BmcSettings], _Reading] = {}
        self._failing_since: dict[tuple[Method, BmcSettings], float] = {}
        self._by_id = defaultdict[str, set[str]](set)  # Each of these machines once had the id.
        self._id_since: dict[tuple[str, str], float] = {}  # The key is a machine and an id.
        self._surveying = asyncio.Lock()

    def follow(self, hosts: Mapping[str, Host]) -> None:
        """Takes every machine of the pool and of the inventory."""
        self._by_short_name = {short_name(name): name for name in hosts}
        with_bmc = {name: host for name, host in hosts.items() if _bmc(host).address}
        if with_bmc != self._hosts:
            self.close()
            self._hosts = with_bmc
            self._resolving = None
            self._addresses_of = {}

    def close(self) -> None:
        if self._resolving:
            self._resolving.cancel()

    async def look_up_addresses(self, wait: float) -> bool:
        """Looks up every BMC's name unless that was done lately, and says whether it has ended."""
        now = _now()
        task = self._resolving
        if task is None or (task.done() and now > self._resolved_at + _ADDRESSES_LAST):
            task = self._resolving = asyncio.create_task(self._resolve_all())
        if not task.done():
            await asyncio.wait([task], timeout=wait)
        return task.done() and not task.cancelled()

    async def _resolve_all(self) -> None:
        hosts = self._hosts
        by_address = self._by_address = defaultdict(set)

        async def note(name: str) -> None:
            self._addresses_of[name] = await self._addresses(hosts[name])
            for address in self._addresses_of[name]:
                by_address[address].add(name)

        await for_each(hosts, note)
        self._resolved_at = _now()

    async def _addresses(self, host: Host) -> list[tuple[str, int]]:
        name, port = _bmc(host).endpoint
        return [(address, port) for address in await self._resolve(name)]

    async def read(self, method: Method, host: Host) -> PowerResult:
        """Asks the BMC for its power and its ids, and remembers the answer."""
        reading = await self._identify(method, host)
        key = _key(method, host)
        now = _now()
        self._readings[key] = _Reading(now, reading)
        if reading.diagnosis in (None, Diagnosis.CREDENTIALS_REFUSED):
            self._failing_since.pop(key, None)
        else:
            self._failing_since.setdefault(key, now)
        self._by_id[reading.identity].add(host.name)
        self._id_since.setdefault((host.name, reading.identity), now)
        return reading

    def _last_reading(
        self, method: Method, host: Host, within: float = _IDS_LAST
    ) -> PowerResult | None:
        """Returns the BMC's last answer, unless that is older than `within` seconds."""
        last = self._readings.get(_key(method, host))
        return last.result if last and _now() < last.at + within else None

    async def survey(self, method: Method) -> None:
        """Reads every BMC that has not been read lately."""
        async with self._surveying:
            hosts = [host for host in self._hosts.values() if method in bmc_methods(host)]
            due = [host for host in hosts if self._is_due(method, host)]
            await for_each(due, lambda host: self.read(method, host))

    async def ask_again_about(self, method: Method, host: Host, own: PowerResult) -> None:
        """Reads the BMCs that have given no answer since this one first gave its id.

        If two machines' settings lead to one BMC, it has been failing for both, and now works.
        """
        since = self._id_since[host.name, own.identity]

        def has_failed_before(other: Host) -> bool:
            last = self._readings.get(_key(method, other))
            return bool(last and last.result.diagnosis and last.at < since)

        async with self._surveying:
            due = list(filter(has_failed_before, self._hosts.values())) if own.identity else []
            await for_each(due, lambda other: self.read(method, other))

    def _is_due(self, method: Method, host: Host) -> bool:
        """Says whether to read the BMC again.

        One that did not answer is soon asked again, and more rarely the longer that lasts.
        """
        if (since := self._failing_since.get(_key(method, host))) is None:
            return not self._last_reading(method, host)
        failing_for = _now() - since
        return not self._last_reading(method, host, min(_ADDRESSES_LAST, failing_for / 4))

    async def all_shared(
        self, readings: Mapping[tuple[str, Method], PowerResult]
    ) -> dict[str, str]:
        """Returns what `why_shared` says of each machine. `readings` are fresh, and may be none."""
        shared = {}

        async def compare(host: Host) -> None:
            for method in bmc_methods(host):
                if why := await self.why_shared(method, host, readings.get((host.name, method))):
                    shared[host.name] = why

        await self.look_up_addresses(_PATIENCE)
        await for_each(self._hosts.values(), compare)
        return dict(sorted(shared.items()))

    async def why_shared(self, method: Method, host: Host, own: PowerResult | None = None) -> str:
        """Names another machine that has this BMC, or returns "".

        `own` is a fresh reading of the BMC. Without it, BMCs at other addresses are compared
        only by what they said before.
        """
        if not _bmc(host).check_owner:
            return ""
        hosts = self._hosts
        if not own and self._twins(method, host, self._last_reading(method, host)):
            own = await self.read(method, host)
        here = await self._addresses(host) if own else self._addresses_of.get(host.name, [])
        beside = self._others_at(here, method, host, hosts)
        twins = self._twins(method, host, own)
        if not own and not beside:
            return ""
        own = own or self._last_reading(method, host) or await self.read(method, host)
        named = short_name(own.host_name.lower())
        if named == short_name(host.name):
            return ""
        if owner := self._by_short_name.get(named):
            return f"the BMC {_bmc(host).address} says that it is {owner}'s"
        for name in sorted(beside.keys() | twins):
            theirs = await self._identity(method, hosts[name], fresh=name in twins)
            both = f"{_bmc(host).address} and {_bmc(hosts[name]).address}, the BMC of {name}, "
            if own.identity and theirs == own.identity:
                return f"{both}report the same system id"
            if name in beside and not (own.identity and theirs):
                return f"{both}are both {beside[name]}"
        return ""

    def _others_at(
        self,
        places: Iterable[tuple[str, int]],
        method: Method,
        host: Host,
        hosts: Mapping[str, Host],
    ) -> dict[str, str]:
        """Returns the other machines whose BMC is at one of these places, each with its address."""
        others = {}
        for address, port in places:
            for name in self._by_address[address, port]:
                is_another = name != host.name and name in hosts
                if is_another and not _has_other_system(method, host, hosts[name]):
                    others[name] = address
        return others

    def _twins(self, method: Method, host: Host, reading: PowerResult | None) -> set[str]:
        """Returns the other machines whose BMCs once gave the id in this reading."""
        if not (reading and reading.identity):
            return set()
        twins = (self._by_id[reading.identity] & self._hosts.keys()) - {host.name}
        places = {frozenset(self._addresses_of.get(host.name, ()))}
        for name in twins:
            last = self._last_reading(method, self._hosts[name])
            if last and last.identity == reading.identity:
                places.add(frozenset(self._addresses_of.get(name, ())))
            if len(places) > _MAX_INTERFACES:
                return set()
        return twins

    async def _identity(self, method: Method, host: Host, fresh: bool) -> str:
        """Returns the system id of the machine's BMC, or "".

        With `fresh`, an old reading is checked, because the board may have been moved since.
        """
        if method not in bmc_methods(host):
            return ""
        last = self._last_reading(method, host)
        if last and (not fresh or self._last_reading(method, host, _FRESH)):
            return last.identity
        reading = await self.read(method, host)
        return last.identity if last and reading.diagnosis else reading.identity


def _now() -> float:
    return asyncio.get_running_loop().time()


def _bmc(host: Host) -> BmcSettings:
    return host.settings(BmcSettings)


def _key(method: Method, host: Host) -> tuple[Method, BmcSettings]:
    """Returns what a reading is kept under, so that changed settings lead to a new one."""
    settings = host.settings(RedfishSettings) if method is Method.REDFISH else _bmc(host)
    return method, settings


def _has_other_system(method: Method, one: Host, other: Host) -> bool:
    """Says whether the two machines are different systems of what may be one Redfish service."""
    systems = {host.settings(RedfishSettings).system_name for host in (one, other)} - {""}
    return method is Method.REDFISH and len(systems) == 2


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int = _AT_ONCE
) -> None:
    """Does the work for every item, for at most `at_once` of them at a time."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    await asyncio.gather(*(take_turns() for _ in range(at_once)))
