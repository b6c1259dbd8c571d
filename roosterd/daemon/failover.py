"""With two central managers, lets only the roosterd beside the running negotiator act.

The right to act is a lease, which only an answer of this host's negotiator renews. A standby takes
over when its own negotiator runs and no other roosterd's ad says that it is active. Unless that ad
says that the other has stopped, it also waits until the other's lease must have run out.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from roosterd.condor.calls import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.control import advertised_state
from roosterd.core.enums import EventKind
from roosterd.core.lifecycle import standby
from roosterd.core.lifecycle.state import PoolState
from roosterd.engine.cycles import Cycles
from roosterd.errors import PoolError, StoreError
from roosterd.process import in_thread

_CHECK_EVERY = 2.0
_LEASE = 8.0
_WAIT_FOR_A_LEASE = _LEASE + _CHECK_EVERY


def _now() -> float:
    """This clock goes on while the host is suspended, as the other host's does."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Failover:
    def __init__(self, pool: CondorPool, cycles: Cycles) -> None:
        self._pool, self._cycles = pool, cycles
        self.host, self.active_host = "", ""
        self._follows, self._has_term = False, False
        self._answered_at, self._answers_since = -math.inf, math.inf
        self._followed: dict[str, str] = {}  # This is the last state that was read from each host.

    async def prepare(self, follow_negotiator: str) -> None:
        has_had = False
        with suppress(PoolError):  # The cycles report a broken configuration.
            self.host, has_had = await self._pool.this_host()
        self._follows = follow_negotiator == "always" or (follow_negotiator == "auto" and has_had)
        self._cycles.may_act = self.is_active

    def is_active(self) -> bool:
        return not self._follows or (self._has_term and _now() < self._answered_at + _LEASE)

    async def run(self) -> None:
        """Runs until it is cancelled. A slow collector cannot hold up the lease."""
        if self._follows:
            await asyncio.gather(self._watch_the_negotiator(), self._watch_the_others())

    async def _watch_the_negotiator(self) -> None:
        address = ""
        while True:
            asked_at = _now()
            with suppress(PoolError):
                address = await self._pool.own_negotiator(address)
                # A lease that has run out is not renewed, since the other may have taken over.
                if address and (self.is_active() or not self._has_term):
                    self._answered_at = asked_at
                    self._answers_since = min(self._answers_since, asked_at)
                else:
                    self._answered_at = -math.inf
            if _now() > self._answered_at + _LEASE:
                await self._stand_down("the negotiator on this host does not run")
            await asyncio.sleep(_CHECK_EVERY)

    async def _watch_the_others(self) -> None:
        await self._cycles.wait_for_first_query()
        while True:
            try:
                await self._compare(await self._pool.watch_daemon_ads(not self._has_term))
            except (PoolError, StoreError):
                pass  # The cycles report the same trouble.
            except Exception as error:
                self._cycles.on_unexpected_error(error, "failover")
            await asyncio.sleep(_CHECK_EVERY)

    async def _compare(self, ads: Sequence[DaemonAd]) -> None:
        """Any node may send an ad of this type, so only those of our own identity count."""
        ours = {ad.identity for ad in ads if ad.host == self.host}
        others = [ad for ad in ads if ad.host != self.host and ad.identity in ours]
        self.active_host = min((ad.host for ad in others if ad.active), default="")
        if self._has_term:
            if self.active_host and self.active_host < self.host:
                await self._stand_down(f"{self.active_host} is active too")
            return
        for ad in others:
            await self._follow(ad)
        have_stopped = others and all(ad.running and not ad.active for ad in others)
        wait = _CHECK_EVERY if have_stopped else _WAIT_FOR_A_LEASE
        may_begin = self._answers_since + wait < _now() < self._answered_at + _LEASE
        if may_begin and not self.active_host:
            await self._cycles.engine_thread.decide(lambda p: standby.begin_term(p, self.host))
            self._has_term = True
            self._cycles.restart_timers()

    async def _follow(self, ad: DaemonAd) -> None:
        if not ad.packed or self._followed.get(ad.host) == ad.packed:
            return
        if not (state := await in_thread(lambda: advertised_state.unpack(ad.packed))):
            return

        def follow(pool: PoolState) -> None:
            if standby.is_newer(pool, state.global_state):
                records = advertised_state.records(state)[0]
                standby.follow(pool, state.global_state, records, are_all=not state.is_partial)

        await self._cycles.engine_thread.decide(follow)
        self._followed[ad.host] = ad.packed

    async def _stand_down(self, why: str) -> None:
        self._answers_since = math.inf
        if self._has_term:
            self._has_term = False
            await self._cycles.cancel_actions()
            with suppress(StoreError):
                await self._cycles.engine_thread.decide(
                    lambda pool: pool.record(EventKind.STOOD_DOWN, message=why)
                )
