"""Decides whether a machine should be on or off, why, and until when.

The rules below are asked in the order in which they stand, and the first that applies decides. So
each rule may take it that none above it applies. `follow_intent` acts on the answer, and `status`
and `why` show it. A rule changes nothing. docs/reference/intent.md has the same rules as tables.

The order is: what is beyond recall; the administrator's orders; what jobs need; people at the
machine; and only then saving power.

`@_rule` gives the states that a rule is for, what it wants, and its code. The function under it
says whether the rule applies, and its docstring gives the reason. Some rules are followed by their
terms, which say how and when to act. What a rule wants means this:

    ON      A machine that is up stays up. One that is down keeps its wake, and gets one if the
            terms give a cause.
    OFF     A machine that is up is powered down, if it passes the steps in `service/power_down`.
            One that is down loses its wake.
    AS_IS   roosterd switches the machine neither on nor off. One that is up stays up, and one
            that is down loses its wake.

All this binds roosterd alone. A node's own HIBERNATE may still put it to sleep, unless the terms
have an `awake_until`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.core.enums.events import EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State, Want, Why
from roosterd.core.enums.service import (
    UNDER_WAY,
    Gate,
    MaintenanceStage,
    PowerDownStage,
    WindowKind,
)
from roosterd.core.enums.wakes import PLANNED, Cause, Diagnosis, Limit
from roosterd.core.lifecycle import collector_gaps, emptiness
from roosterd.core.lifecycle.condition import STOPPABLE, condition, in_use_by
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import maintenance, power_down
from roosterd.core.lifecycle.wake import breaker, readiness
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.lifecycle.wake.planner_input import availability
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import PowerDown
from roosterd.core.model.wake import JobShare
from roosterd.core.planner.plan import Assignment

_AWAKE_STEP = 1800
_TRIES_FOR_AN_OUTAGE = 5  # So many power-downs are tried in one sleep.timeout.
_CYCLES_TO_BE_MATCHED = 3  # A machine that is idle for so many negotiator cycles is not needed.


@dataclass(frozen=True, slots=True)
class Terms:
    """The terms of an intent say how and when to act on it."""

    until: float = 0.0  # The intent lasts until this time, if that is known.
    detail: str = ""  # This names the window, the maintenance or the like, for people.
    cause: Cause | None = None  # A machine that is down gets a wake with this cause.
    jobs: tuple[JobShare, ...] = ()  # The wake is for these jobs.
    awaits: Limit | None = None  # The wake does not start before the plan has this evidence.
    awake_until: int = 0  # The node is told not to hibernate before this time.
    stop_from: float = 0.0  # A power-down may begin from this time on.


class Intent(NamedTuple):
    want: Want
    why: Why
    terms: Terms


Applies = Callable[[PoolFacts, Machine], bool]
TermsOf = Callable[[PoolFacts, Machine], Terms]


class IntentRule(NamedTuple):
    states: Collection[State]
    want: Want
    why: Why
    applies: Applies


RULES: list[IntentRule] = []
_TERMS: dict[Why, TermsOf] = {}
_NO_TERMS = Terms()
_UP = (State.UP,)
_DOWN = tuple(state for state in State if state is not State.UP)
_ANY = tuple(State)


def intent_of(facts: PoolFacts, machine: Machine) -> Intent:
    """Returns the answer of the first rule that applies to the machine."""
    for states, want, why, applies in RULES:
        if machine.state in states and applies(facts, machine):
            terms = _TERMS[why](facts, machine) if why in _TERMS else _NO_TERMS
            return Intent(want, why, terms)
    raise AssertionError(f"no rule applies to {machine.name}")


def _rule(states: Collection[State], want: Want, why: Why) -> Callable[[Applies], Applies]:
    """Adds the decorated function to the end of the rules."""

    def append(applies: Applies) -> Applies:
        RULES.append(IntentRule(states, want, why, applies))
        return applies

    return append


def _terms_of(why: Why) -> Callable[[TermsOf], TermsOf]:
    """Has the decorated function give the terms whenever this rule decides."""

    def register(terms_of: TermsOf) -> TermsOf:
        _TERMS[why] = terms_of
        return terms_of

    return register


# These rules are about what is beyond recall.


@_rule(_UP, Want.OFF, Why.POWERING_DOWN)
def _was_told_to_stop(facts: PoolFacts, machine: Machine) -> bool:
    """An order to stop cannot be taken back."""
    return machine.power_down_stage is PowerDownStage.ORDERED


@_rule(_ANY, Want.OFF, Why.POWER_COMMAND)
def _is_being_switched_off(facts: PoolFacts, machine: Machine) -> bool:
    """`roosterd power off` or `cycle` is at work, and makes its own checks (`power_switch`)."""
    return machine.is_switching_off


@_terms_of(Why.POWER_COMMAND)
def _begin_no_power_down(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(stop_from=math.inf)


@_rule(_DOWN, Want.AS_IS, Why.RETIRED)
def _is_retired(facts: PoolFacts, machine: Machine) -> bool:
    """The machine is about to be forgotten."""
    return bool(machine.retired_by)


@_rule(_UP, Want.ON, Why.MAINTENANCE_COMMAND)
def _runs_a_command(facts: PoolFacts, machine: Machine) -> bool:
    """A command of `maintain` may be writing firmware, so not even an outage stops the machine."""
    return emptiness.runs_command(facts.pool, machine)


# These rules carry out the administrator's orders.


@_rule(_DOWN, Want.ON, Why.WAKE_COMMAND)
def _was_told_to_wake(facts: PoolFacts, machine: Machine) -> bool:
    """`roosterd wake` is obeyed even for a machine that is held, or off for an outage."""
    return _has_wake(machine, Cause.MANUAL) and not machine.maintenance_in(UNDER_WAY)


@_rule(_ANY, Want.OFF, Why.OUTAGE)
def _will_lose_power(facts: PoolFacts, machine: Machine) -> bool:
    """Any shutdown is better than a power cut, even one after which nothing can wake it."""
    if not (machine.is_held_for(WindowKind.OUTAGE) and machine.name in facts.to_be_off):
        return False
    if machine.state is not State.UP:
        return True
    return power_down.why_impossible(facts.pool, machine) in (None, Why.CANNOT_BE_WOKEN)


@_terms_of(Why.OUTAGE)
def _stop_and_retry_soon(facts: PoolFacts, machine: Machine) -> Terms:
    outage = facts.to_be_off[machine.name]
    pause = facts.pool.policy.sleep_timeout / _TRIES_FOR_AN_OUTAGE
    return Terms(until=outage.end, detail=outage.name, stop_from=machine.stopped_at + pause)


@_rule(_ANY, Want.ON, Why.MAINTENANCE)
def _has_its_turn(facts: PoolFacts, machine: Machine) -> bool:
    """`roosterd maintain` can work only on a machine that is up."""
    return machine.maintenance_in(UNDER_WAY) is not None


@_terms_of(Why.MAINTENANCE)
@_terms_of(Why.MAINTENANCE_COMMAND)
def _keep_awake_for_its_turn(facts: PoolFacts, machine: Machine) -> Terms:
    record = machine.maintenance_in(UNDER_WAY)
    assert record
    fell_asleep = machine.state is State.ASLEEP and not machine.diagnosis
    needs_a_wake = (
        fell_asleep
        and record.stage is not MaintenanceStage.REBOOTING
        and not maintenance.why_skipped(facts.pool, machine, record.reason)
    )
    return Terms(
        detail=record.reason,
        cause=Cause.MANUAL if needs_a_wake else None,
        awake_until=maintenance.awake_until(facts.pool, machine, record),
    )


@_rule(_ANY, Want.ON, Why.KEPT_ON)
def _is_in_a_window(facts: PoolFacts, machine: Machine) -> bool:
    """A window with `keep_on`, or `roosterd wake --for`, wants the machine up, jobs or none."""
    return machine.name in facts.kept_on


@_terms_of(Why.KEPT_ON)
def _keep_awake_for_the_window(facts: PoolFacts, machine: Machine) -> Terms:
    window = facts.kept_on[machine.name]
    rules = facts.pool.rules(machine)
    even_if_missing = rules.wake_missing and machine.failures < rules.max_failures
    cause = Cause.CALENDAR if _can_be_woken(facts, machine, even_if_missing) else None
    return Terms(until=window.end, detail=window.name, cause=cause, awake_until=int(window.end))


@_rule(_DOWN, Want.ON, Why.RESTORE)
def _was_up_before_an_outage(facts: PoolFacts, machine: Machine) -> bool:
    """After an outage, the pool is put back as it was."""
    return 0 < machine.restore_at <= facts.pool.now and not machine.is_held_by_hand


@_terms_of(Why.RESTORE)
def _wake_even_if_missing(facts: PoolFacts, machine: Machine) -> Terms:
    """A machine that vanished in an outage is taken to have lost its power."""
    pool = facts.pool
    has_rested = not machine.diagnosis or pool.now - machine.since >= pool.rules(machine).backoff
    can_be_woken = _can_be_woken(facts, machine, even_if_missing=has_rested)
    return Terms(cause=Cause.RESTORE if can_be_woken else None)


@_rule(_UP, Want.OFF, Why.THEN_OFF)
def _is_held_to_go_off(facts: PoolFacts, machine: Machine) -> bool:
    """`roosterd drain --then off` has asked for it. A `roosterd sleep` keeps its own reason."""
    if not any(hold.then_off for hold in machine.holds):
        return False
    if machine.power_down and machine.power_down.is_by_command:
        return False
    return not power_down.why_impossible(facts.pool, machine)


@_terms_of(Why.THEN_OFF)
def _stop_once_proven_empty(facts: PoolFacts, machine: Machine) -> Terms:
    if not emptiness.is_proven_empty(facts.pool, machine):
        return Terms(stop_from=math.inf)
    asked_at = max(hold.since for hold in machine.holds if hold.then_off)
    return Terms(stop_from=_next_try(facts, machine, asked_at))


@_rule(_UP, Want.ON, Why.MAINTENANCE_FAILED)
def _may_be_half_updated(facts: PoolFacts, machine: Machine) -> bool:
    """A machine whose maintenance has failed might not boot again, so it waits for an order."""
    has_failed = machine.maintenance_in((MaintenanceStage.FAILED,)) is not None
    return has_failed and not _was_told_to_sleep(facts, machine)


@_terms_of(Why.MAINTENANCE_FAILED)
def _keep_awake_for_a_repair(facts: PoolFacts, machine: Machine) -> Terms:
    record = machine.maintenance_in((MaintenanceStage.FAILED,))
    assert record
    awake_until = maintenance.awake_until(facts.pool, machine, record)
    return Terms(detail=record.reason, awake_until=awake_until)


@_rule(_UP, Want.AS_IS, Why.CONFLICT)
def _has_a_namesake(facts: PoolFacts, machine: Machine) -> bool:
    """With two hosts under one name, an order could stop the wrong one."""
    return emptiness.in_conflict(facts.pool, machine)


@_terms_of(Why.CONFLICT)
def _name_the_hosts(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(detail=emptiness.hosts_of(machine.startds))


@_rule(_UP, Want.OFF, Why.OVER_CAP)
def _is_over_a_cap(facts: PoolFacts, machine: Machine) -> bool:
    """A power cap outranks jobs that wait, and spares. `over_cap` chooses the machines."""
    if _is_stopping_for_a_cap(machine):
        return facts.may_go_down_for_a_cap(machine)
    return facts.pool.plan is not None and machine.name in facts.over_cap.to_power_down


@_terms_of(Why.OVER_CAP)
def _stop_once_its_gate_has_closed(facts: PoolFacts, machine: Machine) -> Terms:
    if _is_stopping_for_a_cap(machine):
        return _NO_TERMS
    if machine.holds and machine.gate is not Gate.CLOSED:
        return Terms(stop_from=math.inf)
    return Terms(stop_from=_next_try(facts, machine, asked_at=machine.since))


# These rules keep on what jobs need or may need, and what roosterd could not get back.


@_rule(_UP, Want.ON, Why.STARTING)
def _was_woken_and_warms_up(facts: PoolFacts, machine: Machine) -> bool:
    """A woken machine looks idle in its warm-up and right after, and has yet to have its chance."""
    is_starting = readiness.awake_until(facts.pool, machine) != 0
    return is_starting and not _was_told_to_sleep(facts, machine)


@_terms_of(Why.STARTING)
def _keep_awake_for_its_first_job(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(awake_until=readiness.awake_until(facts.pool, machine))


@_rule(_UP, Want.OFF, Why.SURPLUS)
def _is_being_emptied(facts: PoolFacts, machine: Machine) -> bool:
    """The other machines have room for all jobs, so this one takes no new ones (`surplus`).

    Once it is empty, the rules for an idle machine say whether and when it goes off.
    """
    if not machine.is_surplus or machine.holds or machine.power_down:
        return False
    if emptiness.has_jobs(machine):
        return True
    is_kept = _is_a_spare(facts, machine) or _is_likely_to_be_needed(facts, machine)
    return not is_kept and _has_not_waited_enough(facts, machine)


@_terms_of(Why.SURPLUS)
def _leave_the_stop_to_its_idle_time(facts: PoolFacts, machine: Machine) -> Terms:
    until = 0.0 if emptiness.has_jobs(machine) else _end_of_idle_time(facts, machine)
    return Terms(until=until, stop_from=math.inf)


@_rule(_UP, Want.ON, Why.NOT_IDLE)
def _runs_jobs(facts: PoolFacts, machine: Machine) -> bool:
    """The machine has a claim. Where a rule above says OFF, `follow_intent` waits for its end."""
    return emptiness.has_jobs(machine)


@_rule(_UP, Want.ON, Why.NEEDED)
def _is_needed(facts: PoolFacts, machine: Machine) -> bool:
    """The plan counts on the machine for jobs that wait, or UNHIBERNATE would wake it again."""
    is_wanted = machine.name in facts.plan.needed or machine.name in facts.plan.kept_awake
    return is_wanted and not machine.holds


@_rule(_UP, Want.ON, Why.COMMON_ROOM)
def _keeps_jobs_off_scarce_machines(facts: PoolFacts, machine: Machine) -> bool:
    """Without its room, the next small jobs would take machines that larger jobs need."""
    return machine.name in facts.plan.common_room and not (machine.holds or machine.power_down)


@_terms_of(Why.COMMON_ROOM)
def _keep_awake_for_now(facts: PoolFacts, machine: Machine) -> Terms:
    """The time moves on in steps, so that the node seldom gets a new order."""
    status = facts.pool.statuses.get(machine.name)
    if status is None or status.awake_until is None:
        return _NO_TERMS
    return Terms(awake_until=int(facts.pool.now // _AWAKE_STEP + 2) * _AWAKE_STEP)


@_rule(_UP, Want.AS_IS, Why.NO_SLEEP_METHOD)
def _has_no_sleep_method(facts: PoolFacts, machine: Machine) -> bool:
    """Power-down is opt-in. A method that was lost to a barred device is the next rule's."""
    return not facts.pool.rules(machine).sleep_method and not machine.wrong_device


