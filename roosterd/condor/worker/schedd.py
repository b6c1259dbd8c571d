"""Reads one schedd's queue as job classes. Runs in a fork of its own."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import htcondor2

from roosterd.condor.worker import collector
from roosterd.condor.worker.ad_checks import label, read, readable
from roosterd.core.classads.ad import Ad, quote, wanted_from_target
from roosterd.core.planner.snapshot import JobClass, RuntimeKey, class_key

MAX_CLASSES = 5000  # of one schedd in one cycle; the others take their turn in later cycles
MAX_REFERENCES = 300  # machine attributes that one job may refer to
_IDS = 200  # characters kept of a class's list of jobs

# Scheduler, grid and local universe jobs never run on a machine of the pool.
_NEEDS_A_SLOT = "JobUniverse =!= 7 && JobUniverse =!= 9 && JobUniverse =!= 12"
_FACTORY = (
    "totalsubmitprocs",
    "jobmaterializenextprocid",
    "jobmaterializelimit",
    "jobmaterializepaused",
)
_BOOKKEEPING = frozenset(
    ["jobstatus", "jobcount", "jobids", "autoclusterid", "servertime", "mytype", "targettype"]
) | {"id"}  # a group's number in one answer: it would change the class's key as others come and go


@dataclass
class Queue:
    classes: list[JobClass] = field(default_factory=list)
    running: Counter[RuntimeKey] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    left_out: int = 0
    reads: set[str] = field(default_factory=set)  # the machine attributes that its jobs refer to


def locate_all() -> dict[str, Any]:
    projection = ["Name", "MyAddress", "CondorVersion", "MyType"]
    found = collector.query(htcondor2.AdType.Schedd, projection=projection)
    return {name: at for at in found for ad in readable([at]) if (name := ad.string("name"))}


def read_queue(
    name: str, location: Any, projection: Collection[str], keep: Collection[str], turn: int
) -> Queue:
    """`keep` and `turn` are as for `window`."""
    schedd, queue = htcondor2.Schedd(location), Queue()
    # Running jobs first: one that starts in between is then missed once, not counted twice.
    for ad in readable(_grouped(schedd, "JobStatus == 2", ["user", "cmd", "requestcpus"])):
        queue.running[RuntimeKey.of(name, ad)] += int(ad.number("jobcount"))
    classes: dict[str, JobClass] = {}
    groups, queue.left_out = window(_grouped(schedd, "JobStatus == 1", projection), keep, turn)
    for job in (*_idle(groups, name, queue), *_to_come(schedd, name, projection)):
        same = classes.get(job.key)
        classes[job.key] = replace(same, count=same.count + job.count) if same else job
    asked: defaultdict[str, set[str]] = defaultdict(set)  # each name is asked of every slot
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


def sample_queue(location: Any) -> Queue:
    """Only what the first job of each cluster, and every hundredth, refer to."""
    constraint = "JobStatus == 1 && ProcId % 100 == 0"
    queue, names = Queue(), ["Requirements", "Rank"]
    for ad in readable(htcondor2.Schedd(location).query(constraint, names, limit=1000)):
        if len(reads := queue.reads | wanted_from_target(ad)) <= MAX_REFERENCES:
            queue.reads = reads
    return queue


def _grouped(schedd: Any, constraint: str, projection: Collection[str]) -> list[Any]:
    # Every attribute of the constraint must be in the projection, or nothing comes back.
    names = sorted({*projection, "jobstatus", "jobuniverse"})
    return once_each(
        schedd.query(f"{constraint} && {_NEEDS_A_SLOT}", names, opts=htcondor2.QueryOpt.GroupBy)
    )


def once_each(groups: list[Any]) -> list[Any]:
    """Whenever its socket backs up, the schedd sends the group that it was at a second time."""
    return list({group["Id"]: group for group in groups}.values())


def job_class(schedd: str, ad: Ad, count: int, job_ids: str) -> JobClass:
    ad = Ad({name: text for name, text in ad.attrs.items() if name not in _BOOKKEEPING})
    return JobClass(class_key(schedd, ad), schedd, ad, count, job_ids[:_IDS])


def _idle(groups: list[Any], name: str, queue: Queue) -> Iterator[JobClass]:
    while groups:
        classad = groups.pop()
        try:
            ad = read(classad)
        except ValueError as error:
            queue.skipped.append(f"{label(classad, 'JobIds')}: {error}")
        else:
            yield job_class(name, ad, int(ad.number("jobcount")), ad.string("jobids"))


def _to_come(schedd: Any, name: str, projection: Collection[str]) -> Iterator[JobClass]:
    """Jobs that a factory will materialize as fast as machines take them."""
    constraint = f"ProcId =?= undefined && JobMaterializeNextProcId >= 0 && {_NEEDS_A_SLOT}"
    names = [*projection, *_FACTORY, "clusterid", "jobstatus"]
    for ad in readable(schedd.query(constraint, names, opts=htcondor2.QueryOpt.IncludeClusterAd)):
        total, made, limit, paused = (ad.number(attribute) for attribute in _FACTORY)
        # Under max_materialize, the jobs in the queue are all that can ever run at once.
        if made < total and not 0 < limit < total and not paused and ad.number("jobstatus") != 5:
            extra = {*_FACTORY, "clusterid"}.difference(projection)
            own = Ad({key: value for key, value in ad.attrs.items() if key not in extra})
            yield job_class(
                name, own, int(total - made), f"{ad.number('clusterid'):.0f}.{made:.0f}"
            )


def window(groups: list[Any], keep: Collection[str], turn: int) -> tuple[list[Any], int]:
    """The schedd's groups to take in this time, and the number of jobs in the others.

    Past the limit, users get equal parts of it, and each user's groups take turns; those whose
    JobIds are in `keep` always stay. Taking in 100,000 first would outlast the query's deadline.
    """
    if len(groups) <= MAX_CLASSES:
        return groups, 0
    chosen, by_user = [], defaultdict(list)
    for group in groups:
        if (ids := str(group.get("JobIds"))[:_IDS]) in keep:
            chosen.append(group)
        else:
            by_user[label(group, "User")].append((ids, group))
    room = MAX_CLASSES
    for done, own in enumerate(sorted(by_user.values(), key=len)):
        own.sort(key=lambda each: each[0])
        part = min(len(own), max(1, room // (len(by_user) - done)))
        chosen += (own[(turn * part + i) % len(own)][1] for i in range(part))
        room -= part
    return chosen, sum(g["JobCount"] for g in groups) - sum(g["JobCount"] for g in chosen)


def runs_jobs_on(location: Any, machine: str) -> bool:
    """Whether the schedd believes that a job of its runs there, whatever the collector says."""
    pattern = quote(rf"(^|[@,]){machine.replace('.', '[.]')}($|,)")
    hosts = " || ".join(f'regexp({pattern}, {a} ?: "", "i")' for a in ("RemoteHost", "RemoteHosts"))
    constraint = f"member(JobStatus, {{2, 6, 7}}) && ({hosts})"
    return bool(htcondor2.Schedd(location).query(constraint, ["ClusterId"], limit=1))
