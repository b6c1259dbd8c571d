"""Answers a command where no daemon listens: from the database, or from another host's ad."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, suppress
from pathlib import Path
from typing import TypeVar

from roosterd.condor.call_records import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.control import handlers, reports
from roosterd.control.chosen_machines import states_of
from roosterd.control.client import NoDaemon
from roosterd.control.replies import ChangesReply, Reply
from roosterd.control.requests import READING, ControlCommand
from roosterd.control.server import user_name
from roosterd.control.validation import ValidRequest, parse
from roosterd.engine import held_machines
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, RequestError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state.session import best_ad, has_database, may_be_elsewhere, open_session
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked

T = TypeVar("T")

_FROM_AN_AD = (ControlCommand.STATUS, ControlCommand.EVENTS)


def answer(path: Path | None, line: bytes) -> Reply:
    request, state_dir = parse(line), load.state_dir(path)
    # The override may be what keeps the settings from loading, so they are not loaded first.
    if request.command is ControlCommand.UNSET and (state_dir / FILE_NAME).exists():
        return _unset(state_dir, request.key)
    config = load.load(path, secrets=False)
    if request.command is ControlCommand.CONFIG:  # It must work even if a record is corrupt.
        with closing(Store(state_dir, copy=True)) as store:
            return reports.settings(_with_overrides(path, config, store), store.overrides())
    why_no_ad = ""
    if request.command not in _FROM_AN_AD:
        _refuse_if_elsewhere(config)
    elif may_be_elsewhere(config):
        if not isinstance(reply := _in_a_thread(_from_an_ad(path, request)), str):
            return reply
        why_no_ad = f"; {reply}"
    # A pause may come before the first run, so that the daemon starts paused.
    if not has_database(config) and request.command is not ControlCommand.PAUSE:
        raise NoDaemon(
            f"roosterd is not running here, and has never run on {state_dir}{why_no_ad}. On the "
            "central manager, start it with `roosterd run`, or pass the --config it uses"
        )
    return _from_the_database(path, config, request)


def refuse_if_elsewhere(path: Path | None) -> None:
    """Raises an error that names the manager, if an order belongs on another host."""
    _refuse_if_elsewhere(load.load(path, secrets=False))


def _refuse_if_elsewhere(config: Config) -> None:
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
    """An order that was once given on the wrong host may have left an empty database there."""
    if not os.access(config.settings.state_dir / FILE_NAME, os.R_OK):
        return False
    with closing(Store(config.settings.state_dir, copy=True)) as store:
        return bool(store.load(config.policy(())).machines)


async def _find_ad(config: Config) -> DaemonAd | None:
    policy = config.settings.policy
    async with aclosing(CondorPool(policy.planning, policy.query_timeout)) as pool:
        with suppress(PoolError):
            return await best_ad(config, pool)
    return None


async def _from_an_ad(path: Path | None, request: ValidRequest) -> Reply | str:
    """Returns the reply, or why no ad gives one."""
    async with open_session(path, ask_daemon=False) as session:
        if not session.source.ad:
            return session.source.why_no_ad
        if request.command is ControlCommand.STATUS or request.hosts:
            session.observe(await session.pool.call(Worker.collector_view))
        names = request.names if request.hosts is None else session.chosen(request.hosts)
        if request.command is ControlCommand.STATUS:
            return session.status(names, request.most)
        return session.events(names, request.since, request.after_id)


def _in_a_thread(work: Coroutine[object, object, T]) -> T:
    """The caller may itself be a coroutine."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def _unset(state_dir: Path, key: str) -> Reply:
    with locked(state_dir), closing(Store(state_dir)) as store:
        if key not in store.overrides():
            raise handlers.not_overridden(key)
        store.set_override(key, None)
    return ChangesReply(changes=[])


def _with_overrides(path: Path | None, config: Config, store: Store) -> Config:
    overrides = store.override_values()
    return load.load(path, overrides, secrets=False) if overrides else config


def _from_the_database(path: Path | None, config: Config, request: ValidRequest) -> Reply:
    state_dir, reading = config.settings.state_dir, request.command in READING
    with ExitStack() as stack:
        if not reading:
            stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(state_dir, copy=reading)))
        config = _with_overrides(path, config, store)
        engine = Engine(store, config.policy, SystemClock())
        by = user_name(os.getuid(), request.sudo_user)
        names = handlers.names_in(
            request, config, states_of(engine.pool_state, request.hosts or ())
        )
        held_before = held_machines.held_names(engine.pool_state)
        reply = handlers.answer(engine, config, request, names, by)
        held = held_machines.held_names(engine.pool_state)
        # A release that is given again repairs a list that the first one could not change.
        is_due = held != held_before or request.command is ControlCommand.RELEASE
        if is_due and not reading and not config.settings.dry_run:
            held_machines.publish_without_daemon(held, state_dir)
        return {**reply, "running": False}
