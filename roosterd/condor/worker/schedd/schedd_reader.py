"""Reads one schedd's queue as job classes. Each schedd is read in a fork of its own."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from roosterd.condor.worker.ad_checks import label, read, readable
from roosterd.condor.worker.forks import NO_ANSWER, ask_one, extend_deadline
from roosterd.condor.worker.schedd import job_groups
from roosterd.condor.worker.schedd.job_groups import GROUP_ATTRIBUTES, SkippedJobs, skipped
from roosterd.condor.worker.schedd.queue_queries import (
    IDLE,
    RUNNING,
    Fingerprint,
    QueueQueries,
    read_running_limits,
)
from roosterd.condor.worker.schedd.unreadable_jobs import JobRange, find_unreadable, without
from roosterd.core.classads.ad import Ad, wanted_from_target
from roosterd.core.matching.class_merging import JobGroup, Merger, Merging, id_range, mergeable
from roosterd.core.matching.job_class import JobClass, Rejection, RuntimeKey, class_key, runtime_key
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_tests import SlotTests
from roosterd.core.planner.snapshot import RunningLimit
from roosterd.errors import PoolError

MAX_CLASSES = 5000  # One cycle plans for this many classes of a schedd; the others wait their turn.
MAX_REFERENCES = 300  # One job may refer to this many machine attributes.
UNREADABLE = "HTCondor's Python bindings cannot read its ad, as when parentheses nest 200 deep"

_MAX_AGE = 600.0  # A queue that seems unchanged is read again after so many seconds.
_MAX_AGE_IF_TIMED = 30.0  # This holds in its place if jobs were merged by tests that can change.
_OF_RUNNING = ("user", "cmd", "requestcpus")
# These differ for every job or cluster, so they are fetched only if a slot really reads them.
_IDENTIFYING = frozenset("globaljobid clusterid procid qdate enteredcurrentstatus".split())


class QueueRequest(NamedTuple):
    """All that a fork needs to read one schedd."""

    schedd: str
    location: Ad
    projection: frozenset[str]
    needed: frozenset[str]  # roosterd itself reads these of the projection, and slots the others.
    slots: Sequence[Slot]
    keep: Collection[str]  # This field and the next are passed to `window`.
    turn: int
    rejected_since: float
    timeout: float


@dataclass
class Queue:
    """One schedd's idle jobs as classes, and the number of its running jobs of each kind."""

    classes: list[JobClass] = field(default_factory=list)
    running: Counter[RuntimeKey] = field(default_factory=Counter)
    skipped: list[SkippedJobs] = field(default_factory=list)
    left_out: int = 0  # So many idle jobs were past the limit on groups or on classes.
    reads: set[str] = field(default_factory=set)  # Its jobs refer to these machine attributes.
    # These fields say how the queue was read, and until when that reading may be used again.
    projection: frozenset[str] = frozenset()
    fetched: frozenset[str] = frozenset()  # The schedd adds what the projection refers to.
    identifying: frozenset[str] = frozenset()  # Slots read these attributes of _IDENTIFYING.
    tested: frozenset[str] = frozenset()  # Jobs were merged by what `tests` make of these.
    tests: SlotTests = SlotTests()
    mergings: dict[str, Merging] = field(default_factory=dict)  # The key is the user.
    fingerprint: Fingerprint | None = None
    read_at: float = 0.0
    valid_until: float = 0.0


class Unreadable(NamedTuple):
    """The jobs that queries must leave out, and when they are tried again."""

    ranges: Sequence[JobRange] = ()
    until: float = 0.0


class QueueReading(NamedTuple):
    """What a fork sends back of one schedd."""

    queue: Queue | None  # The queue is None if it has not changed.
    rejections: Mapping[int, Rejection]  # The key is the autocluster.
    running_limits: Mapping[tuple[str, str, str], RunningLimit]
    unreadable: Unreadable


def read_queue(request: QueueRequest, last: Queue | None, unreadable: Unreadable) -> QueueReading:
    """Reads the queue in a further fork, because one job can fail a query or crash its reader.

    After such a failure, it finds the jobs that are to blame, and reads the queue without them.
    """
    if unreadable.ranges and unreadable.until < time.time():
        last = None
        unreadable = Unreadable()
    try:
        return ask_one(partial(_read, request, last, unreadable), request.timeout)
    except PoolError as error:
        if str(error) == NO_ANSWER:
            raise
        extend_deadline(2 * request.timeout)
        queries = QueueQueries(request.location)
        ranges = find_unreadable(queries, partial(_can_read, request), request.timeout / 2)
        if not ranges:
            raise
    return _read(request, None, Unreadable(ranges, until=time.time() + _MAX_AGE))


