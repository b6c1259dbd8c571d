"""The what-if negotiation: which sleepers would run the jobs that nothing else will?

Each cycle plans afresh. Idle jobs are served, in this order, from

1. free room on machines that are up,
2. machines on their way up,
3. the turnover of those two, if the jobs are known to be short,
4. sleepers.

Only the last step asks for wakes. Every job is counted once, and gets a `Reason`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from statistics import median

from roosterd.core.ads import Ad, as_number, evaluate, wanted_from_target
from roosterd.core.allowance import Allowance
from roosterd.core.demand import Demand, Placement
from roosterd.core.filling import Shelf, fill, keep_promises
from roosterd.core.matcher import UNLIMITED, Matcher
from roosterd.core.model import Share
from roosterd.core.packing import Packer, Sleeper
from roosterd.core.plan import Assignment, Plan, Situation, Verdict
from roosterd.core.run_times import RunTimes
from roosterd.core.shadows import shadowing
from roosterd.core.snapshot import JobClass, Snapshot
from roosterd.core.supply import Supply
from roosterd.core.terms import Cause, Reason

_NEW_USER_PRIORITY = 500.0  # the negotiator's least priority times its default factor
_IN_USE = (Reason.ROOM, Reason.WAKING)


class Planner:
    """Keeps between cycles what makes the next one cheap, fair and better informed."""

    def __init__(self, matcher: Matcher | None = None) -> None:
        self.matcher = matcher or Matcher()
        self.run_times = RunTimes()
        self._examined: dict[str, int] = {}
        self._reads: dict[str, set[str]] = {}
        self._cycle = 0

    def plan(
        self, snapshot: Snapshot, situation: Situation, spent: Callable[[], float] = lambda: 0.0
    ) -> Plan:
        """`spent` tells the seconds used so far. Past the budget, the plan is what it has."""
        self._cycle += 1
        self.run_times.observe(snapshot, situation.now)
        self._reads = {
            job.key: self._reads.get(job.key) or wanted_from_target(job.ad)
            for job in snapshot.classes
        }
        slots = [slot for slots in snapshot.machines.values() for slot in slots]
        self.matcher.begin(slots, snapshot.classes, set().union(*self._reads.values()))
        plan = _Cycle(self, snapshot, situation, spent).run(self._in_turn(snapshot.classes))
        self._examined = {
            key: self._examined.get(key, 0) if Reason.NOT_EXAMINED in verdict.jobs else self._cycle
            for key, verdict in plan.verdicts.items()
        }
        return plan

    def _in_turn(self, classes: Iterable[JobClass]) -> list[JobClass]:
        """Users take turns, each with the class that has waited longest for a verdict."""
        turns: Counter[str] = Counter()
        order = []
        for job in sorted(classes, key=lambda job: self._examined.get(job.key, 0)):
            turns[job.user] += 1
            order.append((turns[job.user], job))
        return [job for _, job in sorted(order, key=lambda pair: pair[0])]


class _Cycle:
    def __init__(
        self, planner: Planner, snapshot: Snapshot, situation: Situation, spent: Callable[[], float]
    ) -> None:
        self.matcher, self.run_times = planner.matcher, planner.run_times
        self.snapshot, self.situation, self.spent = snapshot, situation, spent
        self.supply = Supply(snapshot, situation, self.matcher)
        self.allowance = Allowance(snapshot.negotiator, snapshot.machines)
        self.placements: list[Placement] = []  # on machines that are up or waking
        self.estimates: dict[Demand, float] = {}

    def past(self, share_of_budget: float) -> bool:
        return self.spent() > self.situation.planning.budget * share_of_budget

    def run(self, classes: list[JobClass]) -> Plan:
        shelves = {offers: self.supply.shelf(offers) for offers in _IN_USE if classes}
        demands = list(self.examine(classes, list(shelves.values())))
        demands.sort(key=lambda d: (d.priority, -d.job.usage.weight))
        for offers, shelf in shelves.items():
            self.serve(demands, offers, shelf)
        shadows = self.shadows()
        self.leave_to_drain(demands)
        wakes = self.wake_for(demands)
        wakes += self.wake_for_the_site(shadows)
        verdicts = {d.job.key: self.verdict(d) for d in demands}
        for job in classes[len(demands) :]:
            verdicts[job.key] = Verdict(job.user, {Reason.NOT_EXAMINED: job.count})
        served = defaultdict(list)
        for placement in self.placements:
            served[placement.room.machine].append(placement)
        return Plan(
            at=self.situation.now,
            wakes=wakes,
            served={name: _shares(placements) for name, placements in served.items()},
            verdicts=verdicts,
            shadowing=frozenset(shadows),
            excluded=frozenset(self.supply.excluded),
            kept_awake=frozenset(
                self.supply.must_wake.intersection(self.supply.names[Reason.ROOM])
            ),
            silent_schedds=self.snapshot.silent_schedds,
            left_out=self.snapshot.left_out,
        )

    def examine(self, classes: list[JobClass], shelves: list[Shelf]) -> Iterator[Demand]:
        """Matches each class against each kind of slot, until half of the budget is gone."""
        kinds = list(dict.fromkeys(self.supply.kinds.values()))
        priorities = self.snapshot.negotiator.priorities
        for job in classes:
            pinned = self.matcher.pinned_slots(job)
            tried = kinds if pinned is None else [self.supply.kinds[slot] for slot in pinned]
            fits = {kind: fit for kind in tried if (fit := self.matcher.fit(job, kind))}
            priority = priorities.get(job.usage.submitter, _NEW_USER_PRIORITY)
            demand = Demand(job, fits, pinned, self.allowance.caps(job.usage), priority)
            if job.parallel:
                self.keep_whole_jobs(demand, shelves)
            elif pinned is None and any(fit.checks for fit in fits.values()):
                # The search may judge every slot in turn. Paying for it here, and remembering the
                # answers, keeps one user's costly jobs from using up everyone's budget later.
                any(any(pile.offers(demand)) for pile in self.supply.piles if pile.may_take(demand))
            yield demand
            if self.past(0.5):
                return

    def keep_whole_jobs(self, demand: Demand, shelves: list[Shelf]) -> None:
        """Half of the machines that a parallel job needs are of no use to it."""
        rooms = [room for shelf in shelves for room in shelf]
        rooms += [room for sleeper in self.supply.sleepers for room in sleeper.rooms]
        fits = demand.fits
        slots = sum(r.copy().take(fits[r.kind], UNLIMITED) for r in rooms if r.kind in fits)
        if slots:
            whole = slots - slots % demand.job.width
            demand.settle(Reason.TOO_WIDE, demand.left - whole)

    def serve(self, demands: list[Demand], offers: Reason, shelf: Shelf) -> None:
        standings = self.situation.standings
        promises = {name: standings[name].jobs for name in self.supply.names[offers]}
        placements = list(keep_promises(shelf, {d.job.key: d for d in demands}, promises))
        for demand in demands:
            if self.past(0.8):
                demand.settle(Reason.NOT_EXAMINED, demand.left)
            placements += fill(shelf, demand)
        for _, demand, jobs in placements:
            demand.settled[offers] += jobs
        self.placements += placements

    def shadows(self) -> set[str]:
        if not self.placements:
            return set()
        negotiator = self.snapshot.negotiator
        return shadowing(self.placements, self.supply.piles, negotiator, self.matcher)

    def leave_to_drain(self, demands: list[Demand]) -> None:
        """Takes off the jobs that will have started elsewhere by the time a sleeper is up."""
        planning, standings = self.situation.planning, self.situation.standings
        for demand in demands:
            job = demand.job
            declared = evaluate(planning.run_time, Ad(job.ad.attrs)) if planning.run_time else None
            if not job.parallel and (
                seconds := self.run_times.estimate(job.family, as_number(declared))
            ):
                self.estimates[demand] = seconds
        if not (self.estimates and (sleepers := self.supply.names[Reason.QUEUED])):
            return
        horizon = median(standings[name].seconds for name in sleepers) + planning.patience
        turnover: Counter[object] = Counter()
        for room, demand, jobs in self.placements:
            if seconds := self.estimates.get(demand):
                free_for = max(0.0, horizon - standings[room.machine].seconds)
                turnover[demand] += jobs * int(free_for // seconds)
        for demand, seconds in self.estimates.items():
            job = demand.job
            running = self.snapshot.running.get(job.family, 0) * int(horizon // seconds)
            of_family = min(demand.left, max(0, running - turnover[job.family]))
            if of_family and not self.run_times.keeps_its_promise(
                job.key, job.count, self.situation.now, horizon
            ):
                continue
            turnover[job.family] += of_family
            if demand.wanted():
                demand.settle(Reason.DRAINING, min(demand.left, of_family + turnover[demand]))
                rounds = 1 + int(planning.patience // seconds)  # of jobs on each new slot
                demand.settle(Reason.DRAINING, demand.left - math.ceil(demand.left / rounds))

    def wake_for(self, demands: list[Demand]) -> list[Assignment]:
        for demand in demands:
            if demand.job.key in self.situation.futile:
                demand.settle(Reason.FUTILE, demand.left)
        if not (unserved := [demand for demand in demands if demand.wanted() and demand.fits]):
            return []
        packer = Packer(self.supply.piles, unserved, self.situation.starts_left)
        chosen: list[tuple[Sleeper, list[Placement]]] = []
        for demand in packer.order:
            chosen += packer.pack(demand, lambda: self.past(1.0))
            if self.past(1.0):
                demand.settle(Reason.NOT_EXAMINED, demand.wanted())
        for _, placements in chosen:
            for _, demand, jobs in placements:
                demand.settled[Reason.QUEUED] += jobs
        chosen.sort(key=lambda c: (min(p.demand.priority for p in c[1]), c[0].standing))
        return [Assignment(s.name, Cause.DEMAND, _shares(placements)) for s, placements in chosen]

    def wake_for_the_site(self, shadows: set[str]) -> list[Assignment]:
        """Wakes that no unserved job asks for."""
        situation = self.situation
        if not (self.supply.must_wake or situation.spares or (shadows and not situation.may_hide)):
            return []
        short = Counter(situation.spares)
        in_use = {placement.room.machine for placement in self.placements}
        for name in (name for offers in _IN_USE for name in self.supply.names[offers]):
            if name not in in_use and not any(s.claimed for s in self.snapshot.machines[name]):
                short[situation.standings[name].group] -= 1
        wakes = []
        for sleeper in sorted(self.supply.sleepers, key=lambda s: (s.standing, s.wear)):
            if sleeper.chosen:
                continue
            if sleeper.name in self.supply.must_wake:
                cause = Cause.UNHIBERNATE
            elif short[sleeper.group] > 0:
                cause = Cause.SPARE
            elif sleeper.name in shadows and not situation.may_hide and self.just_won(sleeper):
                cause = Cause.SHADOWING
            else:
                continue
            short[sleeper.group] -= 1
            wakes.append(Assignment(sleeper.name, cause))
        return wakes

    def just_won(self, sleeper: Sleeper) -> bool:
        """Whether the negotiator still matches it, though a machine that is up has room."""
        standings = self.situation.standings
        waiting = any(standings[p.room.machine].offers is Reason.ROOM for p in self.placements)
        matched = max(room.slot.ad.number("machinelastmatchtime") for room in sleeper.rooms)
        return waiting and self.situation.now - matched < 120

    def verdict(self, demand: Demand) -> Verdict:
        cap = demand.binding_cap() if demand.left else None
        if demand.left:
            obstacle = Reason.NOT_EXAMINED if self.past(1.2) else self.supply.obstacle(demand)
            cap = cap if obstacle is not Reason.NO_FIT else None
            demand.settle(cap.reason if cap else obstacle, demand.left)
        jobs = _whole_jobs(demand.settled, demand.job.width)
        binding = (cap.name, cap.size) if cap else None
        return Verdict(demand.job.user, jobs, binding, self.estimates.get(demand))


def _whole_jobs(slots: Counter[Reason], width: int) -> dict[Reason, int]:
    """A parallel job that is spread over several reasons counts under the last of them."""
    jobs, so_far = {}, 0
    for reason in Reason:
        if count := (so_far + slots[reason]) // width - so_far // width:
            jobs[reason] = count
        so_far += slots[reason]
    return jobs


def _shares(placements: Iterable[Placement]) -> tuple[Share, ...]:
    return tuple(
        Share(d.job.key, jobs, d.job.schedd, d.job.user, d.job.job_ids, room.slot.name)
        for room, d, jobs in placements
    )
