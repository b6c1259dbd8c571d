"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Each cycle plans afresh, from a `Snapshot` of the pool's ads and a `PlannerInput` from roosterd's
own records. `matcher` says which slots each class of idle jobs can use, and `negotiator_limits` and
`schedd_limits` how many of them may start. The jobs are then served, in this order, from

1. free slots on machines that are up (`awake_placement`),
2. machines on their way up,
3. slots that short jobs will free before a sleeper could boot (`short_jobs`),
4. sleepers, the best (`ranking`) and as few as will do (`sleeper_packing`).

Only the last step asks for wakes. The site's UNHIBERNATE and spares may then add some that no job
asks for. In the `Plan` that results, every job is counted once and has a `Reason`.

All that is a model, and the pool corrects it in three ways. Room that the negotiator leaves empty
is no longer counted on (`unused_room`). Wakes are confirmed by the negotiator's matches
(`offline_matches`). Sleepers that it matches against the plan are woken (`matched_sleepers`).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from roosterd.core.enums import Cause, Disagreement, Reason
from roosterd.core.model import JobShare, kind_of
from roosterd.core.planner import rounding, time_budget
from roosterd.core.planner.awake_placement import SlotIndex, keep_whole_jobs
from roosterd.core.planner.demand import Demand, Placement, give_reason
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.matched_sleepers import MatchedSleepers, UnservedJobs, unread_jobs
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.negotiator_limits import NegotiatorLimits
from roosterd.core.planner.offline_matches import MatchHistory, OfflineMatches
from roosterd.core.planner.plan import (
    Assignment,
    ClassResult,
    Observation,
    Plan,
    PlannerInput,
    observation,
)
from roosterd.core.planner.run_times import RunTimes
from roosterd.core.planner.schedd_limits import ScheddLimits
from roosterd.core.planner.settling import settling_machines
from roosterd.core.planner.shadowing_sleepers import shadowing_sleepers
from roosterd.core.planner.short_jobs import ShortJobs
from roosterd.core.planner.sleeper_choice import SleeperChoice
from roosterd.core.planner.sleeper_groups import Sleeper
from roosterd.core.planner.sleeper_packing import Choice
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import USABLE, Supply
from roosterd.core.planner.unused_room import Waiting

_NEW_USER_PRIORITY = 500.0  # This is the negotiator's least priority times its default factor.
_UP_OR_WAKING = (Reason.ROOM, Reason.WAKING)
# The negotiator goes on matching sleepers to jobs with these reasons, and the planner knows it.
_EXPECTS_MATCHES = (*USABLE, Reason.DRAINING, Reason.FUTILE, Reason.ROOM_UNUSED)
_MAX_UNUSED = 200  # So many slots are named for one class that leaves its room unused.
_RECENT_MATCH = 120.0  # By default, the negotiator runs two cycles in so many seconds.


@dataclass
class PlannerMemory:
    """The planner learns these from cycle to cycle. They are plain data, and outlive a worker."""

    run_times: RunTimes = field(default_factory=RunTimes)
    out_of_time: bool = False  # The last plan ran out of time while choosing sleepers.
    last_turn: dict[str, int] = field(default_factory=dict)  # The values are cycle numbers.
    cycles: int = 0
    waiting: Waiting = field(default_factory=Waiting)
    matches: MatchHistory = field(default_factory=MatchHistory)


