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
from roosterd.core.planner.plan import MachineInput, PlannerInput, job_classes
from roosterd.core.planner.snapshot import Snapshot

# Matching one by one is slow, so job classes take turns of so many seconds.
_TURN = 60.0
_CLASSES_IN_A_TURN = 10
_LONGEST_SETTLING = 3600.0
_SLACK = 120.0  # A login screen or a resume may count as a keystroke so long after the boot.

# The matcher's caches go by a slot's identity, so each copy lives as long as its original.
_copies: WeakKeyDictionary[Slot, tuple[Sequence[Refusal], Slot]] = WeakKeyDictionary()
_with_flags: WeakKeyDictionary[Slot, tuple[Sequence[str], Slot]] = WeakKeyDictionary()
# These say whether the machine is on and takes jobs, which roosterd knows by other means.
_OF_ITS_STATE = frozenset({"offline", "absent", "draining", "start", "requirements"})


class GoodAds(NamedTuple):
    """The snapshot to plan with, and the machines whose ads in it are not the collector's."""

    snapshot: Snapshot
    replaced: frozenset[str]  # The negotiator sees other ads of these machines than the planner.
    # These machines are up and willing, and will soon fit the jobs that they were woken for.
    settling: frozenset[str]


def with_good_ads(snapshot: Snapshot, given: PlannerInput) -> GoodAds:
    """Replaces the ads of machines that are not ready, have lost flags, or are settling."""
    chooser = _AdChooser(snapshot, given)
    replaced: dict[str, Sequence[Slot]] = {}
    settling = set()
    for name, machine in given.machine_inputs.items():
        if not (machine.is_unready or machine.up_since or machine.lost_flags):
            continue
        present = snapshot.machines.get(name, ())
        if machine.is_unready:
            slots = chooser.for_unready(name, machine, present)
        elif present and present[0].offline:
            slots = chooser.with_lost_flags(present, machine)
        elif slots := chooser.once_settled(name, machine, present):
            settling.add(name)
        if slots:
            replaced[name] = slots
    if replaced:
        snapshot = replace(snapshot, machines={**snapshot.machines, **replaced})
    return GoodAds(snapshot, frozenset(replaced), frozenset(settling))


