"""Compares the jobs that a plan woke machines for with the jobs that the pool started.

A job class agrees if as many of its jobs were planned as started, on whichever machines. If the
numbers differ, one side left jobs idle, and so claims that no machine takes another. A machine
refutes that claim if the other side put on it all the same jobs and more of this class. Without
such a machine, or if a limit went to other jobs instead, only the order of the jobs decided.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple


class Kind(StrEnum):
    STARTED_BUT_NOT_PLANNED = auto()
    TOO_FEW_PLANNED = auto()
    PLANNED_BUT_NOT_STARTED = auto()
    TOO_MANY_PLANNED = auto()
    WOKEN_FOR_NO_JOB = auto()
    PLAN_INCOMPLETE = auto()


class Disagreement(NamedTuple):
    kind: Kind
    detail: str


@dataclass(frozen=True)
class Plan:
    jobs: dict[str, Counter]  # Each machine to wake has a count for each job class.
    complete: bool = True
    idle_jobs: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass
class Comparison:
    disagreements: list[Disagreement] = field(default_factory=list)
    # These three count jobs. The first two leave out the classes that the order decided.
    started: int = 0
    not_started: int = 0
    excused: int = 0


def compare(case, plan, started):
    """`started` has, like `plan.jobs`, a count for each job class on each machine."""
    result = Comparison()
    disagreements = result.disagreements
    if not plan.complete:
        disagreements.append(Disagreement(Kind.PLAN_INCOMPLETE, "; ".join(plan.notes)))
    for machine, jobs in plan.jobs.items():
        if not jobs:
            disagreements.append(Disagreement(Kind.WOKEN_FOR_NO_JOB, machine))
    for job_class, count in Counter(case.jobs()).items():
        planned = _total(plan.jobs)[job_class]
        ran = _total(started)[job_class]
        if planned != ran:
            fewer, more = (plan.jobs, started) if planned < ran else (started, plan.jobs)
            unoffered = planned > ran and _is_behind_idle_jobs(case, job_class, started)
            if unoffered or _order_decides(case, job_class, fewer, more):
                result.excused += count
                continue
            detail = (
                f"{job_class}: planned {_where(plan.jobs, job_class)}, "
                f"started {_where(started, job_class)}"
            )
            disagreements.append(Disagreement(_kind(planned, ran), detail))
        result.started += ran
        result.not_started += count - ran
    return result


def _kind(planned, started):
    if planned < started:
        return Kind.TOO_FEW_PLANNED if planned else Kind.STARTED_BUT_NOT_PLANNED
    return Kind.TOO_MANY_PLANNED if started else Kind.PLANNED_BUT_NOT_STARTED


def _total(jobs):
    return sum(jobs.values(), Counter())


def _where(jobs, job_class):
    places = [f"{on[job_class]} on {name}" for name, on in sorted(jobs.items()) if on[job_class]]
    return " and ".join(places) or "none"


def _is_behind_idle_jobs(case, job_class, started):
    """A schedd near MAX_JOBS_RUNNING offers only each user's first jobs, fit to run or not."""
    own = case.clusters[job_class.cluster]
    idle = Counter(case.jobs()) - _total(started)
    ahead = (case.clusters[each.cluster] for each in idle if each < job_class)
    return "schedd" in own.limits and any(cluster.user == own.user for cluster in ahead)


def _order_decides(case, job_class, fewer, more):
    if _limit_went_elsewhere(case, job_class, fewer, more):
        return True
    return not any(_has_room(case, each, job_class, fewer, more) for each in case.machines)


def _limit_went_elsewhere(case, job_class, fewer, more):
    """Says whether the side with fewer of these jobs may have spent their limit on other jobs."""
    limits = case.clusters[job_class.cluster].limits
    gained = set(_total(fewer) - _total(more))
    for name, jobs in fewer.items():
        moved = jobs - more.get(name, Counter())
        gained.update(each for each in moved if case.clusters[each.cluster].weight_varies)
    return any(limits & case.clusters[each.cluster].limits for each in gained)


def _has_room(case, machine, job_class, fewer, more):
    """Says whether `more` shows that the machine takes another such job beside those in `fewer`."""
    before, after = (side.get(machine.name, Counter()) for side in (fewer, more))
    if not before + Counter([job_class]) <= after:
        return False
    order_matters = any(case.clusters[each.cluster].order_matters for each in after)
    return len(after) == 1 or not (order_matters or machine.order_matters)
