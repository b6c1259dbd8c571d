"""Connects a command to the daemon that its --config belongs to."""

from pathlib import Path

from roosterd.control.client import ControlClient
from roosterd.control.replies import Reply
from roosterd.settings import load


def daemon(config: Path | None) -> ControlClient:
    return ControlClient(load.state_dir(config))


def daemon_or_database(config: Path | None) -> ControlClient:
    """Returns a client whose calls go to the database whenever the daemon is not running."""

    def offline(request: bytes) -> Reply:
        from roosterd.control import offline_commands

        return offline_commands.answer(config, request)

    return ControlClient(load.state_dir(config), offline)
