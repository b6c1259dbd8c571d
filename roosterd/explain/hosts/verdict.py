"""The first lines of `why HOST`: the verdict, what happens next, and the remedy."""

from dataclasses import dataclass

from roosterd.control.replies.machines import HoldReport, MachineReport
from roosterd.control.replies.pool import StatusReply
from roosterd.core.durations import duration
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Condition, State, Want, Why
from roosterd.core.enums.service import MaintenanceStage
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.hold_notes import is_same_reason
from roosterd.core.model.service import SWITCHED_OFF
from roosterd.core.policy import MachineRules
from roosterd.explain import intent_text, machine_facts
from roosterd.explain.formatting import counted, moment
from roosterd.explain.hosts.past_wakes import PastWake, why_unused
from roosterd.explain.messages.jobs import REASON
from roosterd.explain.messages.message import NOTHING_TO_DO, START_DAEMON, Message
from roosterd.explain.messages.service import GATE_STAGE
from roosterd.explain.messages.wakes import DIAGNOSIS, remedy_for

_WITHOUT_A_WAKE = (Diagnosis.NO_MAC, Diagnosis.WRONG_DEVICE)
_CONDITIONS: dict[Condition | None, Message] = {
    Condition.STARTING: Message("it has just booted, and takes no jobs yet", ""),
    Condition.UNHEALTHY: Message(
        remedy="See its health check and its StartLog. It takes jobs again once that is mended; "
        "`roosterd release {host}` ends any pause."
    ),
    Condition.DRAINED: Message(
        remedy="Wait for the drain to end, or run `condor_drain -cancel {host}`."
    ),
    Condition.UNREACHABLE: Message(
        "its ad is in the collector, but its startd does not answer",
        "See whether it has crashed, or whether a firewall keeps roosterd from it.",
    ),
}


@dataclass(frozen=True)
class HostFacts:
    """All that is known about the machine, apart from its history."""

    machine: MachineReport
    status: StatusReply
    rules: MachineRules
    availability: Reason | None  # The availability is None if the pool could not be read.
    daemon_running: bool | None  # With None, no daemon is known, here or elsewhere.
    dry_run_remedy: str = ""


def verdict(host: HostFacts, last: PastWake | None) -> str:
    """Gives the machine's state, and the one thing that matters most about it."""
    machine = host.machine
    lead = _state_and_since(machine, host.status.now)
    if machine.wake and last:
        return f"{lead}, {last.purpose}."
    if machine.condition in _CONDITIONS:
        why = machine.refusal or _CONDITIONS[machine.condition].text
        return f"{lead}, and {machine.condition}: {why}."
    if machine.diagnosis:
        why = DIAGNOSIS[machine.diagnosis].text
        if machine.diagnosis in _WITHOUT_A_WAKE and not machine.failures:
            return f"{lead}, and cannot be woken: {why}."
        cut = " roosterd has since cut its power." if machine.power_cut else ""
        return f"{lead}: its last wake failed, {why}.{cut}"
    if machine.condition is Condition.CONFLICT:
        return f"{lead}, in a conflict: two hosts claim its name."
    if machine.jobs_running:
        return f"{lead}, with {counted(machine.jobs_running, 'job')} running."
    if machine.state is State.MISSING:
        return f"{lead}: it vanished without going to sleep."
    if machine.state is State.UP and machine.kept_on_by:
        return f"{lead}, with no job: it is kept on for {machine.kept_on_by}."
    if machine.expected_demand:
        return f"{lead}, with no job: it is up for expected demand."
    if unused := why_unused(last):
        return f"{lead}. Its last wake ran nothing: {unused.text}."
    if machine.state is State.UP:
        return f"{lead}, with no job."
    return f"{lead}."


def _state_and_since(machine: MachineReport, now: float) -> str:
    state = "in backoff" if machine.state is State.BACKOFF else machine.state
    line = f"{machine.name} is {state}"
    if machine.since:
        line += f" since {moment(machine.since)} ({duration(now - machine.since)})"
    if machine.hold:
        line += ", and is held"
    return line


def what_is_next(host: HostFacts) -> str:
    machine = host.machine
    if host.daemon_running is None:
        return "Unknown: roosterd is not running on this host, and the collector has no ad of it."
    if not host.daemon_running:
        return "roosterd does nothing with it, because it is not running."
    if on_its_way := _next_on_its_way(machine, host.status.now):
        return on_its_way
    if machine.retiring:
        return "roosterd removes its ads, and then forgets it."
    if machine.state is State.UP:
        return f"{_next_for_jobs(machine)} {_next_when_up(machine)}".strip()
    return _next_for_jobs(machine) or _next_when_down(host)


def _next_on_its_way(machine: MachineReport, now: float) -> str:
    """Says what happens to a machine that is being woken, or returns "" for any other."""
    # For a held machine, that command would lift its holds.
    end_it = "" if machine.holds else f" `roosterd release {machine.name}` ends the wake."
    if machine.warm_up:
        left = duration(machine.warm_up.deadline - now)
        return f"It has {left} left to get ready, or it counts as unhealthy.{end_it}"
    wake = machine.wake
    if wake is None:
        return ""
    if wake.called_off:
        return "Its wake is called off, so nothing more is sent. It may still come up."
    if not (wake.due_at and wake.deadline):
        return f"The wake waits: {machine_facts.waits_for(wake)}."
    sent = f"The order to switch on has gone out {counted(wake.attempt, 'time')}."
    due = f"is due in {duration(wake.due_at - now)}" if wake.due_at > now else "is late"
    left = duration(wake.deadline - now)
    return f"{sent} It {due}, and the wake fails if it has not joined in {left}.{end_it}"


