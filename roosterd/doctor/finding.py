"""What one check found, and the phrases that several checks share."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum, auto

from roosterd.condor.tokens import Token
from roosterd.files import MANAGER_DROP_IN
from roosterd.inventory.hostlist import fold

DROP_IN = (
    f"Run `roosterd init full` or `init wake`, or install {MANAGER_DROP_IN} as "
    "/etc/condor/config.d/99-roosterd-manager.conf on the central manager"
)
_MAX_CHARACTERS = 200


class Level(StrEnum):
    OK = auto()
    WARNING = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Finding:
    """What one check found."""

    check: str
    """The check's name."""
    level: Level
    """How bad it is."""
    message: str
    """What was found."""
    fix: str = ""
    """What to do about it; empty if nothing is amiss."""


def hosts(names: Collection[str]) -> str:
    """Folds the names into ranges, and cuts them short if even those would fill the screen."""
    folded = fold(names)
    if len(folded) > _MAX_CHARACTERS:
        return f"{folded[:_MAX_CHARACTERS].rpartition(',')[0]},... ({len(names)} in all)"
    return folded


def token_command(token: Token) -> str:
    """Returns the shell command that makes this token, in backquotes."""
    arguments = " ".join(token.arguments("$(condor_config_val UID_DOMAIN)"))
    return f"`umask 077; condor_token_create {arguments} > /etc/roosterd/condor.token`"
