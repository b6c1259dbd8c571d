"""Learns which attributes to ask for. Each side's expressions say what it reads of the other."""

from collections.abc import Iterable

from roosterd.condor.group_constraints import attributes_read
from roosterd.condor.sleeper_ad import SLEEPER_ATTRIBUTES
from roosterd.condor.worker.collector.slot_ads import STATUS_ATTRIBUTES
from roosterd.condor.worker.schedd.schedd_reader import MAX_REFERENCES
from roosterd.core.classads.ad import Ad, references, wanted_from_target
from roosterd.core.matching.job_class import JOB_ATTRIBUTES
from roosterd.core.matching.slot import SLOT_ATTRIBUTES, Slot
from roosterd.core.matching.slot_forecast import CLOCK_ATTRIBUTES
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.core.policy import PlannerSettings

# condor_submit puts these in Requirements. Asking for them at once saves a second query.
_USUAL = frozenset(
    """consumptiongpus arch opsys hasfiletransfer filesystemdomain hasjobdeferral gpus availablegpus
    dedicatedscheduler memoryusage imagesize diskusage""".split()
)
_OF_SLOTS = SLOT_ATTRIBUTES | STATUS_ATTRIBUTES | SLEEPER_ATTRIBUTES | CLOCK_ATTRIBUTES | _USUAL
_MAX_PROJECTION = 2000


class Projections:
    """The attributes to ask of jobs and of slots, in lower case."""

    def __init__(self) -> None:
        self.of_jobs: set[str] = set(JOB_ATTRIBUTES)
        self.needed_of_jobs = set(JOB_ATTRIBUTES)  # Only slots read the others in `of_jobs`.
        self.of_slots: set[str] = set(_OF_SLOTS)
        self._learned: set[object] = set()  # Slots of these kinds have nothing more to teach.

    def forget_if_too_large(self) -> None:
        """Starts afresh with the slots' attributes, many of which only past jobs may have read."""
        if len(self.of_slots) > _MAX_PROJECTION:
            self.of_slots = set(_OF_SLOTS)
            self._learned = set()

    def learn_from_settings(self, planning: PlannerSettings, negotiator: NegotiatorConfig) -> None:
        """Adds what the expressions of roosterd's settings and of the negotiator read."""
        of_slots = (negotiator.slot_constraint, negotiator.poolsize_constraint)
        for text in filter(None, (planning.unhibernate, negotiator.pre_job_rank, *of_slots)):
            reads = references(text)
            self.of_slots |= (reads.mine | reads.unscoped) - {"remoteowner", "currenttime"}
            self.needed_of_jobs |= reads.theirs
        self.of_slots |= attributes_read(planning.group_constraints)
        if planning.rank:
            self.of_slots |= wanted_from_target(Ad({"rank": planning.rank}))
        for text in filter(None, (planning.run_time, negotiator.job_constraint)):
            reads = references(text)
            self.needed_of_jobs |= reads.mine | reads.unscoped
        self.of_jobs |= self.needed_of_jobs

    def learn_from_jobs(self, reads: Iterable[set[str]]) -> None:
        """Adds the slot attributes that jobs read."""
        self.of_slots.update(*(names - {"currenttime"} for names in reads))

    def learn_from_slots(self, slots: Iterable[Slot]) -> None:
        """Adds the job attributes that slots read, and the attributes of the slots' resources."""
        for slot in slots:
            kind = (slot.expressions, slot.resources)
            if kind not in self._learned:
                self._learned.add(kind)
                self._learn_from_slot(slot)
        if len(self._learned) > 10 * _MAX_PROJECTION:
            self._learned.clear()

    def _learn_from_slot(self, slot: Slot) -> None:
        wanted = wanted_from_target(slot.ad) | {f"request{name}" for name in slot.resources}
        # One greedy ad must not use up the attributes that other machines need.
        if len(wanted) <= min(MAX_REFERENCES, _MAX_PROJECTION - len(self.of_jobs)):
            self.of_jobs |= wanted - {"currenttime"}
        for name in slot.resources:
            self.of_slots |= {name, f"totalslot{name}", f"consumption{name}"}
