"""Brings the pool state in line with the collector. What cannot be seen is unknown, not gone."""

from dataclasses import replace
from functools import partial
from typing import Any

from roosterd.core.addresses import short_name
from roosterd.core.collector_view import CollectorView, MachineStatus
from roosterd.core.enums.events import CounterName, EventKind, EventReason, Total
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.enums.service import AT_WORK, Gate, PowerDownStage
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import collector_gaps, condition, daily_totals, emptiness, forgetting
from roosterd.core.lifecycle.service import wrong_device
from roosterd.core.lifecycle.state import PoolState, StartdGone
from roosterd.core.lifecycle.transitions import clear_gate_failure, move
from roosterd.core.lifecycle.wake import (
    blame,
    like_machines,
    macs,
    readiness,
    reschedule,
    unused_wakes,
)
from roosterd.core.model.machine import Machine, Startd
from roosterd.core.model.service import PowerDown
from roosterd.core.model.wake import AwaitingJob, Wake

# A startd on its way down may send a live ad up to about this long after its offline ad.
SHUTDOWN_AD_GRACE = 45.0
BOOT_BUCKETS = (15, 30, 60, 120, 180, 300, 450, 600, 900, 1800)
_NO_STATUS = MachineStatus()
_MANY_VANISHED = 3  # Fewer machines than these do not cast doubt on the collector.


def observe(pool: PoolState, view: CollectorView) -> None:
    """Takes in one answer of the collector, about the whole pool or about a few machines."""
    if view.whole:
        daily_totals.count_time(pool, view.at)
    collector_gaps.notice(pool, view)
    _note_ads(pool, view)
    forgetting.note_ignored_ads(pool, view)
    _note_missing_ads(pool, view)
    _notice_absences(pool, view)
    has_negotiated = pool.plan and view.last_cycle > pool.plan.last_cycle
    if has_negotiated and Limit.NEGOTIATOR in pool.waits.values():
        pool.plan_wanted = True
    if view.whole or _has_found_a_mac(pool):
        macs.update_owners(pool)
    if view.whole:
        forgetting.forget_the_long_gone(pool)
        forgetting.forget_the_retired(pool, view.at)
        wrong_device.end_watches(pool)


def _has_found_a_mac(pool: PoolState) -> bool:
    """Says whether a poll has shown a new MAC, which a command may need before the next query.

    Whose a MAC is can be judged only once the whole pool has been seen.
    """
    return pool.plan is not None and any(
        name in pool.machines and pool.machines[name].nic.mac != (old.nic.mac if old else None)
        for name, old in pool.transaction.machines_before.items()
    )


def _note_ads(pool: PoolState, view: CollectorView) -> None:
    for name, status in view.machines.items():
        # A full query that began earlier must not overwrite a newer poll of this machine.
        if view.at >= pool.polled_at.get(name, 0.0):
            pool.polled_at[name] = view.at
            if pool.statuses.get(name) != status or name in pool.unreported:
                _apply_status(pool, name, status)


def _note_missing_ads(pool: PoolState, view: CollectorView) -> None:
    asked = pool.machines.keys() if view.whole else view.asked
    for name in asked - view.machines.keys():
        if name in pool.machines and view.at >= pool.polled_at.get(name, 0.0):
            pool.polled_at[name] = view.at
            _note_no_ad(pool, pool.machines[name])


def is_live(pool: PoolState, name: str) -> bool:
    """Says whether the collector has a fresh live ad of the machine."""
    return name in pool.statuses and pool.statuses[name].live


def shutdown_confirmed_by(pool: PoolState, machine: Machine) -> Method | None:
    """Returns the machine's sleep method, if that method's device says when it is off."""
    sleep_method = pool.rules(machine).sleep_method
    if sleep_method is None or sleep_method is SleepMethod.HIBERNATE:
        return None
    method = Method(sleep_method)
    return method if pool.policy.capabilities[method].confirms_shutdown else None


