"""The records of the pool as a whole: a pause, the breaker, and what past wakes have shown."""

from dataclasses import dataclass

from roosterd.core.enums.wakes import BreakerState
from roosterd.core.model.instant import Instant
from roosterd.core.model.service import Window


@dataclass(frozen=True, slots=True)
class StaggerEntry:
    """An entry counts the machines of one group that were started, or stopped, at one moment."""

    at: Instant
    group: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class WakeResult:
    """The breaker keeps one of these for each wake that ended lately."""

    at: Instant
    machine: str
    failed: bool


@dataclass(frozen=True, slots=True)
class EndedWake:
    """The last wakes are kept as evidence of which machines will come up."""

    at: Instant
    machine: str
    failed: bool
    for_jobs: bool
    woken_lately: bool  # The machine's wake before this one had succeeded, not long ago.


@dataclass(frozen=True, slots=True)
class TrackRecord:
    """What became of the machines that were woken for one kind of job.

    `lifecycle/wake/unused_wakes.py` keeps these records, and the planner's judgement reads them.
    """

    kind: str
    submitter: str
    started_at: Instant = 0.0  # Such a job last started on a machine that had been idle.
    tried: tuple[str, ...] = ()  # These machines were woken for such jobs, and ran none.
    tries: int = 0  # So many tries in a row ran nothing. The wakes of one wave are one try.
    repeats: int = 0  # So many tries were of a machine that had been tried before.
    tried_at: Instant = 0.0
    # The jobs that were tried fit only these machines. With none, the record is about all.
    fits_only: tuple[str, ...] = ()
    paused_until: Instant = 0.0  # No machine is tried before this time.
    repeats_paused_until: Instant = 0.0  # No machine of `tried` is tried before this time.
    # Before this time, the submitter gets only the wakes that the negotiator confirms.
    unconfirmed_paused_until: Instant = 0.0

    def applies_to(self, machine: str) -> bool:
        """Says whether the tries that ran nothing are evidence about this machine."""
        return not self.fits_only or machine in self.fits_only

    def next_try(self, machine: str) -> float:
        """Returns the time from which the machine may be woken for such jobs."""
        pause_for_any = self.paused_until if self.applies_to(machine) else 0.0
        pause_for_repeats = self.repeats_paused_until if machine in self.tried else 0.0
        return max(pause_for_any, pause_for_repeats)


@dataclass(frozen=True, slots=True)
class GlobalState:
    """This record holds what roosterd remembers about the pool as a whole."""

    paused_by: str = ""  # This user has run `roosterd pause`. With no name, there is no pause.
    paused_at: float = 0.0
    last_wake_id: int = 0
    starts: tuple[StaggerEntry, ...] = ()  # These recent wakes count against max_unhibernate.
    stops: tuple[StaggerEntry, ...] = ()  # These recent power-downs count against max_sleeps.
    results: tuple[WakeResult, ...] = ()  # The breaker judges by these.
    ended_wakes: tuple[EndedWake, ...] = ()
    breaker: BreakerState = BreakerState.CLOSED
    breaker_since: Instant = 0.0
    track_records: tuple[TrackRecord, ...] = ()
    looked_at: Instant = 0.0  # The collector last answered at this time while a machine was waking.
    collector_started: int = 0  # This changes when the collector restarts.
    reports_due: Instant = 0.0  # Until then, the collector may not have heard from every machine.
    windows: tuple[Window, ...] = ()  # These outages and caps were made by command.
    term: int = 0  # Each roosterd that takes over from another counts this up.
    term_host: str = ""  # The roosterd on this host began the term.
