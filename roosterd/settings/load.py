"""Finds and loads the configuration. Only `load` imports pydantic, so light commands are quick."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from roosterd.errors import ConfigError
from roosterd.files import DEFAULT_STATE_DIR, locate, read_text

if TYPE_CHECKING:
    from roosterd.settings.config import Config

DEFAULT_FILE = Path("/etc/roosterd/roosterd.toml")
TOKEN_FILE = "condor.token"  # roosterd's token is beside the settings.


def find_file(path: Path | None) -> Path | None:
    """Returns the flag's file, or else $ROOSTERD_CONFIG, or else the usual one if it exists."""
    named = path or os.environ.get("ROOSTERD_CONFIG")
    try:
        Path(named or DEFAULT_FILE).stat()
    except PermissionError:
        pass  # The file may well be there, and defaults in its place would mislead.
    except OSError as error:
        if not named:
            return None
        origin = "--config" if path else "ROOSTERD_CONFIG"
        raise ConfigError(f"{named}: {error.strerror}; correct the path in {origin}") from None
    return Path(named or DEFAULT_FILE).absolute()


def readable_token(path: Path | None) -> Path | None:
    """Returns roosterd's token for HTCondor, if this user may read it."""
    token = (find_file(path) or DEFAULT_FILE).with_name(TOKEN_FILE)
    return token if os.access(token, os.R_OK) else None


def state_dir(path: Path | None) -> Path:
    """Returns the directory of the daemon's socket, even if the rest of the file is broken."""
    for name, value in os.environ.items():
        if re.fullmatch("ROOSTERD_+STATE_+DIR", name.upper()) and value.strip():
            return locate(value.strip(), Path.cwd())
    if file := find_file(path):
        with suppress(ConfigError):
            if directory := _state_dir_in(read_text(file)):
                return locate(directory, file.parent)
    return DEFAULT_STATE_DIR


def _state_dir_in(text: str) -> str:
    """Returns state_dir from the whole text or, failing that, from a line that sets it, or ""."""
    for piece in [text, *re.findall(r"(?m)^[ \t]*state_dir\b.*", text)]:
        with suppress(ValueError, RecursionError):
            directory = tomllib.loads(piece).get("state_dir")
            if isinstance(directory, str) and directory.strip():
                return directory.strip()
    return ""


def load(
    path: Path | None,
    overrides: Mapping[str, str] = MappingProxyType({}),
    *,
    secrets: bool = True,
) -> "Config":
    """Reads every source, and blocks. Overrides beat variables, the file and HTCondor, in turn."""
    from roosterd.settings import condor_knobs

    file = find_file(path)
    with condor_knobs.reading() as child:
        # These imports are slow, so they are made while the child reads HTCondor's configuration.
        from roosterd.settings import config, config_sources
        from roosterd.settings.document import read_document

        problems: list[str] = []
        document = read_document(file, problems)
        try:
            knobs, role = condor_knobs.collect(child)
        except ConfigError as error:
            knobs = {}
            role = condor_knobs.HostRole()
            problems += error.problems
    sources = config_sources.Sources(
        condor=knobs,
        file=config_sources.from_document(document, problems),
        variables=config_sources.from_environment(os.environ, problems),
        overrides=config_sources.from_overrides(overrides, problems),
    )
    try:
        values = config_sources.merge(sources, document, problems)
        return config.assemble(values, document, sources.origins(), role, secrets=secrets)
    except ConfigError as error:
        error.problems = tuple(map(document.at_its_key, error.problems))
        raise
