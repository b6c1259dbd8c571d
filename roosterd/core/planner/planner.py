"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Theory of operation
===================

What goes in and comes out
--------------------------

`Planner.plan` takes a `Snapshot` (the pool's slots and idle jobs, and what the negotiator and the
schedds say of themselves) and a `PlannerInput` (roosterd's own records of each machine, and of
earlier wakes). It returns a `Plan`: the sleepers to wake, the machines that jobs count on, and a
`Reason` for every idle job, each counted once. The planner does no I/O and wakes nothing. The
lifecycle queues the plan's wakes, and the real negotiator still hands out every claim.

Idle jobs that no slot can tell apart are one job class, and the planner works on classes. A
`Demand` counts the jobs of a class that are still without a slot or a reason.

The order of service
--------------------

Jobs that the schedd or the negotiator would withhold get no slot at all, and a quota stops the
others once it is used up. The jobs that may start are served from the first of these with room:

1. Machines that are up. They cost neither a boot nor a wait. Those that were closed as surplus come
   last, and then reopen.
2. Machines on their way up. Their boot is already paid for, and without this step each plan would
   wake more machines for the same jobs.
3. Slots that other jobs will free before a sleeper could boot. Such a sleeper would come up to
   find the jobs gone.
4. Sleepers, the best and as few as will do. Only this step costs a boot.

In the first three steps, the classes go by their submitters' priority, as in the negotiator, and
then the larger jobs first, because small ones can fill the gaps. There are two exceptions. A
machine that was woken for some jobs gets those first, since a fresh packing might need more
machines. And parallel jobs, which need all their slots at once, go before the others and skip step
3. The last step orders the classes for a tight packing (`sleepers/sleeper_packing`).

Further wakes follow: of sleepers that the negotiator matches though the model does not, of hedges
against machines that may be dead, and those that no job asks for, such as spares and the room
that keeps small jobs off scarce machines. Last, the plan names the machines that are surplus.

How the pool corrects the model
-------------------------------

All that is a model of HTCondor, and lacks something at any site. Where the pool's own behaviour
contradicts the model, the pool is right (`evidence/judgement`):

- A slot that stays empty beside a waiting job for two negotiator cycles is no room for that job.
- Jobs get all their sleepers at once only if the negotiator's answer confirms them, or their kind
  has lately started. The others get one machine at a time (`evidence/pacing`).
- A kind of job whose wakes ran nothing is tried on other machines first, and then after a pause.
- A sleeper that the negotiator matches to jobs without a machine is tried, even if the model says
  that it does not fit.

The ads can mislead too, so a machine that is not ready is planned with its last good ones.

What is remembered
------------------

Every plan starts afresh, so a queued wake that no job needs any more is missing from the next one.
Three things last from plan to plan:

- `PlannerMemory` holds what the planner has learned: run times, forecasts of demand, how long jobs
  and slots have waited, the recent load, which machines are scarce, and which classes have had
  their turn.
- Caches, most of them in the `Matcher`, only save time.
- The lifecycle keeps the jobs that each machine was woken for and each kind's `TrackRecord`, and
  hands them back in `PlannerInput`.

A plan has a `TimeBudget`. Jobs that it does not reach are `NOT_EXAMINED`, and the next plan
examines their classes before those of the same user that have had their turn.

Where each step is
------------------

    ../matching/        which slots a job class fits, and what is left of a slot
    good_ads, rounding  the ads that are planned with, where the collector's will not do
    *_limits            which jobs the negotiator and the schedds let start
    supply              which machines are up, on their way, asleep, or of no use
    awake_placement     steps 1 and 2
    forecast/           step 3, and the demand that is still to come
    sleepers/           step 4, hedges, wakes without jobs, and sleepers to hide
    scarce, surplus     the room to keep on common machines, and the machines to empty
    evidence/           what the pool really did, and what follows from that

