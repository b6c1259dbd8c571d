"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Each cycle plans afresh, from a `Snapshot` of the pool's ads and a `PlannerInput` from roosterd's
own records. `matcher` says which slots each class of idle jobs can use, and `negotiator_limits` and
`schedd_limits` how many of them may start. The jobs are then served, in this order, from

1. free slots on machines that are up (`awake_placement`),
2. machines on their way up,
3. slots that jobs will free before a sleeper could boot (`short_jobs`),
4. sleepers, the best (`ranking`) and as few as will do (`sleeper_packing`).

Only the last step asks for wakes. `hedges` adds some where machines may be dead, and the site's
UNHIBERNATE, spares and expected demand add some that no job asks for. In the `Plan` that results,
every job is counted once and has a `Reason`.

All that is a model, which the pool may prove wrong at any step (`evidence/judgement`).
A machine that is not ready is planned with its last good ads (`good_ads`).
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.matching import rounding
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.matcher import Matcher
from roosterd.core.planner import class_results, time_budget
from roosterd.core.planner.awake_placement import SlotIndex, keep_whole_jobs
from roosterd.core.planner.demand import Demand, Placement, give_reason
from roosterd.core.planner.evidence import failed_claims
from roosterd.core.planner.evidence.judgement import Judgement
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.forecast.demand_forecast import DemandForecast
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.forecast.run_times import RunTimes
from roosterd.core.planner.forecast.short_jobs import ShortJobs
from roosterd.core.planner.good_ads import with_good_ads
from roosterd.core.planner.negotiator_limits import NegotiatorLimits
from roosterd.core.planner.plan import Assignment, ClassResult, Plan, PlannerInput
from roosterd.core.planner.schedd_limits import ScheddLimits
from roosterd.core.planner.sleepers.hedges import hedges
from roosterd.core.planner.sleepers.shadowing_sleepers import shadowing_sleepers
from roosterd.core.planner.sleepers.sleeper_choice import SleeperChoice
from roosterd.core.planner.sleepers.sleeper_packing import Choice
from roosterd.core.planner.sleepers.wakes_without_jobs import MachineDemand, wakes_without_jobs
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply

_NEW_USER_PRIORITY = 500.0  # This is the negotiator's least priority times its default factor.
_MAX_AWAITED_CLASSES = 50


