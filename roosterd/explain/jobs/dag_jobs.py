"""The answer for a DAGMan job: how far its nodes are, and why the idle ones wait."""

from collections.abc import Sequence
from dataclasses import replace

from roosterd.condor.call_records import DagNodes
from roosterd.explain.answer import Answer, worded
from roosterd.explain.formatting import counted
from roosterd.explain.jobs.job_search import FoundJob
from roosterd.explain.jobs.job_status import STATUSES
from roosterd.explain.messages import NOTHING_TO_DO, JobReason

# DAGMan reports these numbers in its own ad, up to a few minutes late.
_REPORTED = {
    "done": "done",
    "failed": "failed",
    "futile": "after a failed one",
    "unready": "waiting for their parents",
    "ready": "ready to be submitted",
}


def explain(
    dag: FoundJob, nodes: DagNodes, samples: Sequence[FoundJob], answers: Sequence[Answer]
) -> Answer:
    """There is one answer for each sample of the idle and held jobs."""
    queued = {STATUSES.get(status, "other"): n for status, n in sorted(nodes.statuses.items())}
    reported = {key: int(dag.ad.number(f"dag_nodes{key}")) for key in _REPORTED}
    total = int(dag.ad.number("dag_nodestotal")) or None
    counts = ", ".join(f"{counted(n, 'job')} {word}" for word, n in queued.items())
    counts = counts or "no job in the queue"
    if total:
        others = "".join(f", {n} {_REPORTED[key]}" for key, n in reported.items() if n)
        counts += f"; DAGMan last counted {counted(total, 'node')}{others}"
    parts = [
        (count, replace(answer, facts={**answer.facts, **_names(job)}))
        for (count, _), job, answer in zip(nodes.samples, samples, answers, strict=True)
    ]
    remedy = "" if parts else NOTHING_TO_DO
    if not queued:
        remedy = "If that lasts, read the end of the DAG's .dagman.out file."
    facts = {"nodes": {"total": total, **reported}, "node_jobs": queued}
    return replace(worded(JobReason.DAG, (), facts, counts=counts, remedy=remedy), parts=parts)


def _names(job: FoundJob) -> dict[str, str]:
    return {"job": str(job.id), "node": job.ad.string("dagnodename")}