def _apply_status(pool: PoolState, name: str, status: MachineStatus) -> None:
    """Brings one machine's record in line with its ads, which have changed."""
    machine = pool.machines.get(name) or _discover(pool, name, status)
    before = pool.statuses.get(name)
    took_jobs = reschedule.takes_jobs(pool, machine, before)
    startds = _known_startds(pool, machine, status)
    if status.conflict:
        emptiness.note_conflict(pool, machine, emptiness.hosts_of(status.startds))
    if _basis_of_proof(status) != _basis_of_proof(before or _NO_STATUS):
        emptiness.forget_inspection(pool, machine)
    pool.set_status(name, status)
    if not (status.live or status.offline):
        return
    pool.unreported.discard(name)

    if status.live and machine.state is not State.UP:
        if _may_be_shutting_down(machine, status):
            return
        machine = _come_up(pool, machine, status)
    elif status.live and 0 < machine.startd < status.startd:
        machine = _note_restart(pool, machine)

    machine = pool.update(
        machine,
        nic=status.nic if status.nic.mac else status.nic._replace(mac=machine.nic.mac),
        gate=status.gate,
        hardware=status.hardware or machine.hardware,
        startd=status.startd or machine.startd,
        startds=startds,
    )
    machine = readiness.note_ads(pool, machine, status)
    # Right after a boot, the ads may still lack an attribute that a STARTD_CRON job adds.
    is_booting = machine.warm_up or status.gate is Gate.BOOTING
    if not (is_booting and machine.group_by_ad):
        machine = pool.update(machine, group_by_ad=status.group)
    if machine.state is State.UP:
        machine = _note_jobs(pool, machine, status, before)
        if pool.plan and not took_jobs and reschedule.takes_jobs(pool, machine, status):
            pool.opened_at[name] = pool.now
    if status.offline:
        _note_offline_ad(pool, machine)


def _note_restart(pool: PoolState, machine: Machine) -> Machine:
    """Notes that a machine that was taken to be up all along has a new startd."""
    if not machine.maintenance_in(AT_WORK):
        wrong_device.note_gone(pool, machine)
    machine = pool.update(machine, stop_order=None, refused_claims=None)
    if not machine.warm_up or machine.warm_up.deadline < pool.now:
        machine = readiness.begin_warm_up(pool, machine, wake=None)
    return machine


def _note_offline_ad(pool: PoolState, machine: Machine) -> None:
    if machine.state in (State.UP, State.MISSING):
        why = EventReason.POWERED_DOWN if machine.power_down else EventReason.HIBERNATED
        fall_asleep(pool, machine, why)
    elif not machine.slept_at:
        wake = machine.wake
        if wake and wake.origin is State.MISSING:  # It was missing when this wake was queued.
            wake = replace(wake, origin=State.ASLEEP)
        pool.update(machine, slept_at=pool.now, wake=wake)


def _basis_of_proof(status: MachineStatus) -> tuple[object, ...]:
    """Returns the parts of a status whose change outdates the machine's last inspection."""
    return (
        status.startds,
        status.startd,
        status.gate,
        status.drained,
        status.jobs_running,
        status.start,
    )


def _known_startds(pool: PoolState, machine: Machine, status: MachineStatus) -> tuple[Startd, ...]:
    """Returns the startds of the status, and those that a restarted collector has yet to show."""
    if not (status.live and pool.is_collector_young()):
        return status.startds
    shown = status.startds
    before = pool.statuses.get(machine.name)
    if before and machine.name not in pool.unreported:
        shown += before.startds  # The restarted collector has had these, so they have really gone.
    lost = (startd for startd in machine.startds if not any(map(startd.is_same, shown)))
    return (*status.startds, *lost)


def _note_no_ad(pool: PoolState, machine: Machine) -> None:
    is_a_clone = machine.name in pool.stand_ins and machine.state is State.ASLEEP
    if is_a_clone and not machine.holds:  # It was never more than its ad.
        forgetting.forget(pool, machine, EventReason.IGNORED)
        return
    if machine.name in pool.statuses:
        emptiness.forget_inspection(pool, machine)
        if machine.name not in pool.unreported:
            pool.update(machine, startds=())
    pool.set_status(machine.name, None)


def _may_be_shutting_down(machine: Machine, status: MachineStatus) -> bool:
    """Says whether a sleeper's live ad may be the last word of the startd that went to sleep."""
    if _has_new_startd(machine, status):
        return False
    if status.jobs_running:  # Only a forced cut leaves such an ad behind.
        return machine.wake_by_device and status.heard <= machine.slept_at
    return bool(machine.slept_at) and status.heard < machine.slept_at + SHUTDOWN_AD_GRACE


def _has_new_startd(machine: Machine, status: MachineStatus) -> bool:
    """Says whether a machine that was down has booted, and has not merely resumed."""
    if machine.startd:
        return status.startd != machine.startd
    # An offline ad may not say when its startd started. DaemonStartTime is in whole seconds.
    return status.startd + 1 > machine.slept_at


