"""Requests that are answered from the database while the daemon is not running."""

import os
from contextlib import ExitStack, aclosing, closing
from pathlib import Path
from typing import Any

from roosterd.condor.client import CondorPool
from roosterd.control import handlers, replies
from roosterd.control.client import NoDaemon, encode
from roosterd.control.replies import Json
from roosterd.control.server import parse, user_name
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.settings import load
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked


def answer(path: Path | None, command: str, **fields: Any) -> Json:
    request = parse(encode(command, fields))
    state_dir, reading = load.state_dir(path), command in handlers.READING
    if command not in ("config", "pause") and not os.path.lexists(state_dir / FILE_NAME):
        raise NoDaemon(
            f"roosterd is not running, and has never run on {state_dir}; "
            "start it with `roosterd run`, or pass the --config it uses"
        )
    with ExitStack() as stack:
        if not reading:
            stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(state_dir, copy=reading)))
        if command == "unset":  # first, since it may be what keeps the daemon from starting
            if request.key not in store.overrides():
                raise RequestError(f"{request.key} was not set with `roosterd config set`", 2)
            store.set_override(request.key, None)
            return {"changes": [], "running": False}
        config = load.load(path, store.override_values(), secrets=False)
        if command == "config":
            return replies.settings(config, store.overrides())
        engine = Engine(store, config.policy, SystemClock())
        by = user_name(os.getuid(), os.environ.get("SUDO_USER", ""))
        return handlers.answer(engine, config, request, by) | {"running": False, "troubles": []}


async def remove_every_mark(path: Path | None) -> tuple[list[str], list[str]]:
    """The machines that had a mark, and those that are still held. Needs no database."""
    config = load.load(path, secrets=False)
    pool = CondorPool(config.policy(()).planning, config.settings.pool.timeout)
    with locked(config.settings.state_dir):  # a running daemon would put the marks back
        async with aclosing(pool):
            unmarked: list[str] = await pool.remove_every_mark()
            view = await pool.collector_view()
    return unmarked, [name for name, seen in view.machines.items() if seen.hold_note]
