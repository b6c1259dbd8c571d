"""Reads one schedd's queue as job classes. Each schedd is read in a fork of its own."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from roosterd.condor.worker.ad_checks import label, read, readable
from roosterd.condor.worker.forks import NO_ANSWER, ask_each, extend_deadline
from roosterd.condor.worker.schedd import job_groups
from roosterd.condor.worker.schedd.job_groups import GROUP_ATTRIBUTES, SkippedJobs, skipped
from roosterd.condor.worker.schedd.queue_queries import IDLE, RUNNING, Fingerprint, QueueQueries
from roosterd.condor.worker.schedd.running_limits import read_running_limits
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
_MAX_AGE_IF_TIMED = 30.0
_OF_RUNNING = ("user", "cmd", "requestcpus")
# These differ for every job or cluster, so they are fetched only if a slot really reads them.
_IDENTIFYING = frozenset("globaljobid clusterid procid qdate enteredcurrentstatus".split())


class QueueRequest(NamedTuple):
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
    classes: list[JobClass] = field(default_factory=list)
    running: Counter[RuntimeKey] = field(default_factory=Counter)
    skipped: list[SkippedJobs] = field(default_factory=list)
    left_out: int = 0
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
    ranges: Sequence[JobRange] = ()
    until: float = 0.0


class QueueReading(NamedTuple):
    queue: Queue | None  # The queue is None if it has not changed.
    rejections: Mapping[int, Rejection]  # The key is the autocluster.
    running_limits: Mapping[tuple[str, str, str], RunningLimit]
    unreadable: Unreadable


def read_queue(request: QueueRequest, last: Queue | None, unreadable: Unreadable) -> QueueReading:
    """Reads the queue in a further fork, because one job can fail a query or crash its reader."""
    if unreadable.ranges and unreadable.until < time.time():
        last, unreadable = None, Unreadable()
    answers, failures = ask_each({"": partial(_read, request, last, unreadable)}, request.timeout)
    if answers:
        return answers[""]
    if failures[""] != NO_ANSWER:
        extend_deadline(2 * request.timeout)
        queries, can_read = QueueQueries(request.location), partial(_can_read, request)
        if ranges := find_unreadable(queries, can_read, request.timeout / 2):
            return _read(request, None, Unreadable(ranges, time.time() + _MAX_AGE))
    raise PoolError(failures[""])


def _can_read(request: QueueRequest, constraint: str) -> bool:
    def attempt() -> None:
        names = request.projection - _IDENTIFYING | GROUP_ATTRIBUTES
        queries = QueueQueries(request.location, constraint)
        list(readable(queries.groups(IDLE, names) + queries.groups(RUNNING, _OF_RUNNING)))

    return bool(ask_each({"": attempt}, request.timeout)[0])


def _read(request: QueueRequest, last: Queue | None, unreadable: Unreadable) -> QueueReading:
    queries, now = QueueQueries(request.location, without(unreadable.ranges)), time.time()
    fingerprint = queries.fingerprint(last.fetched) if last else None
    queue = None
    if not (
        last
        and (last.fingerprint, last.projection) == (fingerprint, request.projection)
        and last.read_at <= now < last.valid_until
        and not queries.has_moved_since(last.read_at - 1)
    ):
        queue = Queue(projection=request.projection, fingerprint=fingerprint, read_at=now)
        queue.identifying = last.identifying if last else frozenset()
        _fill(queue, request, queries)
        for _, first, newest, jobs in unreadable.ranges:
            queue.skipped.append(skipped(id_range(first, newest, jobs), UNREADABLE))
    since, has_jobs = request.rejected_since, (queue or last or Queue()).classes
    rejections = dict(queries.rejections(since)) if since and has_jobs else {}
    limits = read_running_limits(request.schedd, request.location)
    return QueueReading(queue, rejections, limits, unreadable)


def _fill(queue: Queue, request: QueueRequest, queries: QueueQueries) -> None:
    # Running jobs are read first, so one that starts in between is not counted twice.
    for ad in readable(queries.groups(RUNNING, _OF_RUNNING)):
        queue.running[runtime_key(request.schedd, ad)] += int(ad.number("jobcount"))
    optional = _IDENTIFYING & request.projection - request.needed
    while True:
        projection = request.projection - (optional - queue.identifying)
        by_user = _idle_groups(queue, queries, projection, request.timeout)
        tested = {user: mergeable(groups, request.needed) for user, groups in by_user.items()}
        queue.tested = optional.union(*tested.values())
        queue.tests = SlotTests.mentioning(queue.tested, request.slots)
        merger, fetched = Merger(queue.tests), queue.identifying
        ads = (group.ad for groups in by_user.values() for group in groups)
        queue.identifying = merger.read_by_slots(ads, optional)
        if queue.identifying <= fetched:
            break
        queue.identifying |= fetched
    classes = []
    for user, groups in by_user.items():
        own, queue.mergings[user] = merger.classes(request.schedd, groups, tested[user])
        classes += own
    classes, waiting = window(classes, request.keep, request.turn)
    queue.left_out += waiting
    if waiting or merger.volatile:
        age = 0.0 if waiting else _MAX_AGE_IF_TIMED
        queue.valid_until = min(queue.valid_until, queue.read_at + age)
    _admit(queue, classes)


def _idle_groups(
    queue: Queue, queries: QueueQueries, projection: frozenset[str], timeout: float
) -> Mapping[str, Sequence[JobGroup]]:
    classads, queue.left_out = queries.idle_groups(projection | GROUP_ATTRIBUTES)
    extend_deadline(timeout)  # The schedd has answered, so the rest is roosterd's own time.
    dropped = job_groups.bookkeeping(projection)
    queue.skipped, queue.valid_until = [], queue.read_at + _MAX_AGE
    by_user, fetched = defaultdict(list), set()
    while classads:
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
    """Each attribute that a job refers to is asked of every slot, so each user has a limit."""
    asked: defaultdict[str, set[str]] = defaultdict(set)
    for job in classes:
        if len(reads := wanted_from_target(job.ad)) > MAX_REFERENCES:
            queue.skipped.append(
                skipped(job.job_ids, f"refers to over {MAX_REFERENCES} attributes")
            )
        elif len(asked[job.user]) + len(reads - asked[job.user]) > 2 * MAX_REFERENCES:
            queue.skipped.append(
                skipped(job.job_ids, "its user's jobs refer to too many attributes")
            )
        else:
            asked[job.user] |= reads
            queue.classes.append(job)
            queue.reads |= reads


def sample_queue(location: Ad) -> set[str]:
    """Returns the machine attributes that some of the idle jobs refer to."""
    ads = QueueQueries(location).jobs(
        f"{IDLE} && ProcId % 100 == 0", ["requirements", "rank"], 1000
    )
    found: set[str] = set()
    for ad in readable(ads):
        if len(reads := found | wanted_from_target(ad)) <= MAX_REFERENCES:
            found = reads
    return found


def class_of(schedd: str, queue: Queue, job: Ad) -> JobClass | None:
    """Finds the class of a whole job ad."""
    dropped = job_groups.bookkeeping(queue.projection)
    group, merger = job_groups.job_group(job, dropped), Merger(queue.tests)
    merging = queue.mergings.get(job.attrs.get("user", ""), Merging())
    least = queue.projection.intersection(queue.fetched, group.ad.attrs)
    by_key = {each.key: each for each in queue.classes}
    for names in {frozenset(each.ad.attrs) for each in queue.classes}:
        if least - _IDENTIFYING <= names <= group.ad.attrs.keys():
            part = group._replace(ad=Ad({name: group.ad.attrs[name] for name in names}))
            if found := by_key.get(merger.key(schedd, part, merging)):
                return found
    return None


def lone_class(schedd: str, job: Ad) -> JobClass:
    """Makes a class of one job, from its whole ad."""
    group = job_groups.job_group(job, job_groups.bookkeeping(()))
    cluster, proc = job_id = int(job.number("clusterid")), int(job.number("procid"))
    return JobClass(
        class_key(schedd, group.ad),
        schedd,
        group.ad,
        count=1,
        job_ids=f"{cluster}.{proc}",
        oldest=job_id,
        newest=job_id,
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
        (chosen if job.key in keep else by_user[job.user]).append(job)
    places = MAX_CLASSES
    for done, own in enumerate(sorted(by_user.values(), key=len)):
        part = min(len(own), max(1, places // (len(by_user) - done)))
        chosen += (own[(turn * part + i) % len(own)] for i in range(part))
        places -= part
    return chosen, sum(job.count for job in classes) - sum(job.count for job in chosen)
