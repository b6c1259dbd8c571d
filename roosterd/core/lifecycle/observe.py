"""Brings the pool state in line with the collector. What cannot be seen is unknown, not gone."""

from dataclasses import replace

from roosterd.core.addresses import short_name
from roosterd.core.collector_view import CollectorView, MachineStatus
from roosterd.core.enums.events import CounterName, EventKind, EventReason, Total
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.enums.service import AT_WORK, PowerDownStage
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import collector_gaps, condition, daily_totals, emptiness
from roosterd.core.lifecycle.service import wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import clear_gate_failure, move
from roosterd.core.lifecycle.wake import like_machines, macs, readiness, unused_wakes
from roosterd.core.model.machine import Machine, Startd
from roosterd.core.model.service import PowerDown
from roosterd.core.model.wake import AwaitingJob

# A startd on its way down may send a live ad up to about this long after its offline ad.
SHUTDOWN_AD_GRACE = 45.0
BOOT_BUCKETS = (15, 30, 60, 120, 180, 300, 450, 600, 900, 1800)
POWERED_OFF = (State.ASLEEP, State.QUEUED, State.BACKOFF, State.QUARANTINED)


def observe(pool: PoolState, view: CollectorView) -> None:
    collector_gaps.notice(pool, view)
    for name, status in view.machines.items():
        # A full query that began earlier must not overwrite a newer poll of this machine.
        if view.at >= pool.polled_at.get(name, 0.0):
            pool.polled_at[name] = view.at
            if pool.statuses.get(name) != status or name in pool.unreported:
                _apply_status(pool, name, status)
    if view.whole:
        _forget_the_ignored(pool, view)
    else:  # A mark that was just removed is not to be removed again.
        pool.ignored = {
            n: is_marked and n not in view.asked for n, is_marked in pool.ignored.items()
        }
    scope = pool.machines.keys() if view.whole else view.asked
    for name in scope - view.machines.keys():
        if name in pool.machines and view.at >= pool.polled_at.get(name, 0.0):
            pool.polled_at[name] = view.at
            _note_no_ad(pool, pool.machines[name])
    _notice_absences(pool, view)
    if pool.plan and view.last_cycle > pool.plan.last_cycle:
        pool.plan_wanted |= Limit.NEGOTIATOR in pool.waits.values()
    if view.whole:
        macs.update_owners(pool)
        _count_sleep(pool, view.at)
        _forget_the_long_gone(pool)
        wrong_device.end_watches(pool)


def is_live(pool: PoolState, name: str) -> bool:
    return name in pool.statuses and pool.statuses[name].live


def shutdown_confirmed_by(pool: PoolState, machine: Machine) -> Method | None:
    """Returns the machine's sleep method, if that method's device says when it is off."""
    sleep_method = pool.rules(machine).sleep_method
    if sleep_method is None or sleep_method is SleepMethod.HIBERNATE:
        return None
    method = Method(sleep_method)
    return method if pool.policy.capabilities[method].confirms_shutdown else None


