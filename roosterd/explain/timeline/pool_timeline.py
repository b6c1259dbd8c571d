"""The timeline of some machines or of the whole pool, with the submissions that they woke for."""

from collections import defaultdict
from collections.abc import Sequence

from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.control.client import ControlClient
from roosterd.control.replies.events import EventReport
from roosterd.control.requests import EventsRequest
from roosterd.core.classads.ad import Ad
from roosterd.errors import PoolError
from roosterd.explain.formatting import counted
from roosterd.explain.timeline.entries import (
    TimelineEntry,
    TimelineStep,
    entry,
    in_order,
    notes_on_left_out,
    sampled_jobs,
)

_MAX_SUBMISSIONS = 200  # A schedd is asked only about so many clusters, the latest ones.


class PoolTimeline:
    def __init__(
        self,
        pool: CondorPool,
        daemon: ControlClient,
        since: float,
        hosts: list[str] | None,
        most: int,
    ) -> None:
        self._pool = pool
        self._daemon = daemon
        self._since = since
        self._hosts = hosts
        self._most = most
        self._after_id = 0
        self._asked: set[tuple[str, int]] = set()  # No cluster is asked about twice.

    async def read_new(self) -> tuple[list[TimelineEntry], list[str]]:
        """Returns the entries that no earlier call has returned, and notes on what is left out."""
        most = None if self._after_id else self._most
        history = self._daemon.history(
            EventsRequest(self._hosts, self._since, self._after_id, most)
        )
        events = history.events
        since = events[0].at if events and history.left_out else self._since
        if events:
            self._after_id = events[-1].id
        try:
            jobs, notes = await self._submissions(events)
        except PoolError as error:
            jobs = []
            notes = [f"submissions are not shown: {error}"]
        entries = in_order([*(job for job in jobs if job.at >= since), *map(entry, events)])
        return entries, [*notes_on_left_out(history, self._since), *notes]

    async def _submissions(
        self, events: Sequence[EventReport]
    ) -> tuple[list[TimelineEntry], list[str]]:
        """Returns an entry for each cluster that these events are the first to name, and notes."""
        # Each schedd has one job of each cluster here, which stands for that cluster.
        wanted: defaultdict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        for event in events:
            for sample in sampled_jobs(event):
                for cluster, proc in sample.ids:
                    if (sample.schedd, cluster) not in self._asked:
                        wanted[sample.schedd][cluster] = cluster, proc
        latest = {}
        for schedd, clusters in wanted.items():
            self._asked.update((schedd, cluster) for cluster in clusters)
            latest[schedd] = list(clusters.values())[-_MAX_SUBMISSIONS:]
        if not latest:
            return [], []
        found, silent = await self._pool.call(Worker.submissions, latest, events[0].at)
        notes = [f"schedd {name} is unknown: {why}" for name, why in silent.items()]
        if any(len(ids) > _MAX_SUBMISSIONS for ids in wanted.values()):
            notes.append(f"only the last {_MAX_SUBMISSIONS} submissions of a schedd are shown")
        return [_submitted(name, ad) for name, ads in found.items() for ad in ads], notes


def _submitted(schedd: str, ad: Ad) -> TimelineEntry:
    text = f"{ad.string('user')} submitted {counted(int(ad.number('totalsubmitprocs', 1)), 'job')}"
    cluster = f"{schedd}#{ad.number('clusterid'):.0f}"
    return TimelineEntry(ad.number("qdate"), TimelineStep.SUBMITTED, text, job=cluster)
