"""Keeps a standby's records like those of the active roosterd, and begins its own term."""

from collections.abc import Sequence
from dataclasses import replace

from roosterd.core.enums import EventKind, GateStage, State
from roosterd.core.lifecycle.observe import is_live
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import GlobalState, Machine


def is_newer(pool: PoolState, theirs: GlobalState) -> bool:
    """A host that comes back with an old database has an earlier term, and is not followed."""
    ours = pool.global_state
    return theirs.term > ours.term or (theirs.term, theirs.term_host) == (ours.term, ours.term_host)


def follow(pool: PoolState, theirs: GlobalState, records: Sequence[Machine], are_all: bool) -> None:
    """With `are_all`, a machine that has no record is simply up or asleep."""
    ours = pool.global_state
    pool.global_state = replace(
        theirs,
        last_wake_id=max(ours.last_wake_id, theirs.last_wake_id),
        looked_at=ours.looked_at,
        collector_started=ours.collector_started,
        reports_due=ours.reports_due,
    )
    for record in records:
        own = pool.machines.get(record.name, record)
        if own is not record and _has_come_up(pool, own, record):
            record = replace(
                record, state=State.UP, wake=None, slept_at=0.0, failures=0, diagnosis=None
            )
        _take(pool, own, record)
    listed = {record.name for record in records}
    for own in [m for m in pool.machines.values() if m.name not in listed] if are_all else ():
        state = own.state if own.state in (State.UP, State.MISSING) else State.ASLEEP
        plain = Machine(own.name, state, own.since, slept_at=own.slept_at)
        _take(pool, own, plain, keeps_place=True)


def _has_come_up(pool: PoolState, own: Machine, record: Machine) -> bool:
    """The other's ad is some seconds old, and may be its last."""
    return own.state is State.UP and record.state is not State.UP and is_live(pool, own.name)


def _take(pool: PoolState, own: Machine, record: Machine, keeps_place: bool = False) -> None:
    """What the machine's own ads tell stays as this host has seen it."""
    gate_stage = record.gate_stage
    if keeps_place and own.gate_stage is GateStage.HOLDING:
        gate_stage = GateStage.OPENING  # The node may still have the hold that was just lifted.
    taken = replace(
        own,
        state=record.state,
        since=own.since if own.state is record.state else record.since or pool.now,
        wake=record.wake,
        holds=record.holds,
        power_down=record.power_down,
        warm_up=record.warm_up if record.state is State.UP else None,
        failures=record.failures,
        diagnosis=record.diagnosis,
        retry_at=record.retry_at,
        gate_stage=gate_stage,
        slept_at=record.slept_at and (own.slept_at or record.slept_at),
        power_cut=record.power_cut,
        shutting_down=record.shutting_down,
        wrong_device=record.wrong_device,
        maintenance=record.maintenance,
        restore_at=record.restore_at,
        power_due=record.power_due or own.power_due,
        retired_by=record.retired_by,
    )
    if taken != pool.machines.get(own.name):
        pool.put(taken)
        pool.set_status(own.name, None)  # The next query then holds the record against the ads.


def begin_term(pool: PoolState, host: str) -> None:
    before = pool.global_state
    pool.update_global(term=before.term + 1, term_host=host)
    pool.record(EventKind.TOOK_OVER, message=f"{before.term_host or 'none'} was active before")
    pool.plan_wanted = True
