"""Finds what `why` can know on this host: from the daemon, its database, or its ad."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from roosterd.control import daemon_state
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.offline_commands import has_run_here
from roosterd.control.remote_session import NoDaemonAd, remote_session
from roosterd.engine.read_only_session import ReadOnlySession, read_only_session
from roosterd.errors import RequestError
from roosterd.settings import load


class WhySession(NamedTuple):
    session: ReadOnlySession
    daemon: ControlClient | None  # The daemon answers on this host.
    running: bool | None  # This is None if no daemon is known, here or elsewhere.
    may_order: bool  # The caller can give roosterd orders here.


@asynccontextmanager
async def why_session(path: Path | None, client: ControlClient) -> AsyncIterator[WhySession]:
    state, daemon, notes = None, None, []
    try:
        state, daemon = daemon_state.fetch(client), client
    except NoDaemon:
        pass
    except RequestError as error:
        daemon, notes = client, [f"what only the running daemon knows is left out: {error}"]
    is_here = bool(daemon) or has_run_here(path)
    async with AsyncExitStack() as stack:
        try:
            remote = None if is_here else await stack.enter_async_context(remote_session(path))
        except NoDaemonAd as error:
            remote, notes = None, [f"roosterd's own holds and wakes are unknown here: {error}"]
        if remote:
            yield WhySession(remote, None, remote.ad.running, may_order=False)
            return
        session = await stack.enter_async_context(read_only_session(path, daemon=state))
        session.notes[:0] = notes
        may_order = os.geteuid() == 0 or os.access(load.state_dir(path), os.W_OK)
        yield WhySession(session, daemon, bool(daemon) if is_here else None, may_order)
