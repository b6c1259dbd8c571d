"""Looks up single jobs, in the queues and then in the histories. Runs in a worker."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

import htcondor2

from roosterd.condor.worker import schedd
from roosterd.condor.worker.forks import Forks
from roosterd.core.classads.ad import Ad
from roosterd.errors import PoolError

T = TypeVar("T")

# A job's whole ad, and how many queued jobs of each JobStatus the question covered.
Found = tuple[Ad, Counter[int]]

_NEED = {1: 0, 5: 1, 2: 2}  # a cluster is shown by an idle job, else a held, else a running one


def schedds() -> dict[str, Any]:
    if not (located := schedd.locate_all()):
        raise PoolError("the collector lists no schedd; check that one runs, with `condor_q`")
    return located


def names() -> list[str]:
    return sorted(schedds())


def find(
    among: Collection[str], cluster: int, proc: int | None, timeout: float
) -> tuple[dict[str, Found], dict[str, str]]:
    """By schedd: the job, and why a schedd gave no answer. A queued job beats a past one."""
    wanted = f"ClusterId == {cluster:d}" + ("" if proc is None else f" && ProcId == {proc:d}")
    located = {name: location for name, location in schedds().items() if name in among}
    silent: dict[str, str] = {}
    for look in (_in_queue, _in_history):
        tasks = {n: partial(look, at, wanted) for n, at in located.items() if n not in silent}
        answers, failures = _ask(tasks, timeout)
        silent |= failures
        if found := {name: answer for name, answer in answers.items() if answer}:
            break
    return found, silent


def _ask(
    tasks: Mapping[str, Callable[[], T]], timeout: float
) -> tuple[dict[str, T], dict[str, str]]:
    answers = Forks[T]().gather(tasks, timeout).items()
    return (
        {name: answer for name, answer in answers if not isinstance(answer, PoolError)},
        {name: str(answer) for name, answer in answers if isinstance(answer, PoolError)},
    )


def _in_queue(location: Any, wanted: str) -> Found | None:
    schedd = htcondor2.Schedd(location)
    queued = [
        (ad["JobStatus"], ad["ProcId"]) for ad in schedd.query(wanted, ["JobStatus", "ProcId"])
    ]
    if not queued:
        return None
    _, proc = min((_NEED.get(status, len(_NEED)), proc) for status, proc in queued)
    ads = schedd.query(f"{wanted} && ProcId == {proc:d}")
    return (Ad.of(ads[0]), Counter(status for status, _ in queued)) if ads else None


def _in_history(location: Any, wanted: str) -> Found | None:
    ads = htcondor2.Schedd(location).history(wanted, [], match=1)
    return (Ad.of(ads[0]), Counter()) if ads else None


def submissions(
    wanted: Mapping[str, Collection[tuple[int, int]]], idle_at: float, timeout: float
) -> tuple[dict[str, list[Ad]], dict[str, str]]:
    """When these jobs were submitted. None of them left its queue before `idle_at`."""
    located = schedds()
    tasks = {
        name: partial(_submitted, located[name], ids, idle_at)
        for name, ids in wanted.items()
        if name in located
    }
    return _ask(tasks, timeout)


def _submitted(location: Any, ids: Collection[tuple[int, int]], idle_at: float) -> list[Ad]:
    def constraint(some: Collection[tuple[int, int]]) -> str:
        return " || ".join(f"(ClusterId == {c:d} && ProcId == {p:d})" for c, p in some)

    schedd = htcondor2.Schedd(location)
    projection = ["ClusterId", "ProcId", "QDate", "User", "TotalSubmitProcs"]
    ads = schedd.query(constraint(ids), projection)
    if past := set(ids) - {(ad["ClusterId"], ad["ProcId"]) for ad in ads}:
        older = f"EnteredCurrentStatus < {idle_at - 3600:.0f}"  # the file is only roughly in order
        ads += schedd.history(constraint(past), projection, match=len(past), since=older)
    return [Ad.of(ad) for ad in ads]
