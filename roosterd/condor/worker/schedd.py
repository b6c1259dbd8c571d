"""Reads one schedd's queue as job classes. Each schedd is read in a fork of its own."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import htcondor2
from classad2 import ClassAd

from roosterd.condor.worker.ad_checks import label, read, readable
from roosterd.condor.worker.running_limits import read_running_limits
from roosterd.core.classads.ad import Ad, wanted_from_target
from roosterd.core.planner.job_class import JobClass, Rejection, RuntimeKey, class_key, runtime_key
from roosterd.core.planner.snapshot import RunningLimit

MAX_CLASSES = 5000  # One cycle reads this many classes of a schedd; the others wait their turn.
MAX_REFERENCES = 300  # One job may refer to this many machine attributes.
_IDS = 200  # A class keeps this many characters of its list of jobs.

# Scheduler, grid and local universe jobs never run on a machine of the pool.
_NEEDS_A_SLOT = "JobUniverse =!= 7 && JobUniverse =!= 9 && JobUniverse =!= 12"
_FACTORY = (
    "totalsubmitprocs",
    "jobmaterializenextprocid",
    "jobmaterializelimit",
    "jobmaterializepaused",
)
_PROGRESS = ("autoclusterid", "lastrejmatchtime", "lastrejmatchreason", "jobcooldownexpiration")
# Id numbers a group within one answer, so it would change a class's key as others come and go.
_BOOKKEEPING = frozenset("id jobstatus jobcount jobids servertime mytype targettype".split()).union(
    _PROGRESS
)


@dataclass
class Queue:
    classes: list[JobClass] = field(default_factory=list)
    running: Counter[RuntimeKey] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    left_out: int = 0
    running_limits: dict[tuple[str, str, str], RunningLimit] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)  # Its jobs refer to these machine attributes.


def read_queue(
    name: str, location: Ad, projection: Collection[str], keep: Collection[str], turn: int
) -> Queue:
    """Reads the idle and the running jobs. `keep` and `turn` are passed to `window`."""
    schedd, queue = htcondor2.Schedd(location.classad), Queue()
    # Running jobs are read first, so one that starts in between is not counted twice.
    for ad in readable(_grouped(schedd, "JobStatus == 2", ["user", "cmd", "requestcpus"])):
        queue.running[runtime_key(name, ad)] += int(ad.number("jobcount"))
    queue.running_limits = read_running_limits(name, location)
    classes: dict[str, JobClass] = {}
    idle = _grouped(schedd, "JobStatus == 1", [*projection, *_PROGRESS])
    groups, queue.left_out = window(idle, keep, turn)
    for job in (*_idle(groups, name, queue), *_unmaterialized(schedd, name, projection)):
        same = classes.get(job.key)
        classes[job.key] = same.plus(job) if same else job
    # Each attribute that a job refers to is asked of every slot, so each user has a limit.
    asked: defaultdict[str, set[str]] = defaultdict(set)
    for job in classes.values():
        if len(reads := wanted_from_target(job.ad)) > MAX_REFERENCES:
            queue.skipped.append(f"{job.job_ids}: refers to over {MAX_REFERENCES} attributes")
        elif len(asked[job.user]) + len(reads - asked[job.user]) > 2 * MAX_REFERENCES:
            queue.skipped.append(f"{job.job_ids}: its user's jobs refer to too many attributes")
        else:
            asked[job.user] |= reads
            queue.classes.append(job)
            queue.reads |= reads
    return queue


def sample_queue(location: Ad) -> Queue:
    """Fills in only `reads`, from the first job of each cluster and every hundredth."""
    constraint = "JobStatus == 1 && ProcId % 100 == 0"
    queue, names = Queue(), ["Requirements", "Rank"]
    for ad in readable(htcondor2.Schedd(location.classad).query(constraint, names, limit=1000)):
        if len(reads := queue.reads | wanted_from_target(ad)) <= MAX_REFERENCES:
            queue.reads = reads
    return queue


def _grouped(
    schedd: htcondor2.Schedd, constraint: str, projection: Collection[str]
) -> list[ClassAd]:
    # Every attribute of the constraint must be in the projection, or nothing comes back.
    names = sorted({*projection, "jobstatus", "jobuniverse"})
    return once_each(
        schedd.query(f"{constraint} && {_NEEDS_A_SLOT}", names, opts=htcondor2.QueryOpt.GroupBy)
    )


def once_each(groups: list[ClassAd]) -> list[ClassAd]:
    """Drops repeats. Whenever its socket backs up, the schedd sends its current group again."""
    return list({group["Id"]: group for group in groups}.values())


def job_class(schedd: str, ad: Ad, count: int, job_ids: str) -> JobClass:
    own = Ad({name: text for name, text in ad.attrs.items() if name not in _BOOKKEEPING})
    ids = [(int(c), int(p)) for c, p in re.findall(r"(\d+)\.(\d+)", job_ids)] or [(0, 0)]
    cooling_down = ad.number("jobcooldownexpiration") >= time.time()
    autocluster, rejected = int(ad.number("autoclusterid", -1)), ad.number("lastrejmatchtime")
    return JobClass(
        class_key(schedd, own, cooling_down),
        schedd,
        own,
        count,
        job_ids[:_IDS],
        oldest=ids[0],
        newest=ids[-1],
        autoclusters=frozenset([autocluster] if autocluster >= 0 else []),
        rejection=Rejection(rejected, ad.string("lastrejmatchreason").strip())
        if rejected
        else None,
        cooling_down=cooling_down,
    )


def _idle(groups: list[ClassAd], name: str, queue: Queue) -> Iterator[JobClass]:
    while groups:
        classad = groups.pop()
        try:
            ad = read(classad)
        except ValueError as error:
            queue.skipped.append(f"{label(classad, 'JobIds')}: {error}")
        else:
            yield job_class(name, ad, int(ad.number("jobcount")), ad.string("jobids"))


def _unmaterialized(
    schedd: htcondor2.Schedd, name: str, projection: Collection[str]
) -> Iterator[JobClass]:
    """Yields the jobs that a factory will materialize as fast as machines take them."""
    constraint = f"ProcId =?= undefined && JobMaterializeNextProcId >= 0 && {_NEEDS_A_SLOT}"
    names = [*projection, *_FACTORY, "clusterid", "jobstatus"]
    for ad in readable(schedd.query(constraint, names, opts=htcondor2.QueryOpt.IncludeClusterAd)):
        total, made, limit, paused = (ad.number(attribute) for attribute in _FACTORY)
        # Under max_materialize, the jobs in the queue are all that can ever run at once.
        if made < total and not 0 < limit < total and not paused and ad.number("jobstatus") != 5:
            extra = {*_FACTORY, "clusterid"}.difference(projection)
            own = Ad({key: value for key, value in ad.attrs.items() if key not in extra})
            first = f"{ad.number('clusterid'):.0f}.{made:.0f}"
            job = job_class(name, own, int(total - made), first)
            yield replace(job, unmaterialized=job.count)


def window(groups: list[ClassAd], keep: Collection[str], turn: int) -> tuple[list[ClassAd], int]:
    """Returns the schedd's groups to read in this cycle, and the number of jobs in the others.

    Past the limit, users get equal parts of it, and each user's groups take turns; those whose
    JobIds are in `keep` always stay. Reading 100,000 first would outlast the query's deadline.
    """
    if len(groups) <= MAX_CLASSES:
        return groups, 0
    chosen, by_user = [], defaultdict(list)
    for group in groups:
        if (ids := str(group.get("JobIds"))[:_IDS]) in keep:
            chosen.append(group)
        else:
            by_user[label(group, "User")].append((ids, group))
    places = MAX_CLASSES
    for done, own in enumerate(sorted(by_user.values(), key=len)):
        own.sort(key=lambda each: each[0])
        part = min(len(own), max(1, places // (len(by_user) - done)))
        chosen += (own[(turn * part + i) % len(own)][1] for i in range(part))
        places -= part
    return chosen, sum(g["JobCount"] for g in groups) - sum(g["JobCount"] for g in chosen)
