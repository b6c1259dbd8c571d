"""Acts on each machine's intent: queues and withdraws wakes, and begins and ends power-downs.

Only this module begins a power-down. An administrator's command stores its own wake or power-down,
which then waits for its turn like any other. Whatever rests on the demand of jobs is begun only on
a plan made just now.
"""

from collections import Counter

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State, Want, Why
from roosterd.core.enums.service import PowerDownStage as Stage
from roosterd.core.enums.wakes import SCHEDULED, Cause
from roosterd.core.lifecycle import emptiness, observe
from roosterd.core.lifecycle.intent import Intent, intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import over_cap, power_down
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import limits
from roosterd.core.lifecycle.wake.planner_input import availability
from roosterd.core.lifecycle.wake.wake_queue import call_off, enqueue
from roosterd.core.model.machine import Machine
from roosterd.core.setting_declaration import HOUR

# A power-down that waits for its turn outlasts these rules. Any other that keeps the machine on
# ends it. `roosterd sleep` outranks the last three, so they delay only the power-down after a check
# or after maintenance.
_TEMPORARY = (
    Why.MAINTENANCE_COMMAND,
    Why.MAINTENANCE,
    Why.POOL_UNKNOWN,
    Why.STARTING,
    Why.IN_USE,
    Why.NOT_READY,
)
_RETRY_AWAKE = 15.0
_COMPLAIN_EVERY = 12 * HOUR
_NO_ORDER = "it lacks the drop-in, or has that of 1.0.0; install roosterd-node there"


def follow_intents(pool: PoolState, just_planned: bool) -> None:
    """Asks for the intent of each machine that may need something done, and does that."""
    may_stop = just_planned and not pool.policy.dry_run
    if may_stop:
        over_cap.lift_holds(pool)
    facts = PoolFacts(pool)
    wanted_off = []
    for name in _machines_to_ask(facts, just_planned):
        machine = pool.machines[name]
        intent = intent_of(facts, machine)
        pool.decided[name] = intent.why  # The report counts idle time by this.
        if machine.state is not State.UP:
            _follow_while_down(pool, machine, intent, just_planned)
        elif intent.want is Want.OFF:
            wanted_off.append((machine, intent))
        else:
            _keep_on(pool, machine, intent, just_planned)
    if may_stop:
        over_cap.place_holds(pool, facts.over_cap.to_hold)
        _begin_power_downs(pool, wanted_off)


def _machines_to_ask(facts: PoolFacts, just_planned: bool) -> list[str]:
    """Returns the machines whose intent may call for something.

    That leaves out the sleepers that nothing wants, which are most of a large pool.
    """
    pool = facts.pool
    names = list(facts.planned) if just_planned else []
    names += [machine.name for machine, _ in pool.pending_or_notable()]
    names += facts.kept_on
    if just_planned:
        names += [machine.name for machine in pool.in_state(State.UP, State.QUARANTINED)]
        names += facts.to_check
    return [name for name in dict.fromkeys(names) if name in pool.machines]


def _follow_while_down(
    pool: PoolState, machine: Machine, intent: Intent, just_planned: bool
) -> None:
    terms = intent.terms
    may_queue = just_planned or terms.cause in (Cause.MANUAL, Cause.TRIAL)
    if terms.cause and may_queue:
        is_check = terms.cause is Cause.CHECK
        enqueue(pool, machine, terms.cause, terms.jobs, is_check=is_check, awaits=terms.awaits)
    elif machine.wake and intent.want is not Want.ON:
        call_off(pool, machine, _why_withdrawn(pool, machine))


def _why_withdrawn(pool: PoolState, machine: Machine) -> EventReason | Reason:
    if machine.wake and machine.wake.cause in SCHEDULED:
        return EventReason.WINDOW_ENDED
    obstacle = availability(pool, machine)
    return EventReason.DEMAND_GONE if obstacle is Reason.QUEUED else obstacle


def _keep_on(pool: PoolState, machine: Machine, intent: Intent, just_planned: bool) -> None:
    """Ends the power-down of a machine that is not wanted off, or else keeps it awake."""
    stage = machine.power_down_stage
    is_overruled = stage is Stage.WAITING and just_planned and intent.why not in _TEMPORARY
    if is_overruled or stage in (Stage.DRAINING, Stage.DRAINED):
        why = power_down.why_impossible(pool, machine) or intent.why
        power_down.call_off(pool, machine, why, intent.terms.detail)
    elif not machine.is_going_down:
        _order_to_stay_awake(pool, machine, intent.terms.awake_until)


def _order_to_stay_awake(pool: PoolState, machine: Machine, until: int) -> None:
    """Tells the node not to hibernate before this time. With 0, an earlier order is taken back.

    The order names the time at which it lapses, in case roosterd is gone by then.
    """
    status = pool.statuses.get(machine.name)
    if not (status and status.live):
        return
    if status.awake_until is None:
        if until and not emptiness.has_drain_for_a_gate(pool, machine):
            note_not_kept_awake(pool, machine, _NO_ORDER)
        return
    have_both_lapsed = max(status.awake_until, until) <= pool.now
    if status.awake_until == until or have_both_lapsed:
        return
    if pool.take_if_due((StartdOp.STAY_AWAKE, machine.name, status.startd, until), _RETRY_AWAKE):
        addresses = pool.addresses(machine)
        pool.request(StartdRequest(machine.name, StartdOp.STAY_AWAKE, addresses, until=until))


def note_not_kept_awake(pool: PoolState, machine: Machine, error: str) -> None:
    if pool.take_if_due((EventKind.NOT_KEPT_AWAKE, machine.name), _COMPLAIN_EVERY):
        pool.record(EventKind.NOT_KEPT_AWAKE, machine, message=error)


def _begin_power_downs(pool: PoolState, wanted_off: list[tuple[Machine, Intent]]) -> None:
    """Begins as many power-downs as sleep.max_sleeps allows.

    Machines that are merely idle come last. Then the lowest priority goes first, and then the
    machine that has been idle longest.
    """

    def place_in_line(wanted: tuple[Machine, Intent]) -> tuple[bool, int, float]:
        machine, intent = wanted
        return intent.why is Why.IDLE, pool.rules(machine).priority, machine.idle_since

    interval = abs(pool.policy.interval)
    recent = limits.count_recent(pool.global_state.stops, pool.now, interval).total()
    begun = Counter[str]()
    for machine, intent in sorted(wanted_off, key=place_in_line):
        if not _may_begin(pool, machine, intent):
            continue
        if intent.why is not Why.OUTAGE:  # The power goes at a fixed time, whatever the limit.
            if limits.is_reached(pool.policy.max_sleeps, recent + begun.total()):
                continue
            begun[pool.rules(machine).group] += 1
        power_down.begin(pool, machine, _reason_to_stop(machine, intent))
    if begun:
        stops = limits.with_added(pool.global_state.stops, begun, pool.now, interval)
        pool.update_global(stops=stops)


def _reason_to_stop(machine: Machine, intent: Intent) -> str:
    """Returns the rule's code, or the reason of the waiting power-down that the rule rests on."""
    if machine.power_down and intent.why in (Why.SLEEP_COMMAND, Why.DONE):
        return machine.power_down.reason
    return intent.why


def _may_begin(pool: PoolState, machine: Machine, intent: Intent) -> bool:
    if machine.is_going_down or emptiness.has_jobs(machine):
        return False
    return intent.terms.stop_from <= pool.now and observe.is_live(pool, machine.name)
