"""Replays the negotiator's gates for one idle job on the busy machines."""

from roosterd.core.analysis.preemption.accounts import Account, PreemptionConfig
from roosterd.core.analysis.preemption.candidates import replay, slot_attributes
from roosterd.core.analysis.preemption.verdicts import (
    CheckName,
    CheckOutcome,
    CheckResult,
    Preemption,
    PreemptionVerdict,
    in_words,
)

__all__ = [
    "Account",
    "CheckName",
    "CheckOutcome",
    "CheckResult",
    "Preemption",
    "PreemptionConfig",
    "PreemptionVerdict",
    "in_words",
    "replay",
    "slot_attributes",
]