def _apply_status(pool: PoolState, name: str, status: MachineStatus) -> None:
    machine = pool.machines.get(name) or _discover(pool, name, status)
    startds = _known_startds(pool, machine, status)
    if status.conflict:
        emptiness.note_conflict(pool, machine, emptiness.hosts_of(status.startds))
    if _basis_of_proof(status) != _basis_of_proof(pool.statuses.get(name, MachineStatus())):
        emptiness.forget(pool, machine)
    before = pool.statuses.get(name)
    pool.set_status(name, status)
    if not (status.live or status.offline):
        return
    pool.unreported.discard(name)
    if status.live and machine.state is not State.UP:
        known = machine.startd  # An offline ad may not say when its startd started.
        restarted = status.startd != known if known else status.startd + 1 > machine.slept_at
        if not restarted and not status.jobs_running and _may_be_shutting_down(machine, status):
            return
        if machine.stop_order and status.heard > machine.stop_order.sent_at + SHUTDOWN_AD_GRACE:
            machine = pool.update(machine, stop_order=None)  # An earlier ad may predate a cut.
        machine = _come_up(pool, machine, 0 if restarted else status.job_starts)
    elif status.live and machine.startd and status.startd > machine.startd:
        if not machine.maintenance_in(AT_WORK):
            wrong_device.note_gone(pool, machine)
        machine = pool.update(machine, stop_order=None, refused_claims=None)
        if not machine.warm_up or machine.warm_up.deadline < pool.now:
            machine = readiness.begin_warm_up(pool, machine, None)
    machine = pool.update(
        machine,
        nic=status.nic if status.nic.mac else status.nic._replace(mac=machine.nic.mac),
        gate=status.gate,
        hardware=status.hardware or machine.hardware,
        startd=status.startd or machine.startd,
        startds=startds,
    )
    machine = readiness.note_ads(pool, machine, status)
    if machine.state is State.UP:
        machine = _note_jobs(pool, machine, status, before)
    if status.offline and machine.state in (State.UP, State.MISSING):
        why = EventReason.POWERED_DOWN if machine.power_down else EventReason.HIBERNATED
        fall_asleep(pool, machine, why)
    elif status.offline and not machine.slept_at:
        wake = machine.wake  # The machine was missing when this wake was queued.
        if wake and wake.origin is State.MISSING:
            wake = replace(wake, origin=State.ASLEEP)
        pool.update(machine, slept_at=pool.now, wake=wake)


def _basis_of_proof(status: MachineStatus) -> tuple[object, ...]:
    return status.startds, status.startd, status.gate, status.jobs_running


def _known_startds(pool: PoolState, machine: Machine, status: MachineStatus) -> tuple[Startd, ...]:
    """Returns the startds of the status, and those that a restarted collector has yet to show."""
    if not (status.live and pool.is_collector_young()):
        return status.startds
    before = None if machine.name in pool.unreported else pool.statuses.get(machine.name)
    shown = (*status.startds, *(before.startds if before else ()))
    lost = (startd for startd in machine.startds if not any(map(startd.is_same, shown)))
    return (*status.startds, *lost)


def _note_no_ad(pool: PoolState, machine: Machine) -> None:
    is_a_clone = machine.name in pool.stand_ins and machine.state is State.ASLEEP
    if is_a_clone and not machine.holds:  # It was never more than its ad.
        pool.record(EventKind.FORGOTTEN, machine, EventReason.IGNORED)
        pool.remove(machine.name)
        return
    if machine.name in pool.statuses:
        emptiness.forget(pool, machine)
        if machine.name not in pool.unreported:
            pool.update(machine, startds=())
    pool.set_status(machine.name, None)


def _may_be_shutting_down(machine: Machine, status: MachineStatus) -> bool:
    return bool(machine.slept_at) and status.heard < machine.slept_at + SHUTDOWN_AD_GRACE


def _discover(pool: PoolState, name: str, status: MachineStatus) -> Machine:
    """A mark in the collector is believed, so that a lost database frees no dead machine."""
    known = pool.machines.get(short_name(name))
    if known and not (known.joined or known.slept_at):
        # A command named this machine by its short name before it had an ad.
        pool.remove(known.name)
        return pool.put(replace(known, name=name))
    machine = Machine(name, State.MISSING, pool.now)
    if status.live:
        machine = replace(machine, state=State.UP, joined=True, idle_since=pool.now)
    elif status.offline:
        slept_at = min(pool.now, status.heard or pool.now)
        machine = replace(machine, state=State.ASLEEP, slept_at=slept_at)
        if status.mark is Mark.QUARANTINED:
            trial = pool.rules(machine).trial_after
            machine = replace(
                machine,
                state=State.QUARANTINED,
                failures=status.marked_failures,
                retry_at=trial and pool.now + trial,
            )
    pool.record(EventKind.DISCOVERED, machine, machine.state)
    return pool.put(machine)


