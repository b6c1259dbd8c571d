"""Repeats the negotiator's preemption checks for one idle job. Start at `candidates`."""

from roosterd.core.analysis.preemption.accounts import Account, PreemptionConfig
from roosterd.core.analysis.preemption.candidates import analyze_preemption, slot_attributes
from roosterd.core.analysis.preemption.verdicts import (
    CheckName,
    CheckOutcome,
    CheckResult,
    Preemption,
    PreemptionVerdict,
)

__all__ = [
    "Account",
    "CheckName",
    "CheckOutcome",
    "CheckResult",
    "Preemption",
    "PreemptionConfig",
    "PreemptionVerdict",
    "analyze_preemption",
    "slot_attributes",
]
