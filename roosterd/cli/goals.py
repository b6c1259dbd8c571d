"""What each command waits for: when a machine has got there, and what to say until then."""

from collections.abc import Sequence

from roosterd.cli.follow import Goal, Milestone
from roosterd.control.replies.events import EventReport
from roosterd.control.replies.machines import MachineReport
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Doubt, State, Want
from roosterd.core.enums.service import Gate
from roosterd.explain import machine_facts
from roosterd.explain.formatting import moment
from roosterd.explain.intent_text import because, doubt_text
from roosterd.explain.messages.service import GATE_STAGE
from roosterd.explain.messages.wakes import DIAGNOSIS
from roosterd.explain.timeline.event_text import phrase

Events = Sequence[EventReport]

_END_A_WAKE = (EventKind.UP, EventKind.FAILED, EventKind.WITHDRAWN)
_WAIVED_BY_FORCE = {*Doubt, EventReason.DRAIN_FAILED} - {Doubt.CONFLICT}


def _woken(machine: MachineReport, _events: Events) -> Milestone:
    if machine.warm_up:
        return Milestone(f"starting: {machine.refusal or 'its health check has yet to report'}")
    if machine.state is State.UP and machine.diagnosis:
        return Milestone(f"up, but did not get ready: {machine.refusal}", False)
    if machine.state is State.UP:
        return Milestone("up", True)
    if machine.wake is None:
        why = DIAGNOSIS[machine.diagnosis].text if machine.diagnosis else "its wake was withdrawn"
        return Milestone(f"did not come up: {why}; `roosterd why {machine.name}` has more", False)
    if machine.wake.called_off:
        return Milestone("a later order has called its wake off", False)
    return Milestone(machine_facts.wake_stage(machine.wake))


def _checked(machine: MachineReport, events: Events) -> Milestone:
    """Goes by the events, since the machine may be asleep again before the next look."""
    ends = [event for event in events if event.kind in _END_A_WAKE]
    if machine.wake or machine.warm_up or not ends:
        return _woken(machine, events)
    # A machine may join the pool, and still fail its wake by never getting ready.
    end = [event for event in ends if event.wake_id == ends[0].wake_id][-1]
    if end.kind is EventKind.UP:
        return Milestone("up", True, end)
    return Milestone(f"did not come up: {phrase(end.reason)}", False, end)


def _kept_on(machine: MachineReport, events: Events) -> Milestone:
    woken = _woken(machine, events)
    if not woken.succeeded:
        return woken
    if not machine.kept_on_until:
        return Milestone("up, and no longer kept on", True)
    line = f"up, and kept on until {moment(machine.kept_on_until)}"
    if machine.hold:
        line += "; it is held, so it takes no job"
    if machine.stays_awake:
        return Milestone(line, True)
    if failure := _last(events, EventKind.NOT_KEPT_AWAKE):
        risk = f"its own HIBERNATE may still put it to sleep: {failure.detail['message']}"
        return Milestone(f"{line}, but {risk}", machine.gate is Gate.NONE)
    return Milestone("up; telling it to stay awake")


def _powered_on(machine: MachineReport, events: Events) -> Milestone:
    if failure := _not_switched(events):
        return failure
    if _last(events, EventKind.POWERED):
        return Milestone("power is on", True)
    if machine.switching:
        return Milestone("switching it on")
    return Milestone("up", True) if machine.state is State.UP else _woken(machine, events)


def _powered_off(machine: MachineReport, events: Events) -> Milestone:
    if _last(events, EventKind.POWER_CUT):
        return Milestone("power is off, until `roosterd wake` or `roosterd release`", True)
    return _not_switched(events) or Milestone("checking that its power may be cut")


def _cycled(machine: MachineReport, events: Events) -> Milestone:
    cut = _last(events, EventKind.POWER_CUT)
    if cut is None:
        return _powered_off(machine, events)
    # The events are read after the machine, and so may be ahead of it.
    if machine.switching:
        return Milestone("power is off")
    return _powered_on(machine, [event for event in events if event.id > cut.id])


def _not_switched(events: Events) -> Milestone | None:
    event = _last(events, EventKind.NOT_SWITCHED)
    if event is None:
        return None
    line = f"not switched: {phrase(event.reason)}"
    if message := event.detail.get("message"):
        line += f": {message}"
    if event.reason in _WAIVED_BY_FORCE:
        line += "; --force cuts it all the same, and kills any job"
    return Milestone(line, False)


