"""What goes into the planner from roosterd's own records, and what comes out.

This module imports nothing of ClassAds, so that a command that only reads a plan starts quickly.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.model.machine import Refusal, Rounding
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.wake import JobShare, kind_of
from roosterd.core.policy import PlannerSettings

# Machines that are up, on their way up, or may be woken can take jobs, and do so in this order.
USABLE = (Reason.ROOM, Reason.WAKING, Reason.QUEUED)

_NO_RECORD = TrackRecord(kind="", submitter="")


class MachineInput(NamedTuple):
    """What roosterd's records say about one machine."""

    # A machine is up (ROOM), on its way (WAKING) or may be woken (QUEUED). Other reasons bar it.
    availability: Reason
    group: str = "default"
    seconds: float = 0.0  # It is ready in so many seconds, for a sleeper once it is started.
    unused_count: int = 0  # So many of its wakes in a row ran no job.
    boots: int = 0
    queued: bool = False  # A wake is queued for it already.
    jobs: tuple[JobShare, ...] = ()  # The machine was woken for these jobs, and has run none yet.
    up_since: float = 0.0  # Only a machine that is up and has such jobs has this time.
    ready_by: float = 0.0  # Such a machine usually fits its jobs by this time.
    is_starting: bool = False  # The machine is up, and not yet willing.
    is_in_doubt: bool = False  # The machine is up, and cannot be counted on as a spare.
    is_unready: bool = False  # Its ads do not say what it can run, so its last good ones count.
    refusals: tuple[Refusal, ...] = ()  # These clauses of its START refuse jobs.
    lost_flags: tuple[str, ...] = ()  # These attributes of its ads have turned from true to false.
    refused_users: tuple[str, ...] = ()  # It refuses these users' claims, or did before it slept.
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
class PlannerInput:
    """Everything that one plan needs from roosterd's settings and records."""

    now: float
    planning: PlannerSettings
    machine_inputs: Mapping[str, MachineInput]
    track_records: Mapping[str, TrackRecord] = field(default_factory=dict)  # The key is the kind.
    retry: float = math.inf  # This is negotiation.futile_retry.
    released_at: float = 0.0  # An administrator last ended pauses at this time.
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
    misleading: frozenset[str] = frozenset()  # These are dead, and the negotiator has their ads.
    closed: frozenset[str] = frozenset()  # These were closed as surplus, and have not reopened.
    # These machines may be closed as surplus. Each has the idle time after which it sleeps.
    closable: Mapping[str, float] = field(default_factory=dict)

    def cannot_start(self, name: str) -> bool:
        """Says whether a cap or its group's limits keep a sleeper from being started now."""
        group = self.machine_inputs[name].group
        return name in self.over_cap or self.starts_left.get(group, 1) <= 0

    def track_record(self, job_class: str) -> TrackRecord:
        """Returns the record of the class's kind, or an empty one."""
        return self.track_records.get(kind_of(job_class), _NO_RECORD)

    def has_failed_on(self, job_class: str, machine: str) -> bool:
        """Says whether the kind's last try ran nothing, and that is evidence about this machine."""
        record = self.track_record(job_class)
        return record.tries > 0 and record.applies_to(machine)

    def under_way(self) -> Iterator[tuple[str, Sequence[JobShare]]]:
        """Yields the machines that were woken for jobs and may yet run one, with those jobs."""
        for name, machine in self.machine_inputs.items():
            if machine.jobs and machine.availability is not Reason.BACKOFF:
                yield name, machine.jobs


def job_classes(jobs: Iterable[JobShare]) -> set[str]:
    """Returns the keys of the job classes to which the shares belong."""
    return {share.job_class for share in jobs}


class Assignment(NamedTuple):
    """One wake that the plan asks for."""

    machine: str
    cause: Cause
    jobs: tuple[JobShare, ...] = ()
    awaits: Limit | None = None  # The wake is not to start without this evidence.


class Observation(NamedTuple):
    """The pool and the planner disagree about a job class, as seen on these machines."""

    disagreement: Disagreement
    schedd: str
    job_ids: str
    jobs: int
    machines: tuple[str, ...] = ()  # Only the first few are listed.


