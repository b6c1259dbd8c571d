"""What `why` says. The codes and field names appear in JSON, and are stable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Protocol

Json = dict[str, Any]

NOTHING_TO_DO = "Nothing to do."


class Daemon(Protocol):
    def __call__(self, command: str, **fields: object) -> Json | None:
        """The running daemon's reply, or None if there is no daemon to ask."""


class JobReason(StrEnum):
    """The reasons that `why JOB` adds to the planner's `Reason`."""

    RUNNING = auto()
    FINISHED = auto()
    REMOVED = auto()
    JOB_HELD = auto()
    DEFERRED = auto()
    DEFERRAL_MISSED = auto()
    NEEDS_NO_MACHINE = auto()
    PAUSED = auto()
    NOT_RUNNING = auto()
    PREEMPTION = auto()
    MIXED = auto()


@dataclass(frozen=True)
class Answer:
    reason: str
    verdict: str  # one line
    evidence: Sequence[str] = ()
    remedy: str = NOTHING_TO_DO
    facts: Mapping[str, object] = field(default_factory=dict)  # the evidence, as data

    def as_json(self) -> Json:
        words = {"verdict": self.verdict, "evidence": list(self.evidence), "remedy": self.remedy}
        return {"reason": self.reason, **words, **self.facts}
