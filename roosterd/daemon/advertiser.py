"""Keeps roosterd's own ad in the collector up to date."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from roosterd.condor.client import CondorPool
from roosterd.control import advertised_state
from roosterd.daemon.failover import Failover
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, StoreError
from roosterd.process import in_thread
from roosterd.telemetry.logs import log

_LOOK_EVERY = 1.0
_RENEW_EVERY = 10.0
_REST = 20  # The advertiser rests so many times as long as it worked.
_TRIES_UNTIL_REFUSED, _RETRY_IF_REFUSED = 3, 60.0
_LAST_AD_TIMEOUT = 2.0
_REFUSED = (
    "the collector does not take roosterd's ad, so commands on other hosts cannot see what "
    "roosterd knows; `roosterd doctor` has the fix"
)


class Advertiser:
    def __init__(
        self, pool: CondorPool, cycles: Cycles, failover: Failover, is_wanted: Callable[[], bool]
    ) -> None:
        self._pool, self._cycles, self._failover, self._is_wanted = (
            pool,
            cycles,
            failover,
            is_wanted,
        )
        # A standby goes on sending its last state, from which the other takes over.
        self._packed, self._has_sent, self._missed = "", False, 0

    async def run(self) -> None:
        """Runs until it is cancelled."""
        sent: tuple[object, float] = None, 0.0
        await self._cycles.wait_for_first_query()
        while True:
            began, rest = time.monotonic(), _LOOK_EVERY
            try:
                version = await self._cycles.engine_thread.run(_version), self._failover.is_active()
                if self._is_wanted() and (version != sent[0] or began > sent[1] + _RENEW_EVERY):
                    rest, sent = await self._send(), (version, began)
            except (PoolError, StoreError):
                rest = _RENEW_EVERY  # The cycles report the same trouble.
            except Exception as error:
                self._cycles.on_unexpected_error(error, "advertiser")
                rest = _RETRY_IF_REFUSED
            await asyncio.sleep(rest)

    async def _send(self) -> float:
        """Returns how long to rest. Only a later query shows whether the collector took an ad."""
        if self._has_sent:
            ads = await self._pool.watch_daemon_ads(False)
            is_there = any(ad.host == self._failover.host and ad.running for ad in ads)
            self._missed = 0 if is_there else self._missed + 1
        if self._missed == _TRIES_UNTIL_REFUSED:
            log.warning("ad_refused", message=_REFUSED)
        began, troubles = time.monotonic(), self._cycles.conditions.current()
        if self._failover.is_active():
            state = await self._cycles.engine_thread.run(lambda e: advertised_state.of(e, troubles))
            self._packed = await in_thread(lambda: advertised_state.pack(state))
        rest = min(max(_LOOK_EVERY, _REST * (time.monotonic() - began)), _RENEW_EVERY)
        await self._pool.advertise_daemon(True, self._failover.is_active(), self._packed)
        self._has_sent = True
        if self._missed and self._missed % _TRIES_UNTIL_REFUSED == 0:
            return _RETRY_IF_REFUSED
        return rest

    async def say_that_it_stops(self) -> None:
        if self._has_sent and not self._missed:
            with suppress(PoolError, TimeoutError):
                async with asyncio.timeout(_LAST_AD_TIMEOUT):
                    await self._pool.advertise_daemon(False, False, self._packed)


def _version(engine: Engine) -> object:
    plan = engine.pool_state.plan
    return engine.store.last_event_id(), plan and plan.at