`_PlanningCycle.run` calls the steps in order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import Fit
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.matcher import Matcher
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner import rounding, time_budget
from roosterd.core.planner.awake_placement import SlotIndex, keep_whole_jobs
from roosterd.core.planner.demand import Demand, Placement, give_reason, shares, shares_by_machine
from roosterd.core.planner.evidence import failed_claims
from roosterd.core.planner.evidence.judgement import Judgement
from roosterd.core.planner.evidence.matches import Matches
from roosterd.core.planner.evidence.pacing import Pacing
from roosterd.core.planner.evidence.waiting import Waiting
from roosterd.core.planner.forecast.demand_forecast import DemandForecast, Outlook
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.forecast.run_times import RunTimes
from roosterd.core.planner.forecast.short_jobs import ShortJobs
from roosterd.core.planner.good_ads import GoodAds, with_good_ads
from roosterd.core.planner.negotiator_limits import NegotiatorLimits, Quota
from roosterd.core.planner.plan import Assignment, ClassResult, Plan, PlannerInput
from roosterd.core.planner.scarce import CommonRoomChoice, Scarcity
from roosterd.core.planner.schedd_limits import ScheddLimits
from roosterd.core.planner.sleepers.hedges import choose_hedges
from roosterd.core.planner.sleepers.shadowing_sleepers import shadowing_sleepers
from roosterd.core.planner.sleepers.sleeper_choice import SleeperChoice
from roosterd.core.planner.sleepers.sleeper_packing import Choice
from roosterd.core.planner.sleepers.wakes_without_jobs import MachineUse, wakes_without_jobs
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.planner.supply import Supply
from roosterd.core.planner.surplus import RecentUse, SurplusChoice

_NEW_USER_PRIORITY = 500.0  # This is the negotiator's least priority times its default factor.
_MAX_AWAITED_CLASSES = 50


@dataclass
class PlannerMemory:
    """What the planner learns from cycle to cycle. It is plain data, and outlives a worker."""

    run_times: RunTimes = field(default_factory=RunTimes)
    forecasts: dict[str, DemandForecast] = field(default_factory=dict)  # The key is the group.
    out_of_time: bool = False  # The last plan ran out of time while choosing sleepers.
    # Each job class last had its turn in the cycle with this number.
    last_turn: dict[str, int] = field(default_factory=dict)
    cycles: int = 0
    waiting: Waiting = field(default_factory=Waiting)
    scarcity: list[Scarcity] = field(default_factory=list)
    recent_use: RecentUse = field(default_factory=RecentUse)


class Planner:
    """Makes plans, and keeps between them what makes the next one cheap, fair and informed."""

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
        self._learn_from(snapshot, planner_input)

        good_ads = with_good_ads(snapshot, planner_input)
        snapshot = rounding.with_rounding(good_ads.snapshot, planner_input.machine_inputs)
        self.matcher.begin(snapshot.slots(), snapshot.classes)

        cycle = _PlanningCycle(self, snapshot, planner_input, good_ads, spent)
        plan = cycle.run(self._in_turn(snapshot.classes))
        self._remember_turns(cycle, plan)
        return plan

    def _learn_from(self, snapshot: Snapshot, given: PlannerInput) -> None:
        """Notes how the queues and the negotiator have moved on since the last plan."""
        memory = self.memory
        memory.cycles += 1
        memory.run_times.observe(snapshot, given.now)
        if not given.planning.read_history:
            memory.run_times.past = PastRunTimes()
        forget_before = max(given.now - given.retry, given.released_at)
        memory.waiting.observe(snapshot.classes, snapshot.activity, given.now, forget_before)

    def _in_turn(self, classes: Iterable[JobClass]) -> list[JobClass]:
        """Orders the classes so that users take turns, each with its longest-waiting class."""
        last_turn = self.memory.last_turn
        turns: Counter[str] = Counter()
        numbered = []
        for job in sorted(classes, key=lambda job: (last_turn.get(job.key, 0), job.key)):
            turns[job.user] += 1
            numbered.append((turns[job.user], job))
        return [job for _, job in sorted(numbered, key=lambda pair: pair[0])]

    def _remember_turns(self, cycle: "_PlanningCycle", plan: Plan) -> None:
        """Notes which classes have had their turn, and forgets those that have left the queue."""
        memory = self.memory
        memory.out_of_time = cycle.out_of_time
        memory.last_turn = {key: memory.last_turn.get(key, 0) for key in plan.results}
        memory.last_turn |= dict.fromkeys(cycle.had_a_turn, memory.cycles)


class _ChosenSleepers(NamedTuple):
    """The sleepers for the jobs that the pool has confirmed, and those for the other jobs."""

    confirmed: list[Choice]
    unconfirmed: list[Choice]

    @property
    def all(self) -> list[Choice]:
        return self.confirmed + self.unconfirmed


