"""Asks the schedds about single jobs, in their queues and in their histories."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from math import inf

import htcondor2

from roosterd.condor.call_records import Answers, DagNodes, FoundJob, StartedJob
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each, ask_one
from roosterd.core.classads.ad import Ad, as_number, evaluate, quote, references
from roosterd.core.classads.lists import split_list
from roosterd.core.matching.job_class import is_dagman, runtime_key
from roosterd.errors import PoolError

_IDLE, _RUNNING, _HELD = 1, 2, 5  # These are values of JobStatus.
_ON_A_MACHINE = "member(JobStatus, {2, 6, 7})"  # A job runs, transfers its output, or is suspended.
# A cluster is shown by an idle job, else a held, else a running one.
_ORDER = {_IDLE: 0, _HELD: 1, _RUNNING: 2}
_HISTORY_DISORDER = 3600  # History is only roughly sorted, so it is read so many seconds further.
_ALWAYS_READABLE = ["ClusterId", "ProcId", "JobStatus", "JobUniverse", "User"]
_RUNNING_ATTRIBUTES = """ClusterId ProcId User Cmd RequestCpus JobCurrentStartDate RemoteHost
    RemoteHosts""".split()

# A DAG's jobs are of one kind if they agree in these.
_KIND_OF_NODE = """JobStatus JobUniverse Requirements HoldReasonCode RequestCpus RequestMemory
    RequestGpus""".split()
_OF_DAG_NODES = ["ClusterId", "ProcId", *_KIND_OF_NODE, "Cmd"]
_MAX_DAG_DEPTH = 10
_MAX_DAG_SAMPLES = 5


def schedds(collectors: Collectors) -> dict[str, Ad]:
    """Returns the location of each schedd, and raises PoolError if there is none."""
    if not (located := collectors.daemons(htcondor2.AdType.Schedd)):
        raise PoolError("the collector lists no schedd; check that one runs, with `condor_q`")
    return located


def history_older_than(at: float) -> str:
    """Returns the constraint at which to stop reading a history, to find the jobs since then."""
    return f"EnteredCurrentStatus < {at - _HISTORY_DISORDER:.0f}"


def find(
    collectors: Collectors, among: Collection[str], cluster: int, proc: int | None, timeout: float
) -> Answers[FoundJob]:
    """Looks for a job in the queues, then in the factories, then in the histories.

    The search ends at the first of those steps in which some schedd has the job.
    """
    located = {name: location for name, location in schedds(collectors).items() if name in among}
    silent: dict[str, str] = {}
    for look in (_in_queue, _in_factory, _in_history):
        tasks = {
            name: partial(look, location, cluster, proc)
            for name, location in located.items()
            if name not in silent
        }
        answers, failures = ask_each(tasks, timeout)
        silent |= failures
        if jobs := {name: answer for name, answer in answers.items() if answer}:
            return jobs, silent
    return {}, silent


def _id_constraint(cluster: int, proc: int | None) -> str:
    if proc is None:
        return f"ClusterId == {cluster:d}"
    return f"ClusterId == {cluster:d} && ProcId == {proc:d}"


def _in_queue(location: Ad, cluster: int, proc: int | None) -> FoundJob | None:
    schedd = htcondor2.Schedd(location.classad)
    queued = schedd.query(_id_constraint(cluster, proc), ["JobStatus", "ProcId"])
    if not queued:
        return None
    shown = min(queued, key=lambda job: (_ORDER.get(job["JobStatus"], len(_ORDER)), job["ProcId"]))
    constraint = _id_constraint(cluster, shown["ProcId"])
    try:
        ads = schedd.query(constraint)
    except htcondor2.HTCondorException:  # The bindings cannot parse every ad that a schedd takes.
        ads = schedd.query(constraint, _ALWAYS_READABLE)
    if not ads:
        return None
    return Ad.of(ads[0]), Counter(job["JobStatus"] for job in queued)


def _in_factory(location: Ad, cluster: int, proc: int | None) -> FoundJob | None:
    """Finds a job that is not yet materialized. It gets its cluster's ad, with a JobStatus of 0."""
    constraint = f"ClusterId == {cluster:d} && ProcId is undefined"
    ads = htcondor2.Schedd(location.classad).query(
        constraint, opts=htcondor2.QueryOpt.IncludeClusterAd
    )
    if not ads:
        return None
    ad = Ad.of(ads[0])
    if "jobmaterializenextprocid" not in ad.attrs:
        return None
    next_proc = int(ad.number("jobmaterializenextprocid"))
    if proc is None:
        proc = next_proc
    if not next_proc <= proc < ad.number("totalsubmitprocs", inf):
        return None
    return ad.replace({"procid": str(proc), "jobstatus": "0"}), Counter()


def _in_history(location: Ad, cluster: int, proc: int | None) -> FoundJob | None:
    ads = htcondor2.Schedd(location.classad).history(_id_constraint(cluster, proc), [], match=1)
    if not ads:
        return None
    return Ad.of(ads[0]), Counter()


def idle_job_count(collectors: Collectors) -> int:
    """Sums up the idle jobs that the schedds last told the collector of."""
    ads = collectors.ads(htcondor2.AdType.Schedd, ["TotalIdleJobs"])
    return int(sum(ad.number("totalidlejobs") for ad in ads))


