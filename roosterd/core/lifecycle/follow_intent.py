"""Acts on each machine's intent. Only this queues and withdraws wakes, and begins power-downs.

An administrator's command stores its own wake or power-down, which then waits here for its turn.
Whatever rests on the demand of jobs is begun only on a plan made just now.
"""

from collections import Counter

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State, Want, Why
from roosterd.core.enums.service import PowerDownStage as Stage
from roosterd.core.enums.wakes import Cause
from roosterd.core.lifecycle import emptiness, observe
from roosterd.core.lifecycle.intent import Intent, intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import over_cap, power_down
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import limits
from roosterd.core.lifecycle.wake.wake_queue import SCHEDULED, availability, call_off, enqueue
from roosterd.core.model.machine import Machine
from roosterd.core.setting_declaration import HOUR

# A power-down that was asked for waits until these have passed. Any other reason ends it.
_PASSING = (
    *(Why.MAINTENANCE_COMMAND, Why.MAINTENANCE, Why.POOL_UNKNOWN),
    *(Why.STARTING, Why.IN_USE, Why.NOT_READY),
)
_RETRY_AWAKE = 15.0
_NO_ORDER = "its drop-in takes no order to stay awake; install this release's execute-node.conf"


def follow_intents(pool: PoolState, just_planned: bool) -> None:
    may_stop = just_planned and not pool.policy.dry_run
    if may_stop:
        over_cap.lift_holds(pool)
    facts, to_stop = PoolFacts(pool), []
    for name in _machines_to_ask(facts, just_planned):
        machine = pool.machines[name]
        intent = intent_of(facts, machine)
        if machine.state is not State.UP:
            _follow_while_down(pool, machine, intent, just_planned)
        elif intent.want is Want.OFF:
            to_stop.append((machine, intent))
        else:
            _keep_on(pool, machine, intent, just_planned)
    if may_stop:
        over_cap.place_holds(pool, facts.over_cap.to_hold.items())
        _begin_power_downs(pool, to_stop)


def _machines_to_ask(facts: PoolFacts, just_planned: bool) -> list[str]:
    """Leaves out the sleepers that nothing wants, which are most of a large pool."""
    pool = facts.pool
    names = [*(machine.name for machine, _ in pool.pending_or_notable()), *facts.kept_on]
    if just_planned:
        others = pool.in_state(State.UP, State.QUARANTINED)
        names = [*facts.planned, *names, *(machine.name for machine in others), *facts.to_check]
    return [name for name in dict.fromkeys(names) if name in pool.machines]


def _follow_while_down(
    pool: PoolState, machine: Machine, intent: Intent, just_planned: bool
) -> None:
    cause = intent.terms.cause
    if cause and (just_planned or cause in (Cause.MANUAL, Cause.TRIAL)):
        jobs, awaits = intent.terms.jobs, intent.terms.awaits
        enqueue(pool, machine, cause, jobs, is_check=cause is Cause.CHECK, awaits=awaits)
    elif machine.wake and intent.want is not Want.ON:
        call_off(pool, machine, _why_withdrawn(pool, machine))


def _why_withdrawn(pool: PoolState, machine: Machine) -> EventReason | Reason:
    if machine.wake and machine.wake.cause in SCHEDULED:
        return EventReason.WINDOW_ENDED
    obstacle = availability(pool, machine)
    return EventReason.DEMAND_GONE if obstacle is Reason.QUEUED else obstacle


def _keep_on(pool: PoolState, machine: Machine, intent: Intent, just_planned: bool) -> None:
    stage = machine.power_down.stage if machine.power_down else None
    is_overruled = stage is Stage.WAITING and just_planned and intent.why not in _PASSING
    if is_overruled or stage in (Stage.DRAINING, Stage.DRAINED):
        why = power_down.why_impossible(pool, machine) or intent.why
        power_down.call_off(pool, machine, why, intent.terms.detail)
    elif not machine.is_going_down:
        _order_to_stay_awake(pool, machine, intent.terms.awake_until)


def _order_to_stay_awake(pool: PoolState, machine: Machine, until: int) -> None:
    """The order names the time at which it lapses, in case roosterd is gone by then."""
    seen = pool.statuses.get(machine.name)
    if not (seen and seen.live and (until or seen.awake_until)):
        return
    if seen.awake_until is None:
        note_not_kept_awake(pool, machine, _NO_ORDER)
        return
    differs = seen.awake_until != until and max(seen.awake_until, until) > pool.now
    if differs and pool.due((StartdOp.STAY_AWAKE, machine.name, seen.startd, until), _RETRY_AWAKE):
        addresses = pool.addresses(machine)
        pool.request(StartdRequest(machine.name, StartdOp.STAY_AWAKE, addresses, until=until))


def note_not_kept_awake(pool: PoolState, machine: Machine, error: str) -> None:
    if pool.due((EventKind.NOT_KEPT_AWAKE, machine.name), 12 * HOUR):
        pool.record(EventKind.NOT_KEPT_AWAKE, machine, message=error)


def _begin_power_downs(pool: PoolState, wanted_off: list[tuple[Machine, Intent]]) -> None:
    def turn(each: tuple[Machine, Intent]) -> tuple[bool, int, float]:
        machine, intent = each
        return intent.why is Why.IDLE, pool.rules(machine).priority, machine.idle_since

    policy, begun = pool.policy, Counter[str]()
    window = abs(policy.interval)
    recent = limits.starts_in_window(pool.global_state.stops, pool.now, window).total()
    for machine, intent in sorted(wanted_off, key=turn):
        if not _may_begin(pool, machine, intent):
            continue
        if intent.why is not Why.OUTAGE:  # The power goes at a fixed time, whatever the limit.
            if 0 < policy.max_sleeps <= recent + begun.total():
                continue
            begun[pool.rules(machine).group] += 1
        requested = machine.power_down if intent.why in (Why.SLEEP_COMMAND, Why.DONE) else None
        power_down.begin(pool, machine, requested.reason if requested else intent.why)
    if begun:
        stops = limits.with_starts_added(pool.global_state.stops, begun, pool.now, window)
        pool.update_global(stops=stops)


def _may_begin(pool: PoolState, machine: Machine, intent: Intent) -> bool:
    if machine.is_going_down or emptiness.has_jobs(machine):
        return False
    return intent.terms.stop_from <= pool.now and observe.is_live(pool, machine.name)
