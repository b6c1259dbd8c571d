"""Connects a command to the daemon that its --config belongs to."""

import os
from pathlib import Path

from roosterd.control.client import ControlClient
from roosterd.control.requests import SOCKET_NAME
from roosterd.settings import load


def daemon(config: Path | None) -> ControlClient:
    """Returns a client for orders that need the daemon. If that is elsewhere, it says where."""
    state_dir = load.state_dir(config)
    if not os.access(state_dir / SOCKET_NAME, os.F_OK):
        from roosterd.state import offline_commands

        offline_commands.refuse_if_elsewhere(load.load(config, secrets=False))
    return ControlClient(state_dir)


def daemon_or_database(config: Path | None) -> ControlClient:
    """Returns a client whose requests go to the database or an ad while no daemon runs here."""

    def offline(line: bytes) -> object:
        from roosterd.state import offline_commands

        return offline_commands.answer(config, line)

    return ControlClient(load.state_dir(config), offline)