def _can_read(request: QueueRequest, constraint: str) -> bool:
    """Says whether a fork can read the jobs that meet the constraint."""

    def attempt() -> None:
        names = (request.projection - _IDENTIFYING) | GROUP_ATTRIBUTES
        queries = QueueQueries(request.location, constraint)
        list(readable(queries.groups(IDLE, names) + queries.groups(RUNNING, _OF_RUNNING)))

    try:
        ask_one(attempt, request.timeout)
    except PoolError:
        return False
    return True


def _read(request: QueueRequest, last: Queue | None, unreadable: Unreadable) -> QueueReading:
    """Reads the queue unless `last` still holds, and in any case the rejections and the limits."""
    queries = QueueQueries(request.location, without(unreadable.ranges))
    now = time.time()
    fingerprint = queries.fingerprint(last.fetched) if last else None
    if last and last.fingerprint == fingerprint and _still_holds(last, request, queries, now):
        queue = last
    else:
        queue = Queue(projection=request.projection, fingerprint=fingerprint, read_at=now)
        if last:
            queue.identifying = last.identifying
        _fill(queue, request, queries)
        for jobs in unreadable.ranges:
            queue.skipped.append(skipped(id_range(jobs.first, jobs.last, jobs.jobs), UNREADABLE))
    rejections = {}
    if request.rejected_since and queue.classes:
        rejections = dict(queries.rejections(request.rejected_since))
    limits = read_running_limits(request.schedd, request.location)
    return QueueReading(None if queue is last else queue, rejections, limits, unreadable)


def _still_holds(last: Queue, request: QueueRequest, queries: QueueQueries, now: float) -> bool:
    """Says whether the last reading has the attributes now wanted, and no job has moved since."""
    return (
        last.projection == request.projection
        and last.read_at <= now < last.valid_until
        and not queries.has_moved_since(last.read_at - 1)
    )


def _fill(queue: Queue, request: QueueRequest, queries: QueueQueries) -> None:
    """Reads the running and the idle jobs into a new queue."""
    # Running jobs are read first, so one that starts in between is not counted twice.
    for ad in readable(queries.groups(RUNNING, _OF_RUNNING)):
        queue.running[runtime_key(request.schedd, ad)] += int(ad.number("jobcount"))
    # The idle jobs are read without the optional attributes, and again if a slot reads one.
    optional = _IDENTIFYING & (request.projection - request.needed)
    while True:
        asked_for = queue.identifying
        projection = request.projection - (optional - asked_for)
        by_user = _read_idle_groups(queue, queries, projection, request.timeout)
        tested = {user: mergeable(groups, request.needed) for user, groups in by_user.items()}
        queue.tested = optional.union(*tested.values())
        queue.tests = SlotTests.mentioning(queue.tested, request.slots)
        merger = Merger(queue.tests)
        ads = (group.ad for groups in by_user.values() for group in groups)
        queue.identifying = merger.read_by_slots(ads, optional)
        if queue.identifying <= asked_for:
            break
        queue.identifying |= asked_for
    classes = []
    for user, groups in by_user.items():
        of_this_user, merging = merger.classes(request.schedd, groups, tested[user])
        classes += of_this_user
        queue.mergings[user] = merging
    classes, waiting = window(classes, request.keep, request.turn)
    queue.left_out += waiting
    if waiting:  # The other classes get their turn in the next cycle, which needs a new reading.
        queue.valid_until = min(queue.valid_until, queue.read_at)
    elif merger.volatile:
        queue.valid_until = min(queue.valid_until, queue.read_at + _MAX_AGE_IF_TIMED)
    _admit(queue, classes)


def _read_idle_groups(
    queue: Queue, queries: QueueQueries, projection: frozenset[str], timeout: float
) -> Mapping[str, Sequence[JobGroup]]:
    """Returns each user's groups of idle jobs, and notes in `queue` how the reading went."""
    classads, queue.left_out = queries.idle_groups(projection | GROUP_ATTRIBUTES)
    extend_deadline(timeout)  # The schedd has answered, so the rest is roosterd's own time.
    dropped = job_groups.bookkeeping(projection)
    queue.skipped = []
    queue.valid_until = queue.read_at + _MAX_AGE
    by_user = defaultdict(list)
    fetched = set()
    while classads:  # Each parsed ad is freed as soon as it has been read.
        classad = classads.pop()
        try:
            ad = read(classad)
        except ValueError as error:
            queue.skipped.append(skipped(label(classad, "JobIds"), str(error)))
            continue
        group = job_groups.job_group(ad, dropped)
        by_user[ad.attrs.get("user", "")].append(group)
        fetched.add(tuple(group.ad.attrs))
        if group.cooling_down:
            queue.valid_until = min(queue.valid_until, ad.number("jobcooldownexpiration"))
    queue.fetched = projection.union(GROUP_ATTRIBUTES, *fetched)
    return by_user