def _next_for_jobs(machine: MachineReport) -> str:
    if holds := machine.holds:
        if machine.gate_failure:
            return "Jobs may still start on it, because the hold is not in force."
        which = "every hold" if len(holds) > 1 else "the hold"
        return f"No job starts on it or wakes it until {which} ends."
    if machine.gate_failure:
        return "No job starts on it until its gate opens; roosterd keeps asking."
    return ""


def _next_when_up(machine: MachineReport) -> str:
    if not (intent := machine.intent):
        return "Whether it stays on is not known yet."
    if machine.stopping and intent.want is Want.OFF:
        return f"roosterd is powering it down, because {intent_text.because(intent)}."
    return "" if intent.why is Why.HELD else f"It {intent_text.while_up(intent)}."


def _next_when_down(host: HostFacts) -> str:
    machine = host.machine
    state = machine.state
    wait = duration(machine.retry_at - host.status.now) if machine.retry_at else ""
    if (intent := machine.intent) and intent.want is Want.ON and not wait:
        return f"roosterd wakes it as soon as it can, because {intent_text.because(intent)}."
    if state is State.QUARANTINED:
        trial_wake = f"a trial wake in {wait}" if wait else "no trial wake"
        return f"No job wakes it. It gets {trial_wake}."
    if state is State.BACKOFF:
        left = counted(max(1, host.rules.max_failures - machine.failures), "more failed wake")
        return f"Jobs can wake it again in {wait or '0s'}. After {left} it is quarantined."
    if host.availability is Reason.EXCLUDED:
        return "No job wakes it: ROOSTER_UNHIBERNATE, or its own UNHIBERNATE, excludes it."
    if host.availability is Reason.UNWAKEABLE:
        return "No job wakes it: it has no usable MAC and no other method."
    if state is State.MISSING and not host.rules.wake_missing:
        return "No job wakes it, since someone may be at work on it."
    if host.status.paused:
        return "No job wakes it while roosterd is paused."
    return "It wakes when an idle job needs it."


def remedy(host: HostFacts, last: PastWake | None) -> str:
    """Gives the remedy for the most urgent thing that is amiss."""
    machine = host.machine
    wake = machine.wake
    if failure := machine.gate_failure:
        return GATE_STAGE[failure].remedy or f"{GATE_STAGE[failure].text}."
    if machine.device_doubt:
        return DIAGNOSIS[Diagnosis.WRONG_DEVICE].remedy
    if machine.intent and intent_text.WHY[machine.intent.why].remedy:
        return intent_text.WHY[machine.intent.why].remedy
    if wake and wake.waits_for:
        return remedy_for(wake.waits_for, host.dry_run_remedy)
    if any(hold.reason == SWITCHED_OFF for hold in machine.holds):
        return (
            f"Switch it on with `roosterd power on {machine.name}`, or let jobs wake it again with "
            f"`roosterd release {machine.name}`."
        )
    if machine.power_cut and machine.diagnosis and not wake:
        return f"Open its console, and switch it on with `roosterd wake {machine.name}`."
    diagnosis = wake.diagnosis if wake and wake.diagnosis else machine.diagnosis
    if diagnosis and machine.state is State.QUARANTINED:
        return f"{DIAGNOSIS[diagnosis].remedy} Then run `roosterd release {machine.name}`."
    if diagnosis:
        return DIAGNOSIS[diagnosis].remedy
    if machine.hold:
        return _remedy_for_a_hold(machine, machine.hold)
    if machine.condition in _CONDITIONS and _CONDITIONS[machine.condition].remedy:
        return _CONDITIONS[machine.condition].remedy.format(host=machine.name)
    if host.availability in (Reason.EXCLUDED, Reason.UNWAKEABLE, Reason.MISSING):
        return REASON[host.availability].remedy.format(host=machine.name)
    unused = why_unused(last)
    if unused and not machine.jobs_running:
        return unused.remedy
    return NOTHING_TO_DO if host.daemon_running else START_DAEMON


def _is_of_maintain(machine: MachineReport, hold: HoldReport) -> bool:
    return any(is_same_reason(record.reason, hold.reason) for record in machine.maintenance)


def _remedy_for_a_hold(machine: MachineReport, hold: HoldReport) -> str:
    release = f"roosterd release {machine.name}"
    if hold.source:
        return "Nothing, unless that is wrong: the hold ends with its window or its cap."
    if any(record.stage is MaintenanceStage.FAILED for record in machine.maintenance):
        return f"Mend it, then run the same `roosterd maintain` again, or run `{release}`."
    if machine.maintenance and all(_is_of_maintain(machine, each) for each in machine.holds):
        return "Nothing: `roosterd maintain` lifts its hold. If that was killed, run it again."
    if hold.file:
        return f"When the work is done, end the hold in {hold.file}."
    if len(machine.holds) > 1:
        return f"When the work is done, run `{release} --reason TEXT` for each hold."
    return f"When the work is done, run `{release}`."
