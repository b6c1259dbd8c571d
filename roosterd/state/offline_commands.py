"""Answers a command where no daemon listens: from the database, or from another host's ad."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from roosterd.condor.call_records import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.control import handlers
from roosterd.control.chosen_machines import states_of
from roosterd.control.client import NoDaemon
from roosterd.control.context import RequestContext
from roosterd.control.replies.events import EventsReply
from roosterd.control.replies.orders import OrderReply, WindowsReply
from roosterd.control.replies.pool import StatusReply
from roosterd.control.replies.settings import ChangesReply
from roosterd.control.reports.settings import settings_report
from roosterd.control.requests import (
    ConfigRequest,
    EventsRequest,
    PauseRequest,
    ReleaseRequest,
    Request,
    StatusRequest,
    UnsetRequest,
    not_overridden,
)
from roosterd.control.server import parse, user_name
from roosterd.engine import held_machines
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, RequestError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state.session import open_session
from roosterd.state.sources import best_ad, can_read_database, has_database, may_be_elsewhere
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked

T = TypeVar("T")


class _NoAd(Exception):
    """No roosterd's ad can answer. The message says why."""


def answer(path: Path | None, line: bytes) -> object:
    """Returns the reply to a request's line, which is checked as the daemon would check it."""
    request, sudo_user = parse(line)
    state_dir = load.state_dir(path)
    # The override may be what keeps the settings from loading, so they are not loaded first.
    if isinstance(request, UnsetRequest) and (state_dir / FILE_NAME).exists():
        return _unset(state_dir, request.key)
    config = load.load(path, secrets=False)
    if isinstance(request, ConfigRequest):  # It must work even if a record is corrupt.
        with closing(Store(state_dir, copy=True)) as store:
            return settings_report(_with_overrides(path, config, store), store.overrides())

    why_no_ad = ""
    if not isinstance(request, StatusRequest | EventsRequest):
        refuse_if_elsewhere(config)
    elif may_be_elsewhere(config):
        try:
            return _in_a_thread(_from_an_ad(path, request))
        except _NoAd as error:
            why_no_ad = f"; {error}"
    # A pause may come before the first run, so that the daemon starts paused.
    if not has_database(config) and not isinstance(request, PauseRequest):
        raise NoDaemon(
            f"roosterd is not running here, and has never run on {state_dir}{why_no_ad}. On the "
            "central manager, set it up with `roosterd init trial`, or pass the --config it uses"
        )
    return _from_the_database(path, config, request, user_name(os.getuid(), sudo_user))


def refuse_if_elsewhere(config: Config) -> None:
    """Raises an error that names the manager, if an order belongs on another host."""
    ad = _in_a_thread(_find_ad(config)) if may_be_elsewhere(config) else None
    if ad and ad.running and ad.is_local and not has_database(config):
        raise RequestError(
            f"roosterd runs on {ad.host}; give this command there, with the --config that it uses"
        )
    if ad and not ad.is_local and (ad.running or config.role.is_access_point):
        verb = "runs" if ad.running else "last ran"
        raise RequestError(f"roosterd {verb} on {ad.host}; give this command there")
    if config.role.is_access_point and not _knows_a_machine(config):
        managers = config.role.collectors or "the central manager"
        raise RequestError(f"roosterd has never run on this host; give this command on {managers}")


def _knows_a_machine(config: Config) -> bool:
    """Says whether this host's database has a machine.

    An order that was once given on the wrong host may have left an empty database there.
    """
    if not can_read_database(config):
        return False
    with closing(Store(config.settings.state_dir, copy=True)) as store:
        return bool(store.load(config.policy({})).machines)


async def _find_ad(config: Config) -> DaemonAd | None:
    policy = config.settings.policy
    async with aclosing(CondorPool(policy.planning, policy.query_timeout)) as pool:
        with suppress(PoolError):
            return await best_ad(config, pool)
    return None


async def _from_an_ad(
    path: Path | None, request: StatusRequest | EventsRequest
) -> StatusReply | EventsReply:
    async with open_session(path, ask_daemon=False) as session:
        if not session.source.ad:
            raise _NoAd(session.source.why_no_ad)
        if isinstance(request, StatusRequest) or request.hosts:
            session.observe(await session.pool.call(Worker.collector_view))
        names = None if request.hosts is None else session.chosen(request.hosts)
        if isinstance(request, StatusRequest):
            return session.status(request.names if names is None else names, request.most)
        return session.events(names, request.since, request.after_id)


def _in_a_thread(work: Coroutine[object, object, T]) -> T:
    """Runs a coroutine to its end, on a loop of its own, since the caller may itself be one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def _unset(state_dir: Path, key: str) -> ChangesReply:
    with locked(state_dir), closing(Store(state_dir)) as store:
        if key not in store.overrides():
            raise not_overridden(key)
        store.set_override(key, None)
    return ChangesReply(changes=[])


def _with_overrides(path: Path | None, config: Config, store: Store) -> Config:
    overrides = store.override_values()
    return load.load(path, overrides, secrets=False) if overrides else config


def _from_the_database(path: Path | None, config: Config, request: Request[Any], by: str) -> object:
    state_dir = config.settings.state_dir
    with ExitStack() as stack:
        if not request.changes_nothing:
            stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(state_dir, copy=request.changes_nothing)))
        config = _with_overrides(path, config, store)
        engine = Engine(store, config.policy, SystemClock())
        states = states_of(engine.pool_state, request.hosts or ())
        context = RequestContext(engine, config, handlers.names_in(request, config, states), by)

        held_before = held_machines.held_names(engine.pool_state)
        reply = handlers.answer(context, request)
        held = held_machines.held_names(engine.pool_state)
        # A release that is given again repairs a list that the first one could not change.
        is_list_due = held != held_before or isinstance(request, ReleaseRequest)
        if is_list_due and not request.changes_nothing and not config.settings.dry_run:
            held_machines.publish_without_daemon(held, state_dir)
    if isinstance(reply, OrderReply | WindowsReply):
        reply.running = False
    return reply