def _admit(queue: Queue, classes: Sequence[JobClass]) -> None:
    """Adds the classes to the queue, and skips those that refer to too many attributes.

    Each attribute that a job refers to is asked of every slot, so each user has a limit.
    """
    asked: defaultdict[str, set[str]] = defaultdict(set)
    for job in classes:
        reads = wanted_from_target(job.ad)
        if len(reads) > MAX_REFERENCES:
            cause = f"refers to over {MAX_REFERENCES} attributes"
            queue.skipped.append(skipped(job.job_ids, cause))
        elif len(asked[job.user]) + len(reads - asked[job.user]) > 2 * MAX_REFERENCES:
            cause = "its user's jobs refer to too many attributes"
            queue.skipped.append(skipped(job.job_ids, cause))
        else:
            asked[job.user] |= reads
            queue.classes.append(job)
            queue.reads |= reads


def sample_queue(location: Ad) -> set[str]:
    """Returns the machine attributes that some of the idle jobs refer to."""
    every_hundredth = f"{IDLE} && ProcId % 100 == 0"
    ads = QueueQueries(location).jobs(every_hundredth, ["requirements", "rank"], limit=1000)
    reads: set[str] = set()
    for ad in readable(ads):
        with_this_job = reads | wanted_from_target(ad)
        if len(with_this_job) <= MAX_REFERENCES:
            reads = with_this_job
    return reads


def class_of(schedd: str, queue: Queue, job: Ad) -> JobClass | None:
    """Finds the class of a whole job ad.

    A class's key comes from only some attributes, and those differ from class to class. So the
    job's ad is cut down to each set of attributes that a class has, until its key is a known one.
    """
    group = job_groups.job_group(job, job_groups.bookkeeping(queue.projection))
    merger = Merger(queue.tests)
    merging = queue.mergings.get(job.attrs.get("user", ""), Merging())
    required = queue.projection.intersection(queue.fetched, group.ad.attrs) - _IDENTIFYING
    by_key = {job_class.key: job_class for job_class in queue.classes}
    for names in {frozenset(job_class.ad.attrs) for job_class in queue.classes}:
        if required <= names <= group.ad.attrs.keys():
            cut_down = group._replace(ad=Ad({name: group.ad.attrs[name] for name in names}))
            if job_class := by_key.get(merger.key(schedd, cut_down, merging)):
                return job_class
    return None


def lone_class(schedd: str, job: Ad) -> JobClass:
    """Makes a class of one job, from its whole ad."""
    group = job_groups.job_group(job, job_groups.bookkeeping(()))
    cluster = int(job.number("clusterid"))
    proc = int(job.number("procid"))
    return JobClass(
        class_key(schedd, group.ad),
        schedd,
        group.ad,
        count=1,
        job_ids=f"{cluster}.{proc}",
        oldest=(cluster, proc),
        newest=(cluster, proc),
        cooling_down=group.cooling_down,
    )


def window(classes: list[JobClass], keep: Collection[str], turn: int) -> tuple[list[JobClass], int]:
    """Returns the classes to plan for in this cycle, and the number of jobs in the others.

    Past the limit, users get equal parts of it, and each user's classes take turns. Those whose
    keys are in `keep` always stay.
    """
    if len(classes) <= MAX_CLASSES:
        return classes, 0
    chosen: list[JobClass] = []
    by_user: defaultdict[str, list[JobClass]] = defaultdict(list)
    for job in sorted(classes, key=lambda job: job.oldest):
        if job.key in keep:
            chosen.append(job)
        else:
            by_user[job.user].append(job)
    places = MAX_CLASSES
    # Users with few classes come first, so that the places they leave go to the others.
    for users_done, own in enumerate(sorted(by_user.values(), key=len)):
        equal_part = max(1, places // (len(by_user) - users_done))
        part = min(len(own), equal_part)
        start = turn * part
        chosen += (own[index % len(own)] for index in range(start, start + part))
        places -= part
    return chosen, sum(job.count for job in classes) - sum(job.count for job in chosen)
