"""Restates a plan by ranges of job ids, so that `why` finds a job's result without the queue."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from roosterd.core.matching.job_class import JobClass, JobId
from roosterd.core.planner.plan import ClassResult, JobVerdict, Plan
from roosterd.core.planner.snapshot import Snapshot

_MAX_MACHINES = 50
_MAX_KEPT_APART = 200  # With more classes than this, neighbours with like results are joined.
_MAX_VERDICTS = 4000


def verdicts_of(snapshot: Snapshot, plan: Plan) -> list[JobVerdict]:
    """Returns the plan's results by ranges of job ids, those of small queues first.

    Ids that classes with unlike results share are left out.
    """
    machines = _machines_by_class(plan)
    by_submitter = defaultdict(list)
    for job in sorted(snapshot.classes, key=lambda job: job.oldest):
        result = plan.results.get(job.key)
        # Where a queue was read in part, a hole in a class's ids may hold jobs that nobody saw.
        if result and (job.schedd in snapshot.read_in_full or _has_consecutive_ids(job)):
            listed = tuple(sorted(machines.get(job.key, ()))[:_MAX_MACHINES])
            verdict = JobVerdict(job.schedd, job.oldest, job.newest, result, job.key, listed)
            by_submitter[job.schedd, job.user].append(verdict)

    is_large = len(snapshot.classes) > _MAX_KEPT_APART
    queues = [
        list(_joined(own, with_neighbours=is_large and schedd in snapshot.read_in_full))
        for (schedd, _), own in by_submitter.items()
    ]
    verdicts = [verdict for queue in sorted(queues, key=len) for verdict in queue]
    return verdicts[:_MAX_VERDICTS]


def _machines_by_class(plan: Plan) -> dict[str, list[str]]:
    """Returns the machines that serve each job class, or wake for it."""
    woken = [(wake.machine, wake.jobs) for wake in plan.wakes]
    machines = defaultdict(list)
    for name, shares in (*plan.served.items(), *woken):
        for share in shares:
            machines[share.job_class].append(name)
    return machines


def _has_consecutive_ids(job: JobClass) -> bool:
    first_cluster, first_proc = job.oldest
    last_cluster, last_proc = job.newest
    materialized = job.count - job.unmaterialized
    return first_cluster == last_cluster and last_proc - first_proc + 1 == materialized


def _joined(verdicts: Sequence[JobVerdict], *, with_neighbours: bool) -> Iterator[JobVerdict]:
    """Joins overlapping verdicts if they are alike, and drops them if they are not."""
    run: list[JobVerdict] = []
    for group in _overlapping(verdicts):
        is_uniform = all(_are_alike(group[0], verdict) for verdict in group[1:])
        if run and not (with_neighbours and is_uniform and _are_alike(run[0], group[0])):
            yield _sum(run)
            run = []
        if is_uniform:
            run += group
    if run:
        yield _sum(run)


def _overlapping(verdicts: Iterable[JobVerdict]) -> Iterator[list[JobVerdict]]:
    """Cuts verdicts that are sorted by their first id into groups whose ranges overlap."""
    group: list[JobVerdict] = []
    last: JobId = (0, 0)
    for verdict in verdicts:
        if group and verdict.first > last:
            yield group
            group = []
        group.append(verdict)
        last = max(last, verdict.last)
    yield group


def _are_alike(one: JobVerdict, other: JobVerdict) -> bool:
    """Says whether all jobs of both have one and the same reason, and no disagreement."""
    ours = one.result
    theirs = other.result
    is_plain = len(ours.jobs) == 1 and not (ours.seen or theirs.seen)
    return is_plain and (ours.jobs.keys(), ours.cap) == (theirs.jobs.keys(), theirs.cap)


def _sum(run: Sequence[JobVerdict]) -> JobVerdict:
    first, *others = run
    if not others:
        return first
    jobs = Counter(first.result.jobs)
    for verdict in others:
        jobs.update(verdict.result.jobs)
    result = ClassResult(first.result.user, dict(jobs), first.result.cap)
    return JobVerdict(first.schedd, first.first, max(verdict.last for verdict in run), result)


def find(verdicts: Iterable[JobVerdict], schedd: str, user: str, job: JobId) -> JobVerdict | None:
    """Returns the verdict whose range holds this job."""
    for verdict in verdicts:
        is_own = verdict.schedd == schedd and verdict.result.user == user
        if is_own and verdict.first <= job <= verdict.last:
            return verdict
    return None
