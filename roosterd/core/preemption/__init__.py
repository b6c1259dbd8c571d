"""Replays the negotiator's gates for one idle job on the busy machines."""

from roosterd.core.preemption.accounts import Account, Rules
from roosterd.core.preemption.gates import replay, slot_attributes
from roosterd.core.preemption.verdicts import (
    GateName,
    GateResult,
    Outcome,
    Preemption,
    Verdict,
    in_words,
)

__all__ = [
    "Account",
    "GateName",
    "GateResult",
    "Outcome",
    "Preemption",
    "Rules",
    "Verdict",
    "in_words",
    "replay",
    "slot_attributes",
]
