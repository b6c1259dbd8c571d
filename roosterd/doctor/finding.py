"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Level(StrEnum):
    OK = auto()
    WARNING = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Finding:
    check: str  # a stable name; it appears in JSON
    level: Level
    message: str
    fix: str = ""
