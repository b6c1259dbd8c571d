"""Reads a timeline from its sources, and then what is new in them."""

from collections.abc import Callable

from roosterd.condor.client import CondorPool
from roosterd.errors import PoolError, RequestError, StoreError
from roosterd.explain import timeline
from roosterd.explain.answer import Json
from roosterd.explain.event_text import Entry, entry, paged
from roosterd.explain.job_ids import JobId
from roosterd.explain.lookup import find_job

Events = Callable[..., Json]  # makes an `events` request


class PoolTeller:
    """For some hosts, or the whole pool: whatever `events` covers."""

    def __init__(self, pool: CondorPool, timeout: float, events: Events, since: float) -> None:
        self._pool, self._timeout, self._events, self._since = pool, timeout, events, since
        self._after_id = 0
        self._clusters: set[tuple[str, int]] = set()
        self.notes: list[str] = []

    async def news(self) -> list[Entry]:
        events = list(paged(lambda **page: self._events(since=self._since, **page), self._after_id))
        self._after_id = events[-1]["id"] if events else self._after_id
        try:
            jobs, notes = await timeline.submissions(
                self._pool, events, self._clusters, self._timeout
            )
        except PoolError as error:
            jobs, notes = [], [f"submissions are not shown: {error}"]
        self.notes += notes
        return timeline.in_order([*(j for j in jobs if j.at >= self._since), *map(entry, events)])


class JobTeller:
    def __init__(
        self, pool: CondorPool, timeout: float, events: Events, since: float, job: JobId
    ) -> None:
        self._pool, self._timeout, self._events, self._since = pool, timeout, events, since
        self._id = job
        self._known: list[Json] = []
        self._told: set[object] = set()
        self.notes: list[str] = []

    async def news(self) -> list[Entry]:
        try:
            job = await find_job(self._pool, self._id, self._timeout)
        except (PoolError, RequestError) as error:
            if not self._told:
                raise
            self.notes.append(str(error))  # between queue and history, or the schedd restarts
            return []
        self._id, submitted = job.id, job.ad.number("qdate")
        self.notes += job.notes
        try:
            after_id = self._known[-1]["id"] if self._known else 0
            self._known += paged(lambda **page: self._events(since=submitted, **page), after_id)
        except (RequestError, StoreError) as error:
            self.notes.append(f"wakes are not shown: {error}")
        story = {
            each.event_id or (each.text, each.machine): each
            for each in timeline.of_job(job, self._known)
        }
        new = [each for key, each in story.items() if key not in self._told]
        self._told.update(story)
        return [each for each in new if each.at >= self._since]
