"""The negotiator's view of one busy slot. These gates are the same for every kind of slot."""

import re
from functools import cache, cached_property, partial
from typing import NamedTuple

from roosterd.core.analysis.preemption.accounts import PreemptionConfig, claimant_of, submitter_of
from roosterd.core.analysis.preemption.evaluation import Attributes, Question
from roosterd.core.analysis.preemption.verdicts import PreemptionVerdict
from roosterd.core.classads.ad import Ad, as_number, is_true
from roosterd.core.classads.clauses import clauses

# Run times are whole seconds, and starting a job takes a moment of the claim's time.
CLOCK_SLACK = 2
# The negotiator's own maps, dice and view of other slots.
_ONLY_THERE = re.compile(r"\b(?:(?:usermap|random)(?=\s*\()|slot\d+_remote(?:user|group)\w+)")


class Claim(NamedTuple):
    """A running job, and how the idle job fares against it."""

    slot: Ad
    user: str
    rank: float | None
    current_rank: float
    allowed: bool | None  # by PREEMPTION_REQUIREMENTS
    retirement: int
    through_parent: bool

    @property
    def outranked(self) -> bool:
        return self.rank is not None and self.rank > self.current_rank


class PreemptionAnalyzer:
    def __init__(self, job: Ad, rules: PreemptionConfig) -> None:
        self.rules = rules
        self.submitter = submitter_of(job)
        self.job = job.replace(rules.attributes("submitter", self.submitter))
        self.question = cache(lambda text, of_job: Question(text, self.job, of_job))
        self._remote = cache(lambda user: rules.attributes("remote", user))
        self._at_ceiling = rules.is_at_ceiling(self.submitter)
        self._within_share = cache(partial(rules.is_surely_within_share, self.submitter))
        self._rank = Question("MY.Rank", self.job)
        self._slot_accepts = Question("MY.Requirements", self.job)
        self._job_accepts = Question("MY.Requirements", self.job, of_job=True)
        self.policy = Question(rules.requirements or "undefined", self.job)
        in_slot, in_job = self.policy.reads({})
        self.hidden = (rules.hidden(self.submitter) & (in_slot | in_job)).union(
            _ONLY_THERE.findall(rules.requirements.lower())
        )

    def as_negotiated(self, slot: Ad) -> Ad:
        user = claimant_of(slot)
        attrs = {**slot.attrs, **(self._remote(user) if user else {})}
        if "preemptingrank" in attrs:
            attrs["currentrank"] = attrs["preemptingrank"]
        if "negotiatorrequirements" in attrs:
            attrs["requirements"] = attrs["negotiatorrequirements"]
        return Ad(attrs)

    def matches(self, slot: Attributes) -> bool:
        return is_true(self._job_accepts.ask(slot)) and self.slot_accepts(slot)

    def slot_accepts(self, slot: Attributes) -> bool:
        return is_true(self._slot_accepts.ask(slot))

    def failing_clauses(self, slot: Attributes) -> list[Question]:
        sides = ((self._job_clauses, True), (clauses(Ad(slot)), False))
        questions = [self.question(text, of_job) for texts, of_job in sides for text in texts]
        return [question for question in questions if not is_true(question.ask(slot))]

    @cached_property
    def _job_clauses(self) -> list[str]:
        return clauses(self.job)

    def claim(self, slot: Ad, parent: Ad | None = None) -> Claim:
        rank = as_number(self._rank.ask((parent or slot).attrs))
        if not self.rules.requirements:
            allowed: bool | None = parent is None
        else:
            allowed = None if self.hidden else self.policy.ask(slot.attrs) is True
        return Claim(
            slot,
            claimant_of(slot),
            (rank or 0.0) if parent else rank,
            slot.number("currentrank"),
            allowed,
            int(slot.number("retirementtimeremaining")),
            through_parent=parent is not None,
        )

    def waits_for_retirement(self, claim: Claim) -> bool:
        return claim.retirement > 0 and (claim.through_parent or not self.rules.early)

    def verdict(self, claim: Claim) -> PreemptionVerdict:
        """Gates that stay shut come first, so that nobody is told to wait for nothing."""
        if not self.rules.consider:
            return PreemptionVerdict.DISABLED
        if claim.through_parent and claim.slot.string("state") == "Preempting":
            return PreemptionVerdict.VACATING
        if not claim.outranked and (stop := self._stop_without_rank(claim)):
            return stop
        if self._at_ceiling:
            return PreemptionVerdict.CEILING
        if self.waits_for_retirement(claim):
            starves = claim.outranked and self._is_reused(claim)
            return PreemptionVerdict.CLAIM_REUSE if starves else PreemptionVerdict.RETIREMENT
        if not self._within_share(claim.outranked):
            return PreemptionVerdict.FAIR_SHARE
        return PreemptionVerdict.BY_RANK if claim.outranked else PreemptionVerdict.BY_PRIORITY

    def _stop_without_rank(self, claim: Claim) -> PreemptionVerdict | None:
        if claim.rank is None or claim.rank < claim.current_rank:
            return PreemptionVerdict.RANKED_LOWER
        if claim.user == self.submitter:
            return (
                PreemptionVerdict.PENDING
                if "preemptinguser" in claim.slot.attrs
                else PreemptionVerdict.SAME_USER
            )
        if claim.allowed is None:
            return PreemptionVerdict.HIDDEN_VALUES
        return None if claim.allowed else PreemptionVerdict.PREEMPTION_REQUIREMENTS

    def _is_reused(self, claim: Claim) -> bool:
        """Whether the claimant has more jobs, and the last ones ended within their retirement."""
        if not self.rules.idle_jobs.get(claim.user) or claim.user == self.submitter:
            return False
        ran = claim.slot.number("totaljobruntime")
        earlier_jobs = claim.slot.number("totalclaimruntime") - ran
        idle_since = self.job.number("enteredcurrentstatus", float("inf"))
        passed_over = claim.slot.number("jobstart") > idle_since + CLOCK_SLACK
        return passed_over or CLOCK_SLACK < earlier_jobs < ran + claim.retirement