@_rule(_UP, Want.AS_IS, Why.DEVICE_IN_DOUBT)
def _has_a_doubtful_device(facts: PoolFacts, machine: Machine) -> bool:
    """An order to the machine's device might stop another machine."""
    obstacle = power_down.why_impossible(facts.pool, machine)
    return obstacle in (Diagnosis.WRONG_DEVICE, Diagnosis.SHARED_BMC)


@_rule(_UP, Want.AS_IS, Why.CANNOT_BE_WOKEN)
def _could_not_be_woken(facts: PoolFacts, machine: Machine) -> bool:
    """The machine would not come back: it has no method, or ROOSTER_UNHIBERNATE excludes it."""
    is_excluded = machine.name in facts.plan.excluded and not machine.is_held_by_hand
    return is_excluded or not usable_methods(facts.pool, machine)


@_rule(_UP, Want.AS_IS, Why.POOL_UNKNOWN)
def _may_be_needed(facts: PoolFacts, machine: Machine) -> bool:
    """Jobs that roosterd cannot see just now may need the machine."""
    pool = facts.pool
    plan = facts.plan
    if machine.holds:
        return False
    if not pool.plan or collector_gaps.awaits_reports(pool):
        return True
    if plan.complete:
        return False
    if any(pool.is_newly_silent(schedd) for schedd in plan.silent_schedds):
        return True
    # Jobs that were not examined do not need a machine that the negotiator leaves idle.
    patience = _CYCLES_TO_BE_MATCHED * plan.negotiator_period
    return machine.idle_since >= max(plan.negotiated_since, pool.now - patience)


