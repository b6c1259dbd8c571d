"""Wakes for UNHIBERNATE, for spares, and of sleepers that shadow a machine and cannot be hidden."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from roosterd.core.enums import Cause, Reason
from roosterd.core.planner.demand import Placement
from roosterd.core.planner.plan import Assignment, PlannerInput
from roosterd.core.planner.sleeper_groups import Sleeper
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply

_RECENT_MATCH = 120.0  # By default, the negotiator runs two cycles in so many seconds.


def wakes_without_jobs(
    snapshot: Snapshot,
    given: PlannerInput,
    supply: Supply,
    placed: Sequence[Placement],
    shadowing: Collection[str],
    for_jobs: Iterable[Assignment],
) -> list[Assignment]:
    machines = given.machine_inputs
    has_room = (machines[each.capacity.machine].availability is Reason.ROOM for each in placed)
    unhidden = shadowing if not given.may_hide and any(has_room) else ()
    if not (supply.must_wake or given.spares or unhidden):
        return []
    spares_wanted = Counter(given.spares)
    in_use = {placement.capacity.machine for placement in placed}
    for name in (*supply.machines[Reason.ROOM], *supply.machines[Reason.WAKING]):
        if name not in in_use and not any(slot.claimed for slot in snapshot.machines[name]):
            spares_wanted[machines[name].group] -= 1
    wakes, woken = [], {wake.machine for wake in for_jobs}
    for sleeper in sorted(
        (s for s in supply.sleepers if s.name not in woken), key=lambda s: s.rank
    ):
        if sleeper.name in supply.must_wake:
            cause = Cause.UNHIBERNATE
        elif spares_wanted[sleeper.config_group] > 0:
            cause = Cause.SPARE
        elif sleeper.name in unhidden and given.now - _last_match(sleeper) < _RECENT_MATCH:
            cause = Cause.SHADOWING
        else:
            continue
        spares_wanted[sleeper.config_group] -= 1
        wakes.append(Assignment(sleeper.name, cause))
    return wakes


def _last_match(sleeper: Sleeper) -> float:
    return max(each.slot.ad.number("machinelastmatchtime") for each in sleeper.capacities)
