"""The words for a machine's intent, and for what keeps it from being proven empty."""

from typing import NamedTuple

from roosterd.control.replies.machines import DoubtReport, IntentReport
from roosterd.core.enums.machines import Condition, Doubt, Want, Why
from roosterd.core.enums.wakes import Cause
from roosterd.explain.formatting import moment
from roosterd.explain.messages.wakes import CAUSE


class RuleText(NamedTuple):
    text: str  # The text follows "because".
    remedy: str = ""


WHY = {
    Why.POWERING_DOWN: RuleText("it has been told to shut down"),
    Why.POWER_COMMAND: RuleText("`roosterd power` is switching it off"),
    Why.RETIRED: RuleText("it is being retired"),
    Why.MAINTENANCE_COMMAND: RuleText("a command of `roosterd maintain` may be running"),
    Why.WAKE_COMMAND: RuleText("`roosterd wake` asked for it"),
    Why.OUTAGE: RuleText("an outage is about to begin, or has"),
    Why.MAINTENANCE: RuleText("it has its turn in `roosterd maintain`"),
    Why.KEPT_ON: RuleText("a window or a command keeps it on"),
    Why.RESTORE: RuleText("it was up before an outage"),
    Why.THEN_OFF: RuleText("`drain --then off` asked for it"),
    Why.MAINTENANCE_FAILED: RuleText("its maintenance failed, and may be half done"),
    Why.CONFLICT: RuleText(
        "two hosts claim its name",
        "Give one of the hosts another name, or stop its startd. Until then, neither is stopped.",
    ),
    Why.OVER_CAP: RuleText("the draw is over a power cap"),
    Why.STARTING: RuleText("it was woken, and has yet to get ready or to start its first job"),
    Why.SURPLUS: RuleText("it is surplus: the other machines have room for all jobs"),
    Why.NOT_IDLE: RuleText("it has a job, or a claim"),
    Why.NEEDED: RuleText("waiting jobs need it, or UNHIBERNATE would wake it again"),
    Why.COMMON_ROOM: RuleText("its room keeps small jobs off scarce machines"),
    Why.NO_SLEEP_METHOD: RuleText("its group has no sleep_method"),
    Why.DEVICE_IN_DOUBT: RuleText("its BMC, plug or command may switch another machine"),
    Why.CANNOT_BE_WOKEN: RuleText(
        "roosterd could not wake it again", "Check its MAC, and ROOSTER_UNHIBERNATE."
    ),
    Why.POOL_UNKNOWN: RuleText(
        "roosterd cannot see the whole pool just now", "See what `roosterd status` warns of."
    ),
    Why.WARM_SPARE: RuleText("it is a warm spare"),
    Why.SLEEP_COMMAND: RuleText("`roosterd sleep` asked for it"),
    Why.HELD: RuleText("it is held"),
    Why.IN_USE: RuleText("it is in use outside HTCondor"),
    Why.NOT_READY: RuleText("it is not ready"),
    Why.DONE: RuleText("it was woken for a check or for maintenance, which is done"),
    Why.PAUSED: RuleText("roosterd is paused, or in a dry run"),
    Why.NO_SLEEP_AFTER: RuleText("its group has no sleep_after"),
    Why.WAKING_FAILS: RuleText("waking is turned off, or many wakes are failing"),
    Why.EXPECTED: RuleText("jobs are likely to need it soon"),
    Why.NOT_YET: RuleText("it has not been up, or idle, for long enough"),
    Why.IDLE: RuleText("it has been idle for long enough"),
    Why.PLANNED: RuleText("the plan wants it, or its wake is under way"),
    Why.TRIAL: RuleText("its trial wake is due"),
    Why.CHECK: RuleText("its check is due"),
    Why.WAKES_FAILED: RuleText("it rests after a failed wake"),
    Why.MISSING: RuleText("it vanished, and someone may be at work on it"),
    Why.NOT_NEEDED: RuleText("nothing needs it, or nothing can wake it"),
}
DOUBT = {
    Doubt.CONFLICT: WHY[Why.CONFLICT].text,
    Doubt.UNREACHABLE: "its startd does not answer",
    Doubt.NOT_IDLE: "its startd has claims",
    Doubt.TAKES_JOBS: "a startd on that host still takes jobs",
    Doubt.SCHEDD_HAS_JOB: "a schedd has a job there",
    Doubt.SCHEDD_SILENT: "a schedd does not answer",
    Doubt.MAINTENANCE_COMMAND: WHY[Why.MAINTENANCE_COMMAND].text,
    Doubt.IN_USE: WHY[Why.IN_USE].text,
    Doubt.STARTD_RUNS: "its startd runs",
}
_NOT_READY: dict[str, str] = {
    Condition.STARTING: "it has just booted",
    Condition.DRAINED: "someone else drains it",
    Condition.UNREACHABLE: DOUBT[Doubt.UNREACHABLE],
}


def because(intent: IntentReport) -> str:
    """Returns the words that follow "because"."""
    why = intent.why
    detail = intent.detail
    if why is Why.PLANNED and detail:
        return f"it is wanted {CAUSE[Cause(detail)].text}"
    if why is Why.NOT_READY and detail:
        return _NOT_READY[detail]
    return f"{WHY[why].text} ({detail})" if detail else WHY[why].text


def while_up(intent: IntentReport) -> str:
    """Says what becomes of a machine that is up, and why."""
    if intent.why is Why.SURPLUS:
        when = f"at {moment(intent.until)}" if intent.until else "after its jobs and its idle time"
        return f"goes off {when}, because {because(intent)}"
    if intent.want is Want.OFF:
        return f"goes off once it is proven empty, because {because(intent)}"
    if intent.why in (Why.NO_SLEEP_METHOD, Why.NO_SLEEP_AFTER):
        return f"stays up until its own HIBERNATE puts it to sleep, because {because(intent)}"
    until = f" until {moment(intent.until)}" if intent.until else ""
    return f"stays on{until}, because {because(intent)}"


def doubt_text(doubt: DoubtReport) -> str:
    text = DOUBT[doubt.kind]
    return f"{text}: {doubt.detail}" if doubt.detail else text