@_rule(_UP, Want.ON, Why.WARM_SPARE)
def _is_a_spare(facts: PoolFacts, machine: Machine) -> bool:
    """The machine is one of the `spares`, which let the next job start without a boot."""
    return machine.name in facts.spares


@_rule(_UP, Want.OFF, Why.SLEEP_COMMAND)
def _was_told_to_sleep(facts: PoolFacts, machine: Machine) -> bool:
    """`roosterd sleep` yields to the rules above, and outranks a hold, an owner and a pause."""
    requested = _requested_power_down(machine)
    return requested is not None and requested.is_by_command


# These rules leave a machine to the people who may be at work on it.


@_rule(_ANY, Want.AS_IS, Why.HELD)
def _is_held(facts: PoolFacts, machine: Machine) -> bool:
    """Someone may be at work on a held machine, and no job could use it if it were woken."""
    if not machine.holds:
        return False
    # Behind the closed gate of a window, a machine may go to sleep like any idle one.
    is_behind_a_closed_gate = machine.state is State.UP and machine.gate is Gate.CLOSED
    return machine.is_held_by_hand or not is_behind_a_closed_gate


@_rule(_UP, Want.ON, Why.IN_USE)
def _has_an_owner(facts: PoolFacts, machine: Machine) -> bool:
    """A shutdown would end somebody's work outside HTCondor."""
    return bool(in_use_by(facts.pool, machine))


