"""The answer for a DAGMan job: how far its nodes are, and why the idle ones wait."""

from collections.abc import Sequence
from dataclasses import replace

from roosterd.condor.call_records import DagNodes
from roosterd.explain.answer import Answer, AnswerPart, worded
from roosterd.explain.answer_fields import Facts
from roosterd.explain.formatting import counted
from roosterd.explain.jobs.job_search import FoundJob, status_word
from roosterd.explain.messages.jobs import JobReason
from roosterd.explain.messages.message import NOTHING_TO_DO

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
    """Sums the DAG up. `answers` has one for each sample of its idle and held jobs."""
    queued = {status_word(status): n for status, n in sorted(nodes.statuses.items())}
    reported = {key: int(dag.ad.number(f"dag_nodes{key}")) for key in _REPORTED}
    total = int(dag.ad.number("dag_nodestotal")) or None
    counts = ", ".join(f"{counted(n, 'job')} {word}" for word, n in queued.items())
    counts = counts or "no job in the queue"
    if total:
        others = "".join(f", {n} {_REPORTED[key]}" for key, n in reported.items() if n)
        counts += f"; DAGMan last counted {counted(total, 'node')}{others}"
    parts = [
        AnswerPart(count, replace(answer, facts=answer.facts | _names(job)))
        for (count, _), job, answer in zip(nodes.samples, samples, answers, strict=True)
    ]
    remedy = "" if parts else NOTHING_TO_DO
    if not queued:
        remedy = "If that lasts, read the end of the DAG's .dagman.out file."
    facts: Facts = {"nodes": {"total": total, **reported}, "node_jobs": queued}
    return replace(worded(JobReason.DAG, (), facts, counts=counts, remedy=remedy), parts=parts)


def _names(job: FoundJob) -> Facts:
    return {"job": str(job.id), "node": job.ad.string("dagnodename")}
