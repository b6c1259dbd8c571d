"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Each cycle plans afresh. Idle jobs are served, in this order, from

1. free room on machines that are up,
2. machines on their way up,
3. the turnover of those two, if the jobs are known to be short,
4. sleepers.

Only the last step asks for wakes. Every job is counted once, and gets a `Reason`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from roosterd.core.enums import Cause, Reason
from roosterd.core.model import JobShare
from roosterd.core.planner import time_budget
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.negotiator_limits import NegotiatorLimits
from roosterd.core.planner.packing import Packer
from roosterd.core.planner.placement import SlotIndex, fill, keep_whole_jobs, reuse_assignments
from roosterd.core.planner.plan import Assignment, ClassResult, Plan, PlannerInput
from roosterd.core.planner.run_times import RunTimes
from roosterd.core.planner.shadowing import shadowing
from roosterd.core.planner.short_jobs import ShortJobs
from roosterd.core.planner.sleeper_groups import Sleeper
from roosterd.core.planner.snapshot import JobClass, Snapshot
from roosterd.core.planner.supply import Supply

_NEW_USER_PRIORITY = 500.0  # the negotiator's least priority times its default factor
_IN_USE = (Reason.ROOM, Reason.WAKING)
_JUST_NOW = 120.0  # two of the negotiator's cycles, as it comes


@dataclass
class PlannerMemory:
    """The planner learns these from cycle to cycle. Unlike the matcher's caches, they pickle."""

    run_times: RunTimes = field(default_factory=RunTimes)
    hurried: bool = False  # The last plan ran out of time while choosing sleepers.
    last_turn: dict[str, int] = field(default_factory=dict)
    cycles: int = 0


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
        """`spent` tells the seconds used so far. Past the budget, the plan is what it has."""
        self.memory.cycles += 1
        self.memory.run_times.observe(snapshot, planner_input.now)
        slots = [slot for slots in snapshot.machines.values() for slot in slots]
        self.matcher.begin(slots, snapshot.classes)
        cycle = _Cycle(self, snapshot, planner_input, spent)
        plan = cycle.run(self._in_turn(snapshot.classes))
        self.memory.hurried = cycle.out_of_time
        self.memory.last_turn = {
            key: self.memory.cycles
            if key in cycle.had_a_turn
            else self.memory.last_turn.get(key, 0)
            for key in plan.results
        }
        return plan

    def _in_turn(self, classes: Iterable[JobClass]) -> list[JobClass]:
        """Users take turns, each with the class that has waited longest for a verdict."""
        turns: Counter[str] = Counter()
        order = []
        for job in sorted(
            classes, key=lambda job: (self.memory.last_turn.get(job.key, 0), job.key)
        ):
            turns[job.user] += 1
            order.append((turns[job.user], job))
        return [job for _, job in sorted(order, key=lambda pair: pair[0])]


