"""The words for each reason why machines were on and idle, and what would save that time."""

from typing import TypedDict

from roosterd.control.replies.totals import TotalsReply
from roosterd.core.enums.machines import Why
from roosterd.explain.intent_text import WHY


class ReasonWords(TypedDict):
    """One reason for idle hours, in words."""

    text: str
    """Why a machine is on, as `roosterd why` says it."""
    advice: str
    """The setting or the act that would save these hours."""


class AdviceFields(TypedDict):
    """The words for the reasons in a report."""

    reason_words: dict[Why, ReasonWords]
    """By each code that `idle_reasons` has."""


_UNDECIDED = ReasonWords(
    text="roosterd was a standby or had no plan, and decided nothing",
    advice="Read the active manager's report, or see what `roosterd status` warns of.",
)
_QUICKER_SHUTDOWN = "Only a quicker shutdown saves this."
_SHORTER_MAINTENANCE = "Only shorter maintenance saves this."
_ON_ITS_WAY_OFF = "It is on its way off. If that is slow, raise sleep.max_sleeps."
# A rule that has no line here gets its remedy from `WHY`, or else `_ASK_WHY`.
_ADVICE = {
    Why.POWERING_DOWN: _QUICKER_SHUTDOWN,
    Why.POWER_COMMAND: _QUICKER_SHUTDOWN,
    Why.MAINTENANCE_COMMAND: _SHORTER_MAINTENANCE,
    Why.WAKE_COMMAND: "Boots take this time. Wake fewer machines by hand.",
    Why.OUTAGE: "This is the time to empty it and shut it down.",
    Why.MAINTENANCE: _SHORTER_MAINTENANCE,
    Why.KEPT_ON: "Give fewer hours or hosts to keep_on windows, and to `roosterd wake --for`.",
    Why.RESTORE: "This is its boot after an outage.",
    Why.THEN_OFF: _ON_ITS_WAY_OFF,
    Why.MAINTENANCE_FAILED: "Repair it and run `roosterd release`, or run `roosterd sleep`.",
    Why.OVER_CAP: _ON_ITS_WAY_OFF,
    Why.STARTING: "Shorten the nodes' health check, or raise negotiation.patience for fewer boots.",
    Why.SURPLUS: "Lower sleep_after.",
    Why.NEEDED: "Ask `roosterd why` of the jobs that do not start, and check UNHIBERNATE.",
    Why.COMMON_ROOM: "No setting ends this. It ends when large machines are no longer scarce.",
    Why.NO_SLEEP_METHOD: "Set sleep_method and sleep_after, or shorten the wait in HIBERNATE.",
    Why.DEVICE_IN_DOUBT: "Correct its BMC or plug, reload, and run `roosterd release --device`.",
    Why.WARM_SPARE: "Lower spares; the next job then waits for a boot.",
    Why.SLEEP_COMMAND: _ON_ITS_WAY_OFF,
    Why.HELD: "End the hold with `roosterd release`, or hold with `roosterd drain --then off`.",
    Why.IN_USE: "If nobody works on it, stop what loads it, or raise idle_load.",
    Why.NOT_READY: "Mend what `roosterd status` shows: a foreign drain, or a silent startd.",
    Why.DONE: _ON_ITS_WAY_OFF,
    Why.PAUSED: "Run `roosterd resume`, or end the dry run.",
    Why.NO_SLEEP_AFTER: "Set sleep_after, or shorten the wait in HIBERNATE.",
    Why.WAKING_FAILS: "Make rooster.interval positive, or mend what `roosterd doctor` finds.",
    Why.EXPECTED: "Lower sleep.auto_budget; more jobs then wait for a boot.",
    Why.NOT_YET: "Lower sleep_after or sleep.min_awake; more jobs then wait for a boot.",
    Why.IDLE: _ON_ITS_WAY_OFF,
    Why.PLANNED: "Boots take this time. Raise negotiation.patience to have fewer.",
    Why.TRIAL: "Repair or retire quarantined machines, or raise trial_after.",
    Why.CHECK: "Raise check_after.",
}
_ASK_WHY = "Ask `roosterd why HOST` about a machine that was idle for long."


def words_for(why: Why | None) -> ReasonWords:
    if why is None:
        return _UNDECIDED
    rule = WHY[why]
    return ReasonWords(text=rule.text, advice=_ADVICE.get(why) or rule.remedy or _ASK_WHY)


def json_fields(report: TotalsReply) -> AdviceFields:
    reasons = (report.known_part or report).idle_reasons or []
    codes = [reason.why for reason in reasons if reason.why]
    return AdviceFields(reason_words={why: words_for(why) for why in codes})