class _AdChooser:
    """Each public method returns the slots to plan a machine with, or none to keep its own."""

    def __init__(self, snapshot: Snapshot, given: PlannerInput) -> None:
        self._snapshot = snapshot
        self._now = given.now
        self._classes = {job.key: job for job in snapshot.classes}
        self._readers: Mapping[str, list[JobClass]] = {}
        if any(each.is_unready or each.lost_flags for each in given.machine_inputs.values()):
            self._readers = _by_attribute_read(snapshot.classes)

    def for_unready(self, name: str, machine: MachineInput, present: Sequence[Slot]) -> list[Slot]:
        """Returns the last good slots, or the present ones if jobs need what those have gained."""
        slots = self._last_good(name, machine)
        without_failing_clauses = _empty(present, machine)
        if self._gains_jobs(slots, without_failing_clauses):
            slots = without_failing_clauses
        if not slots:
            return []
        slots = self.with_lost_flags(slots, machine) or slots
        claimed = [slot for slot in present if slot.claimed]  # Claims still count against quotas.
        return slots + claimed

    def with_lost_flags(self, slots: Sequence[Slot], machine: MachineInput) -> list[Slot]:
        """Returns the slots with the machine's lost flags true again, if jobs need that."""
        if self._readers.keys().isdisjoint(machine.lost_flags):
            return []
        flagged = [_flagged(slot, machine.lost_flags) for slot in slots]
        return flagged if self._gains_jobs(slots, flagged) else []

    def once_settled(self, name: str, machine: MachineInput, present: Sequence[Slot]) -> list[Slot]:
        """Returns the good slots of a new machine that will soon fit its jobs, and does not yet."""
        if machine.availability is not Reason.ROOM:
            return []
        if not _may_be_settling(machine, present, self._now):
            return []
        jobs = [self._classes[key] for key in job_classes(machine.jobs) if key in self._classes]
        good = self._last_good(name, machine)
        good = self.with_lost_flags(good, machine) or good
        return good if not _any_match(jobs, present) and _any_match(jobs, good) else []

    def _last_good(self, name: str, machine: MachineInput) -> list[Slot]:
        slots = self._snapshot.remembered.get(name) or self._snapshot.machines.get(name, ())
        return _empty(slots, machine)

    def _gains_jobs(self, usual: Sequence[Slot], other: Sequence[Slot]) -> bool:
        """Says whether jobs that read an attribute in which the two differ fit only `other`."""
        if not (usual and other):
            return False
        for attribute, readers in self._readers.items():
            if usual[0].ad.attrs.get(attribute) != other[0].ad.attrs.get(attribute):
                jobs = self._whose_turn(readers)
                if not _any_match(jobs, usual) and _any_match(jobs, other):
                    return True
        return False

    def _whose_turn(self, jobs: list[JobClass]) -> list[JobClass]:
        if len(jobs) <= _CLASSES_IN_A_TURN:
            return jobs
        first = int(self._now // _TURN) * _CLASSES_IN_A_TURN % len(jobs)
        return jobs[first : first + _CLASSES_IN_A_TURN]


def _empty(slots: Sequence[Slot], machine: MachineInput) -> list[Slot]:
    """Returns the unclaimed slots as offline ones, less the clauses of START that fail."""
    return [_asleep(slot, machine.refusals) for slot in slots if not (slot.dynamic or slot.claimed)]


def _by_attribute_read(classes: Iterable[JobClass]) -> dict[str, list[JobClass]]:
    """Returns the classes that read each attribute, but for those that differ in any two ads."""
    readers = defaultdict(list)
    for job in classes:
        for name in job.reads - FORECAST_ATTRIBUTES - {"disk"}:
            readers[name].append(job)
    return readers


def _asleep(slot: Slot, refusals: Sequence[Refusal]) -> Slot:
    if slot not in _copies or _copies[slot][0] != refusals:
        ad = without_refusals(slot.advertised, refusals)
        _copies[slot] = refusals, Slot(ad.replace({"offline": "true"}))
    return _copies[slot][1]


def flag_changes(before: Sequence[Slot], after: Sequence[Slot]) -> FlagChanges:
    """Returns the flags of a machine that have turned false, and those that are true now."""
    turned_false = _flags(before, "true") & _flags(after, "false")
    return FlagChanges(turned_false, _flags(after, "true"))


def _flags(slots: Sequence[Slot], value: str) -> frozenset[str]:
    """Returns the attributes that have this value on some slot."""
    attributes = (pair for slot in slots for pair in slot.advertised.attrs.items())
    return frozenset(name for name, text in attributes if text == value) - _OF_ITS_STATE


def _flagged(slot: Slot, flags: Sequence[str]) -> Slot:
    if slot not in _with_flags or _with_flags[slot][0] != flags:
        _with_flags[slot] = flags, Slot(slot.advertised.replace(dict.fromkeys(flags, "true")))
    return _with_flags[slot][1]


def _may_be_settling(machine: MachineInput, slots: Sequence[Slot], now: float) -> bool:
    """Says whether a machine that was woken for jobs may yet come to fit them by itself.

    A desktop that wants fifteen minutes of KeyboardIdle counts them from its boot. Any other
    machine has its usual warm-up, in which a cron job may publish what the jobs ask for.
    """
    if not (slots and machine.up_since):
        return False
    if any(slot.claimed or _was_touched(slot, machine.up_since) for slot in slots):
        return False
    if any(depends_on_forecast(slot.expressions) for slot in slots):
        return now - machine.up_since <= _LONGEST_SETTLING
    return now <= machine.ready_by


def _was_touched(slot: Slot, up_since: float) -> bool:
    """Says whether somebody has used the machine's keyboard or console since its boot."""
    up_for = slot.ad.number("lastheardfrom") - up_since
    idle_times = (slot.ad.number(name, up_for) for name in ("keyboardidle", "consoleidle"))
    return any(idle_for < up_for - _SLACK for idle_for in idle_times)


def _any_match(jobs: Sequence[JobClass], slots: Sequence[Slot]) -> bool:
    for job in jobs:
        for slot in slots:
            # An `Ad` keeps its parsed form, which is large, so these copies are parsed instead.
            slot_ad = Ad(slot.ad.attrs)
            job_ad = Ad(job.ad.attrs)
            if _accepts(slot_ad, job_ad) and _accepts(job_ad, slot_ad):
                return True
    return False


def _accepts(ad: Ad, other: Ad) -> bool:
    return is_true(evaluate("MY.Requirements", ad, other))
