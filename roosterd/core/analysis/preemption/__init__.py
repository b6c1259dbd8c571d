"""Repeats the negotiator's preemption checks for one idle job. Start at `candidates`."""

from roosterd.core.analysis.preemption.accounts import Account, PreemptionConfig
from roosterd.core.analysis.preemption.candidates import replay, slot_attributes
from roosterd.core.analysis.preemption.verdicts import (
    CheckName,
    CheckOutcome,
    CheckResult,
    Preemption,
    PreemptionVerdict,
    in_words,  # SHIM
)

__all__ = [
    "Account",
    "CheckName",
    "CheckOutcome",
    "CheckResult",
    "Preemption",
    "PreemptionConfig",
    "PreemptionVerdict",
    "in_words",  # SHIM
    "replay",
    "slot_attributes",
]
