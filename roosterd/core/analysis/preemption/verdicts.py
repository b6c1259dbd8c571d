"""The codes and records in which the analysis of preemption gives its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple  # SHIM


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
        return cls.UNKNOWN if passed is None else cls.PASSED if passed else cls.FAILED


@dataclass(frozen=True)
class CheckResult:
    gate: CheckName  # In JSON, a check is called a gate.
    outcome: CheckOutcome
    values: Mapping[str, str]  # The text comes from ads, so escape it where it is shown.


@dataclass(frozen=True)
class Preemption:
    """The verdict for the machine on which the job gets furthest."""

    verdict: PreemptionVerdict
    machine: str = ""
    slot: str = ""  # This busy slot decides the verdict.
    after: int = 0  # The running job has so many seconds of retirement left.
    gates: tuple[CheckResult, ...] = ()  # Checks that the negotiator skips are left out.
    # The machines are counted by verdict, and the furthest verdict comes first.
    machines: Mapping[PreemptionVerdict, int] = field(default_factory=dict)
    error: str = ""  # The error says what could not be read.


# SHIM
class Words(NamedTuple):
    verdict: str
    remedy: str


def in_words(verdict: PreemptionVerdict) -> Words:
    return Words(*_WORDS[verdict])


_WORDS = {
    PreemptionVerdict.UNREADABLE: (
        "Cannot know whether it will preempt: the negotiator's rules or the slots are unreadable.",
        "Check that the negotiator runs, and that you have READ rights on it and on the collector.",
    ),
    PreemptionVerdict.PARALLEL: (
        "Cannot know whether it will preempt: the schedd gathers a parallel job's slots itself.",
        "Read the dedicated scheduler's lines in the SchedLog.",
    ),
    PreemptionVerdict.NOTHING_BUSY: (
        "There is nothing to preempt: no machine is running a job.",
        "Look at why the idle and sleeping machines do not fit it.",
    ),
    PreemptionVerdict.NO_MATCH: (
        "It cannot preempt: no busy machine would match it even with the running jobs gone.",
        "Change the failing clause, in the job's Requirements or in the machine's START.",
    ),
    PreemptionVerdict.DISABLED: (
        "It cannot preempt: NEGOTIATOR_CONSIDER_PREEMPTION is false, which also stops RANK.",
        "Wait for a job to end, or set NEGOTIATOR_CONSIDER_PREEMPTION = true.",
    ),
    PreemptionVerdict.VACATING: (
        "It cannot preempt now: the slots that it needs are already being vacated.",
        "Ask again after the next negotiation cycle.",
    ),
    PreemptionVerdict.RANKED_LOWER: (
        "It cannot preempt: the machine's RANK of it is undefined or below the running job's.",
        "User priority never overrides RANK. Make RANK a number, at least as high for this job.",
    ),
    PreemptionVerdict.SAME_USER: (
        "It cannot preempt: the running jobs are its own submitter's, and RANK does not prefer it.",
        "Wait for one to end, or free a slot with condor_vacate_job. Job priority evicts nothing.",
    ),
    PreemptionVerdict.PREEMPTION_REQUIREMENTS: (
        "It cannot preempt: PREEMPTION_REQUIREMENTS is not true for the jobs in its way.",
        "Wait for a job to end, or change PREEMPTION_REQUIREMENTS. Its default is false.",
    ),
    PreemptionVerdict.PARENT_MISMATCH: (
        "It cannot preempt, although RANK or PREEMPTION_REQUIREMENTS allows it: the final match is "
        "made on the partitionable slot, which lacks the running job's attributes.",
        "Keep JobStart, RemoteUser and their like out of START and Requirements. Test them in "
        "PREEMPTION_REQUIREMENTS, or guarantee a run time with MAXJOBRETIREMENTTIME.",
    ),
    PreemptionVerdict.PSLOT_PREEMPTION_OFF: (
        "It cannot preempt: it fits no single dynamic slot that it may take, and "
        "ALLOW_PSLOT_PREEMPTION is false.",
        "Set ALLOW_PSLOT_PREEMPTION = true on the negotiator, or ask for less.",
    ),
    PreemptionVerdict.EVICTS_IN_VAIN: (
        "It evicts the running job and still does not start, over and over: the machine's START "
        "accepts it only while another job runs.",
        "Hold the job, and take JobStart and TotalJobRunTime out of START. Guarantee a run time "
        "with MAXJOBRETIREMENTTIME.",
    ),
    PreemptionVerdict.CEILING: (
        "It cannot preempt: its submitter has reached the ceiling.",
        "Raise it with condor_userprio -setceiling, or wait for one of its jobs to end.",
    ),
    PreemptionVerdict.HIDDEN_VALUES: (
        "Cannot know whether it will preempt: PREEMPTION_REQUIREMENTS reads values that only the "
        "negotiator has.",
        "Wrap the expression in debug(), set NEGOTIATOR_DEBUG = D_FULLDEBUG, and read its log.",
    ),
    PreemptionVerdict.CLAIM_REUSE: (
        "The machine's RANK prefers it, but another user keeps starting jobs there, and each one "
        "begins the retirement time anew. It starves while that user has short jobs queued.",
        "Set NEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true and ALLOW_PSLOT_PREEMPTION = false, or "
        "cut MAXJOBRETIREMENTTIME below those jobs' run time. CLAIM_WORKLIFE = 0 is not enough.",
    ),
    PreemptionVerdict.RETIREMENT: (
        "It cannot preempt until the running job's retirement time is over.",
        "Wait, or lower MAXJOBRETIREMENTTIME. If that job ends sooner, its user may reuse the "
        "claim, and the time begins anew.",
    ),
    PreemptionVerdict.FAIR_SHARE: (
        "Cannot know whether it will preempt: every other gate is open, but its submitter or group "
        "may have used up its share.",
        "Compare usage and share with condor_userprio -allusers -quotas.",
    ),
    PreemptionVerdict.PENDING: (
        "A job of its submitter has the next claim, and waits for the running job to retire.",
        "Nothing to do.",
    ),
    PreemptionVerdict.BY_PRIORITY: (
        "It will preempt a running job by user priority.",
        "Nothing to do.",
    ),
    PreemptionVerdict.BY_RANK: (
        "It will preempt a running job, because the machine's RANK prefers it.",
        "Nothing to do.",
    ),
}