def _come_up(pool: PoolState, machine: Machine, job_starts: int) -> Machine:
    wake = machine.wake if machine.state is State.WAKING else None
    changes: dict[str, object] = {"unused_count": 0}
    detail: dict[str, object] = {}
    if wake:
        seconds = pool.now - wake.started_at
        method = wake.method or machine.method
        detail = {"seconds": round(seconds, 1), "method": method}
        changes |= {"method": method, "woken_at": pool.now}
        if not (wake.unseen or wake.cycled):
            changes["boot_time"] = like_machines.estimate(machine.boot_time, seconds)
            _count_boot(pool, seconds)
        if wake.jobs and not machine.hold:
            times = wake.started_at, daily_totals.wanted_since(pool, wake)
            awaiting_job = AwaitingJob(wake.id, pool.now, wake.jobs, job_starts, *times)
            changes |= {"awaiting_job": awaiting_job, "unused_count": machine.unused_count}
        like_machines.note_wake(pool, machine, failed=False)
        if wake.is_check:
            sleep_again(pool, machine, EventReason.CHECKED)
    late = machine.state in (State.BACKOFF, State.QUARANTINED)
    if wake or machine.state is State.BACKOFF:
        daily_totals.note_boot(pool, machine, wake)
    else:
        pool.add_to_day(Total.OTHER_BOOTS, pool.rules(machine).group)
    machine = move(
        pool,
        machine,
        EventKind.UP,
        State.UP,
        EventReason.WOKEN if wake else EventReason.LATE if late else EventReason.BY_ITSELF,
        detail,
        wake=None,
        power_cut=False,
        diagnosis=None,
        retry_at=0.0,
        hidden_until=0.0,
        refused_claims=None,
        slept_at=0.0,
        restore_ad=False,
        lost_its_ad=False,
        shutting_down=False,
        power_due=0.0,
        joined=True,
        idle_since=pool.now,
        boots=machine.boots + 1,
        **changes,
    )
    return readiness.begin_warm_up(pool, machine, wake)


