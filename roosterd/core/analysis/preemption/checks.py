"""Each gate on one slot, with the values that open or shut it."""

from collections.abc import Iterator, Mapping

from roosterd.core.analysis.preemption.analyzer import Claim, PreemptionAnalyzer
from roosterd.core.analysis.preemption.evaluation import Attributes
from roosterd.core.analysis.preemption.verdicts import CheckName, CheckOutcome, CheckResult


def gate_results(
    judge: PreemptionAnalyzer, claim: Claim, offer: Attributes
) -> Iterator[CheckResult]:
    rules = judge.rules
    yield _gate(
        CheckName.CONSIDERED, rules.consider, {"NEGOTIATOR_CONSIDER_PREEMPTION": rules.consider}
    )
    yield _rank(claim, offer)
    already_won = claim.user == judge.submitter and "preemptinguser" in claim.slot.attrs
    if not (claim.outranked or already_won):
        users = {"submitter": judge.submitter, "claimant": claim.user}
        yield _gate(CheckName.OTHER_USER, claim.user != judge.submitter, users)
        yield _policy(judge, claim)
    yield _match(judge, offer)
    if claim.through_parent:
        yield _gate(
            CheckName.PSLOT_PREEMPTION, rules.pslot, {"ALLOW_PSLOT_PREEMPTION": rules.pslot}
        )
    yield _retirement(judge, claim)
    yield _share(judge, claim)


def _gate(name: CheckName, passed: bool | None, values: Mapping[str, object]) -> CheckResult:
    return CheckResult(name, CheckOutcome.of(passed), {key: _text(v) for key, v in values.items()})


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "undefined" if value is None else str(value)


def _rank(claim: Claim, offer: Attributes) -> CheckResult:
    values = {"RANK": offer.get("rank"), "this job": claim.rank, "running job": claim.current_rank}
    return _gate(
        CheckName.RANK, claim.rank is not None and claim.rank >= claim.current_rank, values
    )


def _policy(judge: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    values = {"PREEMPTION_REQUIREMENTS": judge.rules.requirements}
    values |= judge.policy.values(claim.slot.attrs) | dict.fromkeys(sorted(judge.hidden), "unknown")
    return _gate(CheckName.PREEMPTION_REQUIREMENTS, claim.allowed, values)


def _match(judge: PreemptionAnalyzer, offer: Attributes) -> CheckResult:
    values: dict[str, str] = {}
    for number, clause in enumerate(judge.failing_clauses(offer), 1):
        values |= {f"failing clause {number}": clause.text, **clause.values(offer)}
    return _gate(CheckName.MATCH, judge.matches(offer), values)


def _retirement(judge: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    values = {
        "seconds left": claim.retirement,
        "seconds that the job has run": claim.slot.number("totaljobruntime"),
        "seconds that the claim has run": claim.slot.number("totalclaimruntime"),
        "idle jobs of the claimant": judge.rules.idle_jobs.get(claim.user, 0),
        "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION": judge.rules.early,
    }
    return _gate(CheckName.RETIREMENT, not judge.waits_for_retirement(claim), values)


def _share(judge: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    rules, account = judge.rules, judge.rules.account(judge.submitter)
    values: dict[str, object] = {"in use": account.usage, "share": account.share}
    if rules.groups:
        values["group"] = rules.group(judge.submitter)
    if rules.is_at_ceiling(judge.submitter):
        return _gate(CheckName.SHARE, False, {**values, "ceiling": account.ceiling})
    sure = rules.is_surely_within_share(judge.submitter, claim.outranked)
    return _gate(CheckName.SHARE, sure or None, values)
