"""Explains a job that no free machine takes: the failing clauses, and preemption's checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from roosterd.core.analysis.match_analysis import MatchAnalysis, NearestMachine, Shortage
from roosterd.core.analysis.preemption import CheckOutcome, Preemption, PreemptionVerdict
from roosterd.core.analysis.preemption.checks import FALSE_CLAUSE
from roosterd.core.durations import duration
from roosterd.core.enums.jobs import Reason
from roosterd.explain.answer import Answer, worded
from roosterd.explain.answer_fields import Facts
from roosterd.explain.formatting import counted, hosts
from roosterd.explain.messages.jobs import REASON, JobReason
from roosterd.explain.messages.message import ASK
from roosterd.explain.messages.preemption import PREEMPTION_VERDICT

_UNITS = {"memory": "MB of memory", "disk": "KB of disk", "cpus": "cores", "gpus": "GPUs"}
_WORDS = {CheckOutcome.PASSED: "open", CheckOutcome.FAILED: "SHUT", CheckOutcome.UNKNOWN: "unknown"}
# With these verdicts, the analysis has found no busy machine to say anything about.
_NO_CANDIDATE = (
    PreemptionVerdict.NOTHING_BUSY,
    PreemptionVerdict.NO_MATCH,
    PreemptionVerdict.UNREADABLE,
    PreemptionVerdict.PARALLEL,
)


def no_fit(fitting: MatchAnalysis, preemption: Preemption | None, unseen: str = "") -> Answer:
    """Explains a job that no machine fits.

    With `unseen`, some machine could not be judged, so the job may not be at fault.
    """
    if (near := fitting.nearest) is None:
        why = "roosterd knows of no machine, up or asleep"
        check = (
            "Check `condor_status`, and that the collector keeps offline ads: `roosterd doctor`."
        )
        answer = worded(Reason.NO_FIT, (), {"nearest": None}, why=why, remedy=check)
        return replace(answer, for_users=ASK)
    why, for_users, or_else = _cause(near, fitting.tried)
    evidence = [f"The nearest of {counted(fitting.tried, 'machine')} is {near.machine}:"]
    for each in near.clauses:
        whose = "the job's Requirements" if each.side == "job" else "the machine's START"
        evidence.append(f"  {whose}: {each.clause} (fails on {counted(each.machines, 'machine')})")
        evidence += _values(each.values)
    for short in near.shortages:
        evidence.append(f"  it has {short.has} {_unit(short)}; the job asks for {short.asked:.0f}")
    facts: Facts = {"nearest": near}
    answer = worded(Reason.NO_FIT, evidence, facts, why=why, remedy=f"{for_users}{or_else}.")
    answer = replace(answer, for_users=f"{for_users}.")
    if unseen:
        answer = _in_doubt(answer, f"No machine that has an ad fits it: {why}. {unseen}")
    if preemption is None or preemption.verdict in _NO_CANDIDATE:
        return answer
    blocked = _by_preemption("No empty machine would take it.", preemption)
    return replace(blocked, facts=blocked.facts | facts)


def _in_doubt(answer: Answer, verdict: str) -> Answer:
    def if_none_fits(remedy: str) -> str:
        return f"If none does: {remedy[0].lower()}{remedy[1:]}"

    check = "Check whether a machine that is switched off would fit."
    ask = "Ask the administrator whether a machine that is switched off would fit."
    return replace(
        answer,
        verdict=verdict,
        remedy=f"{check} {if_none_fits(answer.remedy)}",
        for_users=f"{ask} {if_none_fits(answer.for_users)}",
    )


def _cause(near: NearestMachine, tried: int) -> tuple[str, str, str]:
    """Returns why the nearest machine does not fit, a user's remedy, and an administrator's."""
    if near.shortages:
        # A request that no machine at all could meet is the better cause.
        short = max(near.shortages, key=lambda short: short.asked > short.largest)
        if short.asked > short.largest:
            which = "the largest"
            has = short.largest
        else:
            which = f"the nearest, {near.machine},"
            has = short.has
        why = f"it asks for {short.asked:.0f} {_unit(short)}; {which} has {has}"
        if not has:
            return why, f"Drop request_{short.resource}", ", or add a machine that has some"
        return why, f"Lower request_{short.resource} to {has} or less", ", or add a larger machine"
    clause = max(near.clauses, key=lambda each: each.machines)
    where = "every machine" if clause.machines == tried else f"the nearest, {near.machine}"
    if clause.side == "job":
        remedy = "Change that clause, with condor_qedit or in the submit file"
        return f"its requirement {clause.clause} fails on {where}", remedy, ""
    why = f"START refuses it with {clause.clause} on {where}"
    return why, "Give the job what that clause asks for", ", or change START on the machine"


def _unit(shortage: Shortage) -> str:
    return _UNITS.get(shortage.resource, shortage.resource)


def _values(values: Mapping[str, str]) -> Iterator[str]:
    return (f"    {name} = {value}" for name, value in values.items())


def busy(names: Sequence[str], preemption: Preemption | None) -> Answer:
    """Explains a job whose machines are all full."""
    fit = [f"Machines that fit: {hosts(names)}."]
    if preemption and preemption.verdict not in _NO_CANDIDATE:
        blocked = _by_preemption(REASON[Reason.BUSY].text, preemption)
        facts = Facts(machines=list(names)) | blocked.facts
        return replace(blocked, evidence=[*fit, *blocked.evidence], facts=facts)
    if preemption and not preemption.verdict.known:
        fit += filter(None, (PREEMPTION_VERDICT[preemption.verdict].text, preemption.error))
    facts = {"machines": list(names), "preemption": preemption}
    return worded(Reason.BUSY, fit, facts)


def _by_preemption(lead: str, preemption: Preemption) -> Answer:
    row = PREEMPTION_VERDICT[preemption.verdict]
    evidence: list[str] = []
    details = [f"Preemption gets furthest on {preemption.slot}:"]
    for check in preemption.gates:
        details += [f"  {check.gate}: {_WORDS[check.outcome]}", *_values(check.values)]
        false = (text for name, text in check.values.items() if name.startswith(FALSE_CLAUSE))
        evidence += (f"On {preemption.slot}, this clause is not true: {text}" for text in false)
    if preemption.after:
        evidence.append(f"The running job has {duration(preemption.after)} of retirement left.")
    if sum(preemption.machines.values()) > 1:
        counts = ", ".join(f"{count} {code}" for code, count in preemption.machines.items())
        details.append(f"Busy machines by verdict: {counts}.")
    facts: Facts = {"preemption": preemption}
    answer = worded(
        JobReason.PREEMPTION, evidence, facts, lead=lead, verdict=row.text, remedy=row.remedy
    )
    return replace(
        answer, details=details, for_users=row.for_users or REASON[Reason.BUSY].for_users
    )