class Planner:
    """Keeps between cycles what makes the next one cheap, fair and better informed."""

    def __init__(self, matcher: Matcher | None = None) -> None:
        self.matcher = matcher or Matcher()
        self.memory = PlannerMemory()

    def plan(
        self,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        spent: Callable[[], float] = lambda: 0.0,
    ) -> Plan:
        """Returns the plan, as far as time allowed. `spent` returns the seconds used so far."""
        memory = self.memory
        memory.cycles += 1
        memory.run_times.observe(snapshot, planner_input.now)
        retry = planner_input.record.retry
        memory.waiting.observe(snapshot.classes, snapshot.activity, planner_input.now, retry)
        settling = dict(settling_machines(snapshot, planner_input))
        snapshot = replace(snapshot, machines={**snapshot.machines, **settling})
        rounded = dict(rounding.with_rounding(snapshot, planner_input.machine_inputs))
        snapshot = replace(snapshot, machines={**snapshot.machines, **rounded})
        slots = [slot for slots in snapshot.machines.values() for slot in slots]
        self.matcher.begin(slots, snapshot.classes)
        cycle = _PlanningCycle(self, snapshot, planner_input, spent)
        plan = replace(cycle.run(self._in_turn(snapshot.classes)), settling=frozenset(settling))
        memory.out_of_time = cycle.out_of_time
        memory.last_turn = {key: memory.last_turn.get(key, 0) for key in plan.results}
        memory.last_turn |= dict.fromkeys(cycle.had_a_turn, memory.cycles)
        return plan

    def _in_turn(self, classes: Iterable[JobClass]) -> list[JobClass]:
        """Lets the users take turns, each with the class that has waited longest for a result."""
        last_turn = self.memory.last_turn
        turns: Counter[str] = Counter()
        order = []
        for job in sorted(classes, key=lambda job: (last_turn.get(job.key, 0), job.key)):
            turns[job.user] += 1
            order.append((turns[job.user], job))
        return [job for _, job in sorted(order, key=lambda pair: pair[0])]


