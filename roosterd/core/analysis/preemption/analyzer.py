"""Gives the verdict on one running job, by the checks that are the same for every sort of slot."""

import re
from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

from roosterd.core.analysis.preemption.accounts import PreemptionConfig, claimant_of, submitter_of
from roosterd.core.analysis.preemption.verdicts import PreemptionVerdict
from roosterd.core.classads.ad import Ad, Attributes, all_expressions, as_number, is_true
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.classads.clauses import clauses, split

# Run times are whole seconds, and starting a job takes a moment of the claim's time.
CLOCK_SLACK = 2
# Only the negotiator has its user maps, its random numbers and its view of the other slots.
_NEGOTIATOR_ONLY = re.compile(r"\b(?:(?:usermap|random)(?=\s*\()|slot\d+_remote(?:user|group)\w+)")


class Claim(NamedTuple):
    """A running job, and how the idle job compares with it."""

    slot: Ad
    user: str
    rank: float | None  # This is the machine's RANK of the idle job.
    current_rank: float
    allowed: bool | None  # PREEMPTION_REQUIREMENTS gives this answer, which is None if unknown.
    retirement: int
    through_parent: bool  # The job would be matched with the partitionable slot.

    @property
    def outranked(self) -> bool:
        """Says whether the machine's RANK prefers the idle job."""
        return self.rank is not None and self.rank > self.current_rank

    @property
    def is_preferred(self) -> bool:
        """Says whether the machine's RANK prefers the running job, or has no value."""
        return self.rank is None or self.rank < self.current_rank


