"""What goes into the planner from roosterd's own records, and what comes out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.enums import Cause, Reason
from roosterd.core.model import JobShare
from roosterd.core.policy import Planning


class MachineInput(NamedTuple):
    """What a machine can be to an idle job."""

    # ROOM if it is up, WAKING if it is on its way, QUEUED if it may be woken; else why not.
    availability: Reason
    group: str = "default"
    seconds: float = 0.0  # until it is up; for a sleeper, from the moment it is started
    unused_count: int = 0
    boots: int = 0
    queued: bool = False
    jobs: tuple[JobShare, ...] = ()  # that it was woken for


@dataclass(frozen=True)
class PlannerInput:
    now: float
    planning: Planning
    machine_inputs: Mapping[str, MachineInput]
    futile: frozenset[str] = frozenset()  # job classes that get no wake for now
    spares: Mapping[str, int] = field(default_factory=dict)  # by group
    starts_left: Mapping[str, int] = field(default_factory=dict)  # by group that has limits
    may_hide: bool = True


class Assignment(NamedTuple):
    machine: str
    cause: Cause
    jobs: tuple[JobShare, ...] = ()


class ClassResult(NamedTuple):
    """The fate of one job class's idle jobs."""

    user: str
    jobs: Mapping[Reason, int]
    cap: tuple[str, float] | None = None  # name and size of the limit, quota or ceiling that binds
    run_time: float | None = None


@dataclass(frozen=True)
class Plan:
    at: float
    wakes: Sequence[Assignment] = ()  # most urgent first
    served: Mapping[str, tuple[JobShare, ...]] = field(
        default_factory=dict
    )  # machines up or waking
    results: Mapping[str, ClassResult] = field(default_factory=dict)  # by job class
    shadowing: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()  # machines that are not this rooster's to wake
    kept_awake: frozenset[str] = frozenset()  # up, and UNHIBERNATE would wake them again at once
    silent_schedds: frozenset[str] = frozenset()
    left_out: int = 0

    def idle_jobs(self) -> Counter[Reason]:
        totals = Counter({Reason.NOT_EXAMINED: self.left_out})
        for verdict in self.results.values():
            totals.update(verdict.jobs)
        return +totals

    @property
    def complete(self) -> bool:
        """Whether every idle job of the pool was considered."""
        return not self.silent_schedds and Reason.NOT_EXAMINED not in self.idle_jobs()
