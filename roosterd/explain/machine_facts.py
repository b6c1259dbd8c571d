"""Puts a machine into words. Every command that describes a machine takes its words from here.

`facts` lists what is worth saying about a machine, most urgent first. Each fact has its words for
`status`, for `why HOST` and for `why JOB` side by side, and may have none for some of them. The
functions after it describe a wake or a hold that a command is waiting for.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roosterd.control.replies.machines import HoldReport, MachineReport, WakeReport
from roosterd.core.durations import duration
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Condition, Doubt, Mark, State, Want, Why
from roosterd.core.enums.wakes import Limit
from roosterd.explain.formatting import counted, holder, jobs_by_user, moment
from roosterd.explain.intent_text import DOUBT, because, doubt_text, while_up
from roosterd.explain.messages.service import GATE_STAGE
from roosterd.explain.messages.wakes import CAUSE, DIAGNOSIS, LIMIT
from roosterd.explain.window_text import maintenance_line

# A machine in one of these conditions is up, and takes no job.
TAKES_NO_JOBS = (Condition.STARTING, Condition.UNHEALTHY, Condition.DRAINED, Condition.UNREACHABLE)
# With these rules of the intent, another fact says the same, or the rule goes without saying.
_SAID_OTHERWISE = (
    Why.POWER_COMMAND,
    Why.MAINTENANCE_COMMAND,
    Why.MAINTENANCE,
    Why.MAINTENANCE_FAILED,
    Why.KEPT_ON,
    Why.SURPLUS,
    Why.NOT_IDLE,
    Why.HELD,
    Why.DEVICE_IN_DOUBT,
    Why.NO_SLEEP_METHOD,
    Why.STARTING,
    Why.NOT_READY,
)


class Fact(NamedTuple):
    brief: str = ""  # A row of `status` has this phrase.
    lines: Sequence[str] = ()  # `why HOST` has these lines of evidence.
    event: EventKind | None = None  # `why HOST` adds the last event of this kind.
    obstacle: str = ""  # `why JOB` has this phrase, for a machine that fits and cannot be used.


def facts(machine: MachineReport, now: float) -> Iterator[Fact]:
    """Yields what is worth saying about the machine, most urgent first."""
    yield from _orders(machine)
    yield from _faults(machine)
    yield from _refusal(machine)
    if machine.state is State.UP:
        yield from _intent(machine)
    yield from _use(machine)
    if machine.wake:
        yield from _wake(machine.wake, now)
    yield from _failed_wakes(machine, now)
    yield from _visibility(machine)


def in_brief(machine: MachineReport, now: float) -> str:
    """Returns the machine's cell in the table of `status`."""
    return "; ".join(fact.brief for fact in facts(machine, now) if fact.brief)


def why_out_of_use(machine: MachineReport, now: float) -> str:
    """Says what keeps a job from a machine that fits it. A hold is reason enough."""
    if machine.hold:
        return _held_by(machine.hold)
    return "; ".join(fact.obstacle for fact in facts(machine, now) if fact.obstacle)


def _orders(machine: MachineReport) -> Iterator[Fact]:
    for hold in machine.holds:
        where = f", in {hold.file}" if hold.file else ""
        until = f", until {moment(hold.until)}" if hold.until else ""
        yield Fact(_held_by(hold), [f"Held by {holder(hold.by)}{where}{until}: {hold.reason}"])
    for record in machine.maintenance:
        line = maintenance_line(record)
        output = [f"  {printed}" for printed in record.output.splitlines()[1:]]
        yield Fact(line, [f"Under {line}", *output])
    if machine.kept_on_by:
        failure = None if machine.stays_awake else EventKind.NOT_KEPT_AWAKE
        yield Fact(kept_on(machine), event=failure)
    if machine.surplus and not machine.stopping:
        line = "Surplus: it takes no new job unless one needs it. This is no hold."
        yield Fact("surplus, so it takes no new job", [line], EventKind.SURPLUS)
    if machine.switching:
        yield Fact(f"`power {machine.switching}` is under way")
    if machine.retiring:
        yield Fact("being retired")


def _held_by(hold: HoldReport) -> str:
    return f"held by {holder(hold.by)}: {hold.reason}"


def _faults(machine: MachineReport) -> Iterator[Fact]:
    if doubt := machine.device_doubt:
        yield Fact(doubt, [f"In doubt: {doubt}."], EventKind.DEVICE_BARRED)
    if failure := machine.gate_failure:
        yield Fact(f"GATE FAILS: {GATE_STAGE[failure].text}", event=EventKind.GATE_FAILED)
    if machine.diagnosis:  # A row of `status` has this later, beside the failed wakes.
        yield Fact(obstacle=DIAGNOSIS[machine.diagnosis].text)


def _refusal(machine: MachineReport) -> Iterator[Fact]:
    refusal = machine.refusal or ""
    if machine.condition is Condition.UNREACHABLE:
        yield Fact(obstacle=DOUBT[Doubt.UNREACHABLE])
    if machine.condition in TAKES_NO_JOBS:  # The verdict of `why HOST` has this one.
        brief = f"{machine.condition}: {refusal}" if refusal else machine.condition
        yield Fact(brief, obstacle=refusal)
    elif refusal and machine.state is State.UP:
        yield Fact(lines=[f"For now, {refusal}."], obstacle=refusal)
    elif refusal:
        line = f"When it was last up, {refusal}. So it is woken after other machines."
        yield Fact("unhealthy when it went down", [line], obstacle=refusal)


