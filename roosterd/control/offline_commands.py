"""Does the work of some commands while the daemon is not running."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from roosterd.control import handlers, remote_session, reports
from roosterd.control.chosen_machines import states_of
from roosterd.control.client import NoDaemon
from roosterd.control.replies import ChangesReply, Reply
from roosterd.control.requests import READING, ControlCommand
from roosterd.control.server import user_name
from roosterd.control.validation import parse
from roosterd.engine import held_machines
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.settings import load
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked

_BEFORE_THE_FIRST_RUN = (ControlCommand.CONFIG, ControlCommand.PAUSE)


def has_run_here(path: Path | None) -> bool:
    return os.path.lexists(load.state_dir(path) / FILE_NAME)


def answer(path: Path | None, line: bytes) -> Reply:
    """Answers a request from the database or, on another host, from roosterd's ad."""
    request = parse(line)
    state_dir, reading = load.state_dir(path), request.command in READING
    if request.command not in _BEFORE_THE_FIRST_RUN and not has_run_here(path):
        try:
            return remote_session.answer(path, request)
        except remote_session.NoDaemonAd as error:
            raise NoDaemon(
                f"roosterd is not running here, and has never run on {state_dir}; {error}. On the "
                "central manager, start it with `roosterd run`, or pass the --config it uses"
            ) from None
    with ExitStack() as stack:
        if not reading:
            stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(state_dir, copy=reading)))
        # The override may be what keeps the settings from loading, so they are not loaded first.
        if request.command is ControlCommand.UNSET:
            if request.key not in store.overrides():
                raise handlers.not_overridden(request.key)
            store.set_override(request.key, None)
            return ChangesReply(changes=[])
        config = load.load(path, store.override_values(), secrets=False)
        if request.command is ControlCommand.CONFIG:  # It must work even if a record is corrupt.
            return reports.settings(config, store.overrides())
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


def clear_hold_list(path: Path | None) -> None:
    """Shows the negotiator every machine again, until the daemon next runs."""
    with locked(state_dir := load.state_dir(path)):
        held_machines.publish_without_daemon((), state_dir)