def sleep_again(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    """Asks for the power-down of a machine that was woken for something that is now done.

    A machine that roosterd cannot power down is left to its own HIBERNATE.
    """
    if pool.rules(machine).sleep_method and not machine.power_down:
        pool.update(machine, power_down=PowerDown(reason))


def _count_boot(pool: PoolState, seconds: float) -> None:
    bucket = next((str(bound) for bound in BOOT_BUCKETS if seconds <= bound), "+Inf")
    pool.increment(CounterName.BOOTS, bucket)
    pool.increment(CounterName.BOOT_SECONDS, by=seconds)


def _note_jobs(
    pool: PoolState, machine: Machine, status: MachineStatus, before: MachineStatus | None
) -> Machine:
    running = status.jobs_running
    if _has_started_its_first_job(machine, status, before):
        machine = unused_wakes.note_first_job(pool, machine, status)
    if bool(running) != bool(machine.jobs_running):
        idle = EventKind.EMPTIED if machine.hold else EventKind.IDLE
        pool.record(EventKind.BUSY if running else idle, machine, jobs=running)
        machine = pool.update(machine, idle_since=0.0 if running else pool.now)
    return pool.update(machine, jobs_running=running)


def _has_started_its_first_job(
    machine: Machine, status: MachineStatus, before: MachineStatus | None
) -> bool:
    """A short job may come and go between two ads, and then only the startd's count shows it."""
    if machine.jobs_running:
        return False
    if awaiting := machine.awaiting_job:
        has_claims = status.jobs_running or status.idle_claims
        return bool(has_claims) or status.job_starts > awaiting.job_starts
    counted = before.job_starts if before and before.startd == status.startd else 0
    return bool(status.jobs_running) or (before is not None and status.job_starts > counted)


def _go_down(pool: PoolState, machine: Machine) -> Machine:
    machine = readiness.cut_short(pool, machine)
    if machine.awaiting_job:
        machine = unused_wakes.note_unused(pool, machine, went_down=True)
    stop_order = None if machine.is_going_down else machine.stop_order
    emptiness.forget(pool, machine)
    machine = clear_gate_failure(pool, machine)
    return pool.update(
        machine,
        jobs_running=0,
        stop_order=stop_order,
        startds=(),
        finding=None,
        refusals=() if machine.jobs_running else condition.refusals(machine),
    )


def fall_asleep(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    machine = _go_down(pool, machine)
    pool.unreported.discard(machine.name)
    machine = move(
        pool,
        machine,
        EventKind.ASLEEP,
        State.ASLEEP,
        reason,
        slept_at=pool.now,
        restore_ad=machine.power_down is not None or machine.shutting_down,
        shutting_down=False,
        power_down=None,
        holds=machine.holds_without_then_off,
    )
    readiness.rest_if_never_ready(pool, machine)


def go_missing(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    wrong_device.note_gone(pool, machine)
    ordered = bool(machine.stop_order) or reason is EventReason.SHUTDOWN_UNCONFIRMED
    machine = _go_down(pool, machine)
    changes = {"power_down": None, "shutting_down": ordered}
    move(pool, machine, EventKind.MISSING, State.MISSING, reason, None, **changes)


def _notice_absences(pool: PoolState, view: CollectorView) -> None:
    up = pool.in_state(State.UP)
    gone = [m for m in up if not is_live(pool, m.name) and m.name in pool.polled_at]
    gone = [m for m in gone if not _may_be_rebooting(pool, m)]
    ordered = (m for m in gone if m.power_down and m.power_down.stage is PowerDownStage.ORDERED)
    expected = [machine for machine in ordered if not machine.jobs_running]
    for machine in expected:
        if not (
            shutdown_confirmed_by(pool, machine) or collector_gaps.is_awaited(pool, machine.name)
        ):
            fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    if not view.whole:
        return
    gone = [m for m in gone if m not in expected]
    surprises = [m for m in gone if m.name not in pool.unreported]
    # When most machines vanish at once, the collector is the likelier culprit.
    if len(surprises) >= 3 and 2 * len(surprises) > len(up):
        collector_gaps.expect_reports(pool)
        pool.unreported.intersection_update(m.name for m in gone)
    for machine in gone:
        if not collector_gaps.is_awaited(pool, machine.name):
            stale = machine.name in pool.statuses
            go_missing(pool, machine, EventReason.AD_STALE if stale else EventReason.AD_VANISHED)
    if not collector_gaps.awaits_reports(pool) and pool.global_state.reports_due:
        pool.unreported.clear()
        pool.update_global(reports_due=0.0)


def _may_be_rebooting(pool: PoolState, machine: Machine) -> bool:
    """A machine under maintenance has as long to come back as it would have after a wake."""
    if not (record := machine.maintenance_in(AT_WORK)):
        return False
    startd, gone_at = pool.gone_at.get(machine.name, (0, 0.0))
    if startd != machine.startd or gone_at < record.since:
        _, gone_at = pool.gone_at[machine.name] = machine.startd, pool.now
    return pool.now - gone_at < pool.rules(machine).timeout


def _count_sleep(pool: PoolState, at: float) -> None:
    elapsed, pool.counted_at = at - pool.counted_at, at
    if 0 < elapsed < max(600.0, 4 * pool.policy.negotiation_interval):
        daily_totals.note_sleep(pool, pool.in_state(*POWERED_OFF), at - elapsed, at)


def _forget_the_long_gone(pool: PoolState) -> None:
    if after := pool.policy.forget_after:
        for machine in pool.in_state(State.MISSING, State.ASLEEP, State.QUARANTINED):
            # A sleeper's `since` is of no use here, because every trial wake renews it.
            if machine.hold or pool.now - (machine.slept_at or machine.since) <= after:
                continue
            if machine.name not in pool.statuses:
                pool.record(EventKind.FORGOTTEN, machine, EventReason.LONG_GONE)
                pool.remove(machine.name)
            elif machine.lost_its_ad:  # roosterd's own copy of the ad has to go first.
                pool.update(machine, retired_by=machine.retired_by or EventReason.LONG_GONE.value)


def _forget_the_ignored(pool: PoolState, view: CollectorView) -> None:
    pool.ignored = {name: m for name, m in view.ignored.items() if name not in view.machines}
    for name in pool.ignored.keys() & pool.machines.keys():
        if not (machine := pool.machines[name]).holds:
            pool.record(EventKind.FORGOTTEN, machine, EventReason.IGNORED)
            pool.remove(name)
