"""Merges roosterd's events and the schedds' records into one ordered story."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from roosterd.condor.client import CondorPool
from roosterd.core.classads.ad import Ad
from roosterd.explain.answer import Json
from roosterd.explain.event_text import Entry, entry
from roosterd.explain.lookup import Job
from roosterd.explain.phrases import counted

Id = tuple[int, int]

_MOST_SUBMISSIONS = 200  # of one schedd; the latest are kept
_ENDS = {3: "removed", 4: "finished", 5: "job_held"}
_GONE = ("asleep", "missing")


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda each: (each.at, each.event_id))


def _samples(event: Json) -> Iterator[tuple[str, str, list[Id]]]:
    """The schedd, the user and some ids of each class that a wake is for."""
    detail = event["detail"]
    for user, text in zip(detail.get("users", ()), detail.get("job_ids", ()), strict=False):
        schedd, _, listed = text.rpartition("#")
        if ids := [(int(c), int(p)) for c, p in re.findall(r"(\d+)\.(\d+)", listed)]:
            yield schedd, user, ids


async def submissions(
    pool: CondorPool, events: Sequence[Json], known: set[tuple[str, int]], timeout: float
) -> tuple[list[Entry], list[str]]:
    """Of the clusters behind these wakes, with notes. `known` clusters are not asked for again."""
    wanted: defaultdict[str, dict[int, Id]] = defaultdict(dict)
    for event in events:
        for schedd, _, ids in _samples(event):
            wanted[schedd].update((i[0], i) for i in ids if (schedd, i[0]) not in known)
    known.update((schedd, cluster) for schedd, ids in wanted.items() for cluster in ids)
    latest = {name: list(ids.values())[-_MOST_SUBMISSIONS:] for name, ids in wanted.items() if ids}
    if not latest:
        return [], []
    found: tuple[Mapping[str, list[Ad]], Mapping[str, str]]
    found = await pool.submissions(latest, events[0]["at"])
    notes = [f"schedd {name} is unknown: {why}" for name, why in found[1].items()]
    if any(len(ids) > _MOST_SUBMISSIONS for ids in wanted.values()):
        notes.append(f"only the last {_MOST_SUBMISSIONS} submissions of a schedd are shown")
    return [_submitted(name, ad) for name, ads in found[0].items() for ad in ads], notes


def _submitted(schedd: str, ad: Ad) -> Entry:
    jobs = counted(int(ad.number("totalsubmitprocs", 1)), "job")
    job = f"{schedd}#{ad.number('clusterid'):.0f}"
    return Entry(ad.number("qdate"), "submitted", f"{ad.string('user')} submitted {jobs}", job=job)


def of_job(job: Job, events: Sequence[Json]) -> list[Entry]:
    """Its own steps, the wakes made for it, and its machine's story until that sleeps again."""
    own = list(_own_steps(job))
    submitted, started = own[0].at, job.ad.number("jobcurrentstartdate", float("inf"))
    left = next((step.at for step in own if step.step in ("removed", "finished")), float("inf"))
    events = [event for event in events if event["at"] >= submitted]
    # A schedd's times are whole seconds.
    wakes = {e["wake_id"] for e in events if e["at"] < min(started, left) + 1 and _is_for(job, e)}
    if job.machine:  # the other machines that came up ran the other jobs
        wakes &= {e["wake_id"] for e in events if e["kind"] in ("failed", "unused")}
    told = {event["id"]: event for event in events if event["wake_id"] in wakes}
    told |= {event["id"]: event for event in _around_the_run(job, events, started, left)}
    told |= {event["id"]: event for event in events if _is_news(job, event, min(started, left))}
    joined = max(
        (
            e["at"]
            for e in told.values()
            if e["kind"] == "up" and e["machine"] == job.machine and e["at"] < started + 5
        ),
        default=0.0,
    )
    # The startd may take the job before roosterd has next looked at the collector.
    own = [replace(s, at=max(s.at, joined + 0.001)) if s.machine else s for s in own]
    return in_order([*own, *map(entry, told.values())])


def _own_steps(job: Job) -> Iterator[Entry]:
    ad, name = job.ad, f"{job.id.schedd}#{job.id}"
    yield Entry(ad.number("qdate"), "submitted", f"{job.user} submitted it", job=name)
    if started := ad.number("jobcurrentstartdate"):
        if (first := ad.number("jobstartdate", started)) < started:
            yield Entry(first, "job_started", f"job {job.id} had its first start", job=name)
        yield Entry(started, "job_started", f"job {job.id} started", job.machine, name)
    if step := _ENDS.get(int(ad.number("jobstatus"))):
        text = (
            f"job {job.id} {'is held: ' + ad.string('holdreason') if step == 'job_held' else step}"
        )
        yield Entry(ad.number("enteredcurrentstatus"), step, text, job.machine, name)


def _is_for(job: Job, event: Json) -> bool:
    """An event has only the first and last ids of a class, so this is the likely answer."""
    number = (job.id.cluster, job.id.proc or 0)
    return any(
        (schedd, user) == (job.id.schedd, job.user) and min(ids) <= number <= max(ids)
        for schedd, user, ids in _samples(event)
    )


def _is_news(job: Job, event: Json, until: float) -> bool:
    """Whether it is an event of the whole pool that may have kept the job waiting."""
    if event["machine"] or event["at"] > until or event["kind"] == "configured":
        return False
    return bool(event["detail"].get("user", job.user) == job.user)


def _around_the_run(
    job: Job, events: Sequence[Json], started: float, left: float
) -> Iterator[Json]:
    there = [event for event in events if job.machine and event["machine"] == job.machine]
    wanted = [e["id"] for e in there if e["kind"] == "queued" and e["at"] < started]
    for event in there:
        if event["id"] >= wanted[-1] if wanted else event["at"] >= started or event["kind"] == "up":
            if event["kind"] == "busy" and event["at"] > left + 1:
                return
            if event["kind"] != "busy":  # the schedd tells of that
                yield event
            if event["kind"] in _GONE and event["at"] > started:
                return
