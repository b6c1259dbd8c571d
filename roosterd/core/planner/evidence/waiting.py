"""Keeps track of how long jobs and open slots have waited, in the negotiator's own cycles.

If a job and an open slot have both waited through two cycles, the pool will not bring them
together, whatever the cause. The job is then said to be passed over.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from roosterd.core.matching.job_class import JobClass, JobId
from roosterd.core.matching.slot import Slot
from roosterd.core.model.wake import kind_of
from roosterd.core.planner.snapshot import NegotiatorActivity

# A schedd takes up to so many seconds to tell the collector of a new job, or to claim a slot.
_SCHEDD_DELAY = 5.0
_MAX_NAMED = 20
_LATE = 1.5  # Cycles may begin so many periods apart.
_STEADY = 10  # With fewer periods than this between two plans, the negotiator has run throughout.
_KEEP = 3600.0  # A kind's last progress and last match are kept for so many seconds.
_MAX_CYCLES = 3  # Two failed claims are proof enough, and a third claim may be on its way.


@dataclass(slots=True)
class ClassHistory:
    """What earlier plans have seen of one job class."""

    first_seen: float
    oldest: JobId
    count: int
    has_progressed: bool = False  # Some of its jobs have stopped waiting.
    room_since: float = 0.0  # The class has had room on machines that are up since this time.
    newest_then: JobId = (0, 0)  # This was its newest job at `room_since`.
    # The class last waited in vain beside room on these machines, and none of it has started since.
    passed_over_on: tuple[str, ...] = ()
    passed_over_at: float = 0.0


@dataclass
class Waiting:
    """How long each job class and each open slot has waited, and for how many cycles."""

    classes: dict[str, ClassHistory] = field(default_factory=dict)
    # Each open slot has its state, and the time since which it has had that.
    slots: dict[str, tuple[str, float]] = field(default_factory=dict)
    # The keys of these two are kinds. Some job of the kind last stopped waiting, or was last
    # matched to a sleeper, at this time.
    progressed_at: dict[str, float] = field(default_factory=dict)
    matched_at: dict[str, float] = field(default_factory=dict)
    # The negotiator has matched these job classes against the planner's verdict since these times.
    unexpected_since: dict[str, float] = field(default_factory=dict)
    # The negotiator gave each of these slots away in the cycles that began at these times.
    given_in: dict[str, list[float]] = field(default_factory=dict)
    # The negotiator's last finished cycle, and the one before it, began at these times.
    last_cycle: float = 0.0
    cycle_before: float = 0.0
    # `cycle_before` had these values so lately that those cycles' claims may not show yet.
    unsettled: set[float] = field(default_factory=set)
    negotiated_since: float = 0.0  # Two whole cycles have run since this time.
    period: float = 0.0  # A negotiator cycle begins once in so many seconds.
    delay: float = 0.0  # So many seconds are allowed for a schedd to act.
    now: float = 0.0

    def observe(
        self,
        classes: Iterable[JobClass],
        activity: NegotiatorActivity,
        now: float,
        forget_before: float,
    ) -> None:
        """Notes the negotiator's cycles and the queue's progress since the last plan.

        A class that was last passed over before `forget_before` is given another try.
        """
        if now < self.now:  # The clock was set back, so none of the times can be compared.
            self._forget_times()
        self.now = now
        self.period = activity.period
        self.delay = min(_SCHEDD_DELAY, activity.period / 3)
        self._note_last_cycle(activity)
        self._note_settled_cycles()
        self.progressed_at = _since(self.progressed_at, now - _KEEP)
        self.matched_at = _since(self.matched_at, now - _KEEP)

        before = self.classes
        self.classes = {job.key: self._updated_history(job) for job in classes}
        for key in before.keys() - self.classes.keys():
            self.progressed_at[kind_of(key)] = now
        for history in self.classes.values():
            if history.passed_over_at < forget_before:
                history.passed_over_on = ()

    def _forget_times(self) -> None:
        self.classes = {}
        self.slots = {}
        self.given_in = {}
        self.progressed_at = {}
        self.matched_at = {}
        self.unsettled = set()
        self.last_cycle = self.cycle_before = self.negotiated_since = 0.0

    def _note_last_cycle(self, activity: NegotiatorActivity) -> None:
        if activity.last_cycle <= self.last_cycle:
            return
        self.cycle_before = self.last_cycle
        if activity.last_cycle - self.last_cycle < _STEADY * activity.period:
            # The negotiator may have run several cycles since the last plan.
            unseen_cycle = activity.last_cycle - _LATE * activity.period
            self.cycle_before = max(self.cycle_before, unseen_cycle)
        self.last_cycle = activity.last_cycle

    def _note_settled_cycles(self) -> None:
        """Moves `negotiated_since` on to the cycles whose claims have had time to show."""
        cycles = {*self.unsettled, self.cycle_before}
        self.unsettled = {at for at in cycles if at > self.now - _SCHEDD_DELAY}
        settled = cycles - self.unsettled
        self.negotiated_since = max([self.negotiated_since, *settled])

    def _updated_history(self, job: JobClass) -> ClassHistory:
        history = self.classes.get(job.key) or ClassHistory(self.now, job.oldest, job.count)
        if job.oldest > history.oldest or job.count < history.count:
            history.has_progressed = True
            history.passed_over_on = ()
            self.progressed_at[kind_of(job.key)] = self.now
        if job.oldest > history.newest_then:  # Every job that had room then has left.
            history.room_since = 0.0
        history.oldest = job.oldest
        history.count = job.count
        return history

    def was_negotiated(self, job: JobClass) -> bool:
        """Says whether a whole cycle has run since the class first had idle jobs."""
        return self.classes[job.key].first_seen + self.delay < self.last_cycle

    def note_matched(self, classes: Iterable[JobClass]) -> None:
        """Notes that the negotiator has matched sleepers to jobs of these classes."""
        self.matched_at.update((kind_of(job.key), self.now) for job in classes)

    def has_been_judged(self, job: JobClass) -> bool:
        """Says whether the negotiator has seen the class, and is known to match its kind."""
        return self.was_negotiated(job) and kind_of(job.key) in self.matched_at

    def was_negotiated_beside_room(self, job: JobClass) -> bool:
        """Says whether one whole cycle has run since the class first had room."""
        return 0 < self.classes[job.key].room_since < self.last_cycle - self.delay

    def has_waited_beside_room(self, job: JobClass) -> bool:
        """Says whether two whole cycles have run since the class first had room."""
        return 0 < self.classes[job.key].room_since < self.negotiated_since - self.delay

    def note_passed_over(self, job: JobClass, machines: Iterable[str]) -> None:
        """Notes the machines beside which the class waited in vain. With none, it is cleared."""
        history = self.classes[job.key]
        history.passed_over_on = tuple(sorted(machines)[:_MAX_NAMED])
        history.passed_over_at = self.now

    def passed_over_kinds(self) -> set[str]:
        return {kind_of(key) for key, history in self.classes.items() if history.passed_over_on}

    def note_room(self, classes: Iterable[JobClass], with_room: Collection[str]) -> None:
        """Notes since when each class has had room. `with_room` has the keys of those that do."""
        for job in classes:
            history = self.classes[job.key]
            if job.key not in with_room:
                history.room_since = 0.0
            elif not history.room_since:
                history.room_since = self.now
                history.newest_then = job.newest

    def note_open_slots(self, slots: Iterable[Slot]) -> set[Slot]:
        """Notes the slots that are open now, and returns those that two cycles have not touched."""
        known = self.slots
        self.slots = {}
        left_empty = set()
        for slot in slots:
            state = f"{slot.free.get('cpus')} {slot.claimed} {slot.ad.attrs.get('jobstarts')}"
            state_before, since = known.get(slot.name, ("", 0.0))
            if state != state_before:
                since = self.now
            elif since < self.negotiated_since:
                left_empty.add(slot)
            self.slots[slot.name] = state, since
        return left_empty

    def note_given(self, slots: Iterable[str]) -> None:
        """Notes the slots that the last cycle gave away. A change in a slot starts a new count."""
        earlier = self.given_in
        self.given_in = {}
        for name in self.slots.keys() & slots:
            _, changed_at = self.slots[name]
            cycles = sorted({*earlier.get(name, ()), self.last_cycle})
            self.given_in[name] = [at for at in cycles if at > changed_at][-_MAX_CYCLES:]

    def failed_claims(self, slot: str) -> int:
        """Counts the cycles that gave the slot away, and whose claims should have shown by now."""
        return sum(at + self.delay < self.now for at in self.given_in.get(slot, ()))


def _since(times: dict[str, float], earliest: float) -> dict[str, float]:
    return {kind: at for kind, at in times.items() if at > earliest}
