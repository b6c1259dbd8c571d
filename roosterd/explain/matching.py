"""Words for a job that no free machine takes: the failing clauses, and preemption's gates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from roosterd.core.analysis.match_analysis import Fitting, Nearest, Shortage
from roosterd.core.analysis.preemption import CheckOutcome, Preemption, PreemptionVerdict, in_words
from roosterd.core.enums import Reason
from roosterd.explain.answer import Answer, JobReason
from roosterd.explain.phrases import counted, duration, hosts

_UNITS = {"memory": "MB of memory", "disk": "KB of disk", "cpus": "cores", "gpus": "GPUs"}
_GATES = {CheckOutcome.PASSED: "open", CheckOutcome.FAILED: "SHUT", CheckOutcome.UNKNOWN: "unknown"}
# With these, the replay has found no busy machine to say anything about.
_NO_GATES = (
    PreemptionVerdict.NOTHING_BUSY,
    PreemptionVerdict.NO_MATCH,
    PreemptionVerdict.UNREADABLE,
    PreemptionVerdict.PARALLEL,
)


def no_fit(fitting: Fitting, preemption: Preemption | None) -> Answer:
    if (near := fitting.nearest) is None:
        return Answer(
            Reason.NO_FIT,
            "No machine fits it: roosterd knows of no machine, up or asleep.",
            remedy="Check `condor_status`, and that the collector keeps offline ads: "
            "`roosterd doctor`.",
            facts={"nearest": None},
        )
    why, remedy = _cause(near, fitting.tried)
    evidence = [f"The nearest of {counted(fitting.tried, 'machine')} is {near.machine}:"]
    for each in near.clauses:
        whose = "the job's Requirements" if each.side == "job" else "the machine's START"
        evidence.append(f"  {whose}: {each.clause} (fails on {counted(each.machines, 'machine')})")
        evidence += _values(each.values, "    ")
    evidence += [
        f"  it has {s.has} {_unit(s)}; the job asks for {s.asked:.0f}" for s in near.shortages
    ]
    facts = {"nearest": asdict(near)}
    answer = Answer(Reason.NO_FIT, f"No machine fits it: {why}.", evidence, remedy, facts)
    if preemption is None or preemption.verdict in _NO_GATES:
        return answer
    gated = _by_preemption("No empty machine would take it.", preemption)
    return replace(gated, facts={**gated.facts, **facts})


def _cause(near: Nearest, tried: int) -> tuple[str, str]:
    for short in sorted(near.shortages, key=lambda short: short.asked <= short.largest):
        which, has = "the largest", short.largest
        if short.asked <= short.largest:
            which, has = f"the nearest, {near.machine},", short.has
        remedy = f"Lower request_{short.resource} to {has} or less, or add a larger machine."
        if not has:
            remedy = f"Drop request_{short.resource}, or add a machine that has some."
        return f"it asks for {short.asked:.0f} {_unit(short)}; {which} has {has}", remedy
    clause = max(near.clauses, key=lambda each: each.machines)
    where = "every machine" if clause.machines == tried else f"the nearest, {near.machine}"
    if clause.side == "job":
        remedy = "Change that clause, with condor_qedit or in the submit file."
        return f"its requirement {clause.clause} fails on {where}", remedy
    remedy = "Give the job what that clause asks for, or change START on the machine."
    return f"START refuses it with {clause.clause} on {where}", remedy


def _unit(shortage: Shortage) -> str:
    return _UNITS.get(shortage.resource, shortage.resource)


def _values(values: Mapping[str, str], indent: str) -> Iterator[str]:
    return (f"{indent}{name} = {value}" for name, value in values.items())


def busy(names: Sequence[str], preemption: Preemption | None) -> Answer:
    lead = "Every machine that fits it is full or spoken for."
    fit = [f"Machines that fit: {hosts(names)}."]
    if preemption and preemption.verdict not in _NO_GATES:
        gated = _by_preemption(lead, preemption)
        facts = {"machines": list(names), **gated.facts}
        return replace(gated, evidence=[*fit, *gated.evidence], facts=facts)
    if preemption and not preemption.verdict.known:
        fit += filter(None, (in_words(preemption.verdict).verdict, preemption.error))
    facts = {"machines": list(names), "preemption": preemption and asdict(preemption)}
    return Answer(Reason.BUSY, lead, fit, "Wait for a job to end, or add machines.", facts)


def _by_preemption(lead: str, preemption: Preemption) -> Answer:
    verdict, remedy = in_words(preemption.verdict)
    evidence = [f"Preemption gets furthest on {preemption.slot}:"]
    for gate in preemption.gates:
        evidence.append(f"  {gate.gate}: {_GATES[gate.outcome]}")
        evidence += _values(gate.values, "    ")
    if preemption.after:
        evidence.append(f"The running job has {duration(preemption.after)} of retirement left.")
    if sum(preemption.machines.values()) > 1:
        counts = ", ".join(f"{count} {code}" for code, count in preemption.machines.items())
        evidence.append(f"Busy machines by verdict: {counts}.")
    facts = {"preemption": asdict(preemption)}
    return Answer(JobReason.PREEMPTION, f"{lead} {verdict}", evidence, remedy, facts)
