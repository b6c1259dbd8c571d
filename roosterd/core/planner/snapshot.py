"""The pool as the planner sees it: slots, idle jobs, and what the negotiator and schedds do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, is_literal
from roosterd.core.matching.job_class import JobClass, RuntimeKey
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import DEFAULT_ROUNDING, Rounding


@dataclass(frozen=True)
class NegotiatorConfig:
    """The parts of the negotiator's configuration and accounts that keep jobs from starting."""

    knobs: Mapping[str, float] = field(default_factory=dict)  # The names are in upper case.
    groups: tuple[str, ...] = ()
    priorities: Mapping[str, float] = field(default_factory=dict)  # A lower priority is better.
    ceilings: Mapping[str, float] = field(default_factory=dict)
    pre_job_rank: str = ""
    post_job_rank: str = ""
    slot_constraint: str = ""
    poolsize_constraint: str = ""
    job_constraint: str = ""
    submitter_constraint: str = ""
    preempts_by_rank: bool = True  # A slot's RANK may make the negotiator evict a job.
    preempts_by_priority: bool = False

    def may_evict_from(self, slots: Iterable[Ad]) -> bool:
        """Says whether a job that finds no free slot may take one of these from another job."""
        if self.preempts_by_priority:
            return True
        ranks = (slot.attrs.get("rank", "0") for slot in slots)
        return self.preempts_by_rank and not all(map(is_literal, ranks))


class OfflineMatch(NamedTuple):
    """The negotiator matched jobs to an offline slot. condor_rooster would wake its machine."""

    slot: str
    at: float
    schedd: str
    autocluster: int
    offered: int  # The schedd asked for slots for so many jobs of the autocluster.


@dataclass(frozen=True)
class NegotiatorActivity:
    """What the negotiator has lately done. Times are by roosterd's clock."""

    last_cycle: float = 0.0  # The last cycle that has ended began at this time; 0 is unknown.
    period: float = 0.0  # A cycle begins once in so many seconds; 0 means that none runs.
    duration: float = 0.0  # The last cycle that the negotiator reported took so many seconds.
    rest: float = 0.0  # No cycle begins for so many seconds after the end of the last.
    fresh_since: float = 0.0  # A match or a rejection from before this time is out of date.
    matches: Sequence[OfflineMatch] = ()  # Only fresh matches are listed.
    # The negotiator's accounts give each of these slots to this submitter. Few are asked about.
    given_slots: Mapping[str, str] = field(default_factory=dict)


class RunningLimit(NamedTuple):
    """A user's or a project's MaxJobsRunning in one schedd."""

    most: int
    running: int


@dataclass(frozen=True)
class ScheddInfo:
    """What the collector says of one schedd."""

    location: Ad
    submitters: Mapping[str, Ad] = field(default_factory=dict)  # The names are in lower case.
    flocks_here: bool = False  # The schedd belongs to another pool.
    max_jobs_running: int | None = None
    curbed: bool = False  # The schedd's CURB_MATCHMAKING is true.
    autoclusters: int = 0

    def advertises_idle_jobs(self, submitter: str) -> bool:
        """Says whether the submitter's ad asks this pool for slots."""
        ad = self.submitters.get(submitter.lower())
        return ad is not None and bool(ad.number("idlejobs"))


class RunningJob(NamedTuple):
    """A job as the ad of its slot tells of it."""

    machine: str
    slot: str  # For a dynamic slot, this names the partitionable one.
    user: str
    sizes: Mapping[str, int]
    started: float


@dataclass(frozen=True)
class Snapshot:
    """The pool at one moment."""

    machines: Mapping[str, Sequence[Slot]]
    classes: Sequence[JobClass]
    # So many jobs of each key are running.
    running: Mapping[RuntimeKey, int] = field(default_factory=dict)
    negotiator: NegotiatorConfig = NegotiatorConfig()
    activity: NegotiatorActivity = NegotiatorActivity()
    schedds: Mapping[str, ScheddInfo] = field(default_factory=dict)
    # The key is a schedd, "user" or "project", and a name in lower case.
    running_limits: Mapping[tuple[str, str, str], RunningLimit] = field(default_factory=dict)
    # This rounding holds for machines until a startd has told its own.
    rounding: Rounding = DEFAULT_ROUNDING
    silent_schedds: frozenset[str] = frozenset()
    read_in_full: frozenset[str] = frozenset()  # Every idle job of these schedds is in `classes`.
    running_jobs: Sequence[RunningJob] = ()
    left_out: int = 0  # So many idle jobs exceed the limit on classes, and wait for a later cycle.
    # These are the last good ads of some machines, as they would read asleep.
    remembered: Mapping[str, Sequence[Slot]] = field(default_factory=dict)

    def slots(self) -> list[Slot]:
        """Returns the slots of all machines."""
        return [slot for slots in self.machines.values() for slot in slots]


def running_jobs(machines: Mapping[str, Sequence[Slot]]) -> list[RunningJob]:
    """Returns the jobs whose start the ads of these machines show."""
    jobs = []
    for name, slots in machines.items():
        for slot in slots:
            if slot.open or not slot.claimed:
                continue
            if started := slot.ad.number("jobstart"):
                user = slot.ad.string("remoteuser")
                jobs.append(RunningJob(name, slot.parent_name, user, slot.free, started))
    return jobs
