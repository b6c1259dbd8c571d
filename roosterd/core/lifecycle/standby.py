"""Keeps a standby's records equal to those of the active roosterd, and begins its own term."""

from collections.abc import Sequence
from dataclasses import replace

from roosterd.core.enums.events import EventKind
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import GlobalState
from roosterd.core.privacy import public


def is_newer(ours: GlobalState, theirs: GlobalState, their_host: str) -> bool:
    """Says whether to follow a roosterd that is not active.

    A host that comes back with an old database has an earlier term. Within one term, the host that
    was active has the original, and the other only a copy.
    """
    if theirs.term != ours.term:
        return theirs.term > ours.term
    return their_host == theirs.term_host == ours.term_host


def follow(pool: PoolState, theirs: GlobalState, machines: Sequence[Machine]) -> None:
    """Takes over the other roosterd's records, each of them whole.

    As after a restart, the next query compares each changed record with the machine's ads.
    """
    ours = pool.global_state
    pool.global_state = replace(
        theirs,
        last_wake_id=max(ours.last_wake_id, theirs.last_wake_id),
        looked_at=ours.looked_at,
        collector_started=ours.collector_started,
        reports_due=ours.reports_due,
    )
    for machine in machines:
        own = pool.machines.get(machine.name)
        if own is None or public(own) != machine:
            pool.put(machine)
            pool.forget_status(machine.name)
    for name in pool.machines.keys() - {machine.name for machine in machines}:
        pool.remove(name)


def begin_term(pool: PoolState, host: str) -> None:
    """Makes this host the active one, in a term later than any that it knows of."""
    before = pool.global_state
    pool.update_global(term=before.term + 1, term_host=host)
    pool.record(EventKind.TOOK_OVER, message=f"{before.term_host or 'none'} was active before")
    pool.plan_wanted = True
