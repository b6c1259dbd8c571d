"""With two central managers, lets only the roosterd beside the running negotiator act.

The right to act is a lease, which only an answer of this host's negotiator renews. A standby takes
over when its own negotiator runs and no other roosterd's ad says that it is active. Unless that ad
says that the other has stopped, it also waits until the other's lease must have run out.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from roosterd.condor.call_records import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.core.enums.events import EventKind
from roosterd.core.lifecycle import standby
from roosterd.core.lifecycle.state import PoolState
from roosterd.engine.cycles import Cycles
from roosterd.errors import PoolError, StoreError
from roosterd.process import in_thread
from roosterd.state import collector_ad

_CHECK_EVERY = 2.0
_LEASE = 8.0
_WAIT_FOR_A_LEASE = _LEASE + _CHECK_EVERY


def _now() -> float:
    """Reads a clock that goes on while the host is suspended, as the other host's does."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Failover:
    def __init__(
        self, pool: CondorPool, cycles: Cycles, follows: bool, on_change: Callable[[bool], None]
    ) -> None:
        """Without `follows`, this roosterd is always active. `on_change` is told whether it is."""
        self._pool = pool
        self._cycles = cycles
        self._on_change = on_change
        self.follows = follows
        self.active_host = ""  # The roosterd on this other host says that it is active.
        self.has_standby = False
        self._host = ""
        self._has_term = False  # This roosterd has taken over, and has not stood down since.
        # This host's negotiator last answered at the first time, and without a break since the
        # second.
        self._answered_at = -math.inf
        self._answers_since = math.inf
        self._followed: dict[str, str] = {}  # This is the digest of the last image from each host.
        cycles.may_act = self.is_active

    def is_active(self) -> bool:
        return not self.follows or (self._has_term and _now() < self._answered_at + _LEASE)

    async def run(self) -> None:
        """Runs until it is cancelled. A slow collector cannot hold up the lease."""
        if self.follows:
            await asyncio.gather(self._watch_the_negotiator(), self._watch_the_others())

    async def _watch_the_negotiator(self) -> None:
        address = ""
        while True:
            asked_at = _now()
            with suppress(PoolError):
                address = await self._pool.call_urgently(Worker.own_negotiator, address)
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
                self._host = self._host or await self._pool.call_urgently(Worker.this_host)
                await self._compare(await self._pool.call_urgently(Worker.daemon_ads))
            except (PoolError, StoreError):
                pass  # The cycles report the same trouble.
            except Exception as error:
                self._cycles.on_unexpected_error(error, "failover")
            await asyncio.sleep(_CHECK_EVERY)

    async def _compare(self, ads: Sequence[DaemonAd]) -> None:
        """Stands down, follows the others or takes over, as their ads require."""
        others = [ad for ad in ads if not ad.is_local]
        self.has_standby = any(ad.running for ad in others)
        self.active_host = min((ad.host for ad in others if ad.active), default="")
        if self._has_term:
            # Of two that are active, the one whose host sorts first stays so.
            if self.active_host and self.active_host < self._host:
                await self._stand_down(f"{self.active_host} is active too")
            return
        for ad in others:
            await self._follow(ad)
        all_stand_by = bool(others) and all(ad.running and not ad.active for ad in others)
        wait = _CHECK_EVERY if all_stand_by else _WAIT_FOR_A_LEASE
        may_begin = self._answers_since + wait < _now() < self._answered_at + _LEASE
        if may_begin and not self.active_host:
            await self._take_over()

    async def _take_over(self) -> None:
        await self._cycles.engine_thread.decide(lambda pool: standby.begin_term(pool, self._host))
        self._has_term = True
        self._on_change(True)
        self._cycles.conditions.report("cannot_follow", {})
        self._cycles.restart_timers()

    async def _follow(self, ad: DaemonAd) -> None:
        """Takes the records in another roosterd's ad, if that one is active or its are newer."""
        if self._followed.get(ad.host) == ad.digest:
            return
        packed = await self._pool.call_urgently(Worker.daemon_image, ad.name)
        image = await in_thread(lambda: collector_ad.unpack(packed))
        problems = {} if image else {ad.host: collector_ad.unreadable(ad.host)}
        self._cycles.conditions.report("cannot_follow", problems)

        def follow(pool: PoolState) -> None:
            if image is None:
                return
            if ad.active or standby.is_newer(pool.global_state, image.global_state, ad.host):
                standby.follow(pool, image.global_state, image.machines)

        await self._cycles.engine_thread.decide(follow)
        self._followed[ad.host] = ad.digest

    async def _stand_down(self, why: str) -> None:
        self._answers_since = math.inf
        if self._has_term:
            self._has_term = False
            self._on_change(False)
            await self._cycles.cancel_actions()
            with suppress(StoreError):
                await self._cycles.engine_thread.decide(
                    lambda pool: pool.record(EventKind.STOOD_DOWN, message=why)
                )