@_terms_of(Why.IN_USE)
def _name_the_user(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(detail=in_use_by(facts.pool, machine))


@_rule(_UP, Want.AS_IS, Why.NOT_READY)
def _is_not_ready(facts: PoolFacts, machine: Machine) -> bool:
    """The machine has just booted, someone else drains it, or it does not answer."""
    return condition(facts.pool, machine) not in STOPPABLE


@_terms_of(Why.NOT_READY)
def _name_the_condition(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(detail=str(condition(facts.pool, machine)))


# These rules say when an idle machine is powered down to save power.


@_rule(_UP, Want.OFF, Why.DONE)
def _is_done(facts: PoolFacts, machine: Machine) -> bool:
    """The machine was woken only for a check or for maintenance, so it waits for no idle time."""
    requested = _requested_power_down(machine)
    if requested is None:
        return False
    return requested.reason in (EventReason.CHECKED, EventReason.MAINTAINED)


@_rule(_UP, Want.AS_IS, Why.PAUSED)
def _is_paused(facts: PoolFacts, machine: Machine) -> bool:
    """In a pause and in a dry run, no machine is powered down for being idle."""
    return bool(facts.pool.global_state.paused_by) or facts.pool.policy.dry_run


@_rule(_UP, Want.AS_IS, Why.NO_SLEEP_AFTER)
def _sleeps_only_on_request(facts: PoolFacts, machine: Machine) -> bool:
    """A `sleep_method` alone only lets roosterd power the machine down for a rule above."""
    return not facts.pool.rules(machine).sleep_after


@_rule(_UP, Want.ON, Why.WAKING_FAILS)
def _might_not_come_back(facts: PoolFacts, machine: Machine) -> bool:
    """Waking is turned off, or so many wakes fail that the breaker is open."""
    return facts.pool.policy.interval < 0 or breaker.is_open(facts.pool)


@_rule(_UP, Want.ON, Why.EXPECTED)
def _is_likely_to_be_needed(facts: PoolFacts, machine: Machine) -> bool:
    """With `sleep_after = "auto"`, the forecast keeps some machines up for jobs to come."""
    return facts.pool.rules(machine).sleep_after == "auto" and machine.name in facts.expected


@_rule(_UP, Want.ON, Why.NOT_YET)
def _has_not_waited_enough(facts: PoolFacts, machine: Machine) -> bool:
    """`sleep_after` or `sleep.min_awake` has not passed, or the jobs it was woken for may come."""
    if machine.is_going_down and _requested_power_down(machine):
        return False  # The power-down's own start would otherwise count as a last try.
    return _end_of_idle_time(facts, machine) > facts.pool.now or machine.awaiting_job is not None


@_terms_of(Why.NOT_YET)
def _say_until_when(facts: PoolFacts, machine: Machine) -> Terms:
    until = _end_of_idle_time(facts, machine)
    return Terms(until=until) if until > facts.pool.now else _NO_TERMS


@_rule(_UP, Want.OFF, Why.IDLE)
def _is_idle(facts: PoolFacts, machine: Machine) -> bool:
    """Nothing above has a reason to keep the machine on."""
    return True


# The remaining rules are for a machine that is down.


@_rule(_DOWN, Want.ON, Why.PLANNED)
def _is_in_the_plan(facts: PoolFacts, machine: Machine) -> bool:
    """The plan wants the machine, or did, and nothing has shown that the need is gone."""
    if _assignment_of(facts, machine):
        return True
    wake = machine.wake
    if not wake or wake.called_off or wake.cause in (Cause.TRIAL, Cause.CHECK):
        return False
    if machine.state is State.WAKING:
        return True
    if wake.cause not in PLANNED:
        return False
    if not facts.pool.plan:
        return True
    # A queued wake stays while the plan cannot tell what has become of its jobs.
    if wake.cause is Cause.MATCHED:
        return False
    return any(_is_undecided(facts, share) for share in wake.jobs)


@_terms_of(Why.PLANNED)
def _wake_as_planned(facts: PoolFacts, machine: Machine) -> Terms:
    if assignment := _assignment_of(facts, machine):
        _, cause, jobs, awaits = assignment
        return Terms(detail=cause, cause=cause, jobs=jobs, awaits=awaits)
    assert machine.wake
    return Terms(detail=machine.wake.cause)


@_rule(_DOWN, Want.ON, Why.TRIAL)
def _is_due_for_a_trial(facts: PoolFacts, machine: Machine) -> bool:
    """A quarantined machine may have been mended, which only a wake can show."""
    if machine.state is not State.QUARANTINED:
        return _has_wake(machine, Cause.TRIAL)
    pool = facts.pool
    rules = pool.rules(machine)
    if not rules.trial_after or not pool.plan or machine.name in facts.plan.excluded:
        return False
    if not machine.slept_at and not rules.wake_missing:
        return False
    due_at = machine.retry_at or machine.since + rules.trial_after
    return due_at <= pool.now and not breaker.is_open(pool)


@_terms_of(Why.TRIAL)
def _wake_for_a_trial(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(cause=Cause.TRIAL) if machine.state is State.QUARANTINED else _NO_TERMS


@_rule(_DOWN, Want.ON, Why.CHECK)
def _is_due_for_a_check(facts: PoolFacts, machine: Machine) -> bool:
    """Only a boot shows that a long sleeper still works, or what one with no known ads can run."""
    if machine.state is not State.ASLEEP:
        return _has_wake(machine, Cause.CHECK)
    return facts.is_check_due(machine) and machine.name in facts.to_check


@_terms_of(Why.CHECK)
def _wake_for_a_check(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(cause=Cause.CHECK) if machine.state is State.ASLEEP else _NO_TERMS


@_rule((State.BACKOFF, State.QUARANTINED), Want.AS_IS, Why.WAKES_FAILED)
def _rests_after_a_failure(facts: PoolFacts, machine: Machine) -> bool:
    """Jobs are better served by another machine than by one whose last wake failed."""
    return True


@_terms_of(Why.WAKES_FAILED)
def _say_when_it_is_tried_again(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(until=machine.retry_at)


@_rule((State.MISSING,), Want.AS_IS, Why.MISSING)
def _has_vanished(facts: PoolFacts, machine: Machine) -> bool:
    """A machine that vanished without going to sleep may have a technician's hands in it."""
    return not facts.pool.rules(machine).wake_missing


@_rule(_DOWN, Want.OFF, Why.NOT_NEEDED)
def _is_not_needed(facts: PoolFacts, machine: Machine) -> bool:
    """Nothing above has a reason to wake the machine."""
    return True


def _has_wake(machine: Machine, cause: Cause) -> bool:
    return machine.wake is not None and machine.wake.cause is cause and not machine.wake.called_off


def _requested_power_down(machine: Machine) -> PowerDown | None:
    """Returns the power-down that waits or is under way, but not one that is being undone."""
    return None if machine.power_down_stage is PowerDownStage.UNDOING else machine.power_down


def _is_stopping_for_a_cap(machine: Machine) -> bool:
    requested = _requested_power_down(machine)
    return requested is not None and requested.reason == Why.OVER_CAP


def _end_of_idle_time(facts: PoolFacts, machine: Machine) -> float:
    """Returns when the machine has been both idle and up for long enough to be powered down."""
    idle_time = facts.pool.rules(machine).idle_time
    up_or_last_tried = max(machine.since, machine.stopped_at)
    return max(machine.idle_since + idle_time, up_or_last_tried + facts.pool.policy.min_awake)


def _next_try(facts: PoolFacts, machine: Machine, asked_at: float) -> float:
    """Returns when a power-down may begin, which is later if one has failed since `asked_at`."""
    has_failed = machine.stopped_at >= asked_at
    return machine.stopped_at + facts.pool.policy.min_awake if has_failed else 0.0


def _can_be_woken(facts: PoolFacts, machine: Machine, even_if_missing: bool) -> bool:
    """Says whether a window or the end of an outage may give the machine a wake now."""
    if machine.state is State.MISSING:
        is_free = even_if_missing
    elif machine.state is State.QUEUED:
        # A wake that waits for its jobs' sake is taken over, since the new one waits for nothing.
        is_free = machine.wake is not None and machine.wake.cause not in (Cause.MANUAL, Cause.TRIAL)
    else:
        is_free = machine.state is State.ASLEEP
    is_ours = machine.name not in facts.plan.excluded
    return is_free and is_ours and bool(usable_methods(facts.pool, machine))


def _assignment_of(facts: PoolFacts, machine: Machine) -> Assignment | None:
    """Returns the plan's wake for the machine, unless the machine can no longer take one."""
    assignment = facts.planned.get(machine.name)
    if assignment and availability(facts.pool, machine) is Reason.QUEUED:
        return assignment
    return None


def _is_undecided(facts: PoolFacts, share: JobShare) -> bool:
    """Says whether the plan could not see these jobs, or had no time for them."""
    result = facts.plan.results.get(share.job_class)
    if result is None:
        return share.schedd in facts.plan.silent_schedds
    return Reason.NOT_EXAMINED in result.jobs