def _last(events: Events, kind: EventKind) -> EventReport | None:
    return next((event for event in reversed(events) if event.kind is kind), None)


def _held(machine: MachineReport, _events: Events) -> Milestone:
    if not machine.hold:
        return Milestone("it has been released", False)
    if machine.gate_failure:
        return Milestone(f"held, but {GATE_STAGE[machine.gate_failure].text}", False)
    if machine.gate is Gate.NONE:
        return Milestone("held; it was never seen, so whether it has the drop-in is unknown", True)
    if machine.state is not State.UP:
        return Milestone(f"held while {machine.state}", True)
    if machine.gate is not Gate.CLOSED:
        return Milestone("closing its gate")
    if machine.jobs_running:
        return Milestone(f"held; {machine_facts.still_running(machine)}", True)
    return Milestone("held; empty" if machine.empty else "held", True)


def _emptied(machine: MachineReport, events: Events) -> Milestone:
    if machine.state is State.MISSING and machine.hold:
        return Milestone("it is missing, so roosterd cannot tell what runs there", False)
    held = _held(machine, events)
    if not held.succeeded or machine.state is not State.UP:
        return held
    if machine.jobs_running:
        return Milestone(f"{held.line}: {', '.join(machine.job_ids) or 'not reported yet'}")
    if not machine.empty:
        why = doubt_text(machine.doubt) if machine.doubt else "asking its startd"
        return Milestone(f"held; not proven empty: {why}")
    return Milestone(held.line + _in_use(machine), True)


def _emptied_and_off(machine: MachineReport, events: Events) -> Milestone:
    emptied = _emptied(machine, events)
    if machine.state is State.UP and machine.hold and (machine.stopping or emptied.succeeded):
        if not machine.stopping and (undone := _undone(events)):
            return undone
        return Milestone(f"held; empty; {_powering_down(machine)}")
    if not emptied.succeeded:
        return emptied
    if machine.state is State.WAKING:
        return Milestone("held while waking; it is powered down once it is up")
    return Milestone(emptied.line + _was_in_use(events), True)


def _stopped(machine: MachineReport, events: Events) -> Milestone:
    if machine.stopping:
        return Milestone(_powering_down(machine))
    if machine.state is State.MISSING:
        return Milestone("it left the pool, but its BMC never said that it is off", False)
    if machine.state is not State.UP:
        return Milestone("asleep" + _was_in_use(events), True)
    return _undone(events) or Milestone("it is up again", False)


def _retired(_machine: MachineReport, events: Events) -> Milestone:
    for event in events:
        if event.kind is EventKind.FORGOTTEN:
            return Milestone("retired", True)
        if event.kind is EventKind.NOT_RETIRED:
            return Milestone(f"not retired: {event.detail['message']}", False)
    return Milestone("being retired")


def _powering_down(machine: MachineReport) -> str:
    if machine.intent and machine.intent.want is not Want.OFF:
        return f"not powered down yet, because {because(machine.intent)}"
    return "powering down" + _in_use(machine)


def _in_use(machine: MachineReport) -> str:
    return f"; {machine_facts.in_use(machine)}" if machine.in_use_by else ""


def _was_in_use(events: Events) -> str:
    """Says who was at the machine when its last power-down went ahead."""
    for event in reversed(events):
        if event.kind is EventKind.IN_USE:
            return f"; it was in use: {event.detail['message']}"
        if event.kind in (EventKind.STOPPING, EventKind.UP):
            break
    return ""


def _undone(events: Events) -> Milestone | None:
    """Returns the end of a machine whose power-down was called off."""
    if event := _last(events, EventKind.STOP_UNDONE):
        line = f"still up: {phrase(event.reason)}. {event.detail.get('message', '')}"
        return Milestone(line.rstrip(), False)
    return None


WOKEN = Goal(_woken)
CHECKED = Goal(_checked)
KEPT_ON = Goal(_kept_on)
POWERED_ON = Goal(_powered_on)
POWERED_OFF = Goal(_powered_off)
CYCLED = Goal(_cycled)
HELD = Goal(_held)
EMPTIED = Goal(_emptied)
EMPTIED_AND_OFF = Goal(_emptied_and_off)
STOPPED = Goal(_stopped)
RETIRED = Goal(
    _retired,
    if_forgotten=Milestone("retired", True),
    patience=120.0,
    if_late=Milestone(
        "the collector still has its ads; roosterd keeps trying. See `roosterd doctor`", False
    ),
    prints_changes=False,
)