class _PlanningCycle:
    """The working state of one plan."""

    def __init__(
        self,
        planner: Planner,
        snapshot: Snapshot,
        given: PlannerInput,
        good_ads: GoodAds,
        spent: Callable[[], float],
    ) -> None:
        self.matcher = planner.matcher
        self.memory = planner.memory
        self.snapshot = snapshot
        self.given = given
        self.settling = good_ads.settling
        self.negotiator_limits = NegotiatorLimits(snapshot, self.matcher)
        self.schedd_limits = ScheddLimits(snapshot, given.now)
        self.supply = Supply(
            snapshot, given, self.matcher, self.negotiator_limits, good_ads.replaced
        )
        waiting = self.memory.waiting
        unseen = given.without_ad | good_ads.replaced
        self.matches = Matches(snapshot, self.supply, waiting, given.hidden, unseen)
        self.judgement = Judgement(given, self.supply, waiting, self.matches)
        self.surplus = SurplusChoice(
            snapshot, given, self.supply, self.memory.recent_use, self.memory.run_times.past
        )
        self.budget = time_budget.TimeBudget(given.planning.budget, spent)

        # The steps of `run` fill these in.
        self.in_turn: list[Demand] = []  # The examined classes are in the order of their turns.
        self.demands: list[Demand] = []  # The same classes are in the order of service.
        self.unexamined: dict[str, JobClass] = {}  # There was no time to match these classes.
        self.placed: list[Placement] = []  # These jobs go on machines that are up or waking.
        self.shadowing: set[str] = set()  # These sleepers draw matches away from `placed`.
        self.common_room: frozenset[str] = frozenset()
        self.needs_matches = False
        self.had_a_turn: set[str] = set()
        self.out_of_time = False

    def run(self, classes: list[JobClass]) -> Plan:
        """Makes the plan for these classes, which are in the order of their turns."""
        self.memory.waiting.note_matched(self.matches.matched_classes)
        self.examine(classes)

        open_slots = self.serve_from_up_and_waking()
        self.shadowing = self.find_shadowing(self.placed)
        run_times = self.serve_from_slots_soon_free(open_slots)
        chosen = self.serve_from_sleepers()
        self.ask_for_matches_if_in_doubt(chosen)
        wakes = self.wakes_of(chosen.all)
        results = self.explain_the_rest(run_times)

        wakes += self.follow_the_negotiator(chosen)
        use = MachineUse(self.snapshot, self.given, self.supply, self.placed)
        outlooks = use.update_forecasts(self.memory.forecasts, wakes)
        hedges = self.hedge(chosen, wakes)
        wakes += hedges
        wakes += wakes_without_jobs(use, outlooks, self.shadowing, wakes)
        wakes += self.keep_common_room(use, open_slots, wakes)

        need_no_proof = self.needing_no_proof(chosen, hedges)
        return self.write_up(wakes, need_no_proof, results, outlooks)

    # These methods find out which jobs may start, and where.

    def examine(self, classes: list[JobClass]) -> None:
        """Makes a `Demand` of each job class, for as long as there is time."""
        for job in classes:
            demand = self._demand_of(job)
            if demand.pinned is None and any(fit.clauses for fit in demand.fits.values()):
                self._search_sleepers(demand)
            self.in_turn.append(demand)
            if self.budget.past(time_budget.MATCHING):
                break
        self.unexamined = {job.key: job for job in classes[len(self.in_turn) :]}
        self.demands = sorted(self.in_turn, key=_order_of_service)

    def _demand_of(self, job: JobClass) -> Demand:
        withheld = self._why_withheld(job)
        pinned = () if withheld else self.matcher.pinned_slots(job)
        fits = self.supply.without_backfill(self._fits(job, pinned))
        demand = Demand(
            job=job,
            left=job.count * job.width,
            fits=fits,
            pinned=pinned,
            quotas=self.negotiator_limits.quotas(job, fits) + self.schedd_limits.quotas(job),
            priority=self.snapshot.negotiator.priorities.get(
                job.usage.submitter, _NEW_USER_PRIORITY
            ),
            budget=self.budget,
            avoids=self.supply.refusing[job.user],
        )
        if withheld:
            demand.set_aside(withheld, demand.left)
        return demand

    def _why_withheld(self, job: JobClass) -> Reason | None:
        """Returns the reason why the schedd or the negotiator would start none of the jobs."""
        if reason := self.schedd_limits.withholds(job) or self.negotiator_limits.withholds(job):
            return reason
        if self.schedd_limits.is_curbed(job) and self.judgement.is_ignored(job):
            return Reason.CURBED
        return None

    def _fits(self, job: JobClass, pinned: Sequence[Slot] | None) -> Mapping[SlotClass, Fit]:
        """Returns the slot classes that the jobs fit, among those of the slots that they name."""
        if pinned is None:
            return self.matcher.fits(job)
        if not pinned:
            return {}
        fits = self.matcher.fits(job)
        named = (self.matcher.slot_classes[slot] for slot in pinned)
        return {slot_class: fits[slot_class] for slot_class in named if slot_class in fits}

    def _search_sleepers(self, demand: Demand) -> None:
        """Evaluates per-slot clauses during the class's own turn. Packing finds them cached."""
        limit = self.budget.used() + time_budget.FAIR_PART
        for group in self.supply.groups:
            if not group.may_take(demand):
                continue
            for sleeper in group.sleepers:
                if sleeper.accepts(demand):
                    break
                if self.budget.past(limit):
                    demand.timed_out = True
                    self.had_a_turn.add(demand.job.key)
                    return

    # These methods serve the jobs, in the order of service.

    def serve_from_up_and_waking(self) -> list[SlotCapacity]:
        """Places jobs on machines that are up, then on those waking. Returns their open slots."""
        up = self.supply.open_slots(Reason.ROOM, self.unexamined)
        waking = self.supply.open_slots(Reason.WAKING, self.unexamined)
        if parallel := [demand for demand in self.demands if demand.job.parallel]:
            asleep = [slot for sleeper in self.supply.sleepers for slot in sleeper.capacities]
            keep_whole_jobs(parallel, up + waking + asleep)

        # Slots that the negotiator has left empty go last, and not to the jobs that it passed over.
        left_empty = self.judgement.note_room(self.demands, up)
        trusted = SlotIndex(
            capacity
            for capacity in up
            if capacity.slot not in left_empty and capacity.machine not in self.given.closed
        )
        self._fill(trusted, self.demands, Reason.ROOM)
        doubted = SlotIndex(capacity for capacity in up if capacity.slot in left_empty)
        passed_over = self.judgement.note_passed_over(self.demands, doubted)
        others = [demand for demand in self.demands if demand not in passed_over]
        self._fill(doubted, others, Reason.ROOM)

        self._fill(self._closed_slots(up), self.demands, Reason.ROOM)
        self._fill(SlotIndex(waking), self.demands, Reason.WAKING)
        return up + waking

    def _closed_slots(self, up: list[SlotCapacity]) -> SlotIndex:
        """Returns the slots of surplus machines, for the jobs that have no room on the others."""
        closed = [capacity for capacity in up if capacity.machine in self.given.closed]
        if not (closed and any(demand.wanted() for demand in self.demands)):
            return SlotIndex(())
        # An index fills its last slots first.
        turn = {name: -place for place, name in enumerate(self.surplus.in_order_of_reopening)}
        return SlotIndex(sorted(closed, key=lambda capacity: turn[capacity.machine]))

    def _fill(self, slots: SlotIndex, demands: list[Demand], reason: Reason) -> None:
        if not slots.by_slot:
            return
        placements = slots.reuse_assignments(demands, self.given.machine_inputs)
        for demand in demands:
            if demand.wanted():
                demand.timed_out |= self.budget.past(time_budget.SERVING)
                placements += slots.fill(demand)
        give_reason(placements, reason)
        self.placed += placements

    def serve_from_slots_soon_free(self, open_slots: list[SlotCapacity]) -> Mapping[Demand, float]:
        """Sets aside the jobs that need not wait for a boot. Returns the known run times."""
        short_jobs = ShortJobs(self.demands, self.memory.run_times, self.snapshot, self.given)
        short_jobs.leave_to_running_machines(self.supply, open_slots, self.placed)
        return short_jobs.estimates

    def serve_from_sleepers(self) -> _ChosenSleepers:
        """Chooses sleepers for the jobs that are left, as far as the judgement allows."""
        unserved = [demand for demand in self.demands if demand.wanted() and demand.fits]
        chosen = _ChosenSleepers([], [])
        if unserved and self.supply.sleepers:
            chosen = self._choose_sleepers(unserved)
        self.judgement.report_passed_over(unserved)
        if self.out_of_time:
            for demand in unserved:
                demand.timed_out |= demand.wanted() > 0
        return chosen

    def _choose_sleepers(self, unserved: list[Demand]) -> _ChosenSleepers:
        allowances = {demand: self.judgement.allot(demand, self.shadowing) for demand in unserved}
        # When there is no time for every class, a fair order matters more than a tight packing.
        is_short_of_time = bool(self.unexamined) or self.memory.out_of_time
        order = self.in_turn if is_short_of_time else None
        choice = SleeperChoice(self.supply.groups, self.given, order, self._check_packing_time)

        confirmed = choice.for_confirmed(allowances)
        for demand, allowance in allowances.items():
            if allowance.refused:
                self.judgement.refuse(demand, allowance.refused)
        return _ChosenSleepers(confirmed, unconfirmed=choice.for_the_rest(unserved))

    def _check_packing_time(self) -> bool:
        """Notes whether the time for packing has run out, and returns True if it has."""
        if not self.out_of_time:
            self.out_of_time = self.budget.past(time_budget.PACKING)
        return self.out_of_time

    def wakes_of(self, chosen: list[Choice]) -> list[Assignment]:
        """Turns the chosen sleepers into wakes.

        While no startd has told how it rounds requests, a wake that only the assumed rounding
        calls for must wait.
        """
        needless: set[str] = set()
        if chosen and not rounding.is_known(self.snapshot, self.given.machine_inputs):
            loads = [choice.placements for choice in chosen]
            needless.update(rounding.needless_without_rounding(self.placed, loads))
        wakes = []
        for sleeper, placements in chosen:
            awaits = Limit.ROUNDING if sleeper.name in needless else None
            wakes.append(Assignment(sleeper.name, Cause.DEMAND, shares(placements), awaits))
        return wakes

    def explain_the_rest(self, run_times: Mapping[Demand, float]) -> dict[str, ClassResult]:
        """Gives a reason to every job that still has none, and returns each class's result."""
        results = {}
        for demand in self.in_turn:
            quota = self._blame_obstacle(demand)
            if not demand.left:
                self.had_a_turn.add(demand.job.key)
            demand.set_aside(Reason.NOT_EXAMINED, demand.left)
            results[demand.job.key] = ClassResult(
                user=demand.job.user,
                jobs=demand.whole_jobs(),
                cap=(quota.name, quota.size) if quota else None,
                run_time=run_times.get(demand),
            )
        for key, job in self.unexamined.items():
            results[key] = ClassResult(job.user, {Reason.NOT_EXAMINED: job.count})
        return results

    def _blame_obstacle(self, demand: Demand) -> Quota | None:
        """Sets aside the jobs left, if there is time to see why. Returns the quota to blame."""
        if not demand.left or demand.timed_out or self.budget.past(time_budget.EXPLAINING):
            return None
        avoids = demand.avoids
        demand.avoids = frozenset()  # The obstacle may be a machine that the jobs were kept from.
        obstacle = self.supply.obstacle(demand)
        demand.avoids = avoids
        quota = None if obstacle is Reason.NO_FIT else demand.exhausted_quota()
        if obstacle is Reason.BUSY and demand in self.judgement.room_unused:
            obstacle = Reason.ROOM_UNUSED
        if not demand.timed_out:  # The search for the obstacle may itself have run out of time.
            demand.set_aside(quota.reason if quota else obstacle, demand.left)
        return quota

    # These methods decide which sleepers the negotiator should not see.

    def find_shadowing(self, placed: list[Placement]) -> set[str]:
        """Returns the sleepers that the negotiator would prefer to the slots of these jobs."""
        if not placed:
            return set()
        groups = self.supply.advertised_groups()
        negotiator = self.snapshot.negotiator
        return shadowing_sleepers(placed, groups, negotiator, self.matcher, self.budget)

    def ask_for_matches_if_in_doubt(self, chosen: _ChosenSleepers) -> None:
        """Leaves the negotiator sleepers to match, if the plan needs its answer."""
        self.needs_matches = bool(chosen.unconfirmed) or self.judgement.has_disagreement
        if self.needs_matches:
            # Hiding sleepers for a machine that is still booting would leave none to match.
            on_live_slots = [each for each in self.placed if not each.capacity.slot.offline]
            self.shadowing = self.find_shadowing(on_live_slots)

    # These methods add the further wakes.

    def follow_the_negotiator(self, chosen: _ChosenSleepers) -> list[Assignment]:
        """Returns wakes of the sleepers that the negotiator matches to jobs without a machine."""
        taken = [choice.sleeper.name for choice in chosen.all]
        return self.judgement.follow_matches(self.demands, self.unexamined.values(), taken)

    def hedge(self, chosen: _ChosenSleepers, wakes: list[Assignment]) -> list[Assignment]:
        """Returns further wakes, in case some machines that jobs count on are dead."""
        # Unconfirmed wakes are paced, so only the first of them is taken to start now.
        starting = chosen.confirmed or chosen.unconfirmed[:1]
        awaited = {sleeper.name: list(placements) for sleeper, placements in starting}
        for placement in self.placed:
            machine = placement.capacity.machine
            if self.given.machine_inputs[machine].availability is Reason.WAKING:
                awaited.setdefault(machine, []).append(placement)
        woken = {wake.machine for wake in wakes}
        hedges = choose_hedges(self.given, self.supply, awaited)
        return [hedge for hedge in hedges if hedge.machine not in woken]

    def keep_common_room(
        self, use: MachineUse, open_slots: list[SlotCapacity], wakes: list[Assignment]
    ) -> Sequence[Assignment]:
        """Notes the room that keeps small jobs off scarce machines, and returns wakes for more."""
        choice = CommonRoomChoice(use, self.memory.scarcity)
        room = choice.choose(self.demands, open_slots, woken={wake.machine for wake in wakes})
        self.common_room = room.kept
        return room.wakes

    # These methods put the plan together.

    def needing_no_proof(self, chosen: _ChosenSleepers, hedges: list[Assignment]) -> set[str]:
        """Returns the machines whose wakes need not wait for the negotiator's answer."""
        confirmed = {choice.sleeper.name for choice in chosen.confirmed}
        return confirmed | {hedge.machine for hedge in hedges} | self.judgement.confirmed_by_match

    def write_up(
        self,
        wakes: list[Assignment],
        need_no_proof: set[str],
        results: dict[str, ClassResult],
        outlooks: Mapping[str, Outlook],
    ) -> Plan:
        """Paces the wakes, and adds what the lifecycle and the reports need to know."""
        snapshot = self.snapshot
        given = self.given
        supply = self.supply
        waiting = self.memory.waiting
        waiting.note_given(snapshot.activity.given_slots)
        served = shares_by_machine(self.placed)
        pacing = Pacing(snapshot, given, supply, waiting, served)
        up = {*supply.machines[Reason.ROOM], *supply.machines[Reason.NOT_READY]}
        return Plan(
            at=given.now,
            wakes=pacing.pace(wakes, need_no_proof),
            served=served,
            needed=self.judgement.needed(self.placed),
            surplus=self.surplus.choose(self.demands, self.placed, self.common_room),
            common_room=self.common_room,
            expected={group: outlook.keep for group, outlook in outlooks.items()},
            results=self.judgement.with_evidence(results),
            shadowing=frozenset(self.shadowing),
            needs_matches=self.needs_matches,
            excluded=frozenset(supply.excluded),
            kept_awake=frozenset(supply.must_wake & up),
            barred=supply.barred,
            unknown=frozenset(given.without_ad - snapshot.machines.keys()),
            settling=self.settling,
            room_unused=frozenset().union(*self.judgement.room_unused.values()),
            failed_claims=failed_claims.find(snapshot, given, supply, waiting, self.demands),
            progressed_at=dict(waiting.progressed_at),
            fits_only=self._fits_only(),
            silent_schedds=snapshot.silent_schedds,
            left_out=snapshot.left_out,
            last_cycle=waiting.last_cycle,
            negotiated_since=waiting.negotiated_since,
            negotiator_period=snapshot.activity.period,
            negotiator_duration=snapshot.activity.duration,
            negotiator_rest=snapshot.activity.rest,
        )

    def _fits_only(self) -> dict[str, tuple[str, ...]]:
        """Returns, for each class that has a machine up for it, the few machines that it fits.

        A failed try of jobs that fit few machines says nothing about the other machines.
        """
        up = (machine for machine in self.given.machine_inputs.values() if machine.up_since)
        keys = {share.job_class for machine in up for share in machine.jobs}
        awaited = [demand for demand in self.demands if demand.job.key in keys]
        return {
            demand.job.key: self.supply.fits_only(demand)
            for demand in awaited[:_MAX_AWAITED_CLASSES]
        }


def _order_of_service(demand: Demand) -> tuple[bool, float, float]:
    """Sorts parallel jobs first, then the submitters with the best priority, then larger jobs."""
    return not demand.job.parallel, demand.priority, -demand.job.usage.weight