class _Cycle:
    def __init__(
        self,
        planner: Planner,
        snapshot: Snapshot,
        planner_input: PlannerInput,
        spent: Callable[[], float],
    ) -> None:
        self.planner, self.snapshot, self.planner_input = planner, snapshot, planner_input
        self.supply = Supply(snapshot, planner_input, planner.matcher)
        self.allowance = NegotiatorLimits(snapshot.negotiator, snapshot.machines)
        # Counted from here, so that a pool too large for the budget still gets some of a plan.
        began = spent()
        self.budget = time_budget.Budget(planner_input.planning.budget, lambda: spent() - began)
        self.placements: list[Placement] = []  # on machines that are up or waking
        self.had_a_turn: set[str] = set()
        self.out_of_time = False

    def run(self, classes: list[JobClass]) -> Plan:
        in_turn = list(self.examine(classes))
        unexamined = {job.key: job for job in classes[len(in_turn) :]}
        demands = sorted(in_turn, key=_precedence)
        shelves = {offers: self.supply.shelf(offers, unexamined) for offers in _IN_USE if demands}
        if parallel := [demand for demand in demands if demand.job.parallel]:
            asleep = (sleeper.rooms for sleeper in self.supply.sleepers)
            keep_whole_jobs(parallel, chain(*shelves.values(), *asleep))
        for offers, shelf in shelves.items():
            self.serve(demands, offers, shelf)
        shadows = self.shadows()
        turnover = ShortJobs(demands, self.planner.memory.run_times, self.planner_input)
        sleepers = self.supply.names[Reason.QUEUED]
        turnover.leave_to_drain(self.placements, self.snapshot.running, sleepers)
        # When there is no time for all, a fair order matters more than a tight packing.
        wakes = self.wake_for(
            demands, in_turn if unexamined or self.planner.memory.hurried else None
        )
        wakes += self.wake_for_the_site(shadows)
        results = {d.job.key: self.verdict(d, turnover.estimates.get(d)) for d in in_turn}
        for key, job in unexamined.items():
            results[key] = ClassResult(job.user, {Reason.NOT_EXAMINED: job.count})
        return Plan(
            at=self.planner_input.now,
            wakes=wakes,
            served=_by_machine(self.placements),
            results=results,
            shadowing=frozenset(shadows),
            excluded=frozenset(self.supply.excluded),
            kept_awake=frozenset(self.supply.must_wake & set(self.supply.names[Reason.ROOM])),
            silent_schedds=self.snapshot.silent_schedds,
            left_out=self.snapshot.left_out,
        )

    def examine(self, classes: list[JobClass]) -> Iterator[Demand]:
        """Matches each class against each kind of slot, for as long as there is time."""
        matcher, priorities = self.planner.matcher, self.snapshot.negotiator.priorities
        kinds = list(dict.fromkeys(self.supply.kinds.values()))
        for job in classes:
            pinned = matcher.pinned_slots(job)
            tried = kinds if pinned is None else [self.supply.kinds[slot] for slot in pinned]
            fits = {kind: fit for kind in tried if (fit := matcher.fit(job, kind))}
            priority = priorities.get(job.usage.submitter, _NEW_USER_PRIORITY)
            caps = self.allowance.caps(job.usage)
            demand = Demand(job, fits, pinned, caps, priority, self.budget)
            if pinned is None and any(fit.checks for fit in fits.values()):
                self.search(demand)
            yield demand
            if self.budget.past(time_budget.MATCHING):
                return

    def search(self, demand: Demand) -> None:
        """Judges sleepers one by one while it is this class's turn. The answers are remembered."""
        limit = self.budget.used() + time_budget.FAIR_PART
        for pile in self.supply.piles:
            for sleeper in pile.sleepers if pile.may_take(demand) else ():
                if sleeper.accepts(demand):
                    break
                if self.budget.past(limit):
                    demand.cut_short = True
                    self.had_a_turn.add(demand.job.key)
                    return

    def serve(self, demands: list[Demand], offers: Reason, shelf: SlotIndex) -> None:
        machine_inputs = self.planner_input.machine_inputs
        promises = {name: machine_inputs[name].jobs for name in self.supply.names[offers]}
        placements = list(reuse_assignments(shelf, {d.job.key: d for d in demands}, promises))
        for demand in filter(Demand.wanted, demands) if shelf else ():
            demand.cut_short |= self.budget.past(time_budget.SERVING)
            placements += fill(shelf, demand)
        for _, demand, jobs in placements:
            demand.settled[offers] += jobs
        self.placements += placements

    def shadows(self) -> set[str]:
        if not self.placements:
            return set()
        piles, negotiator = self.supply.piles_on_offer(), self.snapshot.negotiator
        return shadowing(self.placements, piles, negotiator, self.planner.matcher, self.budget)

    def wake_for(self, demands: list[Demand], order: list[Demand] | None) -> list[Assignment]:
        for demand in demands:
            if demand.job.key in self.planner_input.futile:
                demand.settle(Reason.FUTILE, demand.left)
        if not (unserved := [demand for demand in demands if demand.wanted() and demand.fits]):
            return []
        packer = Packer(
            self.supply.piles, unserved, self.planner_input.starts_left, self.is_out_of_time
        )
        chosen = packer.choose(order)
        for demand in unserved if self.out_of_time else ():
            demand.cut_short |= demand.wanted() > 0
        for _, placements in chosen:
            for _, demand, jobs in placements:
                demand.settled[Reason.QUEUED] += jobs
        chosen.sort(key=lambda c: (min(p.demand.priority for p in c[1]), c[0].standing))
        return [Assignment(s.name, Cause.DEMAND, _shares(placements)) for s, placements in chosen]

    def is_out_of_time(self) -> bool:
        self.out_of_time = self.out_of_time or self.budget.past(time_budget.PACKING)
        return self.out_of_time

    def wake_for_the_site(self, shadows: set[str]) -> list[Assignment]:
        """Wakes that no unserved job asks for."""
        planner_input = self.planner_input
        if not (
            self.supply.must_wake
            or planner_input.spares
            or (shadows and not planner_input.may_hide)
        ):
            return []
        short = Counter(planner_input.spares)
        in_use = {placement.room.machine for placement in self.placements}
        for name in (name for offers in _IN_USE for name in self.supply.names[offers]):
            if name not in in_use and not any(s.claimed for s in self.snapshot.machines[name]):
                short[planner_input.machine_inputs[name].group] -= 1
        wakes = []
        for sleeper in sorted(self.supply.sleepers, key=lambda s: (s.standing, s.wear)):
            if sleeper.chosen:
                continue
            if sleeper.name in self.supply.must_wake:
                cause = Cause.UNHIBERNATE
            elif short[sleeper.group] > 0:
                cause = Cause.SPARE
            elif sleeper.name in shadows and not planner_input.may_hide and self.just_won(sleeper):
                cause = Cause.SHADOWING
            else:
                continue
            short[sleeper.group] -= 1
            wakes.append(Assignment(sleeper.name, cause))
        return wakes

    def just_won(self, sleeper: Sleeper) -> bool:
        """Whether the negotiator still matches it, though a machine that is up has room."""
        machine_inputs = self.planner_input.machine_inputs
        waiting = any(
            machine_inputs[p.room.machine].availability is Reason.ROOM for p in self.placements
        )
        matched = max(room.slot.ad.number("machinelastmatchtime") for room in sleeper.rooms)
        return waiting and self.planner_input.now - matched < _JUST_NOW

    def verdict(self, demand: Demand, run_time: float | None) -> ClassResult:
        cap = None
        if demand.left and not (demand.cut_short or self.budget.past(time_budget.EXPLAINING)):
            obstacle = self.supply.obstacle(demand)
            cap = demand.binding_cap() if obstacle is not Reason.NO_FIT else None
            if not demand.cut_short:
                demand.settle(cap.reason if cap else obstacle, demand.left)
        if not demand.left:
            self.had_a_turn.add(demand.job.key)
        demand.settle(Reason.NOT_EXAMINED, demand.left)
        jobs = _whole_jobs(demand.settled, demand.job.width)
        return ClassResult(demand.job.user, jobs, (cap.name, cap.size) if cap else None, run_time)


def _precedence(demand: Demand) -> tuple[bool, float, float]:
    """Parallel jobs were promised all their slots; then come better users, and larger jobs."""
    return not demand.job.parallel, demand.priority, -demand.job.usage.weight


def _whole_jobs(slots: Counter[Reason], width: int) -> dict[Reason, int]:
    """A parallel job that is spread over several reasons counts under the last of them."""
    jobs, so_far = {}, 0
    for reason in Reason:
        if count := (so_far + slots[reason]) // width - so_far // width:
            jobs[reason] = count
        so_far += slots[reason]
    return jobs


def _by_machine(placements: Iterable[Placement]) -> dict[str, tuple[JobShare, ...]]:
    served = defaultdict(list)
    for placement in placements:
        served[placement.room.machine].append(placement)
    return {name: _shares(each) for name, each in served.items()}


def _shares(placements: Iterable[Placement]) -> tuple[JobShare, ...]:
    return tuple(
        JobShare(d.job.key, jobs, d.job.schedd, d.job.user, d.job.job_ids, room.slot.name)
        for room, d, jobs in placements
    )
