"""Keeps roosterd's own ad in the collector up to date."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from roosterd.condor.call_records import OwnAd
from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.daemon.failover import Failover
from roosterd.daemon.looks import Looks
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, StoreError
from roosterd.process import in_thread
from roosterd.state import collector_ad
from roosterd.state.image import Image
from roosterd.telemetry.logs import log

_LOOK_EVERY = 1.0
_RENEW_EVERY = 10.0
_REST = 20  # Between two images, the advertiser rests so many times as long as one took.
_TRIES_UNTIL_REFUSED = 3
_RETRY_IF_REFUSED = 30.0
_LAST_AD_TIMEOUT = 3.0
_REFUSED = (
    "the collector does not take roosterd's ad, or not under roosterd's identity, so other hosts "
    "cannot see what roosterd knows; `roosterd doctor` has the fix"
)


class Advertiser:
    """Looks at the ad every second, and sends it anew when it is gone, old or out of date."""

    def __init__(
        self,
        pool: CondorPool,
        cycles: Cycles,
        failover: Failover,
        take_image: Callable[[int], Awaitable[Image]],
        is_wanted: Callable[[], bool],
    ) -> None:
        self._pool = pool
        self._cycles = cycles
        self._failover = failover
        self._take_image = take_image
        self._is_wanted = is_wanted
        self._sent_version: object = None
        self._sent_at = 0.0
        self._rests_until = 0.0
        self._suffix = ""
        self._was_seen = False  # The collector has shown the ad since it last missed one.
        self._missed = 0  # So many looks in a row have not found the ad.
        self._looks = Looks()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await self._cycles.wait_for_first_query()
        while True:
            is_urgent = self._looks.begin()
            pause = _LOOK_EVERY
            try:
                if self._is_wanted():
                    await self._look(is_urgent)
            except (PoolError, StoreError):
                pause = _RENEW_EVERY  # The cycles report the same trouble.
            except Exception as error:
                self._cycles.on_unexpected_error(error, "advertiser")
                pause = _RETRY_IF_REFUSED
            await self._looks.end_and_pause(_RETRY_IF_REFUSED if self._is_refused else pause)

    async def catch_up(self) -> None:
        """Waits a little for the ad, so that an order that is reported outlasts this host."""
        if self._failover.has_standby and not await self._is_current():
            await self._looks.ask_for_one()

    @property
    def _is_refused(self) -> bool:
        return self._missed >= _TRIES_UNTIL_REFUSED

    async def _version(self) -> object:
        return await self._cycles.engine_thread.run(_version_of), self._failover.is_active()

    async def _is_current(self) -> bool:
        return await self._version() == self._sent_version

    async def _look(self, is_urgent: bool) -> None:
        if is_urgent or not self._sent_at or not await self._find_the_ad() or await self._is_due():
            await self._send()

    async def _is_due(self) -> bool:
        if (now := time.monotonic()) > self._sent_at + _RENEW_EVERY:
            return True
        return now > self._rests_until and not await self._is_current()

    async def _find_the_ad(self) -> bool:
        """Asks the collector for the ad, since nothing else shows that it took and kept it."""
        ads = await self._pool.call_urgently(Worker.daemon_ads)
        is_there = any(ad.is_local and ad.running for ad in ads)
        if self._was_seen and not is_there:
            # A node may have overwritten the ad, and would do so again under the same name.
            self._suffix = f"-{secrets.token_hex(4)}"
        self._was_seen = is_there
        self._missed = 0 if is_there else self._missed + 1
        if self._missed == _TRIES_UNTIL_REFUSED:
            log.warning("ad_refused", message=_REFUSED)
        is_a_trouble = self._failover.follows and self._is_refused
        problems = {"collector": _REFUSED} if is_a_trouble else {}
        self._cycles.conditions.report("no_ad_for_the_standby", problems)
        return is_there

    async def _send(self) -> None:
        began = time.monotonic()
        version = await self._version()
        image = await self._take_image(collector_ad.MOST_CACHED_AD_BYTES)
        packed = await in_thread(lambda: collector_ad.pack(image))
        self._rests_until = began + _REST * (time.monotonic() - began)
        ad = OwnAd(
            self._suffix,
            running=True,
            active=self._failover.is_active(),
            term=image.global_state.term,
            image=packed,
        )
        await self._pool.call_urgently(Worker.advertise_daemon, ad)
        self._sent_version = version
        self._sent_at = began

    async def say_that_it_stops(self, take_image: Callable[[int], Image]) -> None:
        """Sends a last ad, so that a standby need not wait for this roosterd's lease."""
        if not (self._sent_at and self._is_wanted()) or self._is_refused:
            return
        with suppress(PoolError, StoreError, TimeoutError):
            image = take_image(collector_ad.MOST_CACHED_AD_BYTES)
            last = OwnAd(
                self._suffix,
                running=False,
                active=False,
                term=image.global_state.term,
                image=collector_ad.pack(image),
            )
            async with asyncio.timeout(_LAST_AD_TIMEOUT):
                await self._pool.call_urgently(Worker.advertise_daemon, last)


def _version_of(engine: Engine) -> object:
    """Returns a value that changes with each event and each plan."""
    plan = engine.pool_state.plan
    return engine.store.last_event_id(), plan.at if plan else None
