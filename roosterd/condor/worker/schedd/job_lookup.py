"""Asks the schedds about single jobs, in their queues and in their histories."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from math import inf

import htcondor2

from roosterd.condor.call_records import Answers, DagNodes, FoundJob, StartedJob
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import Ad, as_number, evaluate, quote, references
from roosterd.core.classads.lists import split_list
from roosterd.core.matching.job_class import is_dagman, runtime_key
from roosterd.errors import PoolError

_ORDER = {1: 0, 5: 1, 2: 2}  # A cluster is shown by an idle job, else a held, else a running one.
_ALWAYS_READABLE = ["ClusterId", "ProcId", "JobStatus", "JobUniverse", "User"]
_RUNNING_ATTRIBUTES = ["ClusterId", "ProcId", "User", "Cmd", "RequestCpus", "JobCurrentStartDate"]
_RUNNING_ATTRIBUTES += ["RemoteHost", "RemoteHosts"]
_ID = ("ClusterId", "ProcId")
_KIND_OF_NODE = (
    *("JobStatus", "JobUniverse", "Requirements", "HoldReasonCode"),
    *("RequestCpus", "RequestMemory", "RequestGpus"),
)
_OF_DAG_NODES = [*_ID, *_KIND_OF_NODE, "Cmd"]
_MAX_DAG_DEPTH, _MAX_DAG_SAMPLES = 10, 5


def schedds(collectors: Collectors) -> dict[str, Ad]:
    if not (located := collectors.daemons(htcondor2.AdType.Schedd)):
        raise PoolError("the collector lists no schedd; check that one runs, with `condor_q`")
    return located


def find(
    collectors: Collectors, among: Collection[str], cluster: int, proc: int | None, timeout: float
) -> Answers[FoundJob]:
    wanted = f"ClusterId == {cluster:d}" + ("" if proc is None else f" && ProcId == {proc:d}")
    located = {name: at for name, at in schedds(collectors).items() if name in among}
    silent: dict[str, str] = {}
    for look in (_in_queue, partial(_in_factory, cluster, proc), _in_history):
        tasks = {n: partial(look, at, wanted) for n, at in located.items() if n not in silent}
        answers, failures = ask_each(tasks, timeout)
        silent |= failures
        if found := {name: answer for name, answer in answers.items() if answer}:
            break
    return found, silent


def _in_queue(location: Ad, wanted: str) -> FoundJob | None:
    schedd = htcondor2.Schedd(location.classad)
    queued = [(j["JobStatus"], j["ProcId"]) for j in schedd.query(wanted, ["JobStatus", "ProcId"])]
    if not queued:
        return None
    _, proc = min((_ORDER.get(status, len(_ORDER)), proc) for status, proc in queued)
    try:
        ads = schedd.query(f"{wanted} && ProcId == {proc:d}")
    except htcondor2.HTCondorException:  # The bindings cannot parse every ad that a schedd takes.
        ads = schedd.query(f"{wanted} && ProcId == {proc:d}", _ALWAYS_READABLE)
    return (Ad.of(ads[0]), Counter(status for status, _ in queued)) if ads else None


def _in_factory(cluster: int, proc: int | None, location: Ad, _wanted: str) -> FoundJob | None:
    """A job that is not yet materialized gets its cluster's ad, with a JobStatus of 0."""
    constraint = f"ClusterId == {cluster:d} && ProcId is undefined"
    ads = htcondor2.Schedd(location.classad).query(
        constraint, opts=htcondor2.QueryOpt.IncludeClusterAd
    )
    if not ads or "jobmaterializenextprocid" not in (ad := Ad.of(ads[0])).attrs:
        return None
    made = int(ad.number("jobmaterializenextprocid"))
    if not made <= (proc := made if proc is None else proc) < ad.number("totalsubmitprocs", inf):
        return None
    return ad.replace({"procid": str(proc), "jobstatus": "0"}), Counter()


def idle_job_count(collectors: Collectors) -> int:
    ads = collectors.ads(htcondor2.AdType.Schedd, ["TotalIdleJobs"])
    return int(sum(ad.number("totalidlejobs") for ad in ads))


def dag_nodes(collectors: Collectors, schedd: str, cluster: int, timeout: float) -> DagNodes:
    task = partial(_dag_nodes, schedds(collectors)[schedd], cluster)
    answers, failures = ask_each({schedd: task}, timeout)
    if failures:
        raise PoolError(f"schedd {schedd} did not list the DAG's jobs: {failures[schedd]}")
    return answers[schedd]


