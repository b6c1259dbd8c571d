"""Finds the machines that were woken for jobs, and will take them after a while left alone.

A desktop that wants fifteen minutes of KeyboardIdle counts them from its boot. Until then it is
still on its way.
"""

from collections.abc import Iterator, Sequence

from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.enums import Reason
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.slot_forecast import depends_on_forecast
from roosterd.core.planner.snapshot import Snapshot

_LONGEST = 3600.0
_SLACK = 120.0  # A login screen or a resume may count as a keystroke so long after the boot.


def settling_machines(snapshot: Snapshot, given: PlannerInput) -> Iterator[tuple[str, list[Slot]]]:
    """Yields each such machine, with its slots as they would read if it were still asleep."""
    classes = {job.key: job for job in snapshot.classes}
    for name, machine in given.machine_inputs.items():
        if machine.availability is not Reason.ROOM or given.now - machine.up_since > _LONGEST:
            continue
        slots = [slot for slot in snapshot.machines.get(name, ()) if not slot.dynamic]
        jobs = [
            classes[key] for key in {share.job_class for share in machine.jobs} & classes.keys()
        ]
        if not any(depends_on_forecast(slot.expressions) for slot in slots):
            continue
        if any(_was_touched(slot, machine.up_since) for slot in slots) or _match(jobs, slots):
            continue
        rested = [Slot(slot.advertised.replace({"offline": "true"})) for slot in slots]
        if _match(jobs, rested):
            yield name, rested


def _was_touched(slot: Slot, up_since: float) -> bool:
    up_for = slot.ad.number("lastheardfrom") - up_since
    return any(slot.ad.number(n, up_for) < up_for - _SLACK for n in ("keyboardidle", "consoleidle"))


def _match(jobs: Sequence[JobClass], slots: Sequence[Slot]) -> bool:
    ads = [Ad(slot.ad.attrs) for slot in slots]
    return any(is_true(evaluate("MY.Requirements", ad, Ad(j.ad.attrs))) for j in jobs for ad in ads)
