"""What goes into the planner from roosterd's own records, and what comes out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.enums import Cause, Reason
from roosterd.core.model import JobShare
from roosterd.core.policy import PlannerSettings


class MachineInput(NamedTuple):
    """What roosterd's records say about one machine."""

    # A machine is up (ROOM), on its way (WAKING) or may be woken (QUEUED). Other reasons bar it.
    availability: Reason
    group: str = "default"
    seconds: float = 0.0  # The machine is up in so many seconds, for a sleeper once it is started.
    unused_count: int = 0
    boots: int = 0
    queued: bool = False
    jobs: tuple[JobShare, ...] = ()  # The machine was woken for these jobs.


@dataclass(frozen=True)
class PlannerInput:
    now: float
    planning: PlannerSettings
    machine_inputs: Mapping[str, MachineInput]
    futile: frozenset[str] = frozenset()  # These job classes get no wake for now.
    spares: Mapping[str, int] = field(default_factory=dict)  # The key is the group.
    starts_left: Mapping[str, int] = field(default_factory=dict)  # Only limited groups are here.
    may_hide: bool = True  # roosterd may hide a sleeper from the negotiator.


class Assignment(NamedTuple):
    machine: str
    cause: Cause
    jobs: tuple[JobShare, ...] = ()


class ClassResult(NamedTuple):
    """What the plan does with one job class's idle jobs."""

    user: str
    jobs: Mapping[Reason, int]
    cap: tuple[str, float] | None = None  # The quota that stops the jobs has this name and size.
    run_time: float | None = None


@dataclass(frozen=True)
class Plan:
    at: float
    wakes: Sequence[Assignment] = ()  # The most urgent wake comes first.
    # These jobs go on machines that are up or waking.
    served: Mapping[str, tuple[JobShare, ...]] = field(default_factory=dict)
    results: Mapping[str, ClassResult] = field(default_factory=dict)  # The key is the job class.
    shadowing: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()  # These machines are not this rooster's to wake.
    kept_awake: frozenset[str] = frozenset()  # UNHIBERNATE would wake these again if they slept.
    silent_schedds: frozenset[str] = frozenset()
    left_out: int = 0

    def idle_jobs(self) -> Counter[Reason]:
        totals = Counter({Reason.NOT_EXAMINED: self.left_out})
        for result in self.results.values():
            totals.update(result.jobs)
        return +totals

    @property
    def complete(self) -> bool:
        """Says whether every idle job of the pool was considered."""
        return not self.silent_schedds and Reason.NOT_EXAMINED not in self.idle_jobs()
