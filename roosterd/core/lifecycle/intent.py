"""Decides whether a machine should be on or off, why, and until when.

The rules below are asked in the order in which they stand, and the first that applies decides.
Nothing else does: `follow_intent` acts on the answer, and `status` and `why` show it. A rule
changes nothing. The manual prints the same list as a table, in docs/reference/intent.md.

The order is: what is beyond recall; the administrator's orders; what jobs need; people at the
machine; and only then saving power.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.core.enums.events import EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Condition, State, Want, Why
from roosterd.core.enums.service import (
    UNDER_WAY,
    Gate,
    MaintenanceStage,
    PowerDownStage,
    WindowKind,
)
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit
from roosterd.core.lifecycle import collector_gaps, emptiness
from roosterd.core.lifecycle.condition import condition, in_use_by
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import maintenance, power_down
from roosterd.core.lifecycle.wake import breaker, readiness
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.lifecycle.wake.wake_queue import PLANNED, availability
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import PowerDown
from roosterd.core.model.wake import JobShare

_LEAST_IDLE = 60.0  # With no demand expected, a machine still gets a usual negotiator cycle.
_TRIES_FOR_AN_OUTAGE = 5  # So many power-downs are tried in one sleep.timeout.


@dataclass(frozen=True, slots=True)
class Terms:
    """A rule that applies may add these to its answer."""

    until: float = 0.0  # The answer holds until this time, if that is known.
    detail: str = ""  # This names the window, the maintenance or the like, for people.
    cause: Cause | None = None  # A machine that is down gets a wake with this cause.
    jobs: tuple[JobShare, ...] = ()
    awaits: Limit | None = None
    awake_until: int = 0  # The node is told not to hibernate before this time.
    stop_from: float = 0.0  # A power-down may begin from this time on.


class Intent(NamedTuple):
    want: Want
    why: Why
    terms: Terms


Applies = Callable[[PoolFacts, Machine], bool | Terms]


class IntentRule(NamedTuple):
    states: Collection[State]
    want: Want
    why: Why
    applies: Applies


RULES: list[IntentRule] = []
_UP = (State.UP,)
_DOWN = tuple(state for state in State if state is not State.UP)
_ANY = tuple(State)
_NO_TERMS = Terms()


def intent_of(facts: PoolFacts, machine: Machine) -> Intent:
    for states, want, why, applies in RULES:
        if machine.state in states and (terms := applies(facts, machine)):
            return Intent(want, why, terms if isinstance(terms, Terms) else _NO_TERMS)
    raise AssertionError(f"no rule applies to {machine.name}")


def _rule(states: Collection[State], want: Want, why: Why) -> Callable[[Applies], Applies]:
    def append(applies: Applies) -> Applies:
        RULES.append(IntentRule(states, want, why, applies))
        return applies

    return append


@_rule(_UP, Want.OFF, Why.POWERING_DOWN)
def _was_told_to_stop(facts: PoolFacts, machine: Machine) -> bool:
    return machine.power_down is not None and machine.power_down.stage is PowerDownStage.ORDERED


@_rule(_DOWN, Want.AS_IS, Why.RETIRED)
def _is_retired(facts: PoolFacts, machine: Machine) -> bool:
    return bool(machine.retired_by)


@_rule(_UP, Want.ON, Why.MAINTENANCE_COMMAND)
def _runs_a_command(facts: PoolFacts, machine: Machine) -> bool | Terms:
    return emptiness.runs_command(facts.pool, machine) and _has_its_turn(facts, machine)


@_rule(_DOWN, Want.ON, Why.WAKE_COMMAND)
def _was_told_to_wake(facts: PoolFacts, machine: Machine) -> bool:
    return _has_wake(machine, Cause.MANUAL) and not machine.maintenance_in(UNDER_WAY)


@_rule(_ANY, Want.OFF, Why.OUTAGE)
def _will_lose_power(facts: PoolFacts, machine: Machine) -> bool | Terms:
    """Any shutdown is better than a power cut, even one after which nothing can wake it."""
    pool = facts.pool
    if not (machine.is_held_for(WindowKind.OUTAGE) and machine.name in facts.to_be_off):
        return False
    obstacle = power_down.why_impossible(pool, machine) if machine.state is State.UP else None
    if obstacle not in (None, Why.CANNOT_BE_WOKEN):
        return False
    outage = facts.to_be_off[machine.name]
    again = machine.stopped_at + pool.policy.sleep_timeout / _TRIES_FOR_AN_OUTAGE
    return Terms(outage.end, outage.name, stop_from=again)


@_rule(_ANY, Want.ON, Why.MAINTENANCE)
def _has_its_turn(facts: PoolFacts, machine: Machine) -> bool | Terms:
    if not (record := machine.maintenance_in(UNDER_WAY)):
        return False
    fell_asleep = machine.state is State.ASLEEP and not machine.diagnosis
    is_woken = (
        fell_asleep
        and record.stage is not MaintenanceStage.REBOOTING
        and not maintenance.why_skipped(facts.pool, machine, record.reason)
    )
    return Terms(
        detail=record.reason,
        cause=Cause.MANUAL if is_woken else None,
        awake_until=maintenance.awake_until(facts.pool, machine, record),
    )


@_rule(_ANY, Want.ON, Why.KEPT_ON)
def _is_in_a_window(facts: PoolFacts, machine: Machine) -> bool | Terms:
    if not (window := facts.kept_on.get(machine.name)):
        return False
    rules = facts.pool.rules(machine)
    even_if_missing = rules.wake_missing and machine.failures < rules.max_failures
    cause = Cause.CALENDAR if _can_be_woken(facts, machine, even_if_missing) else None
    return Terms(window.end, window.name, cause, awake_until=int(window.end))


@_rule(_DOWN, Want.ON, Why.RESTORE)
def _was_up_before_an_outage(facts: PoolFacts, machine: Machine) -> bool | Terms:
    """A machine that vanished in an outage is taken to have lost its power."""
    pool = facts.pool
    if not 0 < machine.restore_at <= pool.now or machine.is_held_by_hand:
        return False
    has_rested = not machine.diagnosis or pool.now - machine.since >= pool.rules(machine).backoff
    return Terms(cause=Cause.RESTORE if _can_be_woken(facts, machine, has_rested) else None)


@_rule(_UP, Want.OFF, Why.THEN_OFF)
def _is_drained_to_go_off(facts: PoolFacts, machine: Machine) -> bool | Terms:
    pool, asked_at = facts.pool, [hold.since for hold in machine.holds if hold.then_off]
    if not asked_at or power_down.why_impossible(pool, machine):
        return False
    if machine.power_down and machine.power_down.is_by_command:
        return False
    is_proven = emptiness.is_proven_empty(pool, machine)
    return Terms(stop_from=_next_try(facts, machine, max(asked_at)) if is_proven else math.inf)


@_rule(_UP, Want.ON, Why.MAINTENANCE_FAILED)
def _may_be_half_updated(facts: PoolFacts, machine: Machine) -> bool | Terms:
    record = machine.maintenance_in((MaintenanceStage.FAILED,))
    if not record or _was_told_to_sleep(facts, machine):
        return False
    until = maintenance.awake_until(facts.pool, machine, record)
    return Terms(detail=record.reason, awake_until=until)


@_rule(_UP, Want.AS_IS, Why.CONFLICT)
def _has_a_namesake(facts: PoolFacts, machine: Machine) -> bool | Terms:
    if not emptiness.in_conflict(facts.pool, machine):
        return False
    return Terms(detail=emptiness.hosts_of(machine.startds))


@_rule(_UP, Want.OFF, Why.OVER_CAP)
def _is_over_a_cap(facts: PoolFacts, machine: Machine) -> bool | Terms:
    if (under_way := _requested(machine)) and under_way.reason == Why.OVER_CAP:
        return facts.may_go_down_for_a_cap(machine)
    if not facts.pool.plan or machine.name not in facts.over_cap.to_power_down:
        return False
    is_closing = machine.holds and machine.gate is not Gate.CLOSED
    return Terms(stop_from=math.inf if is_closing else _next_try(facts, machine, machine.since))


@_rule(_UP, Want.ON, Why.STARTING)
def _was_woken_and_warms_up(facts: PoolFacts, machine: Machine) -> bool | Terms:
    until = readiness.awake_until(facts.pool, machine)
    return bool(until) and not _was_told_to_sleep(facts, machine) and Terms(awake_until=until)


@_rule(_UP, Want.ON, Why.NOT_IDLE)
def _runs_jobs(facts: PoolFacts, machine: Machine) -> bool:
    return emptiness.has_jobs(machine)


@_rule(_UP, Want.ON, Why.NEEDED)
def _is_needed(facts: PoolFacts, machine: Machine) -> bool:
    is_wanted = machine.name in facts.plan.needed or machine.name in facts.plan.kept_awake
    return is_wanted and not machine.holds


@_rule(_UP, Want.AS_IS, Why.NO_SLEEP_METHOD)
def _has_no_sleep_method(facts: PoolFacts, machine: Machine) -> bool:
    return not (facts.pool.rules(machine).sleep_method or machine.wrong_device)


@_rule(_UP, Want.AS_IS, Why.DEVICE_IN_DOUBT)
def _has_a_doubtful_device(facts: PoolFacts, machine: Machine) -> bool:
    return isinstance(power_down.why_impossible(facts.pool, machine), Diagnosis)


@_rule(_UP, Want.AS_IS, Why.CANNOT_BE_WOKEN)
def _could_not_be_woken(facts: PoolFacts, machine: Machine) -> bool:
    is_anothers = machine.name in facts.plan.excluded and not machine.is_held_by_hand
    return is_anothers or not usable_methods(facts.pool, machine)


@_rule(_UP, Want.AS_IS, Why.POOL_UNKNOWN)
def _may_be_needed(facts: PoolFacts, machine: Machine) -> bool:
    """Jobs that were not examined do not need a machine that the negotiator leaves idle."""
    pool, plan = facts.pool, facts.plan
    if machine.holds:
        return False
    if not pool.plan or collector_gaps.awaits_reports(pool):
        return True
    if plan.complete:
        return False
    if any(map(pool.is_newly_silent, plan.silent_schedds)):
        return True
    patience = 3 * plan.negotiator_period
    return machine.idle_since >= max(plan.negotiated_since, pool.now - patience)


@_rule(_UP, Want.ON, Why.WARM_SPARE)
def _is_a_spare(facts: PoolFacts, machine: Machine) -> bool:
    return machine.name in facts.spares


@_rule(_UP, Want.OFF, Why.SLEEP_COMMAND)
def _was_told_to_sleep(facts: PoolFacts, machine: Machine) -> bool:
    requested = _requested(machine)
    return requested is not None and requested.is_by_command


@_rule(_ANY, Want.AS_IS, Why.HELD)
def _is_held(facts: PoolFacts, machine: Machine) -> bool:
    """Behind the closed gate of a window, a machine may go to sleep like any idle one."""
    may_sleep = machine.state is State.UP and machine.gate is Gate.CLOSED
    return machine.is_held_by_hand or (bool(machine.holds) and not may_sleep)


@_rule(_UP, Want.ON, Why.IN_USE)
def _has_an_owner(facts: PoolFacts, machine: Machine) -> bool | Terms:
    user = in_use_by(facts.pool, machine)
    return bool(user) and Terms(detail=user)


@_rule(_UP, Want.AS_IS, Why.NOT_READY)
def _is_not_ready(facts: PoolFacts, machine: Machine) -> bool | Terms:
    found = condition(facts.pool, machine)
    return found not in (Condition.READY, Condition.UNHEALTHY) and Terms(detail=str(found))


@_rule(_UP, Want.OFF, Why.DONE)
def _is_done(facts: PoolFacts, machine: Machine) -> bool:
    requested, done = _requested(machine), (EventReason.CHECKED, EventReason.MAINTAINED)
    return requested is not None and requested.reason in done


@_rule(_UP, Want.AS_IS, Why.PAUSED)
def _is_paused(facts: PoolFacts, machine: Machine) -> bool:
    return bool(facts.pool.global_state.paused_by) or facts.pool.policy.dry_run


@_rule(_UP, Want.AS_IS, Why.NO_SLEEP_AFTER)
def _sleeps_only_on_request(facts: PoolFacts, machine: Machine) -> bool:
    return not facts.pool.rules(machine).sleep_after


@_rule(_UP, Want.ON, Why.WAKING_FAILS)
def _might_not_come_back(facts: PoolFacts, machine: Machine) -> bool:
    return facts.pool.policy.interval < 0 or breaker.is_open(facts.pool)


@_rule(_UP, Want.ON, Why.EXPECTED)
def _is_likely_to_be_needed(facts: PoolFacts, machine: Machine) -> bool:
    return facts.pool.rules(machine).sleep_after == "auto" and machine.name in facts.expected


@_rule(_UP, Want.ON, Why.NOT_YET)
def _has_not_waited_enough(facts: PoolFacts, machine: Machine) -> bool | Terms:
    pool, after = facts.pool, facts.pool.rules(machine).sleep_after
    if _requested(machine) and machine.is_going_down:
        return False
    idle_enough = machine.idle_since + (_LEAST_IDLE if after == "auto" else after)
    until = max(idle_enough, max(machine.since, machine.stopped_at) + pool.policy.min_awake)
    return Terms(until) if until > pool.now else machine.awaiting_job is not None


@_rule(_UP, Want.OFF, Why.IDLE)
def _is_idle(facts: PoolFacts, machine: Machine) -> bool:
    return True


@_rule(_DOWN, Want.ON, Why.PLANNED)
def _is_in_the_plan(facts: PoolFacts, machine: Machine) -> bool | Terms:
    """A queued wake also stays while the plan cannot tell what has become of its jobs."""
    wake, assignment = machine.wake, facts.planned.get(machine.name)
    if assignment and availability(facts.pool, machine) is Reason.QUEUED:
        _, cause, jobs, awaits = assignment
        return Terms(detail=cause, cause=cause, jobs=jobs, awaits=awaits)
    if not wake or wake.called_off or wake.cause in (Cause.TRIAL, Cause.CHECK):
        return False
    if machine.state is State.WAKING:
        return Terms(detail=wake.cause)
    if wake.cause not in PLANNED:
        return False
    is_unknown = wake.cause is not Cause.MATCHED and any(_is_undecided(facts, s) for s in wake.jobs)
    return (is_unknown or not facts.pool.plan) and Terms(detail=wake.cause)


@_rule(_DOWN, Want.ON, Why.TRIAL)
def _is_due_for_a_trial(facts: PoolFacts, machine: Machine) -> bool | Terms:
    pool, rules = facts.pool, facts.pool.rules(machine)
    if machine.state is not State.QUARANTINED:
        return _has_wake(machine, Cause.TRIAL)
    if not (rules.trial_after and pool.plan) or machine.name in facts.plan.excluded:
        return False
    is_due = (machine.retry_at or machine.since + rules.trial_after) <= pool.now
    may_wake = bool(machine.slept_at or rules.wake_missing) and not breaker.is_open(pool)
    return is_due and may_wake and Terms(cause=Cause.TRIAL)


@_rule(_DOWN, Want.ON, Why.CHECK)
def _is_due_for_a_check(facts: PoolFacts, machine: Machine) -> bool | Terms:
    if machine.state is not State.ASLEEP:
        return _has_wake(machine, Cause.CHECK)
    is_due = facts.is_check_due(machine) and machine.name in facts.to_check
    return is_due and Terms(cause=Cause.CHECK)


@_rule((State.BACKOFF, State.QUARANTINED), Want.AS_IS, Why.WAKES_FAILED)
def _rests_after_a_failure(facts: PoolFacts, machine: Machine) -> Terms:
    return Terms(machine.retry_at)


@_rule((State.MISSING,), Want.AS_IS, Why.MISSING)
def _has_vanished(facts: PoolFacts, machine: Machine) -> bool:
    return not facts.pool.rules(machine).wake_missing


@_rule(_DOWN, Want.OFF, Why.NOT_NEEDED)
def _is_not_needed(facts: PoolFacts, machine: Machine) -> bool:
    return True


def _has_wake(machine: Machine, cause: Cause) -> bool:
    return machine.wake is not None and machine.wake.cause is cause and not machine.wake.called_off


def _requested(machine: Machine) -> PowerDown | None:
    """Returns the power-down that waits or is under way, but not one that is being undone."""
    is_undone = machine.power_down and machine.power_down.stage is PowerDownStage.UNDOING
    return None if is_undone else machine.power_down


def _next_try(facts: PoolFacts, machine: Machine, asked_at: float) -> float:
    """A power-down that has failed since `asked_at` is tried again only after a while."""
    has_failed = machine.stopped_at >= asked_at
    return machine.stopped_at + facts.pool.policy.min_awake if has_failed else 0.0


def _can_be_woken(facts: PoolFacts, machine: Machine, even_if_missing: bool) -> bool:
    """A queued wake that waits for its jobs' sake must not hold up one that waits for nothing."""
    if machine.state is State.MISSING:
        is_free = even_if_missing
    elif machine.state is State.QUEUED:
        is_free = machine.wake is not None and machine.wake.cause not in (Cause.MANUAL, Cause.TRIAL)
    else:
        is_free = machine.state is State.ASLEEP
    is_ours = machine.name not in facts.plan.excluded
    return is_free and is_ours and bool(usable_methods(facts.pool, machine))


def _is_undecided(facts: PoolFacts, share: JobShare) -> bool:
    result = facts.plan.results.get(share.job_class)
    if result is None:
        return share.schedd in facts.plan.silent_schedds
    return Reason.NOT_EXAMINED in result.jobs