def dag_nodes(collectors: Collectors, schedd: str, cluster: int, timeout: float) -> DagNodes:
    """Reads the queued jobs of this DAGMan job, and of the DAGs inside it."""
    location = schedds(collectors)[schedd]
    try:
        return ask_one(partial(_dag_nodes, location, cluster), timeout)
    except PoolError as error:
        raise PoolError(f"schedd {schedd} did not list the DAG's jobs: {error}") from None


def _dag_nodes(location: Ad, cluster: int) -> DagNodes:
    nodes = _jobs_of_dag(location, cluster)
    kinds = defaultdict(list)
    for ad in nodes:
        if ad.number("jobstatus") in (_IDLE, _HELD):
            kind = tuple(ad.attrs.get(name.lower()) for name in _KIND_OF_NODE)
            kinds[kind].append(ad)
    samples = []
    for alike in sorted(kinds.values(), key=len, reverse=True)[:_MAX_DAG_SAMPLES]:
        first = alike[0]
        if job := _in_queue(location, int(first.number("clusterid")), int(first.number("procid"))):
            whole_ad, _ = job
            samples.append((len(alike), whole_ad))
    return DagNodes(Counter(int(ad.number("jobstatus")) for ad in nodes), samples)


def _jobs_of_dag(location: Ad, cluster: int) -> list[Ad]:
    """Returns a DAG's queued jobs. An inner DAG that runs is replaced by its own jobs."""
    schedd = htcondor2.Schedd(location.classad)
    dags = [cluster]
    nodes: list[Ad] = []
    for _ in range(_MAX_DAG_DEPTH):
        listed = ",".join(map(str, dags))
        dags = []
        for ad in readable(schedd.query(f"member(DAGManJobId, {{{listed}}})", _OF_DAG_NODES)):
            if is_dagman(ad) and ad.number("jobstatus") == _RUNNING:
                dags.append(int(ad.number("clusterid")))
            else:
                nodes.append(ad)
        if not dags:
            break
    return nodes


def submissions(
    collectors: Collectors,
    jobs: Mapping[str, Collection[tuple[int, int]]],
    idle_at: float,
    timeout: float,
) -> Answers[list[Ad]]:
    """Reads when these jobs were submitted. None of them left its queue before `idle_at`."""
    located = schedds(collectors).items()
    tasks = {
        name: partial(_submitted, location, jobs[name], idle_at)
        for name, location in located
        if name in jobs
    }
    return ask_each(tasks, timeout)


def _submitted(location: Ad, ids: Collection[tuple[int, int]], idle_at: float) -> list[Ad]:
    def constraint(some: Collection[tuple[int, int]]) -> str:
        return " || ".join(f"({_id_constraint(cluster, proc)})" for cluster, proc in some)

    schedd = htcondor2.Schedd(location.classad)
    projection = ["ClusterId", "ProcId", "QDate", "User", "TotalSubmitProcs"]
    ads = schedd.query(constraint(ids), projection)
    queued = {(ad["ClusterId"], ad["ProcId"]) for ad in ads}
    if past := set(ids) - queued:
        older = history_older_than(idle_at)
        ads += schedd.history(constraint(past), projection, match=len(past), since=older)
    return [Ad.of(ad) for ad in ads]


def running_jobs(
    collectors: Collectors, run_time: str, timeout: float
) -> Answers[list[StartedJob]]:
    """Reads every job that runs. `run_time` is the expression by which a job declares how long."""
    located = collectors.daemons(htcondor2.AdType.Schedd).items()
    tasks = {name: partial(_running, name, location, run_time) for name, location in located}
    return ask_each(tasks, timeout)


def _running(schedd: str, location: Ad, run_time: str) -> list[StartedJob]:
    reads = references(run_time or "0")
    projection = [*_RUNNING_ATTRIBUTES, *reads.mine, *reads.unscoped]
    ads = htcondor2.Schedd(location.classad).query(_ON_A_MACHINE, projection)
    return [
        StartedJob(
            id=f"{schedd}#{ad.number('clusterid'):.0f}.{ad.number('procid'):.0f}",
            user=ad.string("user"),
            machine=slot.rpartition("@")[2].lower(),
            started_at=ad.number("jobcurrentstartdate"),
            runtime_key=runtime_key(schedd, ad),
            declared_run_time=as_number(evaluate(run_time, ad)) if run_time else None,
        )
        for ad in readable(ads)
        for slot in split_list(ad.string("remotehosts") or ad.string("remotehost"))
    ]


def have_jobs_on(collectors: Collectors, machine: str, timeout: float) -> Answers[bool]:
    """Asks every schedd whether one of its jobs runs on the machine."""
    located = collectors.daemons(htcondor2.AdType.Schedd).items()
    tasks = {name: partial(_runs_jobs_on, location, machine) for name, location in located}
    return ask_each(tasks, timeout)


def _runs_jobs_on(location: Ad, machine: str) -> bool:
    pattern = quote(rf"(^|[@,]){machine.replace('.', '[.]')}($|,)")
    names = ("RemoteHost", "RemoteHosts")  # A parallel job lists all its slots in the second.
    hosts = " || ".join(f'regexp({pattern}, {name} ?: "", "i")' for name in names)
    constraint = f"{_ON_A_MACHINE} && ({hosts})"
    return bool(htcondor2.Schedd(location.classad).query(constraint, ["ClusterId"], limit=1))
