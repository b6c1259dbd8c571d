"""Gives the planner a machine's last good ads, where its present ones mislead.

An offline ad freezes whatever a health check last said, and a machine that has just booted may
refuse jobs that it will take in a few minutes. Such a machine is planned as it was when it last
took jobs. If roosterd has never seen that, or if jobs wait for what the machine has gained
since, it is planned with its present ads, less the clauses of START that fail.

A check may also publish a flag that jobs ask for, and START does not. A machine whose flag has
turned false is planned as if it were true again, for as long as it is off or has just booted.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.collector_view import FlagChanges
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_forecast import FORECAST_ATTRIBUTES, depends_on_forecast
from roosterd.core.matching.start_clauses import without_refusals
from roosterd.core.model.machine import Refusal
from roosterd.core.planner.plan import MachineInput, PlannerInput
from roosterd.core.planner.snapshot import Snapshot

_TURN, _CLASSES_IN_A_TURN = 60.0, 10  # Matching one by one is slow, so job classes take turns.
_LONGEST_SETTLING = 3600.0
_SLACK = 120.0  # A login screen or a resume may count as a keystroke so long after the boot.

# The matcher's caches go by a slot's identity, so each copy lives as long as its original.
_copies: WeakKeyDictionary[Slot, tuple[Sequence[Refusal], Slot]] = WeakKeyDictionary()
_with_flags: WeakKeyDictionary[Slot, tuple[Sequence[str], Slot]] = WeakKeyDictionary()
# These say whether the machine is on and takes jobs, which roosterd knows by other means.
_OF_ITS_STATE = frozenset({"offline", "absent", "draining", "start", "requirements"})


class GoodAds(NamedTuple):
    snapshot: Snapshot
    replaced: frozenset[str]  # The negotiator sees other ads of these machines than the planner.
    # These machines are up and willing, and will soon fit the jobs that they were woken for.
    settling: frozenset[str]


def with_good_ads(snapshot: Snapshot, given: PlannerInput) -> GoodAds:
    classes = {job.key: job for job in snapshot.classes}
    is_any_in_doubt = any(m.is_unready or m.lost_flags for m in given.machine_inputs.values())
    readers = _by_attribute_read(snapshot.classes if is_any_in_doubt else ())

    def best(usual: Sequence[Slot], other: Sequence[Slot]) -> Sequence[Slot]:
        return other if _has_gained_what_jobs_need(usual, other, readers, given.now) else usual

    def with_lost_flags(slots: Sequence[Slot], machine: MachineInput) -> Sequence[Slot]:
        if readers.keys().isdisjoint(machine.lost_flags):
            return slots
        return best(slots, [_flagged(slot, machine.lost_flags) for slot in slots])

    replaced: dict[str, Sequence[Slot]] = {}
    settling = set()
    for name, machine in given.machine_inputs.items():
        if not (machine.is_unready or machine.up_since or machine.lost_flags):
            continue
        own = snapshot.machines.get(name, ())
        if machine.is_unready:
            claimed = [slot for slot in own if slot.claimed]  # Claims still count against quotas.
            if good := best(_good_slots(snapshot, name, machine), _empty(own, machine)):
                replaced[name] = [*with_lost_flags(good, machine), *claimed]
        elif own and own[0].offline:
            if (good := with_lost_flags(own, machine)) is not own:
                replaced[name] = good
        elif machine.availability is Reason.ROOM and _may_be_settling(machine, own, given.now):
            keys = {share.job_class for share in machine.jobs}
            jobs = [classes[key] for key in keys if key in classes]
            good = with_lost_flags(_good_slots(snapshot, name, machine), machine)
            if not _match(jobs, own) and _match(jobs, good):
                replaced[name] = good
                settling.add(name)
    if replaced:
        snapshot = replace(snapshot, machines={**snapshot.machines, **replaced})
    return GoodAds(snapshot, frozenset(replaced), frozenset(settling))


def _good_slots(snapshot: Snapshot, name: str, machine: MachineInput) -> list[Slot]:
    return _empty(snapshot.remembered.get(name) or snapshot.machines.get(name, ()), machine)


def _empty(slots: Sequence[Slot], machine: MachineInput) -> list[Slot]:
    return [_asleep(slot, machine.refusals) for slot in slots if not (slot.dynamic or slot.claimed)]


def _by_attribute_read(classes: Iterable[JobClass]) -> dict[str, list[JobClass]]:
    """Leaves out the attributes that differ between any two ads of one machine."""
    readers = defaultdict(list)
    for job in classes:
        for name in job.reads - FORECAST_ATTRIBUTES - {"disk"}:
            readers[name].append(job)
    return readers


def _has_gained_what_jobs_need(
    good: Sequence[Slot], present: Sequence[Slot], readers: Mapping[str, list[JobClass]], now: float
) -> bool:
    if not (good and present):
        return False
    for name, jobs in readers.items():
        if good[0].ad.attrs.get(name) != present[0].ad.attrs.get(name):
            first = int(now // _TURN) * _CLASSES_IN_A_TURN if jobs[_CLASSES_IN_A_TURN:] else 0
            some = jobs[first % len(jobs) :][:_CLASSES_IN_A_TURN]
            if not _match(some, good) and _match(some, present):
                return True
    return False


def _asleep(slot: Slot, refusals: Sequence[Refusal]) -> Slot:
    if slot not in _copies or _copies[slot][0] != refusals:
        ad = without_refusals(slot.advertised, refusals)
        _copies[slot] = refusals, Slot(ad.replace({"offline": "true"}))
    return _copies[slot][1]


def flag_changes(before: Sequence[Slot], after: Sequence[Slot]) -> FlagChanges:
    def having(value: str, slots: Sequence[Slot]) -> frozenset[str]:
        attributes = (each for slot in slots for each in slot.advertised.attrs.items())
        return frozenset(name for name, text in attributes if text == value) - _OF_ITS_STATE

    return FlagChanges(having("true", before) & having("false", after), having("true", after))


def _flagged(slot: Slot, flags: Sequence[str]) -> Slot:
    if slot not in _with_flags or _with_flags[slot][0] != flags:
        _with_flags[slot] = flags, Slot(slot.advertised.replace(dict.fromkeys(flags, "true")))
    return _with_flags[slot][1]


def _may_be_settling(machine: MachineInput, slots: Sequence[Slot], now: float) -> bool:
    """A desktop that wants fifteen minutes of KeyboardIdle counts them from its boot.

    Any other machine has its usual warm-up, in which a cron job may publish what the jobs ask for.
    """
    if not (slots and machine.up_since):
        return False
    if any(slot.claimed or _was_touched(slot, machine.up_since) for slot in slots):
        return False
    if any(depends_on_forecast(slot.expressions) for slot in slots):
        return now - machine.up_since <= _LONGEST_SETTLING
    return now <= machine.ready_by


def _was_touched(slot: Slot, up_since: float) -> bool:
    up_for = slot.ad.number("lastheardfrom") - up_since
    return any(slot.ad.number(n, up_for) < up_for - _SLACK for n in ("keyboardidle", "consoleidle"))


def _match(jobs: Sequence[JobClass], slots: Sequence[Slot]) -> bool:
    pairs = ((Ad(slot.ad.attrs), Ad(job.ad.attrs)) for job in jobs for slot in slots)
    return any(_accepts(slot, job) and _accepts(job, slot) for slot, job in pairs)


def _accepts(ad: Ad, other: Ad) -> bool:
    return is_true(evaluate("MY.Requirements", ad, other))
