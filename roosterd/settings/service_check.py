"""Checks the settings from inside the service, with its user, its sandbox and its credentials."""

import os
from collections.abc import Mapping
from pathlib import Path

from roosterd import files
from roosterd.errors import ConfigError
from roosterd.settings import credentials, load, named_programs
from roosterd.settings.config import Config


def check(path: Path | None, overrides: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Returns the problems that the service would meet, and the warnings. It blocks."""
    try:
        config = load.load(path, overrides)
    except ConfigError as error:
        return list(error.problems), []
    return [*named_programs.problems(config), *_state_dir_problems(config)], _outdated(config)


def warnings_for_a_reload(config: Config) -> list[str]:
    """Returns what does not stop a reload, and yet keeps the new settings from working."""
    return [*named_programs.problems(config), *_outdated(config)]


def _outdated(config: Config) -> list[str]:
    return list(credentials.outdated((config.file or load.DEFAULT_FILE).parent))


def _state_dir_problems(config: Config) -> list[str]:
    directory = config.settings.state_dir
    existing = next(each for each in (directory, *directory.parents) if os.access(each, os.F_OK))
    hidden = files.hidden_by_the_sandbox(directory)
    if hidden and existing != directory:
        return [f"state_dir: {directory}: the service's sandbox hides {hidden}; choose another"]
    if os.access(existing, os.W_OK):
        return []
    user = files.this_user()
    remedy = f"run `install -d -o {user} {directory}`"
    if os.statvfs(existing).f_flag & os.ST_RDONLY:
        remedy += f", and add ReadWritePaths={directory} with `systemctl edit roosterd`"
    return [f"state_dir: {directory}: the user {user} cannot write there; {remedy}"]
