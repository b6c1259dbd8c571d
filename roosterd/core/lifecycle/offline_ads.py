"""Keeps an offline ad of every sleeper in the collector, from the ads that roosterd has cached.

A clean shutdown withdraws a machine's ads, and so may a collector's restart. Without one, the
machine does not exist for the negotiator, for HTCondor's tools, or for `why` on an access point.
"""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.machines import POWERED_OFF, State
from roosterd.core.lifecycle.observe import SHUTDOWN_AD_GRACE
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_RETRY_SOON = 5.0
_RETRY = 60.0


def should_have_one(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine is a real sleeper that is to stay in the pool."""
    is_asleep = bool(machine.slept_at) and machine.state is not State.UP
    return is_asleep and not machine.retired_by and machine.name not in pool.stand_ins


def lacks_one(pool: PoolState, machine: Machine) -> bool:
    """Says whether the collector lacks a usable offline ad of the machine.

    A live ad may be that of a resume, unless roosterd itself has powered the machine down.
    """
    status = pool.statuses.get(machine.name)
    if not (status and status.version):
        return True
    return machine.restore_ad and (status.live or status.drained)


def may_restore(pool: PoolState, machine: Machine) -> bool:
    """Says whether the cached ad may be sent now.

    An offline ad must not take the place of the live one that a waking machine sends.
    """
    return should_have_one(pool, machine) and machine.state is not State.WAKING


def restore(pool: PoolState, has_seen_all: bool) -> None:
    """Asks for the offline ads that are lacking.

    Every sleeper is looked at after a query of the whole pool. In between, only those are that
    roosterd has just powered down.
    """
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
    if pool.take_if_due((StartdOp.RESTORE_AD, machine.name), every):
        pool.update(machine, lost_its_ad=not machine.restore_ad)
        pool.request(StartdRequest(machine.name, StartdOp.RESTORE_AD))