class PreemptionAnalyzer:
    """Holds one idle job and the busy slots, with the attributes that the negotiator adds."""

    def __init__(self, job: Ad, slots: Iterable[Ad], config: PreemptionConfig) -> None:
        self.config = config
        self.submitter = submitter_of(job)
        self.account = config.account(self.submitter)
        self.job = job.replace(config.attributes("submitter", self.submitter))
        self._claimant_attributes = cache(partial(config.attributes, "remote"))
        self.slots = [self._as_negotiated(slot) for slot in slots]
        self._expr = ExprCache(all_expressions(self.slots)).for_job(self.job)
        requirements = config.requirements or "undefined"
        self.policy = self._expr(Side.SLOT, requirements)  # This is PREEMPTION_REQUIREMENTS.
        self.hidden = self._hidden_in(self.policy)
        parts = (self._expr(Side.SLOT, text) for text in split(requirements))
        self.policy_clauses = [clause for clause in parts if not self._hidden_in(clause)]

    def _hidden_in(self, expr: CachedExpr) -> set[str]:
        """Returns what the expression reads, and only the negotiator knows."""
        read = expr.dependencies({})
        hidden = (read.of_slot | read.of_job) & self.config.hidden(self.submitter)
        return hidden.union(_NEGOTIATOR_ONLY.findall(expr.text.lower()))

    def false_clauses(self, slot: Ad) -> list[CachedExpr]:
        """Returns the clauses of PREEMPTION_REQUIREMENTS that are known not to be true.

        One such clause decides, whatever the others hide.
        """
        return [clause for clause in self.policy_clauses if not is_true(clause.value(slot.attrs))]

    def _as_negotiated(self, slot: Ad) -> Ad:
        """Returns the slot's ad with the changes that the negotiator makes before it matches."""
        attrs = dict(slot.attrs)
        if user := claimant_of(slot):
            attrs |= self._claimant_attributes(user)
        if "preemptingrank" in attrs:
            attrs["currentrank"] = attrs["preemptingrank"]
        if "negotiatorrequirements" in attrs:
            attrs["requirements"] = attrs["negotiatorrequirements"]
        return Ad(attrs)

    def matches(self, slot: Attributes) -> bool:
        return self.accepts(Side.JOB, slot) and self.accepts(Side.SLOT, slot)

    def accepts(self, side: Side, slot: Attributes) -> bool:
        """Says whether the Requirements of one side hold between the job and this slot."""
        return is_true(self._expr(side, "MY.Requirements").value(slot))

    def failing_clauses(self, slot: Attributes) -> list[CachedExpr]:
        """Returns the clauses of either side's Requirements that are not true."""
        exprs = [self._expr(Side.JOB, text) for text in clauses(self.job)]
        exprs += [self._expr(Side.SLOT, text) for text in clauses(Ad(slot))]
        return [expr for expr in exprs if not is_true(expr.value(slot))]

    def claim(self, slot: Ad, parent: Ad | None = None) -> Claim:
        """Compares the job with a slot's, as it stands or through its partitionable `parent`."""
        rank = as_number(self._expr(Side.SLOT, "MY.Rank").value((parent or slot).attrs))
        if parent:
            rank = rank or 0.0
        if not self.config.requirements:
            allowed: bool | None = parent is None
        elif self.hidden:
            allowed = False if self.false_clauses(slot) else None
        else:
            allowed = self.policy.value(slot.attrs) is True
        return Claim(
            slot=slot,
            user=claimant_of(slot),
            rank=rank,
            current_rank=slot.number("currentrank"),
            allowed=allowed,
            retirement=int(slot.number("retirementtimeremaining")),
            through_parent=parent is not None,
        )

    def waits_for_retirement(self, claim: Claim) -> bool:
        """Says whether the negotiator leaves the slot alone until its job's retirement ends."""
        return claim.retirement > 0 and (claim.through_parent or not self.config.early)

    def is_surely_within_share(self, claim: Claim) -> bool:
        """Says whether the submitter's share and group have room for the slot.

        A submitter past its share may still get what others leave, so there is no sure no.
        """
        usage = self.account.usage
        share = self.account.share
        weight = claim.slot.number("slotweight", claim.slot.number("cpus", 1))
        has_room = self.config.room_in_group(self.submitter) >= weight
        return has_room and (claim.outranked or usage <= 0 or usage < share)

    def verdict(self, claim: Claim) -> PreemptionVerdict:
        """Returns the first check that stops the job, or else the way in which it preempts.

        Checks that will go on failing come first, so that nobody is told to wait for nothing.
        """
        if not self.config.consider:
            return PreemptionVerdict.DISABLED
        if claim.through_parent and claim.slot.string("state") == "Preempting":
            return PreemptionVerdict.VACATING
        if not claim.outranked and (verdict := self._failure_without_rank(claim)):
            return verdict
        if self.account.is_at_ceiling:
            return PreemptionVerdict.CEILING
        if self.waits_for_retirement(claim):
            starves = claim.outranked and self._is_reused(claim)
            return PreemptionVerdict.CLAIM_REUSE if starves else PreemptionVerdict.RETIREMENT
        if not self.is_surely_within_share(claim):
            return PreemptionVerdict.FAIR_SHARE
        return PreemptionVerdict.BY_RANK if claim.outranked else PreemptionVerdict.BY_PRIORITY

    def _failure_without_rank(self, claim: Claim) -> PreemptionVerdict | None:
        """Returns why a job that RANK does not prefer cannot preempt by priority, if it cannot."""
        if claim.is_preferred:
            return PreemptionVerdict.RANKED_LOWER
        if claim.user == self.submitter:
            pending = "preemptinguser" in claim.slot.attrs
            return PreemptionVerdict.PENDING if pending else PreemptionVerdict.SAME_USER
        if claim.allowed is None:
            return PreemptionVerdict.HIDDEN_VALUES
        return None if claim.allowed else PreemptionVerdict.PREEMPTION_REQUIREMENTS

    def _is_reused(self, claim: Claim) -> bool:
        """Says whether the claimant has more jobs, and its last ones ended within retirement."""
        if not self.config.idle_jobs.get(claim.user) or claim.user == self.submitter:
            return False
        ran = claim.slot.number("totaljobruntime")
        earlier_jobs = claim.slot.number("totalclaimruntime") - ran
        idle_since = self.job.number("enteredcurrentstatus", float("inf"))
        passed_over = claim.slot.number("jobstart") > idle_since + CLOCK_SLACK
        return passed_over or CLOCK_SLACK < earlier_jobs < ran + claim.retirement
