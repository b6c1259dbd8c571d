"""The timeline of one job: its schedd's record, merged with the events that concern it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from roosterd.condor.client import CondorPool
from roosterd.control.client import ControlClient
from roosterd.control.replies import EventReport
from roosterd.core.enums.events import EventKind
from roosterd.errors import PoolError, RequestError, StoreError
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.job_search import FoundJob, find_job
from roosterd.explain.timeline.event_text import (
    TimelineEntry,
    TimelineStep,
    entry,
    gaps,
    in_order,
    sampled_jobs,
)

_STEP_OF_STATUS = {3: TimelineStep.REMOVED, 4: TimelineStep.FINISHED, 5: TimelineStep.JOB_HELD}
_LEFT_THE_QUEUE = (TimelineStep.REMOVED, TimelineStep.FINISHED)
_RAN_NOTHING = (EventKind.FAILED, EventKind.UNUSED)


class JobTimeline:
    def __init__(
        self, pool: CondorPool, daemon: ControlClient, since: float, job: JobId, most: int
    ) -> None:
        self._most = most
        self._pool, self._daemon, self._since, self._id = pool, daemon, since, job
        self._events: list[EventReport] = []
        self._returned: set[object] = set()

    async def read_new(self) -> tuple[list[TimelineEntry], list[str]]:
        """Returns the entries that no earlier call has returned, and notes on what is left out."""
        try:
            job = await find_job(self._pool, self._id)
        except (PoolError, RequestError) as error:
            if not self._returned:
                raise
            return [], [str(error)]  # The job is between queue and history, or its schedd restarts.
        self._id, notes = job.id, list(job.notes)
        try:
            after_id = self._events[-1]["id"] if self._events else 0
            submitted, most = job.ad.number("qdate"), None if after_id else self._most
            history = self._daemon.history(None, submitted, after_id, most)
            self._events += history["events"]
            notes += gaps(history, submitted)
        except (RequestError, StoreError) as error:
            notes.append(f"wakes are not shown: {error}")
        entries = {e.event_id or (e.text, e.machine): e for e in of_job(job, self._events)}
        new = [each for key, each in entries.items() if key not in self._returned]
        self._returned.update(entries)
        return [each for each in new if each.at >= self._since], notes


def of_job(job: FoundJob, events: Sequence[EventReport]) -> list[TimelineEntry]:
    """Returns the job's steps, the wakes made for it, and its machine's events until it sleeps."""
    own = list(_own_steps(job))
    submitted, started = own[0].at, job.ad.number("jobcurrentstartdate", inf)
    left = next((step.at for step in own if step.step in _LEFT_THE_QUEUE), inf)
    events = [event for event in events if event["at"] >= submitted]
    # A schedd's times are whole seconds.
    wakes = {e["wake_id"] for e in events if e["at"] < min(started, left) + 1 and _is_for(job, e)}
    if job.machine:  # The other machines that came up ran the other jobs.
        wakes &= {e["wake_id"] for e in events if e["kind"] in _RAN_NOTHING}
    shown = {event["id"]: event for event in events if event["wake_id"] in wakes}
    shown |= {event["id"]: event for event in _around_the_run(job, events, started, left)}
    shown |= {event["id"]: event for event in events if _may_delay(job, event, min(started, left))}
    ups = (e for e in shown.values() if e["kind"] == EventKind.UP and e["machine"] == job.machine)
    joined = max((event["at"] for event in ups if event["at"] < started + 5), default=0.0)
    # The startd may take the job before roosterd has next looked at the collector.
    own = [replace(s, at=max(s.at, joined + 0.001)) if s.machine else s for s in own]
    return in_order([*own, *map(entry, shown.values())])


def _own_steps(job: FoundJob) -> Iterator[TimelineEntry]:
    def step(at: float, name: TimelineStep, text: str, machine: str = "") -> TimelineEntry:
        return TimelineEntry(at, name, text, machine, f"{job.id.schedd}#{job.id}")

    ad = job.ad
    yield step(ad.number("qdate"), TimelineStep.SUBMITTED, f"{job.user} submitted it")
    if started := ad.number("jobcurrentstartdate"):
        if (first := ad.number("jobstartdate", started)) < started:
            yield step(first, TimelineStep.JOB_STARTED, f"job {job.id} had its first start")
        yield step(started, TimelineStep.JOB_STARTED, f"job {job.id} started", job.machine)
    if end := _STEP_OF_STATUS.get(int(ad.number("jobstatus"))):
        what = f"is held: {ad.string('holdreason')}" if end is TimelineStep.JOB_HELD else end
        yield step(ad.number("enteredcurrentstatus"), end, f"job {job.id} {what}", job.machine)


def _is_for(job: FoundJob, event: EventReport) -> bool:
    """An event has only the first and last ids of a class, so the answer is only a likely one."""
    number = (job.id.cluster, job.id.proc or 0)
    return any(
        (schedd, user) == (job.id.schedd, job.user) and min(ids) <= number <= max(ids)
        for schedd, user, ids in sampled_jobs(event)
    )


def _may_delay(job: FoundJob, event: EventReport, until: float) -> bool:
    """Says whether this is an event of the whole pool that may have kept the job waiting."""
    if event["machine"] or event["at"] > until or event["kind"] == EventKind.CONFIGURED:
        return False
    return event["detail"].get("user", job.user) == job.user


def _around_the_run(
    job: FoundJob, events: Sequence[EventReport], started: float, left: float
) -> Iterator[EventReport]:
    """Yields the events of the job's machine, from its last wake to its next job or sleep."""
    there = [event for event in events if job.machine and event["machine"] == job.machine]
    queued = [e["id"] for e in there if e["kind"] == EventKind.QUEUED and e["at"] < started]
    for event in there:
        kind, at = event["kind"], event["at"]
        if event["id"] >= queued[-1] if queued else at >= started or kind == EventKind.UP:
            if kind == EventKind.BUSY and at > left + 1:
                return
            if kind != EventKind.BUSY:  # The schedd's record has the job's start already.
                yield event
            if kind in (EventKind.ASLEEP, EventKind.MISSING) and at > started:
                return