def _intent(machine: MachineReport) -> Iterator[Fact]:
    intent = machine.intent
    if intent is None:
        return
    if intent.why is Why.CONFLICT:
        yield Fact(f"CONFLICT: {because(intent)}")
    elif machine.stopping and intent.want is Want.OFF:
        yield Fact("powering down")
    elif intent.why not in _SAID_OTHERWISE:
        yield Fact(while_up(intent))


def _use(machine: MachineReport) -> Iterator[Fact]:
    """Yields what runs on the machine, or may."""
    why = machine.intent.why if machine.intent else None
    # A row of `status` leaves out what the intent has said, and says no more about a conflict.
    has_room_in_a_row = machine.state is State.UP and why is not Why.CONFLICT
    if user := machine.in_use_by:
        brief = in_use(machine) if has_room_in_a_row and why is not Why.IN_USE else ""
        yield Fact(brief, [f"In use: {user}."], obstacle=user)
    if machine.doubt:
        doubt = doubt_text(machine.doubt)
        brief = f"not proven empty: {doubt}" if has_room_in_a_row else ""
        yield Fact(brief, [f"Not proven empty: {doubt}."])
    if machine.jobs_running:
        yield Fact(f"{counted(machine.jobs_running, 'job')} running")


def _wake(wake: WakeReport, now: float) -> Iterator[Fact]:
    jobs = jobs_by_user(wake.jobs)
    yield Fact(f"for {jobs}" if jobs else CAUSE[wake.cause].text)
    if wake.waits_for:
        yield Fact(LIMIT[wake.waits_for].text)
    if wake.started_at and wake.deadline:
        yield Fact(f"{wake.method}, attempt {wake.attempt}")
        if wake.power:
            yield Fact(f"power {wake.power}")
        if wake.diagnosis:
            yield Fact(DIAGNOSIS[wake.diagnosis].text)
        overdue = "overdue, " if wake.overdue else ""
        yield Fact(f"{overdue}times out in {duration(wake.deadline - now)}")


def _failed_wakes(machine: MachineReport, now: float) -> Iterator[Fact]:
    """Yields what earlier wakes have left. In a row of `status`, a new wake takes their place."""
    if machine.diagnosis and not machine.wake:
        yield Fact(DIAGNOSIS[machine.diagnosis].text)
    if machine.power_cut and machine.diagnosis:
        yield Fact("power cut since")
    if machine.failures:
        in_a_row = counted(machine.failures, "failed wake")
        yield Fact(in_a_row, obstacle=in_a_row)
    if machine.failed_wakes > machine.failures:
        in_all = counted(machine.failed_wakes, "failed wake")
        yield Fact(lines=[f"In all it has had {in_all} and {counted(machine.boots, 'boot')}."])
    if machine.retry_at:
        wait = duration(machine.retry_at - now)
        what = "trial wake" if machine.state is State.QUARANTINED else "usable again"
        yield Fact("" if machine.wake else f"{what} in {wait}", obstacle=f"next try in {wait}")


def _visibility(machine: MachineReport) -> Iterator[Fact]:
    if machine.state is State.MISSING:
        yield Fact(event=EventKind.MISSING, obstacle=f"missing since {moment(machine.since)}")
    elif machine.state is State.ASLEEP:
        yield Fact(event=EventKind.ASLEEP)
    if machine.mark is Mark.SHADOWING:
        yield Fact(
            "hidden, so that jobs go to machines that are up",
            ["It is hidden from the negotiator, so that jobs go to machines that are up."],
        )
    elif machine.mark in (Mark.UNUSABLE, Mark.REFUSES_CLAIMS):
        line = "Its ad is hidden from the jobs that it would not start, so that they go elsewhere."
        yield Fact(lines=[line])


def kept_on(machine: MachineReport) -> str:
    until = f", until {moment(machine.kept_on_until)}" if machine.kept_on_until else ""
    return f"kept on for {machine.kept_on_by}{until}"


def in_use(machine: MachineReport) -> str:
    return f"in use: {machine.in_use_by}"


def still_running(machine: MachineReport) -> str:
    return f"{counted(machine.jobs_running, 'job')} still running"


def waits_for(wake: WakeReport) -> str:
    """Says why a queued wake has not started."""
    return LIMIT[wake.waits_for or Limit.NEXT_PLAN].text


def wake_stage(wake: WakeReport) -> str:
    """Says how far a wake has got, in words that change only when it gets further."""
    if not wake.started_at:
        return f"queued: {waits_for(wake)}"
    power = f", power {wake.power}" if wake.power else ""
    return f"waking by {wake.method}{power}{_diagnosis_of(wake)}"


def wake_times(wake: WakeReport, now: float) -> str:
    """Says how far a wake has got, and how long it has left."""
    if not (wake.started_at and wake.deadline):
        return f"queued; {waits_for(wake)}"
    return (
        f"started {duration(now - wake.started_at)} ago by {wake.method}{_diagnosis_of(wake)}; "
        f"times out in {duration(wake.deadline - now)}"
    )


def _diagnosis_of(wake: WakeReport) -> str:
    return f", {DIAGNOSIS[wake.diagnosis].text}" if wake.diagnosis else ""


def why_not_empty(machine: MachineReport) -> str:
    """Says what stands between the machine and being up and empty, or returns ""."""
    if machine.wake:
        return LIMIT[machine.wake.waits_for].text if machine.wake.waits_for else "waking"
    if machine.state is State.UP and machine.jobs_running:
        return still_running(machine)
    if machine.doubt and machine.doubt.kind is Doubt.TAKES_JOBS:
        return "closing it to new jobs"
    return doubt_text(machine.doubt) if machine.doubt else ""