def _discover(pool: PoolState, name: str, status: MachineStatus) -> Machine:
    """Makes the record of a machine that the collector shows for the first time."""
    placeholder = pool.machines.get(short_name(name))
    if placeholder and not placeholder.was_ever_seen:
        # A command named this machine by its short name before it had an ad.
        pool.remove(placeholder.name)
        return pool.put(replace(placeholder, name=name))
    # A record is slow to copy, so a new one begins with what its ads would add at once.
    new_record = partial(
        Machine,
        name,
        since=pool.now,
        nic=status.nic,
        gate=status.gate,
        hardware=status.hardware,
        group_by_ad=status.group,
        startd=status.startd,
        startds=status.startds,
    )
    if status.live:
        machine = new_record(State.UP, joined=True, idle_since=pool.now)
    elif status.offline:
        slept_at = min(pool.now, status.heard or pool.now)
        machine = new_record(State.ASLEEP, slept_at=slept_at)
        # The mark is believed, so that a lost database frees no dead machine.
        if status.mark is Mark.QUARANTINED:
            machine = replace(
                machine,
                state=State.QUARANTINED,
                failures=status.marked_failures,
                retry_at=blame.next_trial(pool, machine),
            )
    else:
        machine = Machine(name, State.MISSING, pool.now)
    pool.record(EventKind.DISCOVERED, machine, machine.state)
    return pool.put(machine)


def _come_up(pool: PoolState, machine: Machine, status: MachineStatus) -> Machine:
    """Moves a machine that was down to `up`, and begins its warm-up."""
    if machine.stop_order and status.heard > machine.stop_order.sent_at + SHUTDOWN_AD_GRACE:
        machine = pool.update(machine, stop_order=None)  # An earlier ad may predate a cut.
    wake = machine.wake if machine.state is State.WAKING else None
    detail: dict[str, Any] = {}
    if wake:
        reason = EventReason.WOKEN
        machine = _note_woken(pool, machine, wake, status)
        detail = {"seconds": round(pool.now - wake.started_at, 1), "method": machine.method}
    else:
        is_late = machine.state in (State.BACKOFF, State.QUARANTINED)
        reason = EventReason.LATE if is_late else EventReason.BY_ITSELF
        machine = pool.update(machine, unused_count=0)
    if wake or machine.state is State.BACKOFF:
        daily_totals.note_boot(pool, machine, wake)
    else:
        pool.add_to_day(Total.OTHER_BOOTS, pool.rules(machine).group)
    machine = move(
        pool,
        machine,
        EventKind.UP,
        State.UP,
        reason,
        detail,
        wake=None,
        power_cut=False,
        wake_by_device=False,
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
    )
    return readiness.begin_warm_up(pool, machine, wake)


def _note_woken(pool: PoolState, machine: Machine, wake: Wake, status: MachineStatus) -> Machine:
    """Keeps what a wake that has brought its machine up has shown, and what it was for."""
    # The wake is judged by the record as it was, before this wake counts as a recent one.
    like_machines.note_wake(pool, machine, failed=False)
    changes: dict[str, Any] = {"method": wake.method or machine.method, "woken_at": pool.now}
    if wake.shows_boot_time:
        seconds = pool.now - wake.started_at
        changes["boot_time"] = like_machines.estimate(machine.boot_time, seconds)
        pool.increment(CounterName.BOOTS, daily_totals.bucket_of(seconds, BOOT_BUCKETS))
        pool.increment(CounterName.BOOT_SECONDS, by=seconds)
    if wake.jobs and not machine.holds:
        changes["awaiting_job"] = AwaitingJob(
            wake_id=wake.id,
            at=pool.now,
            jobs=wake.jobs,
            job_starts=0 if _has_new_startd(machine, status) else status.job_starts,
            woken_at=wake.started_at,
            wanted_at=daily_totals.wanted_since(pool, wake),
        )
    else:
        changes["unused_count"] = 0
    if wake.is_check:
        sleep_again(pool, machine, EventReason.CHECKED)
    return pool.update(machine, **changes)


