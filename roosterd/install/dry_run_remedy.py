"""Says how a daemon's dry run is ended, which depends on how it was set."""

import os
from contextlib import suppress

from roosterd.condor import tokens
from roosterd.errors import RequestError
from roosterd.install import journal
from roosterd.install.setup import DRY_RUN_UNIT
from roosterd.settings.config import Config
from roosterd.settings.document import read_document
from roosterd.settings.keys import VARIABLE_PREFIX
from roosterd.settings.load import DEFAULT_FILE


def dry_run_remedy(config: Config, has_flag: bool) -> str:
    """Returns the steps that undo everything that makes this process a dry run, or "" if none does.

    `has_flag` says whether it was started with --dry-run.
    """
    is_set = config.settings.dry_run
    if not (has_flag or is_set):
        return ""
    source = next(row.source for row in config.rows() if row.key == "dry_run")
    variable = source if is_set and source.startswith(VARIABLE_PREFIX) else ""
    # `init` sets the variable only for the service, to which systemd gives an INVOCATION_ID.
    is_inits_service = (
        variable and "INVOCATION_ID" in os.environ and os.access(DRY_RUN_UNIT, os.F_OK)
    )

    steps = []
    if is_set and (not variable or read_document(config.file, []).data.get("dry_run") is True):
        steps.append(f"take dry_run out of {config.file}")
    if is_inits_service or _has_the_token_of_a_trial(config):
        steps.append(_init_command(config))
    without = ["--dry-run"] if has_flag else []
    if variable and not is_inits_service:
        without.append(f"the variable {variable}")
    if without:
        steps.append(f"restart roosterd without {' and '.join(without)}")
    elif not is_inits_service:  # `init` restarts its service itself.
        steps.append("restart roosterd")
    return f"To end the dry run, {', then '.join(steps)}."


def _has_the_token_of_a_trial(config: Config) -> bool:
    """Says whether `init trial` made the token, with which a restart alone could mark no ad."""
    if config.file:
        with suppress(OSError, RequestError):
            return journal.read(config.file.parent).rights == list(tokens.DRY_RUN.rights)
    return False


def _init_command(config: Config) -> str:
    option = "" if config.file in (None, DEFAULT_FILE) else f" --config {config.file}"
    return (
        f"run `roosterd init full --take-over{option}` "
        f"(or `roosterd init wake --take-over{option}`, for waking alone)"
    )