@dataclass
class PlannerMemory:
    """The planner learns these from cycle to cycle. They are plain data, and outlive a worker."""

    run_times: RunTimes = field(default_factory=RunTimes)
    forecasts: dict[str, DemandForecast] = field(default_factory=dict)  # The key is the group.
    out_of_time: bool = False  # The last plan ran out of time while choosing sleepers.
    last_turn: dict[str, int] = field(default_factory=dict)  # The values are cycle numbers.
    cycles: int = 0
    waiting: Waiting = field(default_factory=Waiting)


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
        if not planner_input.planning.read_history:
            memory.run_times.past = PastRunTimes()
        now = planner_input.now
        forget_before = max(now - planner_input.retry, planner_input.released_at)
        memory.waiting.observe(snapshot.classes, snapshot.activity, now, forget_before)
        snapshot, replaced, settling = with_good_ads(snapshot, planner_input)
        rounded = dict(rounding.with_rounding(snapshot, planner_input.machine_inputs))
        snapshot = replace(snapshot, machines={**snapshot.machines, **rounded})
        slots = [slot for slots in snapshot.machines.values() for slot in slots]
        self.matcher.begin(slots, snapshot.classes)
        cycle = _PlanningCycle(self, snapshot, planner_input, replaced, spent)
        plan = replace(cycle.run(self._in_turn(snapshot.classes)), settling=settling)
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
        self,
        planner: Planner,
        snapshot: Snapshot,
        given: PlannerInput,
        replaced: frozenset[str],
        spent: Callable[[], float],
    ) -> None:
        self.matcher, self.memory = planner.matcher, planner.memory
        self.snapshot, self.input = snapshot, given
        self.limits = NegotiatorLimits(snapshot, self.matcher)
        self.schedds = ScheddLimits(snapshot, given.now)
        self.supply = Supply(snapshot, given, self.matcher, self.limits, replaced)
        self.judgement = Judgement(snapshot, given, self.supply, self.memory.waiting, replaced)
        self.budget = time_budget.TimeBudget(given.planning.budget, spent)
        self.placed: list[Placement] = []  # These jobs go on machines that are up or waking.
        self.had_a_turn: set[str] = set()
        self.out_of_time = False

    def run(self, classes: list[JobClass]) -> Plan:
        judgement, waiting = self.judgement, self.memory.waiting
        in_turn = list(self.match(classes))
        unexamined = {job.key: job for job in classes[len(in_turn) :]}
        demands = sorted(in_turn, key=_precedence)

        open_slots = self.place_without_waking(demands, unexamined)
        shadowing = self.find_shadowing(self.placed)
        short_jobs = ShortJobs(demands, self.memory.run_times, self.snapshot, self.input)
        short_jobs.leave_to_running_machines(self.supply, open_slots, self.placed)
        # When there is no time for every class, a fair order matters more than a tight packing.
        order = in_turn if unexamined or self.memory.out_of_time else None
        confirmed, unconfirmed = self.wake_for_jobs(demands, order, shadowing)
        if needs_matches := bool(unconfirmed or judgement.has_disagreement):
            # Hiding sleepers for a machine that is still booting would leave none to match.
            shadowing = self.find_shadowing([p for p in self.placed if not p.capacity.slot.offline])
        chosen = confirmed + unconfirmed
        wakes = list(self.wakes_for(chosen))

        results = {d.job.key: self.result(d, short_jobs.estimates.get(d)) for d in in_turn}
        for key, job in unexamined.items():
            results[key] = ClassResult(job.user, {Reason.NOT_EXAMINED: job.count})
        wakes += judgement.follow_matches(demands, unexamined.values(), [s.name for s, _ in chosen])
        demand = MachineDemand(self.snapshot, self.input, self.supply, self.placed, wakes)
        outlooks = demand.outlooks(self.memory.forecasts)
        further = self.hedge(confirmed or chosen[:1], wakes)
        wakes += further
        wakes += wakes_without_jobs(demand, outlooks, shadowing, wakes)
        served = class_results.shares_by_machine(self.placed)
        need_no_proof = {sleeper.name for sleeper, _ in confirmed} | {w.machine for w in further}
        up = {*self.supply.machines[Reason.ROOM], *self.supply.machines[Reason.NOT_READY]}
        return Plan(
            at=self.input.now,
            wakes=list(judgement.paced(wakes, need_no_proof, served)),
            served=served,
            needed=judgement.needed(self.placed),
            expected={group: outlook.keep for group, outlook in outlooks.items()},
            results=judgement.with_evidence(results),
            shadowing=frozenset(shadowing),
            needs_matches=needs_matches,
            excluded=frozenset(self.supply.excluded),
            kept_awake=frozenset(self.supply.must_wake & up),
            barred=self.supply.barred,
            unknown=frozenset(self.input.without_ad - self.snapshot.machines.keys()),
            room_unused=frozenset().union(*judgement.room_unused.values()),
            failed_claims=failed_claims.find(
                self.snapshot, self.input, self.supply, waiting, demands
            ),
            progressed_at=dict(waiting.progressed_at),
            fits_only=self.fits_only(demands),
            silent_schedds=self.snapshot.silent_schedds,
            left_out=self.snapshot.left_out,
            last_cycle=waiting.last_cycle,
            negotiated_since=waiting.negotiated_since,
            negotiator_period=self.snapshot.activity.period,
        )

    def match(self, classes: list[JobClass]) -> Iterator[Demand]:
        """Matches each job class against each slot class, for as long as there is time."""
        matcher, priorities = self.matcher, self.snapshot.negotiator.priorities
        for job in classes:
            withheld = self.schedds.withholds(job) or self.limits.withholds(job)
            if not withheld and self.schedds.is_curbed(job) and self.judgement.is_ignored(job):
                withheld = Reason.CURBED
            pinned = () if withheld else matcher.pinned_slots(job)
            fits = {} if pinned == () else matcher.fits(job)
            if pinned:
                named = (matcher.slot_classes[slot] for slot in pinned)
                fits = {each: fits[each] for each in named if each in fits}
            priority = priorities.get(job.usage.submitter, _NEW_USER_PRIORITY)
            fits = self.supply.without_backfill(fits)
            quotas = self.limits.quotas(job, fits) + self.schedds.quotas(job)
            demand = Demand(job, job.count * job.width, fits, pinned, quotas, priority, self.budget)
            demand.avoids = self.supply.refusing[job.user]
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

    def place_without_waking(
        self, demands: list[Demand], unexamined: dict[str, JobClass]
    ) -> list[SlotCapacity]:
        """Returns the open slots of the machines that are up or waking."""
        up, waking = (self.supply.open_slots(r, unexamined) for r in (Reason.ROOM, Reason.WAKING))
        if parallel := [demand for demand in demands if demand.job.parallel]:
            asleep = [each for sleeper in self.supply.sleepers for each in sleeper.capacities]
            keep_whole_jobs(parallel, up + waking + asleep)
        left_empty = self.judgement.note_room(demands, up)
        self.fill(SlotIndex(c for c in up if c.slot not in left_empty), demands, Reason.ROOM)
        index = SlotIndex(c for c in up if c.slot in left_empty)
        self.fill(index, self.judgement.not_passed_over(demands, index), Reason.ROOM)
        self.fill(SlotIndex(waking), demands, Reason.WAKING)
        return up + waking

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
        unserved = [demand for demand in demands if demand.wanted() and demand.fits]
        confirmed: list[Choice] = []
        unconfirmed: list[Choice] = []
        if unserved and self.supply.sleepers:
            allowances = {d: self.judgement.allowance(d, shadowing) for d in unserved}
            choice = SleeperChoice(self.supply.groups, self.input, order, self.is_out_of_time)
            confirmed = choice.for_confirmed(allowances)
            for demand, allowance in allowances.items():
                if allowance.refused:
                    self.judgement.refuse(demand, allowance.refused)
            unconfirmed = choice.for_the_rest(unserved)
        self.judgement.report_passed_over(unserved)
        for demand in unserved if self.out_of_time else ():
            demand.timed_out |= demand.wanted() > 0
        return confirmed, unconfirmed

    def hedge(self, starting: list[Choice], wakes: list[Assignment]) -> list[Assignment]:
        awaited = {sleeper.name: list(own) for sleeper, own in starting}
        for each in self.placed:
            if self.input.machine_inputs[each.capacity.machine].availability is Reason.WAKING:
                awaited.setdefault(each.capacity.machine, []).append(each)
        woken = {wake.machine for wake in wakes}
        return [w for w in hedges(self.input, self.supply, awaited) if w.machine not in woken]

    def wakes_for(self, chosen: list[Choice]) -> Iterator[Assignment]:
        """A wake waits if it would be needless with nodes that round requests less."""
        needless: set[str] = set()
        if chosen and not rounding.is_known(self.snapshot, self.input.machine_inputs):
            wakes = [placements for _, placements in chosen]
            needless.update(rounding.needless_without_rounding(self.placed, wakes))
        for sleeper, placements in chosen:
            awaits = Limit.ROUNDING if sleeper.name in needless else None
            yield Assignment(sleeper.name, Cause.DEMAND, class_results.shares(placements), awaits)

    def fits_only(self, demands: list[Demand]) -> dict[str, tuple[str, ...]]:
        """A failed try of jobs that fit few machines says nothing about the other machines."""
        up = (machine for machine in self.input.machine_inputs.values() if machine.up_since)
        keys = {share.job_class for machine in up for share in machine.jobs}
        awaited = [demand for demand in demands if demand.job.key in keys][:_MAX_AWAITED_CLASSES]
        return {demand.job.key: self.supply.fits_only(demand) for demand in awaited}

    def is_out_of_time(self) -> bool:
        self.out_of_time = self.out_of_time or self.budget.past(time_budget.PACKING)
        return self.out_of_time

    def result(self, demand: Demand, run_time: float | None) -> ClassResult:
        """Gives a reason to the jobs that are left, and sums up the class."""
        quota = None
        if demand.left and not (demand.timed_out or self.budget.past(time_budget.EXPLAINING)):
            obstacle = self.supply.obstacle(demand)
            quota = demand.exhausted_quota() if obstacle is not Reason.NO_FIT else None
            if obstacle is Reason.BUSY and demand in self.judgement.room_unused:
                obstacle = Reason.ROOM_UNUSED
            if not demand.timed_out:
                demand.set_aside(quota.reason if quota else obstacle, demand.left)
        if not demand.left:
            self.had_a_turn.add(demand.job.key)
        demand.set_aside(Reason.NOT_EXAMINED, demand.left)
        cap = (quota.name, quota.size) if quota else None
        return ClassResult(demand.job.user, class_results.whole_jobs(demand), cap, run_time)


def _precedence(demand: Demand) -> tuple[bool, float, float]:
    """Parallel jobs count on all their slots, so they go before better users and larger jobs."""
    return not demand.job.parallel, demand.priority, -demand.job.usage.weight
