"""A read-only session on a host where roosterd does not run, made from its ad in the collector."""

import asyncio
from collections.abc import AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from roosterd.condor.calls import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.control import advertised_state, reports
from roosterd.control.advertised_state import AdvertisedState
from roosterd.control.chosen_machines import chosen_by_rules
from roosterd.control.client import NoDaemon
from roosterd.control.replies import EventsReply, IntentReport, Reply, StatusReply
from roosterd.control.requests import ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.core.enums import State, Want, Why
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Event, Window
from roosterd.core.policy import CalendarEntry, Policy, TimeSpan
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.engine.read_only_session import ReadOnlySession
from roosterd.errors import PoolError, RequestError
from roosterd.settings import load
from roosterd.store.database import UnsavedStore

_PARTIAL = (
    "roosterd's ad has no room for this pool, so groups, and some holds and wakes, are unknown"
)


class NoDaemonAd(NoDaemon):
    """No roosterd has an ad in the collector, or none that can be read."""


class _AdStore(UnsavedStore):
    def __init__(self, state: AdvertisedState) -> None:
        super().__init__(None)
        self._state = state

    def load(self, policy: Policy) -> PoolState:
        machines, waits = advertised_state.records(self._state)
        pool = PoolState(policy, self._state.global_state, machines)
        pool.waits = waits
        return pool

    def events(
        self, machines: Collection[str] | None, since: float, after_id: int, limit: int
    ) -> list[tuple[int, Event]]:
        later = (
            (n, event) for n, event in self._state.events if n > after_id and event.at >= since
        )
        return [row for row in later if machines is None or row[1].machine in machines][:limit]


@dataclass(kw_only=True)
class RemoteSession(ReadOnlySession):
    ad: DaemonAd
    state: AdvertisedState

    def status(self, names: Collection[str] | None, most: int | None = None) -> StatusReply:
        report: dict[str, Any] = {**reports.status(self.engine, names, most), **self.state.overview}
        intents = {name: (want, why) for want, why, own in self.state.intents for name in own}
        for machine in report["machines"]:
            if machine["state"] == State.UP and not machine["jobs_running"]:
                machine["intent"] = _daemons_intent(machine["intent"], intents.get(machine["name"]))
            machine |= {"boots": None, "failed_wakes": None, "since": machine["since"] or None}
        remote = {"host": self.ad.host, "heard": self.ad.heard, "notes": self.notes}
        return cast(StatusReply, report | {"running": self.ad.running, "remote": remote})

    def events(self, names: Collection[str] | None, since: float, after_id: int) -> EventsReply:
        reply = reports.events(self.engine, names, since, after_id)
        reply["known_since"] = self.state.events_since
        return reply


def _daemons_intent(own: IntentReport | None, told: tuple[Want, Why] | None) -> IntentReport | None:
    """The intent that is worked out here lacks the plan, but has the particulars if it agrees."""
    if not told:
        return None
    want, why = told
    if own and own["why"] == why:
        return own
    return {"want": want, "why": why, "until": None, "detail": ""}


@asynccontextmanager
async def remote_session(path: Path | None) -> AsyncIterator[RemoteSession]:
    config = load.load(path, secrets=False)
    timeout = config.settings.policy.query_timeout
    async with aclosing(CondorPool(config.settings.policy.planning, timeout)) as pool:
        try:
            ads = await pool.daemon_ads(True)
        except PoolError as error:
            raise NoDaemonAd(f"the pool cannot be asked: {error}") from None
        ads = [ad for ad in ads if ad.packed]  # A standby's ad has no state.
        if not (ad := max(ads, key=lambda ad: (ad.active, ad.running, ad.heard), default=None)):
            raise NoDaemonAd("the collector has no ad of a roosterd on another host")
        if not (state := advertised_state.unpack(ad.packed)):
            raise NoDaemonAd(f"the ad of roosterd on {ad.host} cannot be read; upgrade this one")
        policy = _policy(state)
        pool.settings = pool.settings._replace(planning=policy.planning)
        with closing(_AdStore(state)) as store:
            engine, notes = (
                Engine(store, lambda _: policy, SystemClock()),
                [_PARTIAL] * state.is_partial,
            )
            yield RemoteSession(config, engine, pool, notes, state.last_plan, ad=ad, state=state)


def _policy(state: AdvertisedState) -> Policy:
    """The rules already say which machines can be woken, so no method needs a MAC here."""
    abilities = state.policy.capabilities.items()
    return replace(
        state.policy,
        capabilities={method: replace(each, needs_mac=False) for method, each in abilities},
        rules={name: rules for rules, names in state.rules for name in names},
        calendar=tuple(CalendarEntry(each, partial(_unless_over, each)) for each in state.windows),
    )


def _unless_over(window: Window, now: float) -> TimeSpan | None:
    return None if window.is_over(now) else TimeSpan(window.start, window.end)


def answer(path: Path | None, request: ValidRequest) -> Reply:
    """Answers `status` or `events`. A thread does it, because the caller may be a coroutine."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _answer(path, request)).result()


async def _answer(path: Path | None, request: ValidRequest) -> Reply:
    async with remote_session(path) as session:
        if request.command not in (ControlCommand.STATUS, ControlCommand.EVENTS):
            raise RequestError(f"roosterd runs on {session.ad.host}; give this command there")
        if request.command is ControlCommand.STATUS or request.hosts:
            session.observe(await session.pool.collector_view())
        pool = session.engine.pool_state
        names = None if request.hosts is None else chosen_by_rules(pool, request.hosts)
        if request.command is ControlCommand.STATUS:
            return session.status(names, request.most)
        return session.events(names, request.since, request.after_id)
