"""Keeps an offline ad of every sleeper in the collector, from the ads that roosterd has cached.

A clean shutdown withdraws a machine's ads, and so may a collector's restart. Without one, the
machine does not exist for the negotiator, for HTCondor's tools, or for `why` on an access point.
"""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.observe import POWERED_OFF, SHUTDOWN_AD_GRACE
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_RETRY_SOON, _RETRY = 5.0, 60.0


def should_have_one(pool: PoolState, machine: Machine) -> bool:
    is_asleep = bool(machine.slept_at) and machine.state is not State.UP
    return is_asleep and not machine.retired_by and machine.name not in pool.stand_ins


def lacks_one(pool: PoolState, machine: Machine) -> bool:
    """A live ad may be that of a resume, unless roosterd itself has powered the machine down."""
    seen = pool.statuses.get(machine.name)
    if not (seen and seen.version):
        return True
    return machine.restore_ad and (seen.live or seen.drained)


def may_restore(pool: PoolState, machine: Machine) -> bool:
    """An offline ad must not take the place of the live one that a waking machine sends."""
    return should_have_one(pool, machine) and machine.state is not State.WAKING


def restore(pool: PoolState, has_seen_all: bool) -> None:
    """Machines that roosterd has just powered down are looked at in every pass."""
    if has_seen_all:
        machines = pool.in_state(*POWERED_OFF)
    else:
        machines = [machine for machine in pool.pending() if machine.restore_ad]
    for machine in machines:
        # A clean shutdown may withdraw the ads a while after the offline one was seen.
        has_just_slept = pool.now - machine.slept_at <= 2 * SHUTDOWN_AD_GRACE
        if not lacks_one(pool, machine):
            if machine.restore_ad and not has_just_slept:
                pool.update(machine, restore_ad=False)
        elif may_restore(pool, machine) and machine.name in pool.polled_at:
            _ask(pool, machine, _RETRY_SOON if has_just_slept else _RETRY)


def _ask(pool: PoolState, machine: Machine, every: float) -> None:
    if pool.due((StartdOp.RESTORE_AD, machine.name), every):
        pool.update(machine, lost_its_ad=not machine.restore_ad)
        pool.request(StartdRequest(machine.name, StartdOp.RESTORE_AD))