class _PlanningCycle:
    def __init__(
        self, planner: Planner, snapshot: Snapshot, given: PlannerInput, spent: Callable[[], float]
    ) -> None:
        self.matcher, self.memory = planner.matcher, planner.memory
        self.snapshot, self.input = snapshot, given
        self.limits = NegotiatorLimits(snapshot, self.matcher)
        self.schedds = ScheddLimits(snapshot, given.now)
        self.supply = Supply(snapshot, given, self.matcher, self.limits)
        self.waiting = self.memory.waiting
        self.matches = OfflineMatches(
            snapshot, given, self.supply, self.waiting, self.memory.matches
        )
        self.budget = time_budget.TimeBudget(given.planning.budget, spent)
        self.placed: list[Placement] = []  # These jobs go on machines that are up or waking.
        # Each of these classes has waited in vain beside the room on these machines.
        self.room_unused: dict[Demand, set[str]] = {}
        self.seen: dict[str, Observation] = {}  # The key is the job class.
        self.had_a_turn: set[str] = set()
        self.out_of_time = False

    def run(self, classes: list[JobClass]) -> Plan:
        in_turn = list(self.match(classes))
        unexamined = {job.key: job for job in classes[len(in_turn) :]}
        demands = sorted(in_turn, key=_precedence)

        self.place_without_waking(demands, unexamined)
        shadowing = self.find_shadowing(self.placed)
        short_jobs = ShortJobs(demands, self.memory.run_times, self.input)
        sleepers = self.supply.machines[Reason.QUEUED]
        short_jobs.leave_to_running_machines(self.placed, self.snapshot.running, sleepers)
        # When there is no time for every class, a fair order matters more than a tight packing.
        order = in_turn if unexamined or self.memory.out_of_time else None
        confirmed, unconfirmed = self.wake_for_jobs(demands, order, shadowing)
        if needs_matches := bool(unconfirmed or self.seen):
            # Hiding sleepers for a machine that is still booting would leave none to match.
            shadowing = self.find_shadowing([p for p in self.placed if not p.capacity.slot.offline])
        chosen = confirmed + unconfirmed
        wakes = [Assignment(s.name, Cause.DEMAND, _shares(placements)) for s, placements in chosen]

        results = {d.job.key: self.result(d, short_jobs.estimates.get(d)) for d in in_turn}
        for key, job in unexamined.items():
            results[key] = ClassResult(job.user, {Reason.NOT_EXAMINED: job.count})
        matched = MatchedSleepers(
            self.input, self.supply, self.matches, {s.name for s, _ in chosen}
        )
        for unserved in self.unserved(demands, unexamined.values()):
            if seen := matched.follow(unserved):
                self.seen[unserved.job.key] = seen
                results.setdefault(unserved.job.key, ClassResult("", {}))
        wakes += matched.wakes
        wakes += self.wake_without_jobs(shadowing, {wake.machine for wake in wakes})
        return Plan(
            at=self.input.now,
            wakes=wakes,
            confirmed=frozenset(matched.confirmed.union(s.name for s, _ in confirmed)),
            tentative=self.tentative(chosen),
            served=_by_machine(self.placed),
            needed=self.needed(),
            results={key: self.with_evidence(key, result) for key, result in results.items()},
            shadowing=frozenset(shadowing),
            needs_matches=needs_matches,
            excluded=frozenset(self.supply.excluded),
            kept_awake=frozenset(self.supply.must_wake & set(self.supply.machines[Reason.ROOM])),
            barred=self.supply.barred,
            room_unused=frozenset().union(*self.room_unused.values()),
            silent_schedds=self.snapshot.silent_schedds,
            left_out=self.snapshot.left_out,
            last_cycle=self.waiting.last_cycle,
            negotiated_since=self.waiting.negotiated_since,
            negotiator_period=self.snapshot.activity.period,
        )

    def match(self, classes: list[JobClass]) -> Iterator[Demand]:
        """Matches each job class against each slot class, for as long as there is time."""
        matcher, priorities = self.matcher, self.snapshot.negotiator.priorities
        for job in classes:
            withheld = self.schedds.withholds(job) or self.limits.withholds(job)
            pinned = () if withheld else matcher.pinned_slots(job)
            fits = {} if pinned == () else matcher.fits(job)
            if pinned:
                named = (matcher.slot_classes[slot] for slot in pinned)
                fits = {each: fits[each] for each in named if each in fits}
            priority = priorities.get(job.usage.submitter, _NEW_USER_PRIORITY)
            fits = self.supply.without_backfill(fits)
            quotas = self.limits.quotas(job, fits) + self.schedds.quotas(job)
            demand = Demand(job, job.count * job.width, fits, pinned, quotas, priority, self.budget)
            if withheld:
                demand.set_aside(withheld, demand.left)
            if pinned is None and any(fit.clauses for fit in fits.values()):
                self.search_sleepers(demand)
            yield demand
            if self.budget.past(time_budget.MATCHING):
                return

    def search_sleepers(self, demand: Demand) -> None:
        """Evaluates per-slot clauses during the class's own turn. Packing finds them cached."""
        limit = self.budget.used() + time_budget.FAIR_PART
        for group in self.supply.groups:
            for sleeper in group.sleepers if group.may_take(demand) else ():
                if sleeper.accepts(demand):
                    break
                if self.budget.past(limit):
                    demand.timed_out = True
                    self.had_a_turn.add(demand.job.key)
                    return

    def place_without_waking(self, demands: list[Demand], unexamined: dict[str, JobClass]) -> None:
        machines = self.input.machine_inputs
        up, waking = (self.supply.open_slots(each, unexamined) for each in _UP_OR_WAKING)
        left_empty = self.waiting.left_empty(c for c in up if not machines[c.machine].gate_booting)
        if parallel := [demand for demand in demands if demand.job.parallel]:
            asleep = [each for sleeper in self.supply.sleepers for each in sleeper.capacities]
            keep_whole_jobs(parallel, up + waking + asleep)
        index = SlotIndex(up)
        with_room = {d.job.key for d in demands if up and d.wanted() and any(index.accepting(d))}
        self.fill(SlotIndex(c for c in up if c.slot not in left_empty), demands, Reason.ROOM)
        index = SlotIndex(c for c in up if c.slot in left_empty)
        # A parallel job waits for all its slots, so it may well leave some of them empty.
        waited = [
            demand
            for demand in demands
            if self.waiting.has_waited_beside_room(demand.job) and not demand.job.parallel
        ]
        for demand in filter(Demand.wanted, waited):
            if names := {each.machine for each in islice(index.accepting(demand), _MAX_UNUSED)}:
                self.room_unused[demand] = names
                self.waiting.note_passed_over(demand.job, names)
        self.fill(index, [d for d in demands if d not in self.room_unused], Reason.ROOM)
        self.waiting.note_room((demand.job for demand in demands), with_room)
        self.fill(SlotIndex(waking), demands, Reason.WAKING)

    def fill(self, index: SlotIndex, demands: list[Demand], reason: Reason) -> None:
        if not index.by_slot:
            return
        placements = list(index.reuse_assignments(demands, self.input.machine_inputs))
        for demand in filter(Demand.wanted, demands):
            demand.timed_out |= self.budget.past(time_budget.SERVING)
            placements += index.fill(demand)
        give_reason(placements, reason)
        self.placed += placements

    def find_shadowing(self, placed: list[Placement]) -> set[str]:
        if not placed:
            return set()
        groups, negotiator = self.supply.advertised_groups(), self.snapshot.negotiator
        return shadowing_sleepers(placed, groups, negotiator, self.matcher, self.budget)

    def wake_for_jobs(
        self, demands: list[Demand], order: list[Demand] | None, shadowing: set[str]
    ) -> tuple[list[Choice], list[Choice]]:
        """Returns the sleepers for the jobs that the pool has confirmed, and for the others."""
        record = self.input.record
        for demand in demands:
            if kind_of(demand.job.key) in record.futile:
                self.give_up(demand, Reason.FUTILE)
        unserved = [demand for demand in demands if demand.wanted() and demand.fits]
        if not (unserved and self.supply.sleepers):
            confirmations = {}
        else:
            confirmations = {d: self.matches.confirm(d, shadowing) for d in unserved}
        choice = SleeperChoice(self.supply.groups, self.input, order, self.is_out_of_time)
        confirmed = choice.for_confirmed(confirmations) if confirmations else []
        for demand in unserved:
            confirmation = confirmations.get(demand)
            passed_over_on = self.waiting.classes[demand.job.key].passed_over_on
            if demand.job.user in record.backed_off and choice.could_serve(demand):
                self.give_up(demand, Reason.FUTILE)
            elif passed_over_on and confirmation and confirmation.can_tell:
                self.give_up(demand, Reason.ROOM_UNUSED)
            elif confirmation and confirmation.ignored:
                ignored = [confirmation.ignored]
                seen = observation(Disagreement.NOT_MATCHED, demand.job, demand.job.count, ignored)
                self.seen[demand.job.key] = seen
        for demand in unserved:
            if names := self.waiting.classes[demand.job.key].passed_over_on:
                seen = observation(Disagreement.ROOM_UNUSED, demand.job, demand.job.count, names)
                self.seen[demand.job.key] = seen
        unconfirmed = choice.for_the_rest(unserved) if confirmations else []
        for demand in unserved if self.out_of_time else ():
            demand.timed_out |= demand.wanted() > 0
        return confirmed, unconfirmed

    def give_up(self, demand: Demand, reason: Reason) -> None:
        if jobs := demand.wanted():
            demand.set_aside(reason, jobs)
            if reason is Reason.FUTILE:
                seen = observation(Disagreement.WAKE_UNUSED, demand.job, jobs // demand.job.width)
                self.seen[demand.job.key] = seen

    def unserved(
        self, demands: Iterable[Demand], unexamined: Iterable[JobClass]
    ) -> Iterator[UnservedJobs]:
        """Yields the jobs that get no machine, where the negotiator may know better."""
        for demand in demands if self.snapshot.activity.matches else ():
            job, reasons = demand.job, demand.reasons
            # The negotiator does not count the jobs that the plan has placed under a quota.
            quota = demand.exhausted_quota()
            count = sum(n for reason, n in reasons.items() if reason not in _EXPECTS_MATCHES)
            if count and not (job.parallel or (quota and quota.planned > 0)):
                examined = not reasons[Reason.NOT_EXAMINED]
                yield UnservedJobs(job, count, self.matches.of(job), examined)
        for job in unexamined:
            yield UnservedJobs(job, job.count, self.matches.of(job), examined=False)
        yield from unread_jobs(self.matches, self.snapshot.read_in_full)

    def needed(self) -> frozenset[str]:
        """Jobs like those that the pool has just failed to start keep no machine awake."""
        record = self.input.record
        doubted = self.waiting.passed_over_kinds()
        jobs = {placement.demand.job.key: placement.demand.job.user for placement in self.placed}
        doubted |= record.suspect & {kind_of(k) for k, u in jobs.items() if u in record.backed_off}
        return frozenset(
            p.capacity.machine for p in self.placed if kind_of(p.demand.job.key) not in doubted
        )

    def tentative(self, chosen: list[Choice]) -> frozenset[str]:
        if not chosen or rounding.is_known(self.snapshot, self.input.machine_inputs):
            return frozenset()
        wakes = [placements for _, placements in chosen]
        return frozenset(rounding.needless_without_rounding(self.placed, wakes))

    def is_out_of_time(self) -> bool:
        self.out_of_time = self.out_of_time or self.budget.past(time_budget.PACKING)
        return self.out_of_time

    def wake_without_jobs(self, shadowing: set[str], woken: set[str]) -> list[Assignment]:
        """Returns the wakes for UNHIBERNATE, for spares, and of sleepers that cannot be hidden."""
        unhidden = set() if self.input.may_hide else shadowing
        if not (self.supply.must_wake or self.input.spares or unhidden):
            return []
        spares_wanted = Counter(self.input.spares)
        in_use = {placement.capacity.machine for placement in self.placed}
        for name in (name for each in _UP_OR_WAKING for name in self.supply.machines[each]):
            if name not in in_use and not any(s.claimed for s in self.snapshot.machines[name]):
                spares_wanted[self.input.machine_inputs[name].group] -= 1
        wakes = []
        unchosen = (sleeper for sleeper in self.supply.sleepers if sleeper.name not in woken)
        for sleeper in sorted(unchosen, key=lambda each: each.rank):
            if sleeper.name in self.supply.must_wake:
                cause = Cause.UNHIBERNATE
            elif spares_wanted[sleeper.config_group] > 0:
                cause = Cause.SPARE
            elif sleeper.name in unhidden and self.is_still_matched(sleeper):
                cause = Cause.SHADOWING
            else:
                continue
            spares_wanted[sleeper.config_group] -= 1
            wakes.append(Assignment(sleeper.name, cause))
        return wakes

    def is_still_matched(self, sleeper: Sleeper) -> bool:
        """Says whether the negotiator matches the sleeper, though a machine that is up has room."""
        machines = self.input.machine_inputs
        waiting = any(machines[p.capacity.machine].availability is Reason.ROOM for p in self.placed)
        matched = max(each.slot.ad.number("machinelastmatchtime") for each in sleeper.capacities)
        return waiting and self.input.now - matched < _RECENT_MATCH

    def result(self, demand: Demand, run_time: float | None) -> ClassResult:
        """Gives a reason to the jobs that are left, and sums up the class."""
        quota = None
        if demand.left and not (demand.timed_out or self.budget.past(time_budget.EXPLAINING)):
            obstacle = self.supply.obstacle(demand)
            quota = demand.exhausted_quota() if obstacle is not Reason.NO_FIT else None
            if obstacle is Reason.BUSY and demand in self.room_unused:
                obstacle = Reason.ROOM_UNUSED
            if not demand.timed_out:
                demand.set_aside(quota.reason if quota else obstacle, demand.left)
        if not demand.left:
            self.had_a_turn.add(demand.job.key)
        demand.set_aside(Reason.NOT_EXAMINED, demand.left)
        cap = (quota.name, quota.size) if quota else None
        return ClassResult(demand.job.user, _whole_jobs(demand), cap, run_time)

    def with_evidence(self, key: str, result: ClassResult) -> ClassResult:
        history = self.waiting.classes.get(key)
        progressed_at = history.progressed_at if history else 0.0
        return result._replace(progressed_at=progressed_at, seen=self.seen.get(key))


def _precedence(demand: Demand) -> tuple[bool, float, float]:
    """Parallel jobs count on all their slots, so they go before better users and larger jobs."""
    return not demand.job.parallel, demand.priority, -demand.job.usage.weight


def _whole_jobs(demand: Demand) -> dict[Reason, int]:
    """Turns slots into jobs. A parallel job gets the reason of the last slot that it needs."""
    slots, width = demand.reasons, demand.job.width
    jobs, so_far = {}, 0
    for reason in dict.fromkeys([*USABLE, *slots]):
        if count := (so_far + slots[reason]) // width - so_far // width:
            jobs[reason] = count
        so_far += slots[reason]
    return jobs


def _by_machine(placements: Iterable[Placement]) -> dict[str, tuple[JobShare, ...]]:
    served = defaultdict(list)
    for placement in placements:
        served[placement.capacity.machine].append(placement)
    return {name: _shares(each) for name, each in served.items()}


def _shares(placements: Iterable[Placement]) -> tuple[JobShare, ...]:
    return tuple(
        JobShare(d.job.key, jobs, d.job.schedd, d.job.user, d.job.job_ids, capacity.slot.name)
        for capacity, d, jobs in placements
    )
