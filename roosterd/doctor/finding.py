"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Level(StrEnum):
    OK = auto()
    WARNING = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Finding:
    check: str  # The check's name appears in JSON, so it must not change.
    level: Level
    message: str
    fix: str = ""
