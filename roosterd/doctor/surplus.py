"""Finds the machines that a trickle of jobs keeps on, and that roosterd cannot empty."""

from collections.abc import Collection, Iterator

from roosterd.condor.diagnostics import Daemons
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.planner.snapshot import Snapshot
from roosterd.doctor.finding import Finding, Level, hosts
from roosterd.files import NODE_DROP_IN

# The machine that has been up longest comes first, and a sleeper last.
STATIC_RANK = "NEGOTIATOR_POST_JOB_RANK = (time() - MY.DaemonStartTime) ?: -1"
# This is HTCondor's default, which prefers the slot that has the least free.
PARTITIONABLE_RANK = (
    "NEGOTIATOR_PRE_JOB_RANK = (10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) "
    "- (100000 * Cpus) - Memory"
)
_INSTALL = (
    f"Or install this release's roosterd-node there, or {NODE_DROP_IN} from this host, and restart "
    "the startd."
)


def check(pool_state: PoolState, snapshot: Snapshot, daemons: Daemons) -> Iterator[Finding]:
    """Checks the machines that roosterd powers down, if the negotiator spreads jobs over them."""
    preempts = snapshot.negotiator.may_evict_from(slot.ad for slot in snapshot.slots())
    ranks = {}
    for name, slots in snapshot.machines.items():
        status = pool_state.statuses.get(name)
        if not (status and pool_state.policy.rules_for(name).sleep_after):
            continue
        if status.surplus_until is not None and not preempts:
            continue
        if any(slot.partitionable for slot in slots):
            if daemons.spreads_over_partitionable:
                ranks[name] = PARTITIONABLE_RANK
        elif len(slots) > 1 and daemons.spreads_over_static:
            ranks[name] = STATIC_RANK
    if len(ranks) < 2:
        return
    if preempts:
        cause = "The pool preempts, so a job could evict another if roosterd closed any of them"
    else:
        cause = "They lack the drop-in by which roosterd closes the surplus ones"
    message = (
        f"The negotiator fills {hosts(ranks)} breadth first, so a trickle of jobs keeps all that "
        f"are up from sleeping{_loss_just_now(snapshot, ranks)}. {cause}."
    )
    lines = " and ".join(f"`{rank}`" for rank in sorted(set(ranks.values())))
    fix = f"Set {lines} on the central manager, before roosterd's drop-in; `condor_reconfig`."
    yield Finding("surplus", Level.WARNING, message, fix if preempts else f"{fix} {_INSTALL}")


def _loss_just_now(snapshot: Snapshot, names: Collection[str]) -> str:
    """Says on how few machines the running jobs would fit, by cores, if that is fewer."""
    cores_in_use = 0
    sizes = []
    for name in names:
        slots = snapshot.machines[name]
        if used := sum(slot.free.get("cpus", 0) for slot in slots if slot.claimed):
            cores_in_use += used
            sizes.append(sum(slot.total.get("cpus", 0) for slot in slots if not slot.dynamic))
    sizes.sort()
    in_use = len(sizes)
    while sizes and sum(sizes[1:]) >= cores_in_use:
        del sizes[0]
    if len(sizes) == in_use:
        return ""
    return f" (just now, {in_use} run jobs that would fit on {len(sizes)})"
