"""The timeline of one job: its schedd's record, merged with the events that concern it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from roosterd.condor.client import CondorPool
from roosterd.control.client import ControlClient
from roosterd.control.replies.events import EventReport
from roosterd.control.requests import EventsRequest
from roosterd.core.enums.events import EventKind
from roosterd.errors import PoolError, RequestError, StoreError
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.job_search import FoundJob, JobStatus, find_job
from roosterd.explain.timeline.entries import (
    TimelineEntry,
    TimelineStep,
    entry,
    in_order,
    notes_on_left_out,
    sampled_jobs,
)

_STEP_OF_STATUS: dict[int, TimelineStep] = {
    JobStatus.REMOVED: TimelineStep.REMOVED,
    JobStatus.FINISHED: TimelineStep.FINISHED,
    JobStatus.HELD: TimelineStep.JOB_HELD,
}
_LEFT_THE_QUEUE = (TimelineStep.REMOVED, TimelineStep.FINISHED)
_NOTICED_WITHIN = 5.0  # roosterd sees a machine join so long after its first job began.
_RAN_NOTHING = (EventKind.FAILED, EventKind.UNUSED)


class JobTimeline:
    def __init__(
        self, pool: CondorPool, daemon: ControlClient, since: float, job: JobId, most: int
    ) -> None:
        self._pool = pool
        self._daemon = daemon
        self._since = since
        self._id = job
        self._most = most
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
        self._id = job.id
        notes = list(job.notes)
        try:
            after_id = self._events[-1].id if self._events else 0
            submitted = job.ad.number("qdate")
            most = None if after_id else self._most
            history = self._daemon.history(EventsRequest(None, submitted, after_id, most))
            self._events += history.events
            notes += notes_on_left_out(history, submitted)
        except (RequestError, StoreError) as error:
            notes.append(f"wakes are not shown: {error}")
        # An entry from the schedd has no number, and is known by its words.
        entries = {
            each.event_id or (each.text, each.machine): each for each in of_job(job, self._events)
        }
        new = [each for key, each in entries.items() if key not in self._returned]
        self._returned.update(entries)
        return [each for each in new if each.at >= self._since], notes


def of_job(job: FoundJob, events: Sequence[EventReport]) -> list[TimelineEntry]:
    """Returns the job's steps, the wakes made for it, and its machine's events until it sleeps."""
    own = list(_own_steps(job))
    submitted = own[0].at
    started = job.ad.number("jobcurrentstartdate", inf)
    left = next((step.at for step in own if step.step in _LEFT_THE_QUEUE), inf)
    waited_until = min(started, left)
    events = [event for event in events if event.at >= submitted]

    wakes = _wakes_for(job, events, waited_until)
    shown = {event.id: event for event in events if event.wake_id in wakes}
    shown |= {event.id: event for event in _around_the_run(job, events, started, left)}
    shown |= {event.id: event for event in events if _may_delay(job, event, waited_until)}

    # The startd may take the job before roosterd has next looked at the collector. The job's steps
    # on the machine are then moved to just after the machine joined.
    joined = 0.0
    for event in shown.values():
        is_its_machine_joining = event.kind is EventKind.UP and event.machine == job.machine
        if is_its_machine_joining and event.at < started + _NOTICED_WITHIN:
            joined = max(joined, event.at)
    own = [replace(step, at=max(step.at, joined + 0.001)) if step.machine else step for step in own]
    return in_order([*own, *map(entry, shown.values())])


def _wakes_for(job: FoundJob, events: Sequence[EventReport], until: float) -> set[int | None]:
    """Returns the wakes that were made for the job while it waited."""
    until += 1  # A schedd's times are whole seconds.
    wakes = {event.wake_id for event in events if event.at < until and _is_for(job, event)}
    if job.machine:  # The other machines that came up ran the other jobs.
        wakes &= {event.wake_id for event in events if event.kind in _RAN_NOTHING}
    return wakes


def _own_steps(job: FoundJob) -> Iterator[TimelineEntry]:
    def step(at: float, name: TimelineStep, text: str, machine: str = "") -> TimelineEntry:
        return TimelineEntry(at, name, text, machine, f"{job.id.schedd}#{job.id}")

    ad = job.ad
    yield step(ad.number("qdate"), TimelineStep.SUBMITTED, f"{job.user} submitted it")
    if started := ad.number("jobcurrentstartdate"):
        if (first := ad.number("jobstartdate", started)) < started:
            yield step(first, TimelineStep.JOB_STARTED, f"job {job.id} had its first start")
        yield step(started, TimelineStep.JOB_STARTED, f"job {job.id} started", job.machine)
    if end := _STEP_OF_STATUS.get(job.status):
        what = f"is held: {ad.string('holdreason')}" if end is TimelineStep.JOB_HELD else end
        yield step(ad.number("enteredcurrentstatus"), end, f"job {job.id} {what}", job.machine)


def _is_for(job: FoundJob, event: EventReport) -> bool:
    """Says whether the event's wake is likely to be for this job.

    An event has only the first and last ids of a class, so this cannot be certain.
    """
    number = (job.id.cluster, job.id.proc or 0)
    return any(
        (schedd, user) == (job.id.schedd, job.user) and min(ids) <= number <= max(ids)
        for schedd, user, ids in sampled_jobs(event)
    )


def _may_delay(job: FoundJob, event: EventReport, until: float) -> bool:
    """Says whether this is an event of the whole pool that may have kept the job waiting."""
    if event.machine or event.at > until or event.kind is EventKind.CONFIGURED:
        return False
    concerns: str = event.detail.get("user", job.user)
    return concerns == job.user


def _around_the_run(
    job: FoundJob, events: Sequence[EventReport], started: float, left: float
) -> Iterator[EventReport]:
    """Yields the events of the job's machine, from its last wake to its next job or sleep."""
    if not job.machine:
        return
    there = [event for event in events if event.machine == job.machine]
    queued = [event.id for event in there if event.kind is EventKind.QUEUED and event.at < started]
    for event in there:
        if queued:
            is_too_early = event.id < queued[-1]
        else:
            is_too_early = event.at < started and event.kind is not EventKind.UP
        if is_too_early:
            continue
        if event.kind is EventKind.BUSY:
            if event.at > left + 1:
                return
            continue  # The schedd's record has the job's start already.
        yield event
        if event.kind in (EventKind.ASLEEP, EventKind.MISSING) and event.at > started:
            return
