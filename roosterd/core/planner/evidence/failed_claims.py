"""Finds the machines that the negotiator gives to jobs, and on which no job then starts.

The negotiator prefers the same slot in every cycle, so one that is dead or refuses its claims
keeps a job from all others. Its accounts name the slots that it has given to each submitter.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from roosterd.core.matching.job_class import JobClass
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.plan import FailedClaims, PlannerInput
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply

_MAX_SUBMITTERS = 5  # Each costs the negotiator one query in each of its cycles.
_MAX_CLASSES = 5
_CYCLES_IN_A_TURN = 4  # A submitter keeps its turn so long, since it takes two to see a refusal.


def find(
    snapshot: Snapshot,
    given: PlannerInput,
    supply: Supply,
    waiting: Waiting,
    demands: Sequence[Demand],
) -> FailedClaims:
    """Returns the machines with slots that the negotiator has given away, and nobody claims."""
    matched = set()
    unchanged = set()
    refused: defaultdict[str, set[str]] = defaultdict(set)
    have_others = set()
    for slot_name, submitter in snapshot.activity.given_slots.items():
        machine = slot_name.rpartition("@")[2].lower()
        slots = snapshot.machines.get(machine, ())
        if any(slot.name == slot_name and slot.claimed for slot in slots):
            continue
        matched.add(machine)
        if waiting.given_in.get(slot_name):
            unchanged.add(machine)
        if waiting.failed_claims(slot_name) > 1:
            own = [d for d in demands if d.job.usage.submitter == submitter and not d.job.parallel]
            refused[machine].update(demand.job.user for demand in own)
            if any(supply.fits_only(demand) != (machine,) for demand in own[:_MAX_CLASSES]):
                have_others.add(machine)
    classes = (demand.job for demand in demands)
    return FailedClaims(
        matched=frozenset(matched),
        unchanged=frozenset(unchanged),
        refused={machine: tuple(sorted(users)) for machine, users in refused.items() if users},
        have_others=frozenset(have_others),
        submitters=_submitters_to_ask_about(classes, waiting, given.misleading),
    )


def _submitters_to_ask_about(
    classes: Iterable[JobClass], waiting: Waiting, misleading: Collection[str]
) -> tuple[str, ...]:
    """Returns those whose jobs have waited through a cycle beside room, or beside a dead ad."""
    has_waited = waiting.was_negotiated if misleading else waiting.was_negotiated_beside_room
    submitters = sorted({job.usage.submitter for job in classes if has_waited(job)})
    if not submitters:
        return ()
    turn = int(waiting.now // max(1.0, _CYCLES_IN_A_TURN * waiting.period))
    first = turn % len(submitters)
    in_turn = submitters[first:] + submitters[:first]
    return tuple(in_turn[:_MAX_SUBMITTERS])