class ClassResult(NamedTuple):
    """What the plan does with one job class's idle jobs."""

    user: str
    jobs: Mapping[Reason, int]
    cap: tuple[str, float] | None = None  # The quota that stops the jobs has this name and size.
    run_time: float | None = None  # One job is expected to run for so many seconds.
    futile_until: float = 0.0  # The jobs that are futile get their next try at this time.
    seen: Observation | None = None


@dataclass(frozen=True)
class FailedClaims:
    """The negotiator has given slots of these machines to jobs, and they have no claim."""

    matched: frozenset[str] = frozenset()
    unchanged: frozenset[str] = frozenset()  # These count as room, and show no sign of a claim.
    # These have been so for two cycles, with the jobs of these users.
    refused: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    have_others: frozenset[str] = frozenset()  # Those users' jobs also fit other machines.
    submitters: tuple[str, ...] = ()  # The negotiator is next asked about these submitters.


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
    """Which sleepers to wake, which machines to keep up, and what becomes of each idle job."""

    at: float
    wakes: Sequence[Assignment] = ()  # The most urgent wake comes first.
    # These jobs go on machines that are up or waking.
    served: Mapping[str, tuple[JobShare, ...]] = field(default_factory=dict)
    needed: frozenset[str] = frozenset()  # These machines must stay up for their jobs.
    # These machines stay up and open, so that jobs which fit them keep off the scarce machines.
    common_room: frozenset[str] = frozenset()
    surplus: frozenset[str] = frozenset()  # These are to take no new job, so that they empty.
    # So many idle machines of each group are worth keeping up for jobs to come.
    expected: Mapping[str, int] = field(default_factory=dict)
    results: Mapping[str, ClassResult] = field(default_factory=dict)  # The key is the job class.
    # The negotiator would match these sleepers in place of a machine that is up or waking.
    shadowing: frozenset[str] = frozenset()
    needs_matches: bool = False  # The negotiator must see the sleepers, to say which it would use.
    excluded: frozenset[str] = frozenset()  # These machines are not this rooster's to wake.
    kept_awake: frozenset[str] = frozenset()  # UNHIBERNATE would wake these again if they slept.
    barred: Mapping[str, Reason] = field(default_factory=dict)  # No job may use these machines.
    unknown: frozenset[str] = frozenset()  # No ad says what these sleepers could run.
    settling: frozenset[str] = frozenset()  # These are up, and will soon fit their jobs.
    room_unused: frozenset[str] = frozenset()  # Jobs that fit these machines have waited in vain.
    failed_claims: FailedClaims = FailedClaims()
    # Some job of each kind last stopped waiting at this time.
    progressed_at: Mapping[str, float] = field(default_factory=dict)
    # Each of these job classes has a machine up for it, and fits only these few.
    fits_only: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    silent_schedds: frozenset[str] = frozenset()
    left_out: int = 0  # So many idle jobs exceed the limit on classes, and were not planned.
    last_cycle: float = 0.0  # The negotiator's last finished cycle began at this time.
    negotiated_since: float = 0.0  # Two whole negotiator cycles have run since this time.
    negotiator_period: float = 0.0
    negotiator_duration: float = 0.0
    negotiator_rest: float = 0.0
    verdicts: Sequence[JobVerdict] = ()
    # In a dry run, condor_rooster would wake these sleepers, which were matched to these jobs.
    rooster_wakes: Mapping[str, tuple[JobShare, ...]] = field(default_factory=dict)
    # The cached ads of each of these machines, which have no others, meet this group's constraint.
    groups_by_cached_ads: Mapping[str, str] = field(default_factory=dict)

    @property
    def wait_for_a_cycle(self) -> float:
        """Returns how long a job usually waits once its machine is ready.

        roosterd then asks for a cycle, which begins when the negotiator's rest is over.
        """
        return min(self.negotiator_period, self.negotiator_rest) / 2

    def idle_jobs(self) -> Counter[Reason]:
        """Counts the pool's idle jobs by their reason."""
        totals = Counter({Reason.NOT_EXAMINED: self.left_out})
        for result in self.results.values():
            totals.update(result.jobs)
        return +totals  # The unary plus drops the reasons that no job has.

    @cached_property
    def complete(self) -> bool:
        """Says whether every idle job of the pool was considered."""
        return not self.silent_schedds and Reason.NOT_EXAMINED not in self.idle_jobs()
