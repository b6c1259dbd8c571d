"""Each gate on one slot, with the values that open or shut it."""

from collections.abc import Iterator, Mapping

from roosterd.core.preemption.evaluation import Attributes
from roosterd.core.preemption.judge import Claim, Judge
from roosterd.core.preemption.verdicts import GateName, GateResult, Outcome


def gate_results(judge: Judge, claim: Claim, offer: Attributes) -> Iterator[GateResult]:
    rules = judge.rules
    yield _gate(
        GateName.CONSIDERED, rules.consider, {"NEGOTIATOR_CONSIDER_PREEMPTION": rules.consider}
    )
    yield _rank(claim, offer)
    already_won = claim.user == judge.submitter and "preemptinguser" in claim.slot.attrs
    if not (claim.outranked or already_won):
        users = {"submitter": judge.submitter, "claimant": claim.user}
        yield _gate(GateName.OTHER_USER, claim.user != judge.submitter, users)
        yield _policy(judge, claim)
    yield _match(judge, offer)
    if claim.through_parent:
        yield _gate(GateName.PSLOT_PREEMPTION, rules.pslot, {"ALLOW_PSLOT_PREEMPTION": rules.pslot})
    yield _retirement(judge, claim)
    yield _share(judge, claim)


def _gate(name: GateName, passed: bool | None, values: Mapping[str, object]) -> GateResult:
    return GateResult(name, Outcome.of(passed), {key: _text(v) for key, v in values.items()})


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "undefined" if value is None else str(value)


def _rank(claim: Claim, offer: Attributes) -> GateResult:
    values = {"RANK": offer.get("rank"), "this job": claim.rank, "running job": claim.current_rank}
    return _gate(GateName.RANK, claim.rank is not None and claim.rank >= claim.current_rank, values)


def _policy(judge: Judge, claim: Claim) -> GateResult:
    values = {"PREEMPTION_REQUIREMENTS": judge.rules.requirements}
    values |= judge.policy.values(claim.slot.attrs) | dict.fromkeys(sorted(judge.hidden), "unknown")
    return _gate(GateName.PREEMPTION_REQUIREMENTS, claim.allowed, values)


def _match(judge: Judge, offer: Attributes) -> GateResult:
    values: dict[str, str] = {}
    for number, clause in enumerate(judge.failing_clauses(offer), 1):
        values |= {f"failing clause {number}": clause.text, **clause.values(offer)}
    return _gate(GateName.MATCH, judge.matches(offer), values)


def _retirement(judge: Judge, claim: Claim) -> GateResult:
    values = {
        "seconds left": claim.retirement,
        "seconds that the job has run": claim.slot.number("totaljobruntime"),
        "seconds that the claim has run": claim.slot.number("totalclaimruntime"),
        "idle jobs of the claimant": judge.rules.idle_jobs.get(claim.user, 0),
        "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION": judge.rules.early,
    }
    return _gate(GateName.RETIREMENT, not judge.waits_for_retirement(claim), values)


def _share(judge: Judge, claim: Claim) -> GateResult:
    rules, account = judge.rules, judge.rules.account(judge.submitter)
    values: dict[str, object] = {"in use": account.usage, "share": account.share}
    if rules.groups:
        values["group"] = rules.group(judge.submitter)
    if rules.is_at_ceiling(judge.submitter):
        return _gate(GateName.SHARE, False, {**values, "ceiling": account.ceiling})
    sure = rules.is_surely_within_share(judge.submitter, claim.outranked)
    return _gate(GateName.SHARE, sure or None, values)
