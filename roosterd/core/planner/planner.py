"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Each cycle plans afresh, from a `Snapshot` of the pool's ads and a `PlannerInput` from roosterd's
own records. `matcher` says which slots each class of idle jobs can use, and `negotiator_limits` how
many of them may start. The jobs are then served, in this order, from

1. free slots on machines that are up (`awake_placement`),
2. machines on their way up,
3. slots that short jobs will free before a sleeper could boot (`short_jobs`),
4. sleepers, the best (`ranking`) and as few as will do (`sleeper_packing`).

Only the last step asks for wakes. The site's UNHIBERNATE and spares may then add some that no job
asks for. In the `Plan` that results, every job is counted once and has a `Reason`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from roosterd.core.enums import Cause, Reason
from roosterd.core.model import JobShare
from roosterd.core.planner import time_budget
from roosterd.core.planner.awake_placement import keep_whole_jobs
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.negotiator_limits import NegotiatorLimits
from roosterd.core.planner.plan import Assignment, ClassResult, Plan, PlannerInput
from roosterd.core.planner.run_times import RunTimes
from roosterd.core.planner.shadowing_sleepers import shadowing_sleepers
from roosterd.core.planner.short_jobs import ShortJobs
from roosterd.core.planner.sleeper_groups import Sleeper
from roosterd.core.planner.sleeper_packing import Packer
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import USABLE, Supply

_NEW_USER_PRIORITY = 500.0  # This is the negotiator's least priority times its default factor.
_UP_OR_WAKING = (Reason.ROOM, Reason.WAKING)
_RECENT_MATCH = 120.0  # By default, the negotiator runs two cycles in so many seconds.


