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
    """Leaves out the ids that classes with unlike results share. Small queues come first."""
    machines, by_submitter = defaultdict(list), defaultdict(list)
    for name, shares in (*plan.served.items(), *((w.machine, w.jobs) for w in plan.wakes)):
        for share in shares:
            machines[share.job_class].append(name)
    for job in sorted(snapshot.classes, key=lambda job: job.oldest):
        result = plan.results.get(job.key)
        if result and (job.schedd in snapshot.read_in_full or _has_no_gap(job)):
            some = tuple(sorted(machines.get(job.key, ()))[:_MAX_MACHINES])
            verdict = JobVerdict(job.schedd, job.oldest, job.newest, result, job.key, some)
            by_submitter[job.schedd, job.user].append(verdict)
    is_large = len(snapshot.classes) > _MAX_KEPT_APART
    joined = (
        list(_joined(own, is_large and schedd in snapshot.read_in_full))
        for (schedd, _), own in by_submitter.items()
    )
    return [verdict for own in sorted(joined, key=len) for verdict in own][:_MAX_VERDICTS]


def _has_no_gap(job: JobClass) -> bool:
    (cluster, first), (last_cluster, last) = job.oldest, job.newest
    return cluster == last_cluster and last - first + 1 == job.count - job.unmaterialized


def _joined(verdicts: Sequence[JobVerdict], with_neighbours: bool) -> Iterator[JobVerdict]:
    run: list[JobVerdict] = []
    for group in _overlapping(verdicts):
        is_uniform = all(_are_alike(group[0], each) for each in group[1:])
        if run and not (with_neighbours and is_uniform and _are_alike(run[0], group[0])):
            yield _sum(run)
            run = []
        run += group if is_uniform else ()
    if run:
        yield _sum(run)


def _overlapping(verdicts: Iterable[JobVerdict]) -> Iterator[list[JobVerdict]]:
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
    """The mixed fates of one class say nothing of another class's jobs."""
    ours, theirs = one.result, other.result
    is_plain = len(ours.jobs) == 1 and not (ours.seen or theirs.seen)
    return is_plain and (ours.jobs.keys(), ours.cap) == (theirs.jobs.keys(), theirs.cap)


def _sum(run: Sequence[JobVerdict]) -> JobVerdict:
    if not run[1:]:
        return run[0]
    first, jobs = run[0], Counter(run[0].result.jobs)
    for each in run[1:]:
        jobs.update(each.result.jobs)
    result = ClassResult(first.result.user, dict(jobs), first.result.cap)
    return JobVerdict(first.schedd, first.first, max(each.last for each in run), result)


def find(verdicts: Iterable[JobVerdict], schedd: str, user: str, job: JobId) -> JobVerdict | None:
    own = (each for each in verdicts if (each.schedd, each.result.user) == (schedd, user))
    return next((each for each in own if each.first <= job <= each.last), None)
