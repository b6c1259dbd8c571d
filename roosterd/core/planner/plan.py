"""What goes into the planner from roosterd's own records, and what comes out."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from roosterd.core.enums import Cause, Disagreement, Reason
from roosterd.core.model import JobShare, Rounding
from roosterd.core.policy import PlannerSettings

if TYPE_CHECKING:  # Commands that only read a plan must not spend their start on ClassAds.
    from roosterd.core.planner.job_class import JobClass

_MAX_LISTED = 20


class MachineInput(NamedTuple):
    """What roosterd's records say about one machine."""

    # A machine is up (ROOM), on its way (WAKING) or may be woken (QUEUED). Other reasons bar it.
    availability: Reason
    group: str = "default"
    seconds: float = 0.0  # The machine is up in so many seconds, for a sleeper once it is started.
    unused_count: int = 0
    boots: int = 0
    queued: bool = False
    jobs: tuple[JobShare, ...] = ()  # The machine was woken for these jobs, and has run none yet.
    up_since: float = 0.0  # Only a machine that is up and has such jobs has this time.
    gate_booting: bool = False  # The machine is up, and its gate has yet to open.
    rounding: Rounding = ()
    risk: int = 0  # This is higher the more of the machine's like have lately failed to wake.
    woken_lately: bool = False
    sleeps_by_forecast: bool = False
    priority: int = 0


class Hedging(NamedTuple):
    """The settings and the evidence that say how many further machines to wake."""

    least_share: float = 0.0
    most: int = 0
    failed_in_a_row: int = 0  # So many wakes for jobs have failed since the last that succeeded.
    succeeded_beside: int = 0  # So many succeeded in the same wave as the last that failed.
    failed_lately: int = 0
    odds_if_woken_lately: float = 0.0  # These two are the failures for each success.
    odds_if_not: float = 0.0


@dataclass(frozen=True)
class TrackRecord:
    """What became of earlier wakes. `model.kind_of` gives the kind of a job class."""

    proven: frozenset[str] = frozenset()  # These kinds have lately started on woken machines.
    suspect: frozenset[str] = frozenset()  # A machine that was woken for these kinds ran nothing.
    futile: frozenset[str] = frozenset()  # These kinds get no wake for now.
    backed_off: frozenset[str] = frozenset()  # These submitters get only confirmed wakes for now.
    retry: float = math.inf  # Jobs that left room unused get a new try after so many seconds.


@dataclass(frozen=True)
class PlannerInput:
    now: float
    planning: PlannerSettings
    machine_inputs: Mapping[str, MachineInput]
    record: TrackRecord = TrackRecord()
    hedging: Hedging = Hedging()
    # The key of `spares` is a group, or else the set in which `spare_sets` puts some machines.
    spares: Mapping[str, int] = field(default_factory=dict)
    spare_sets: Mapping[str, str] = field(default_factory=dict)
    over_cap: frozenset[str] = frozenset()  # Some power cap has no room for these sleepers.
    starts_left: Mapping[str, int] = field(default_factory=dict)  # Only limited groups are here.
    dry_run: bool = False
    may_hide: bool = True  # roosterd may hide a sleeper from the negotiator.
    hidden: frozenset[str] = frozenset()  # These machines' ads have a mark.
    without_ad: frozenset[str] = frozenset()


class Assignment(NamedTuple):
    machine: str
    cause: Cause
    jobs: tuple[JobShare, ...] = ()


class Observation(NamedTuple):
    """The pool and the planner disagree about a job class, as seen on these machines."""

    disagreement: Disagreement
    schedd: str
    job_ids: str
    jobs: int
    machines: tuple[str, ...] = ()  # Only the first few are listed.


def observation(
    disagreement: Disagreement, job: "JobClass", jobs: int, machines: Iterable[str] = ()
) -> Observation:
    listed = tuple(sorted(machines)[:_MAX_LISTED])
    return Observation(disagreement, job.schedd, job.job_ids, jobs, listed)


class ClassResult(NamedTuple):
    """What the plan does with one job class's idle jobs."""

    user: str
    jobs: Mapping[Reason, int]
    cap: tuple[str, float] | None = None  # The quota that stops the jobs has this name and size.
    run_time: float | None = None
    progressed_at: float = 0.0  # A job of the class was last seen to stop waiting at this time.
    seen: Observation | None = None


class JobVerdict(NamedTuple):
    """The plan has this result for a user's idle jobs between two ids, both included."""

    schedd: str
    first: tuple[int, int]
    last: tuple[int, int]
    result: ClassResult
    job_class: str = ""  # This is empty if the jobs are of several classes.
    machines: tuple[str, ...] = ()  # These are some of the machines that serve or wake for them.


@dataclass(frozen=True)
class Plan:
    at: float
    wakes: Sequence[Assignment] = ()  # The most urgent wake comes first.
    # The pool has borne these wakes out. Of the others for jobs, each submitter gets one at a time.
    confirmed: frozenset[str] = frozenset()
    # These wakes are needless if nodes round requests less.
    tentative: frozenset[str] = frozenset()
    # These jobs go on machines that are up or waking.
    served: Mapping[str, tuple[JobShare, ...]] = field(default_factory=dict)
    needed: frozenset[str] = frozenset()  # These machines must stay up for their jobs.
    # So many idle machines of each group are worth keeping up for jobs to come.
    expected: Mapping[str, int] = field(default_factory=dict)
    results: Mapping[str, ClassResult] = field(default_factory=dict)  # The key is the job class.
    shadowing: frozenset[str] = frozenset()
    needs_matches: bool = False  # The negotiator must see the sleepers, to say which it would use.
    excluded: frozenset[str] = frozenset()  # These machines are not this rooster's to wake.
    kept_awake: frozenset[str] = frozenset()  # UNHIBERNATE would wake these again if they slept.
    barred: Mapping[str, Reason] = field(default_factory=dict)  # No job may use these machines.
    unknown: frozenset[str] = frozenset()  # No ad says what these sleepers could run.
    settling: frozenset[str] = frozenset()  # These are up, and will take jobs once left alone.
    room_unused: frozenset[str] = frozenset()  # Jobs that fit these machines have waited in vain.
    silent_schedds: frozenset[str] = frozenset()
    left_out: int = 0
    last_cycle: float = 0.0  # The negotiator's last finished cycle began at this time.
    negotiated_since: float = 0.0  # Two whole negotiator cycles have run since this time.
    negotiator_period: float = 0.0
    verdicts: Sequence[JobVerdict] = ()
    # In a dry run, condor_rooster would wake these sleepers, which were matched to these jobs.
    rooster_wakes: Mapping[str, tuple[JobShare, ...]] = field(default_factory=dict)

    def idle_jobs(self) -> Counter[Reason]:
        totals = Counter({Reason.NOT_EXAMINED: self.left_out})
        for result in self.results.values():
            totals.update(result.jobs)
        return +totals

    @cached_property
    def complete(self) -> bool:
        """Says whether every idle job of the pool was considered."""
        return not self.silent_schedds and Reason.NOT_EXAMINED not in self.idle_jobs()
