"""A simulated pool as it really is: nodes boot and sleep, and jobs wait, run and end."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import MachineStatus, hardware
from roosterd.core.enums.service import Gate
from roosterd.core.matching.job_class import JobClass, RuntimeKey, class_key
from roosterd.core.model.machine import Nic
from roosterd.core.planner.snapshot import RunningJob
from roosterd.inventory.hostlist import expand
from roosterd.simulation.clock import EPOCH, VirtualClock
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.collector import SimCollector
from roosterd.simulation.pool.negotiator import Resources, SimNegotiator
from roosterd.simulation.pool.records import (
    Boot,
    Seconds,
    SimAutocluster,
    SimClaim,
    SimJob,
    SimNode,
    SimSlot,
)

SCHEDD = "submit"
_CLAIM_WORKLIFE = 1200.0
CYCLE_DELAY = 20.0
_HIBERNATE_CHECK = 20.0
_HISTORY = 1000  # The run times of so many finished jobs wait for roosterd to read them.
# The ad of a node that has gone silent is stale, and then gone, after so many seconds.
_STALE_AFTER = 720.0
_AD_LIFETIME = 900.0


class Eviction(NamedTuple):
    at: float
    machine: str
    job: SimJob
    cause: str


class PoolModel:
    """The nodes, the queue, the collector and the negotiator, on one virtual clock."""

    node_class = SimNode
    collector_class = SimCollector

    def __init__(
        self, seed: int = 0, negotiator_interval: float = 60, start: float = EPOCH
    ) -> None:
        self.clock = VirtualClock(start)
        self.collector = self.collector_class(self.clock)
        self.negotiator = SimNegotiator()
        self.negotiator_interval = negotiator_interval
        self.nodes: dict[str, SimNode] = {}
        self.autoclusters: dict[str, SimAutocluster] = {}
        self._in_queue: dict[SimAutocluster, None] = {}  # These have jobs, or lately had.
        self.jobs: list[SimJob] = []
        self.history: deque[tuple[RuntimeKey, float]] = deque(maxlen=_HISTORY)
        self.evictions: list[Eviction] = []
        self.idle = self.running = 0
        self.running_jobs: dict[SimClaim, RunningJob] = {}
        self._seed = seed
        self._random = random.Random(seed)
        self._next_cycle = 0.0
        self._schedule_cycle(negotiator_interval)

    def __getitem__(self, name: str) -> SimNode:
        return self.nodes[name]

    def add(
        self,
        names: str,
        *,
        cpus: int = 1,
        memory: int = 0,
        gpus: int = 0,
        static: bool = False,
        attrs: Mapping[str, str] | None = None,
        **traits: Any,
    ) -> list[SimNode]:
        """Adds nodes by name or range. Memory is in MB, and 2048 for each core unless given."""
        return [
            self.adopt(name, ads.slot_ads(name, cpus, memory, gpus, static, attrs or {}), **traits)
            for name in expand(names)
        ]

    def adopt(
        self, name: str, slot_ads: Sequence[Ad], *, up: bool = False, **traits: Any
    ) -> SimNode:
        """Adds a node with these slots, asleep unless `up`. `traits` are fields of SimNode."""
        mac = "02:" + (len(self.nodes) + 1).to_bytes(5, "big").hex(":")
        traits.setdefault("nic", Nic(mac, "127.255.255.255"))
        node = self.nodes[name] = self.node_class(name, **traits)
        node.slots = [SimSlot(node, ad) for ad in slot_ads]
        cpus = sum(slot.free.get("cpus", 0) for slot in node.slots)
        memory = sum(slot.free.get("memory", 0) for slot in node.slots)
        node.hardware = hardware(cpus, memory)
        node.startd = int(self.clock.now()) - 86400
        if up:
            self._switch_on_at_start(node)
        else:
            self.collector.hear(node, offline=True)
        return node

    def set_sick(self, node: SimNode, is_sick: bool) -> None:
        """Makes the node's health check fail or pass. A sleeper's ad keeps what it last said."""
        node.sick = is_sick
        if node.up:
            self._run_health_check(node)
            self.collector.hear(node)

    def _run_health_check(self, node: SimNode) -> None:
        passes = not (node.sick or node.warming_up)
        if node.healthy != passes:
            node.healthy = passes
            for slot in node.slots:
                slot.set_healthy(node.healthy)

    def _end_warm_up(self, node: SimNode) -> None:
        node.warming_up = False
        self.set_sick(node, node.sick)

    def autocluster(self, schedd: str, ad: Ad) -> SimAutocluster:
        """Returns the autocluster of jobs with this ad, and makes it if it is new."""
        key = class_key(schedd, ad)
        number = len(self.autoclusters) + 1
        job_class = JobClass(key, schedd, ad, 0, f"{number}.0", autoclusters=frozenset([number]))
        return self.autoclusters.setdefault(key, SimAutocluster(job_class))

    def submit(
        self, count: int = 1, seconds: Seconds = 3600.0, schedd: str = SCHEDD, **job: Any
    ) -> list[SimJob]:
        """Queues jobs that run for so many seconds. `job` has the arguments of `ads.job_ad`."""
        return self.enqueue(self.autocluster(schedd, ads.job_ad(**job)), count, seconds)

    def enqueue(self, autocluster: SimAutocluster, count: int, seconds: Seconds) -> list[SimJob]:
        jobs = [
            SimJob(autocluster, _draw(seconds, self._random), self.clock.elapsed, number)
            for number in range(len(self.jobs), len(self.jobs) + count)
        ]
        autocluster.idle += jobs
        self._in_queue[autocluster] = None
        self.jobs += jobs
        self.idle += count
        return jobs

    def add_to_history(self, autocluster: SimAutocluster, count: int, seconds: Seconds) -> None:
        """Makes up finished jobs for the schedd's history."""
        key = autocluster.job_class.runtime_key
        rng = random.Random(f"history {self._seed}")
        self.history += ((key, _draw(seconds, rng)) for _ in range(min(count, _HISTORY)))

    def set_idle_time(self, seconds: float) -> None:
        """Gives every node this HIBERNATE before the run. With 0, they are all up for good."""
        for node in self.nodes.values():
            node.hibernate_after = seconds
            if not (seconds or node.power or node.dead or node.hung):
                self._switch_on_at_start(node)
            elif node.up and not node.running:
                self._fall_idle(node)

    def _switch_on_at_start(self, node: SimNode) -> None:
        node.power = True
        node.boots.append(Boot(self.clock.elapsed, at_start=True))
        self._join(node)

    def power_on(self, node: SimNode) -> None:
        if node.power or node.dead:
            return
        node.power = True
        node.boots.append(Boot(self.clock.elapsed))
        # Each boot has its own random numbers, so that other settings meet the same boot times.
        rng = random.Random(f"{self._seed} {node.name} {len(node.boots)}")
        if not node.hung:
            self.later(node, _draw(node.boot, rng), lambda: self._join(node))

    def hibernate(self, node: SimNode) -> None:
        """Puts the node to sleep with an offline ad. It hears no packet until its power is off."""
        if node.up:
            self._stop(node, "hibernated")
            self.collector.hear(node, offline=True)
            self.later(node, node.shutdown, lambda: self._power_off(node))

    def shut_down(self, node: SimNode) -> None:
        """Shuts the node down in order, which withdraws its ads."""
        if node.up:
            self._stop(node, "shut down")
            self.collector.drop(node)
            self.later(node, node.shutdown, lambda: self._power_off(node))

    def cut(self, node: SimNode) -> None:
        """Cuts the node's power. A live ad stays in the collector until it is too old."""
        self.collector.slots()  # The collector keeps the node's last ads as they were.
        self._stop(node, "power cut")
        self._power_off(node)
        if (seen := self.collector.statuses().get(node.name)) and not seen.offline:
            self.later(node, _STALE_AFTER, lambda: self.collector.drop(node, stale=True))
            self.later(node, _AD_LIFETIME, lambda: self.collector.drop(node))

    def crash(self, node: SimNode) -> None:
        """The node loses its power, and gets none until it is repaired."""
        node.dead = True
        self.cut(node)

    def repair(self, node: SimNode) -> None:
        node.dead = False
        self.power_on(node)

    def evict(self, node: SimNode, cause: str) -> None:
        """Sends the node's jobs back to the front of the queue."""
        for claim in [claim for slot in node.slots for claim in slot.claims]:
            job = claim.job
            self.evictions.append(Eviction(self.clock.elapsed, node.name, job, cause))
            self._end_job(claim)
            self._release(claim)
            job.started = None
            job.machine = ""
            job.autocluster.idle.appendleft(job)
            self.idle += 1

    def later(self, node: SimNode, seconds: float, action: Callable[[], object]) -> None:
        """Sets a timer, which lapses if the node's startd starts or stops before it is due."""
        generation = node.generation

        def unless_lapsed() -> None:
            if node.generation == generation:
                action()

        self.clock.after(seconds, unless_lapsed)

    def _join(self, node: SimNode) -> None:
        """Starts the node's startd."""
        node.up = True
        node.generation += 1
        node.job_starts = 0
        node.awake_until = node.surplus_until = 0
        node.startd = max(node.startd + 1, int(self.clock.now()))
        node.boots[-1].up = self.clock.elapsed
        node.delayed = node.gate and node.gate_delay > 0
        if node.delayed:
            self.later(node, node.gate_delay, lambda: self.end_delay(node))
        node.warming_up = bool(node.warm_up) and not node.boots[-1].at_start
        if node.warming_up:
            rng = random.Random(f"warm-up {self._seed} {node.name} {len(node.boots)}")
            self.later(node, _draw(node.warm_up, rng), lambda: self._end_warm_up(node))
        self._run_health_check(node)
        self.collector.hear(node)
        self._fall_idle(node)

    def end_delay(self, node: SimNode) -> None:
        """Opens the gate that was closed for a while after the boot."""
        node.delayed = False
        self.collector.hear(node)

    def set_surplus(self, node: SimNode, until: int) -> None:
        """Has the node take no new job until this time."""
        node.surplus_until = until

        def lapse() -> None:
            if node.surplus_until == until:
                node.surplus_until = 0

        if until:
            self.later(node, until - self.clock.now(), lapse)

    def _stop(self, node: SimNode, cause: str) -> None:
        node.up = node.drained = node.delayed = False
        self.evict(node, cause)
        node.generation += 1

    def _power_off(self, node: SimNode) -> None:
        if node.power:
            node.power = False
            node.boots[-1].off = self.clock.elapsed

    def _fall_idle(self, node: SimNode) -> None:
        """Starts the node's idle time, at whose end its own HIBERNATE acts."""
        since = node.idle_since = self.clock.elapsed

        def check() -> None:
            is_due = 0 < node.hibernate_after <= self.clock.elapsed - since + 1e-6
            if is_due and not node.running and node.idle_since == since:
                if node.has_owner or node.awake_until > self.clock.now():
                    self.later(node, _HIBERNATE_CHECK, check)
                else:
                    self.hibernate(node)

        if node.hibernate_after:
            self.later(node, node.hibernate_after, check)

    def advertised_autoclusters(self) -> Iterable[SimAutocluster]:
        """Returns the autoclusters that have idle or running jobs."""
        self._in_queue = {each: None for each in self._in_queue if each.idle or each.running}
        return self._in_queue

    def _schedule_cycle(self, seconds: float) -> None:
        """Sets the negotiator's timer, in place of the one that it has."""
        due = self._next_cycle = self.clock.elapsed + seconds

        def unless_moved() -> None:
            if self._next_cycle == due:
                self._schedule_cycle(self.negotiator_interval)
                self.negotiate()

        self.clock.after(seconds, unless_moved)

    def hasten_cycle(self) -> None:
        """Has the next cycle begin as soon as the negotiator has had its rest."""
        rested_in = max(0.0, self.negotiator.last_cycle + CYCLE_DELAY - self.clock.now())
        if self.clock.elapsed + rested_in < self._next_cycle:
            self._schedule_cycle(rested_in)

    def negotiate(self) -> None:
        """Runs one cycle of the negotiator now."""
        self.negotiator.begin_cycle(self.clock.now())
        if not self.idle:
            return
        seen = self.collector.statuses()
        nodes = [self.nodes[name] for name in seen]
        offered = (node for node in nodes if _is_offered(node, seen[node.name]))
        asleep = (node for node in nodes if seen[node.name].offline and not node.marking)
        self.negotiator.negotiate(
            self.advertised_autoclusters(),
            (slot for node in offered for slot in node.slots),
            (slot for node in asleep for slot in node.slots),
            self.claim,
        )

    def claim(self, autocluster: SimAutocluster, slot: SimSlot, taken: Resources) -> None:
        """Starts the autocluster's first job on the slot."""
        claim = SimClaim(slot, autocluster.idle[0], taken, self.clock.elapsed)
        slot.claims[claim] = None
        for name, amount in taken.items():
            slot.free[name] -= amount
        if not slot.node.running:
            slot.node.busy_since = self.clock.elapsed
        slot.node.running += 1
        self._start_job(claim)
        self.report_slot(slot)

    def report_slot(self, slot: SimSlot) -> None:
        """Tells the collector that a slot was claimed or released."""
        self.collector.hear(slot.node)

    def _start_job(self, claim: SimClaim) -> None:
        autocluster = claim.job.autocluster
        node = claim.slot.node
        job = claim.job = autocluster.idle.popleft()
        job.started = self.clock.elapsed
        job.machine = node.name
        self.idle -= 1
        self.running += 1
        autocluster.running += 1
        user = autocluster.job_class.user
        slot = claim.slot.empty.name
        self.running_jobs[claim] = RunningJob(node.name, slot, user, claim.taken, self.clock.now())
        node.job_starts += 1
        node.boots[-1].jobs += 1
        for name, amount in autocluster.limits:
            self.negotiator.in_use[name] += round(amount)

        def unless_evicted() -> None:
            if claim in claim.slot.claims:
                self._finish(claim)

        self.clock.after(job.seconds, unless_evicted)

    def _finish(self, claim: SimClaim) -> None:
        """Ends a job. The schedd keeps a young claim for the next like job, with no negotiation."""
        claim.job.finished = self.clock.elapsed
        self.history.append((claim.job.autocluster.job_class.runtime_key, claim.job.seconds))
        self._end_job(claim)
        young = self.clock.elapsed - claim.since < _CLAIM_WORKLIFE
        if claim.job.autocluster.idle and young and claim.slot.node.takes_jobs:
            self._start_job(claim)
        else:
            self._release(claim)

    def _end_job(self, claim: SimClaim) -> None:
        autocluster = claim.job.autocluster
        autocluster.running -= 1
        self.running -= 1
        del self.running_jobs[claim]
        self.collector.changes += 1
        for name, amount in autocluster.limits:
            self.negotiator.in_use[name] -= round(amount)

    def _release(self, claim: SimClaim) -> None:
        slot = claim.slot
        node = claim.slot.node
        del slot.claims[claim]
        for name, amount in claim.taken.items():
            slot.free[name] += amount
        node.running -= 1
        if not node.running:
            node.seconds_busy += self.clock.elapsed - node.busy_since
        if node.up:
            self.report_slot(slot)
            if not node.running:
                self._fall_idle(node)


def _is_offered(node: SimNode, seen: MachineStatus) -> bool:
    """Says whether the negotiator matches the node as a live one, even if it has crashed."""
    if node.marking and not node.marking.users:
        return False
    was_willing = seen.gate in (Gate.NONE, Gate.OPEN) and not (seen.drained or seen.has_owner)
    has_left_a_live_ad = not node.up and (seen.live or seen.stale)
    return node.takes_jobs or (has_left_a_live_ad and was_willing)


def _draw(seconds: Seconds, rng: random.Random) -> float:
    return rng.uniform(*seconds) if isinstance(seconds, tuple) else seconds