def sleep_again(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    """Asks for the power-down of a machine that was woken for something that is now done.

    A machine that roosterd cannot power down is left to its own HIBERNATE.
    """
    if pool.rules(machine).sleep_method and not machine.power_down:
        pool.update(machine, power_down=PowerDown(reason))


def _note_jobs(
    pool: PoolState, machine: Machine, status: MachineStatus, before: MachineStatus | None
) -> Machine:
    running = status.jobs_running
    if _has_started_its_first_job(machine, status, before):
        machine = unused_wakes.note_first_job(pool, machine, status)
    if running and not machine.jobs_running:
        pool.record(EventKind.BUSY, machine, jobs=running)
        pool.update(machine, idle_since=0.0)
    elif machine.jobs_running and not running:
        pool.record(EventKind.EMPTIED if machine.holds else EventKind.IDLE, machine, jobs=running)
        pool.update(machine, idle_since=pool.now)
    return pool.update(machine, jobs_running=running)


def _has_started_its_first_job(
    machine: Machine, status: MachineStatus, before: MachineStatus | None
) -> bool:
    """Says whether the machine has started a job since it was last seen idle.

    A short job may come and go between two ads, and then only the startd's count shows it.
    """
    if machine.jobs_running:
        return False
    if awaiting := machine.awaiting_job:
        has_claims = status.jobs_running or status.idle_claims
        return bool(has_claims) or status.job_starts > awaiting.job_starts
    if status.jobs_running:
        return True
    if before is None:
        return False
    counted = before.job_starts if before.startd == status.startd else 0
    return status.job_starts > counted


def _go_down(pool: PoolState, machine: Machine) -> Machine:
    """Ends all that belongs to a machine's time up, however that has ended."""
    machine = readiness.cut_short(pool, machine)
    if machine.awaiting_job:
        machine = unused_wakes.note_unused(pool, machine, went_down=True)
    stop_order = None if machine.is_going_down else machine.stop_order
    emptiness.forget_inspection(pool, machine)
    machine = clear_gate_failure(pool, machine)
    return pool.update(
        machine,
        jobs_running=0,
        stop_order=stop_order,
        startds=(),
        finding=None,
        surplus=None,
        refusals=() if machine.jobs_running else condition.refusals(machine),
    )


def fall_asleep(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    """Moves a machine that was up or missing to `asleep`, or on to its backoff."""
    machine = _go_down(pool, machine)
    pool.unreported.discard(machine.name)
    machine = move(
        pool,
        machine,
        EventKind.ASLEEP,
        State.ASLEEP,
        reason,
        slept_at=pool.now,
        restore_ad=bool(machine.power_down or machine.shutting_down or machine.switch),
        shutting_down=False,
        power_down=None,
        holds=machine.holds_without_then_off,
    )
    readiness.rest_if_never_ready(pool, machine)


def go_missing(pool: PoolState, machine: Machine, reason: EventReason) -> None:
    """Moves a machine that was up to `missing`. If it was told to stop, it may yet be found off."""
    wrong_device.note_gone(pool, machine)
    was_told_to_stop = bool(machine.stop_order) or reason is EventReason.SHUTDOWN_UNCONFIRMED
    machine = _go_down(pool, machine)
    move(
        pool,
        machine,
        EventKind.MISSING,
        State.MISSING,
        reason,
        power_down=None,
        shutting_down=was_told_to_stop,
    )


def _notice_absences(pool: PoolState, view: CollectorView) -> None:
    """Decides what has become of the machines that were up, and have no live ad."""
    up = pool.in_state(State.UP)
    vanished = []
    for machine in up:
        if is_live(pool, machine.name) or machine.name not in pool.polled_at:
            continue
        if _wait_for_a_reboot(pool, machine):
            continue
        if machine.power_down_stage is not PowerDownStage.ORDERED or machine.jobs_running:
            vanished.append(machine)
        elif shutdown_confirmed_by(pool, machine):
            continue  # `power_down` asks the device whether the machine is off.
        elif not collector_gaps.is_awaited(pool, machine.name):
            fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    # Only a view of the whole pool shows whether the fault is a machine's or the collector's.
    if view.whole:
        _note_vanished(pool, vanished, were_up=len(up))


def _note_vanished(pool: PoolState, vanished: list[Machine], were_up: int) -> None:
    surprises = sum(machine.name not in pool.unreported for machine in vanished)
    # When most machines vanish at once, the collector is the likelier culprit.
    if surprises >= _MANY_VANISHED and surprises > were_up / 2:
        collector_gaps.expect_reports(pool)
        pool.unreported.intersection_update(machine.name for machine in vanished)
    for machine in vanished:
        if not collector_gaps.is_awaited(pool, machine.name):
            has_ad = machine.name in pool.statuses
            go_missing(pool, machine, EventReason.AD_STALE if has_ad else EventReason.AD_VANISHED)
    if not collector_gaps.awaits_reports(pool) and pool.global_state.reports_due:
        pool.unreported.clear()
        pool.update_global(reports_due=0.0)


def _wait_for_a_reboot(pool: PoolState, machine: Machine) -> bool:
    """Notes when a machine under maintenance went away, and returns True while it has time left.

    It has as long to come back as it would have after a wake.
    """
    record = machine.maintenance_in(AT_WORK)
    if not record:
        return False
    gone = pool.startds_gone.get(machine.name)
    if not gone or gone.startd != machine.startd or gone.at < record.since:
        gone = pool.startds_gone[machine.name] = StartdGone(machine.startd, pool.now)
    return pool.now - gone.at < pool.rules(machine).timeout