@dataclass
class PlannerMemory:
    """The planner learns these from cycle to cycle. They are plain data, and outlive a worker."""

    run_times: RunTimes = field(default_factory=RunTimes)
    out_of_time: bool = False  # The last plan ran out of time while choosing sleepers.
    last_turn: dict[str, int] = field(default_factory=dict)  # The values are cycle numbers.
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
        """Returns the plan, as far as time allowed. `spent` returns the seconds used so far."""
        memory = self.memory
        memory.cycles += 1
        memory.run_times.observe(snapshot, planner_input.now)
        slots = [slot for slots in snapshot.machines.values() for slot in slots]
        self.matcher.begin(slots, snapshot.classes)
        cycle = _PlanningCycle(self, snapshot, planner_input, spent)
        plan = cycle.run(self._in_turn(snapshot.classes))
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
        self.supply = Supply(snapshot, given, self.matcher)
        self.limits = NegotiatorLimits(snapshot.negotiator, snapshot.machines)
        self.budget = time_budget.TimeBudget(given.planning.budget, spent)
        self.placed: list[Placement] = []  # These jobs go on machines that are up or waking.
        self.had_a_turn: set[str] = set()
        self.out_of_time = False

    def run(self, classes: list[JobClass]) -> Plan:
        in_turn = list(self.match(classes))
        unexamined = {job.key: job for job in classes[len(in_turn) :]}
        demands = sorted(in_turn, key=_precedence)

        self.place_without_waking(demands, unexamined)
        shadowing = self.find_shadowing()
        short_jobs = ShortJobs(demands, self.memory.run_times, self.input)
        sleepers = self.supply.machines[Reason.QUEUED]
        short_jobs.leave_to_running_machines(self.placed, self.snapshot.running, sleepers)
        # When there is no time for every class, a fair order matters more than a tight packing.
        order = in_turn if unexamined or self.memory.out_of_time else None
        wakes = self.wake_for_jobs(demands, order) + self.wake_without_jobs(shadowing)

        results = {d.job.key: self.result(d, short_jobs.estimates.get(d)) for d in in_turn}
        for key, job in unexamined.items():
            results[key] = ClassResult(job.user, {Reason.NOT_EXAMINED: job.count})
        return Plan(
            at=self.input.now,
            wakes=wakes,
            served=_by_machine(self.placed),
            results=results,
            shadowing=frozenset(shadowing),
            excluded=frozenset(self.supply.excluded),
            kept_awake=frozenset(self.supply.must_wake & set(self.supply.machines[Reason.ROOM])),
            silent_schedds=self.snapshot.silent_schedds,
            left_out=self.snapshot.left_out,
        )

    def match(self, classes: list[JobClass]) -> Iterator[Demand]:
        """Matches each job class against each slot class, for as long as there is time."""
        matcher, priorities = self.matcher, self.snapshot.negotiator.priorities
        every_class = list(dict.fromkeys(matcher.slot_classes.values()))
        for job in classes:
            pinned = matcher.pinned_slots(job)
            tried = every_class if pinned is None else [matcher.slot_classes[s] for s in pinned]
            fits = {each: fit for each in tried if (fit := matcher.fit(job, each))}
            priority = priorities.get(job.usage.submitter, _NEW_USER_PRIORITY)
            quotas = self.limits.quotas(job.usage)
            demand = Demand(job, job.count * job.width, fits, pinned, quotas, priority, self.budget)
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
        indexes = {each: self.supply.index(each, unexamined) for each in _UP_OR_WAKING if demands}
        if parallel := [demand for demand in demands if demand.job.parallel]:
            awake = [each for index in indexes.values() for each in index.by_slot.values()]
            asleep = [each for sleeper in self.supply.sleepers for each in sleeper.capacities]
            keep_whole_jobs(parallel, awake + asleep)
        for reason, index in indexes.items():
            placements = list(index.reuse_assignments(demands, self.input.machine_inputs))
            for demand in filter(Demand.wanted, demands) if index.by_slot else ():
                demand.timed_out |= self.budget.past(time_budget.SERVING)
                placements += index.fill(demand)
            _give_reason(placements, reason)
            self.placed += placements

    def find_shadowing(self) -> set[str]:
        if not self.placed:
            return set()
        groups, negotiator = self.supply.advertised_groups(), self.snapshot.negotiator
        return shadowing_sleepers(self.placed, groups, negotiator, self.matcher, self.budget)

    def wake_for_jobs(self, demands: list[Demand], order: list[Demand] | None) -> list[Assignment]:
        for demand in demands:
            if demand.job.key in self.input.futile:
                demand.set_aside(Reason.FUTILE, demand.left)
        if not (unserved := [demand for demand in demands if demand.wanted() and demand.fits]):
            return []
        packer = Packer(self.supply.groups, unserved, self.input.starts_left, self.is_out_of_time)
        chosen = packer.choose(order)
        for demand in unserved if self.out_of_time else ():
            demand.timed_out |= demand.wanted() > 0
        for _, placements in chosen:
            _give_reason(placements, Reason.QUEUED)
        # The wakes for the user with the best priority are started first.
        chosen.sort(key=lambda c: (min(p.demand.priority for p in c[1]), c[0].rank.tier()))
        return [Assignment(s.name, Cause.DEMAND, _shares(placements)) for s, placements in chosen]

    def is_out_of_time(self) -> bool:
        self.out_of_time = self.out_of_time or self.budget.past(time_budget.PACKING)
        return self.out_of_time

    def wake_without_jobs(self, shadowing: set[str]) -> list[Assignment]:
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
        unchosen = (sleeper for sleeper in self.supply.sleepers if not sleeper.chosen)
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
            if not demand.timed_out:
                demand.set_aside(quota.reason if quota else obstacle, demand.left)
        if not demand.left:
            self.had_a_turn.add(demand.job.key)
        demand.set_aside(Reason.NOT_EXAMINED, demand.left)
        cap = (quota.name, quota.size) if quota else None
        return ClassResult(demand.job.user, _whole_jobs(demand), cap, run_time)


def _precedence(demand: Demand) -> tuple[bool, float, float]:
    """Parallel jobs count on all their slots, so they go before better users and larger jobs."""
    return not demand.job.parallel, demand.priority, -demand.job.usage.weight


def _give_reason(placements: Iterable[Placement], reason: Reason) -> None:
    for _, demand, jobs in placements:
        demand.reasons[reason] += jobs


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
