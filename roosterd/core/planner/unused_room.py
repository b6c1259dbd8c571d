"""Notices slots that the planner counts on and the negotiator leaves empty, whatever the cause.

If a job and an open slot have both waited through two negotiator cycles, the pool will not bring
them together. The planner then stops counting on that slot for the job's class.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from roosterd.core.model import kind_of
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.job_class import JobClass, JobId
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.snapshot import NegotiatorActivity

# A schedd takes up to so many seconds to tell the collector of a new job, or to claim a slot.
_SCHEDD_DELAY = 5.0
_MAX_NAMED = 20
_LATE = 1.5  # Cycles may begin so many periods apart.


@dataclass(slots=True)
class ClassHistory:
    first_seen: float
    oldest: JobId
    count: int
    progressed_at: float = 0.0
    room_since: float = 0.0  # The class has had room on machines that are up since this time.
    newest_then: JobId = (0, 0)
    # The class last waited in vain beside room on these machines, and none of it has started since.
    passed_over_on: tuple[str, ...] = ()
    passed_over_at: float = 0.0


@dataclass
class Waiting:
    """How long each job class and each open slot has waited, and for how many cycles."""

    classes: dict[str, ClassHistory] = field(default_factory=dict)
    # Each open slot has its state, and the time since which it has had that.
    slots: dict[str, tuple[str, float]] = field(default_factory=dict)
    last_cycle: float = 0.0
    cycle_before: float = 0.0
    negotiated_since: float = 0.0  # Two whole cycles have run since this time.
    delay: float = 0.0
    now: float = 0.0

    def observe(
        self, classes: Iterable[JobClass], activity: NegotiatorActivity, now: float, retry: float
    ) -> None:
        """A class that was passed over is given another try after `retry` seconds."""
        if now < self.now:  # The clock was set back, so none of the times can be compared.
            self.classes, self.slots = {}, {}
            self.last_cycle = self.cycle_before = self.negotiated_since = 0.0
        self.now, self.delay = now, min(_SCHEDD_DELAY, activity.period / 3)
        if activity.last_cycle > self.last_cycle:
            # The negotiator may have run several cycles since the last plan.
            unseen = activity.last_cycle - _LATE * activity.period if activity.period else 0.0
            steady = activity.last_cycle - self.last_cycle < 10 * activity.period
            self.cycle_before = max(self.last_cycle, unseen if steady else 0.0)
            self.last_cycle = activity.last_cycle
        if self.cycle_before <= now - _SCHEDD_DELAY:
            self.negotiated_since = self.cycle_before
        self.classes = {job.key: self._history(job) for job in classes}
        for history in self.classes.values():
            if history.passed_over_at < now - retry:
                history.passed_over_on = ()

    def _history(self, job: JobClass) -> ClassHistory:
        history = self.classes.get(job.key) or ClassHistory(self.now, job.oldest, job.count)
        if job.oldest > history.oldest or job.count < history.count:
            history.progressed_at, history.passed_over_on = self.now, ()
        if job.oldest > history.newest_then:  # Every job that had room then has left.
            history.room_since = 0.0
        history.oldest, history.count = job.oldest, job.count
        return history

    def was_negotiated(self, job: JobClass) -> bool:
        """Says whether a whole cycle has run since the class first had idle jobs."""
        return self.classes[job.key].first_seen + self.delay < self.last_cycle

    def has_waited_beside_room(self, job: JobClass) -> bool:
        return 0 < self.classes[job.key].room_since < self.negotiated_since - self.delay

    def note_passed_over(self, job: JobClass, machines: Iterable[str]) -> None:
        history = self.classes[job.key]
        history.passed_over_on = tuple(sorted(machines)[:_MAX_NAMED])
        history.passed_over_at = self.now

    def passed_over_kinds(self) -> set[str]:
        return {kind_of(key) for key, history in self.classes.items() if history.passed_over_on}

    def note_room(self, classes: Iterable[JobClass], with_room: Collection[str]) -> None:
        for job in classes:
            history = self.classes[job.key]
            if job.key not in with_room:
                history.room_since = 0.0
            elif not history.room_since:
                history.room_since, history.newest_then = self.now, job.newest

    def left_empty(self, capacities: Iterable[SlotCapacity]) -> set[Slot]:
        """Notes the slots that are open now, and returns those that two cycles have not touched."""
        known, self.slots, found = self.slots, {}, set()
        for slot in (capacity.slot for capacity in capacities):
            state = f"{slot.free.get('cpus')} {slot.claimed} {slot.ad.attrs.get('jobstarts')}"
            before, since = known.get(slot.name, ("", 0.0))
            self.slots[slot.name] = state, since if state == before else self.now
            if state == before and since < self.negotiated_since:
                found.add(slot)
        return found
