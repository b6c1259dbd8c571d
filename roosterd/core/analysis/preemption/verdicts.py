"""The codes and records in which the analysis of preemption gives its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto


class PreemptionVerdict(StrEnum):
    """The order matters: a later verdict means that the job gets further. JSON has the values."""

    UNREADABLE = auto()
    PARALLEL = auto()
    NOTHING_BUSY = auto()
    NO_MATCH = auto()
    DISABLED = auto()
    VACATING = auto()
    RANKED_LOWER = auto()
    SAME_USER = auto()
    PREEMPTION_REQUIREMENTS = auto()
    PARENT_MISMATCH = auto()
    PSLOT_PREEMPTION_OFF = auto()
    EVICTS_IN_VAIN = auto()
    CEILING = auto()
    HIDDEN_VALUES = auto()
    CLAIM_REUSE = auto()
    RETIREMENT = auto()
    FAIR_SHARE = auto()
    PENDING = auto()
    BY_PRIORITY = auto()
    BY_RANK = auto()

    @property
    def known(self) -> bool:
        """Says whether the verdict settles if the job preempts."""
        cls = PreemptionVerdict
        return self not in (cls.UNREADABLE, cls.PARALLEL, cls.HIDDEN_VALUES, cls.FAIR_SHARE)


PROGRESS = {verdict: place for place, verdict in enumerate(PreemptionVerdict)}


class CheckName(StrEnum):
    CONSIDERED = auto()
    RANK = auto()
    OTHER_USER = auto()
    PREEMPTION_REQUIREMENTS = auto()
    MATCH = auto()
    PSLOT_PREEMPTION = auto()
    RETIREMENT = auto()
    SHARE = auto()


class CheckOutcome(StrEnum):
    PASSED = auto()
    FAILED = auto()
    UNKNOWN = auto()

    @classmethod
    def of(cls, passed: bool | None) -> "CheckOutcome":
        if passed is None:
            return cls.UNKNOWN
        return cls.PASSED if passed else cls.FAILED


@dataclass(frozen=True)
class CheckResult:
    """One of the negotiator's checks on a busy slot."""

    gate: CheckName
    """Which check it is."""
    outcome: CheckOutcome
    """How it came out."""
    values: Mapping[str, str]
    """The values that decide it, as the ads have them."""


@dataclass(frozen=True)
class Preemption:
    """The verdict for the busy machine on which the job gets furthest."""

    verdict: PreemptionVerdict
    """Whether the job would preempt there, or why not."""
    machine: str = ""
    """That machine."""
    slot: str = ""
    """The busy slot that decides the verdict."""
    after: int = 0
    """How many seconds of retirement the running job has left."""
    gates: tuple[CheckResult, ...] = ()
    """The negotiator's checks, apart from those that it skips."""
    machines: Mapping[PreemptionVerdict, int] = field(default_factory=dict)
    """How many busy machines have each verdict, the furthest first."""
    error: str = ""
    """What could not be read."""
