"""Lists the negotiator's checks on one slot, with the values that make each pass or fail."""

from collections.abc import Iterator, Mapping

from roosterd.core.analysis.preemption.analyzer import Claim, PreemptionAnalyzer
from roosterd.core.analysis.preemption.verdicts import CheckName, CheckOutcome, CheckResult
from roosterd.core.classads.ad import Attributes

FALSE_CLAUSE = "false clause"


def checks(analyzer: PreemptionAnalyzer, claim: Claim, slot: Attributes) -> Iterator[CheckResult]:
    """Yields the checks that the negotiator makes. Both Requirements are tested on `slot`."""
    config = analyzer.config
    values: dict[str, object] = {"NEGOTIATOR_CONSIDER_PREEMPTION": config.consider}
    yield _check(CheckName.CONSIDERED, config.consider, values)
    values = {"RANK": slot.get("rank"), "this job": claim.rank, "running job": claim.current_rank}
    yield _check(CheckName.RANK, not claim.is_preferred, values)
    already_won = claim.user == analyzer.submitter and "preemptinguser" in claim.slot.attrs
    if not (claim.outranked or already_won):
        values = {"submitter": analyzer.submitter, "claimant": claim.user}
        yield _check(CheckName.OTHER_USER, claim.user != analyzer.submitter, values)
        yield _policy(analyzer, claim)
    yield _match(analyzer, slot)
    if claim.through_parent:
        values = {"ALLOW_PSLOT_PREEMPTION": config.pslot}
        yield _check(CheckName.PSLOT_PREEMPTION, config.pslot, values)
    yield _retirement(analyzer, claim)
    yield _share(analyzer, claim)


def _check(name: CheckName, passed: bool | None, values: Mapping[str, object]) -> CheckResult:
    texts = {key: _text(value) for key, value in values.items()}
    return CheckResult(name, CheckOutcome.of(passed), texts)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "undefined" if value is None else str(value)


def _policy(analyzer: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    values = {"PREEMPTION_REQUIREMENTS": analyzer.config.requirements}
    if claim.allowed is False:
        false = analyzer.false_clauses(claim.slot)
        values |= {f"{FALSE_CLAUSE} {n}": clause.text for n, clause in enumerate(false, 1)}
    values |= analyzer.policy.inputs(analyzer.job, claim.slot.attrs)
    values |= dict.fromkeys(sorted(analyzer.hidden), "unknown")
    return _check(CheckName.PREEMPTION_REQUIREMENTS, claim.allowed, values)


def _match(analyzer: PreemptionAnalyzer, slot: Attributes) -> CheckResult:
    values: dict[str, str] = {}
    for number, clause in enumerate(analyzer.failing_clauses(slot), 1):
        values |= {f"failing clause {number}": clause.text, **clause.inputs(analyzer.job, slot)}
    return _check(CheckName.MATCH, analyzer.matches(slot), values)


def _retirement(analyzer: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    values = {
        "seconds left": claim.retirement,
        "seconds that the job has run": claim.slot.number("totaljobruntime"),
        "seconds that the claim has run": claim.slot.number("totalclaimruntime"),
        "idle jobs of the claimant": analyzer.config.idle_jobs.get(claim.user, 0),
        "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION": analyzer.config.early,
    }
    return _check(CheckName.RETIREMENT, not analyzer.waits_for_retirement(claim), values)


def _share(analyzer: PreemptionAnalyzer, claim: Claim) -> CheckResult:
    config = analyzer.config
    account = analyzer.account
    values: dict[str, object] = {"in use": account.usage, "share": account.share}
    if config.groups:
        values["group"] = config.group(analyzer.submitter)
        values["left of its quota"] = config.room_in_group(analyzer.submitter)
    if account.is_at_ceiling:
        return _check(CheckName.SHARE, False, {**values, "ceiling": account.ceiling})
    passed = True if analyzer.is_surely_within_share(claim) else None  # There is no sure no.
    return _check(CheckName.SHARE, passed, values)