def _dag_nodes(location: Ad, cluster: int) -> DagNodes:
    schedd, dags = htcondor2.Schedd(location.classad), [cluster]
    nodes: list[Ad] = []
    for _ in range(_MAX_DAG_DEPTH):
        constraint = f"member(DAGManJobId, {{{','.join(map(str, dags))}}})"
        ads = list(readable(schedd.query(constraint, _OF_DAG_NODES))) if dags else []
        inner = [ad for ad in ads if is_dagman(ad) and ad.number("jobstatus") == 2]
        dags = [int(ad.number("clusterid")) for ad in inner]
        nodes += (ad for ad in ads if ad not in inner)
    kinds = defaultdict(list)
    for ad in nodes:
        if ad.number("jobstatus") in (1, 5):
            kinds[tuple(ad.attrs.get(name.lower()) for name in _KIND_OF_NODE)].append(ad)
    samples = []
    for alike in sorted(kinds.values(), key=len, reverse=True)[:_MAX_DAG_SAMPLES]:
        wanted = " && ".join(f"{name} == {alike[0].number(name.lower()):.0f}" for name in _ID)
        if found := _in_queue(location, wanted):
            samples.append((len(alike), found[0]))
    return DagNodes(Counter(int(ad.number("jobstatus")) for ad in nodes), samples)


def _in_history(location: Ad, wanted: str) -> FoundJob | None:
    ads = htcondor2.Schedd(location.classad).history(wanted, [], match=1)
    return (Ad.of(ads[0]), Counter()) if ads else None


def submissions(
    collectors: Collectors,
    jobs: Mapping[str, Collection[tuple[int, int]]],
    idle_at: float,
    timeout: float,
) -> Answers[list[Ad]]:
    located = schedds(collectors).items()
    tasks = {n: partial(_submitted, at, jobs[n], idle_at) for n, at in located if n in jobs}
    return ask_each(tasks, timeout)


def _submitted(location: Ad, ids: Collection[tuple[int, int]], idle_at: float) -> list[Ad]:
    def constraint(some: Collection[tuple[int, int]]) -> str:
        return " || ".join(f"(ClusterId == {c:d} && ProcId == {p:d})" for c, p in some)

    schedd = htcondor2.Schedd(location.classad)
    projection = ["ClusterId", "ProcId", "QDate", "User", "TotalSubmitProcs"]
    ads = schedd.query(constraint(ids), projection)
    if past := set(ids) - {(ad["ClusterId"], ad["ProcId"]) for ad in ads}:
        older = f"EnteredCurrentStatus < {idle_at - 3600:.0f}"  # History is only roughly sorted.
        ads += schedd.history(constraint(past), projection, match=len(past), since=older)
    return [Ad.of(ad) for ad in ads]


def running_jobs(
    collectors: Collectors, run_time: str, timeout: float
) -> Answers[list[StartedJob]]:
    """`run_time` is the expression by which a job declares how long it runs."""
    located = collectors.daemons(htcondor2.AdType.Schedd).items()
    return ask_each({name: partial(_running, name, at, run_time) for name, at in located}, timeout)


def _running(schedd: str, location: Ad, run_time: str) -> list[StartedJob]:
    reads = references(run_time or "0")
    projection = [*_RUNNING_ATTRIBUTES, *reads.mine, *reads.unscoped]
    ads = htcondor2.Schedd(location.classad).query("member(JobStatus, {2, 6, 7})", projection)
    return [
        StartedJob(
            f"{schedd}#{ad.number('clusterid'):.0f}.{ad.number('procid'):.0f}",
            ad.string("user"),
            slot.rpartition("@")[2].lower(),
            ad.number("jobcurrentstartdate"),
            runtime_key(schedd, ad),
            as_number(evaluate(run_time, ad)) if run_time else None,
        )
        for ad in readable(ads)
        for slot in split_list(ad.string("remotehosts") or ad.string("remotehost"))
    ]


def have_jobs_on(collectors: Collectors, machine: str, timeout: float) -> Answers[bool]:
    """Asks every schedd whether one of its jobs runs on the machine."""
    located = collectors.daemons(htcondor2.AdType.Schedd).items()
    return ask_each({name: partial(_runs_jobs_on, at, machine) for name, at in located}, timeout)


def _runs_jobs_on(location: Ad, machine: str) -> bool:
    pattern = quote(rf"(^|[@,]){machine.replace('.', '[.]')}($|,)")
    hosts = " || ".join(f'regexp({pattern}, {a} ?: "", "i")' for a in ("RemoteHost", "RemoteHosts"))
    constraint = f"member(JobStatus, {{2, 6, 7}}) && ({hosts})"
    return bool(htcondor2.Schedd(location.classad).query(constraint, ["ClusterId"], limit=1))
