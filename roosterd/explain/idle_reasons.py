"""Puts the planner's verdict on a job class into words, with evidence and a remedy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from roosterd.core.analysis.match_analysis import Fitting
from roosterd.core.analysis.preemption import Preemption
from roosterd.core.enums import Limit, Reason
from roosterd.core.planner.plan import ClassResult
from roosterd.explain import matching, messages, remedies
from roosterd.explain.answer import Answer, JobReason, Json
from roosterd.explain.phrases import counted, duration, hosts, moment

_MOST_SHOWN = 5
_IN_USE = (Reason.ROOM, Reason.WAKING, Reason.QUEUED, Reason.BUSY)


@dataclass(frozen=True)
class Case:
    """All that is known about the class of one idle job."""

    now: float
    verdict: ClassResult
    fitting: Fitting
    offers: Mapping[str, Reason]  # by machine
    machines: Mapping[str, Json]  # as `status` shows them
    served: Sequence[str] = ()  # machines up or waking that the plan gives to the class
    to_wake: Mapping[str, Limit | None] | None = None  # sleepers, and what each waits for
    running: bool = True  # the daemon
    paused: Json | None = None
    futile_until: float = 0.0
    unhibernate: str = ""
    width: int = 1
    preemption: Preemption | None = None

    def offering(self, names: Sequence[str], *reasons: Reason) -> list[str]:
        return [name for name in names if self.offers.get(name) in reasons]


def explain(case: Case) -> Answer:
    fates = [
        (count, reason, _TELLERS.get(reason, _obstacle)(case, reason))
        for reason in Reason
        if (count := case.verdict.jobs.get(reason))
    ]
    if len(fates) == 1:
        return fates[0][2]
    total = sum(count for count, _, _ in fates)
    parts = ", ".join(f"{count} {messages.REASONS[reason]}" for count, reason, _ in fates)
    return Answer(
        JobReason.MIXED,
        f"It is one of {total} like jobs with different fates: {parts}.",
        ["Which job gets which is up to the schedd: by job priority, then the oldest first."],
        remedy="",
        facts={"fates": [{"jobs": count, **answer.as_json()} for count, _, answer in fates]},
    )


def _room(case: Case, reason: Reason) -> Answer:
    names = case.offering(case.served, reason) or case.offering(case.fitting.machines, reason)
    return Answer(
        reason,
        f"There is room for it on {hosts(names)}, so it needs no wake.",
        ["The negotiator should start it in its next cycle."],
        "If it does not, check that the negotiator runs, and ask `condor_q -better-analyze`.",
        {"machines": names},
    )


def _waking(case: Case, reason: Reason) -> Answer:
    names = case.offering(case.served, reason) or case.offering(case.fitting.machines, reason)
    wakes = {name: wake for name in names if (wake := case.machines.get(name, {}).get("wake"))}
    due_at = min((wake["due_at"] for wake in wakes.values() if wake["due_at"]), default=None)
    when = ""
    if due_at:
        when = f", due in {duration(due_at - case.now)}" if due_at > case.now else ", due by now"
    verdict = f"{hosts(names)} {'are' if len(names) > 1 else 'is'} waking for it{when}."
    evidence = _some([f"{name}: {_progress(wake, case.now)}" for name, wake in wakes.items()])
    if wakes and not any(case.machines[name]["boot_time"] for name in wakes):
        evidence.append("The time is a guess: roosterd has yet to see this boot.")
    answer = Answer(reason, verdict, evidence, facts={"machines": names, "due_at": due_at})
    return answer if case.running else replace(answer, remedy=remedies.START_DAEMON)


def _progress(wake: Json, now: float) -> str:
    if not wake["started_at"]:
        return f"queued; {messages.LIMITS[wake['waits_for'] or Limit.NEXT_PLAN]}"
    trouble = f", {messages.DIAGNOSES[wake['diagnosis']]}" if wake["diagnosis"] else ""
    return (
        f"started {duration(now - wake['started_at'])} ago by {wake['method']}{trouble}; "
        f"times out in {duration(wake['deadline'] - now)}"
    )


def _queued(case: Case, reason: Reason) -> Answer:
    waits = case.to_wake or {}
    names = sorted(waits)
    needs = f"It needs {hosts(names)} woken"
    if case.paused:
        who = f"Paused by {case.paused['by']} at {moment(case.paused['since'])}."
        verdict, remedy = f"{needs}, but roosterd is paused.", remedies.LIMITS[Limit.PAUSED]
        return Answer(JobReason.PAUSED, verdict, [who], remedy, {"machines": names})
    if not case.running:
        verdict = f"{needs}, but roosterd is not running."
        return Answer(
            JobReason.NOT_RUNNING, verdict, (), remedies.START_DAEMON, {"machines": names}
        )
    behind = defaultdict(list)
    for name, waits_for in waits.items():
        behind[waits_for or Limit.NEXT_PLAN].append(name)
    limit = next((each for each in behind if each != Limit.NEXT_PLAN), Limit.NEXT_PLAN)
    why = "which is about to start" if limit == Limit.NEXT_PLAN else f"but {messages.LIMITS[limit]}"
    evidence = [f"{hosts(some)}: {messages.LIMITS[each]}" for each, some in behind.items()]
    facts = {"machines": names, "limit": limit}
    return Answer(
        reason,
        f"{needs}, {why}.",
        evidence if len(evidence) > 1 else (),
        remedies.LIMITS[limit],
        facts,
    )


def _draining(case: Case, reason: Reason) -> Answer:
    seconds = case.verdict.run_time
    return Answer(
        reason,
        "Running machines will get to it sooner than a sleeper could boot, so none is woken.",
        [f"Jobs like it run for about {duration(seconds)}."] if seconds else (),
        "Nothing to do. To wake more eagerly, lower negotiation.patience.",
        {"run_time": seconds},
    )


def _capped(case: Case, reason: Reason) -> Answer:
    name, size = case.verdict.cap or ("", 0.0)
    what, remedy = {
        Reason.CONCURRENCY_LIMIT: (
            f"the concurrency limit {name}",
            f"raise {name.upper()}_LIMIT on the negotiator",
        ),
        Reason.GROUP_QUOTA: (
            f"the quota of group {name}",
            f"raise the quota, or set GROUP_ACCEPT_SURPLUS_{name}, on the negotiator",
        ),
        Reason.CEILING: (f"the ceiling of {name}", "raise it with `condor_userprio -setceiling`"),
    }[reason]
    return Answer(
        reason,
        f"It waits behind {what}, which is {size:g}; waking a machine would not help.",
        ["Jobs that run, or that already have a machine, use all of it."],
        f"Wait for one of those to end, or {remedy}.",
        {"cap": {"name": name, "size": size}},
    )


def _futile(case: Case, reason: Reason) -> Answer:
    until = case.futile_until
    return Answer(
        reason,
        "Its wakes were futile: machines came up for jobs like it, and ran none.",
        [f"roosterd tries one machine again in {duration(until - case.now)}."] if until else (),
        "`roosterd timeline` for the job names those machines, and `roosterd why` for one of them "
        "gives the cause. `roosterd wake` overrides the pause.",
        {"futile_until": until or None},
    )


def _too_wide(case: Case, reason: Reason) -> Answer:
    return Answer(
        reason,
        f"It is a parallel job that needs {case.width} slots at once, and fewer can be had.",
        list(_by_offer(case)),
        "Lower machine_count, or give more machines its DedicatedScheduler.",
        {"slots_needed": case.width, "machines": list(case.fitting.machines)},
    )


def _not_examined(_: Case | None, reason: Reason) -> Answer:
    return Answer(
        reason,
        "roosterd has not examined it: it has only just become idle, or the queue is too varied.",
        remedy="Ask again. If the answer stays, raise negotiation.budget.",
    )


def unexamined() -> Answer:
    return _not_examined(None, Reason.NOT_EXAMINED)


def _unmatched(case: Case, reason: Reason) -> Answer:
    names = case.offering(case.fitting.machines, *_IN_USE)
    if reason is Reason.NO_FIT and not names:
        return matching.no_fit(case.fitting, case.preemption)
    return matching.busy(names, case.preemption)


def _obstacle(case: Case, reason: Reason) -> Answer:
    names = case.offering(case.fitting.machines, reason)
    state, remedy = remedies.OBSTACLES[reason]
    only = len(names) == len(case.fitting.machines)
    lead = "The machines that fit it" if only else "The machines that could take it now"
    evidence = _some(
        [f"{n}: {why}" for n in names if (why := _trouble(case.machines.get(n), case.now))]
    )
    if reason is Reason.EXCLUDED:
        evidence.append(f"ROOSTER_UNHIBERNATE is {case.unhibernate}")
    return Answer(
        reason,
        f"{lead} {state}{f': {hosts(names)}' if names else ''}.",
        evidence if only else [*evidence, *_by_offer(case)],
        remedy.format(host=names[0] if names else "HOST"),
        {"machines": names},
    )


def _trouble(machine: Json | None, now: float) -> str:
    if not machine:
        return ""
    if hold := machine["hold"]:
        return f"held by {hold['by'] or 'an earlier order'}: {hold['reason']}"
    parts = [messages.DIAGNOSES[machine["diagnosis"]]] if machine["diagnosis"] else []
    if machine["failures"]:
        parts.append(counted(machine["failures"], "failed wake"))
    if machine["retry_at"]:
        parts.append(f"next try in {duration(machine['retry_at'] - now)}")
    if machine["state"] == "missing":
        parts.append(f"missing since {moment(machine['since'])}")
    return "; ".join(parts)


def _by_offer(case: Case) -> Iterator[str]:
    if names := case.offering(case.fitting.machines, *_IN_USE):
        yield f"Machines that fit, and are full or spoken for: {hosts(names)}."
    for reason, (state, _) in remedies.OBSTACLES.items():
        if names := case.offering(case.fitting.machines, reason):
            yield f"Machines that fit, and {state}: {hosts(names)}."


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_SHOWN
    return [*lines[:_MOST_SHOWN], f"... and {more} more"] if more > 0 else lines


_TELLERS: dict[Reason, Callable[[Case, Reason], Answer]] = {
    Reason.ROOM: _room,
    Reason.WAKING: _waking,
    Reason.QUEUED: _queued,
    Reason.DRAINING: _draining,
    Reason.CONCURRENCY_LIMIT: _capped,
    Reason.GROUP_QUOTA: _capped,
    Reason.CEILING: _capped,
    Reason.FUTILE: _futile,
    Reason.TOO_WIDE: _too_wide,
    Reason.BUSY: _unmatched,
    Reason.NO_FIT: _unmatched,
    Reason.NOT_EXAMINED: _not_examined,
}
