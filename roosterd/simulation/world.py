"""A simulated pool as it really is: nodes boot and sleep, and jobs wait, run and end."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from roosterd.core.classads.ad import Ad
from roosterd.core.model import Nic
from roosterd.core.planner.snapshot import JobClass, class_key
from roosterd.inventory.hostlist import expand
from roosterd.simulation import ads
from roosterd.simulation.collector import SimCollector
from roosterd.simulation.negotiator import SimNegotiator, Taken
from roosterd.simulation.parts import (
    EPOCH,
    Boot,
    Seconds,
    SimAutocluster,
    SimClaim,
    SimJob,
    SimNode,
    SimSlot,
    VirtualClock,
)

SCHEDD = "submit"
_CLAIM_WORKLIFE = 1200.0
_UPDATE_INTERVAL = 300.0
_STALE_AFTER, _AD_LIFETIME = 720.0, 900.0
_WITHDRAWAL = 10.0


class Eviction(NamedTuple):
    at: float
    machine: str
    job: SimJob
    cause: str


class World:
    def __init__(
        self, seed: int = 0, negotiator_interval: float = 60, start: float = EPOCH
    ) -> None:
        self.clock = VirtualClock(start)
        self.collector = SimCollector(self.clock)
        self.negotiator = SimNegotiator()
        self.negotiator_interval = negotiator_interval
        self.silent_schedds: set[str] = set()
        self.nodes: dict[str, SimNode] = {}
        self.lines: dict[str, SimAutocluster] = {}
        self.jobs: list[SimJob] = []
        self.evictions: list[Eviction] = []
        self.idle = self.running = 0
        self._seed, self._random = seed, random.Random(seed)
        self.clock.after(negotiator_interval, self._negotiate)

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
        """Names or ranges. Memory is in MB, 2048 for each core unless given."""
        shape = (cpus, memory, gpus, static, attrs or {})
        return [self.adopt(n, ads.slot_ads(n, *shape), **traits) for n in expand(names)]

    def adopt(self, name: str, slots: Sequence[Ad], *, up: bool = False, **traits: Any) -> SimNode:
        """`traits` are fields of Node. Unless `up`, it is asleep, with an offline ad."""
        mac = "02:" + (len(self.nodes) + 1).to_bytes(5, "big").hex(":")
        node = self.nodes[name] = SimNode(name, **{"nic": Nic(mac, "127.255.255.255"), **traits})
        node.bays = [SimSlot(node, ad) for ad in slots]
        node.startd = int(self.clock.now()) - 86400
        if up:
            node.power = True
            node.boots.append(Boot(self.clock.elapsed, at_start=True))
            self._join(node)
        else:
            self.collector.hear(node, offline=True)
        return node

    def submit(
        self,
        count: int = 1,
        seconds: Seconds = 3600.0,
        *,
        cpus: int = 1,
        memory: int = 128,
        gpus: int = 0,
        user: str = "alice",
        requirements: str = "",
        attrs: Mapping[str, str] | None = None,
        schedd: str = SCHEDD,
    ) -> list[SimJob]:
        ad = ads.job_ad(user, cpus, memory, gpus, requirements, attrs or {})
        return self.enqueue(self.line(schedd, ad), count, seconds)

    def line(self, schedd: str, ad: Ad) -> SimAutocluster:
        key = class_key(schedd, ad)
        job_class = JobClass(key, schedd, ad, 0, f"{len(self.lines) + 1}.0")
        return self.lines.setdefault(key, SimAutocluster(job_class))

    def enqueue(self, line: SimAutocluster, count: int, seconds: Seconds) -> list[SimJob]:
        jobs = [
            SimJob(line, _draw(seconds, self._random), self.clock.elapsed) for _ in range(count)
        ]
        line.idle += jobs
        self.jobs += jobs
        self.idle += count
        return jobs

    def remove_idle_jobs(self) -> None:
        self.idle = 0
        self.collector.changes += 1
        for line in self.lines.values():
            line.idle.clear()

    def power_on(self, node: SimNode) -> None:
        if node.power or node.dead:
            return
        node.power = True
        node.boots.append(Boot(self.clock.elapsed))
        # Its own dice, so that other settings meet the same boot times.
        dice = random.Random(f"{self._seed} {node.name} {len(node.boots)}")
        if not node.hung:
            self.later(node, _draw(node.boot, dice), lambda: self._join(node))

    def hibernate(self, node: SimNode) -> None:
        """It leaves an offline ad, and hears no magic packet until its power is off."""
        if node.up:
            self._stop(node, "hibernated")
            self.collector.hear(node, offline=True)
            if node.loses_ad:
                self.later(node, _WITHDRAWAL, lambda: self.collector.drop(node))
            self.later(node, node.shutdown, lambda: self._power_off(node))

    def shut_down(self, node: SimNode) -> None:
        """It withdraws its ads."""
        if node.up:
            self._stop(node, "shut down")
            self.collector.drop(node)
            self.later(node, node.shutdown, lambda: self._power_off(node))

    def cut(self, node: SimNode) -> None:
        """A live ad stays in the collector until it is too old."""
        self.collector.slots()  # its last ads, as they were
        self._stop(node, "power cut")
        self._power_off(node)
        if (seen := self.collector.statuses().get(node.name)) and not seen.offline:
            self.later(node, _STALE_AFTER, lambda: self.collector.drop(node, stale=True))
            self.later(node, _AD_LIFETIME, lambda: self.collector.drop(node))

    def restart_collector(self, keeps_offline_ads: bool = True) -> None:
        """Nodes that are up report again, each in its own time."""
        collector = self.collector
        collector.started = max(collector.started + 1, int(self.clock.now()))
        for name, seen in list(collector.statuses().items()):
            if not (seen.offline and keeps_offline_ads):
                collector.drop(self.nodes[name])
        for node in self.nodes.values():
            if node.up:
                self._report_later(node, self._random.uniform(1, _UPDATE_INTERVAL))

    def _report_later(self, node: SimNode, seconds: float) -> None:
        self.later(node, seconds, lambda: self.collector.hear(node))

    def evict(self, node: SimNode, cause: str) -> None:
        for claim in [claim for bay in node.bays for claim in bay.claims]:
            job = claim.job
            self.evictions.append(Eviction(self.clock.elapsed, node.name, job, cause))
            self._end_job(claim)
            self._release(claim)
            job.started, job.machine = None, ""
            job.line.idle.appendleft(job)
            self.idle += 1

    def later(self, node: SimNode, seconds: float, action: Callable[[], object]) -> None:
        """Unless the node's startd has started or stopped by then."""
        life = node.life
        self.clock.after(seconds, lambda: node.life == life and action())

    def _join(self, node: SimNode) -> None:
        node.up, node.life, node.job_starts = True, node.life + 1, 0
        node.startd = max(node.startd + 1, int(self.clock.now()))
        node.boots[-1].up = self.clock.elapsed
        node.delayed = node.gate and node.gate_delay > 0
        if node.delayed:
            self.later(node, node.gate_delay, lambda: self.end_delay(node))
        self.collector.hear(node)
        self._fall_idle(node)

    def end_delay(self, node: SimNode) -> None:
        node.delayed = False
        self.collector.hear(node)

    def _stop(self, node: SimNode, cause: str) -> None:
        node.up = node.drained = node.delayed = False
        self.evict(node, cause)
        node.life += 1

    def _power_off(self, node: SimNode) -> None:
        if node.power:
            node.power, node.boots[-1].off = False, self.clock.elapsed

    def _fall_idle(self, node: SimNode) -> None:
        since = node.idle_since = self.clock.elapsed

        def check() -> None:
            if node.hibernate_after and not node.running and node.idle_since == since:
                self.hibernate(node)

        if node.hibernate_after:
            self.later(node, node.hibernate_after, check)

    def _negotiate(self) -> None:
        self.clock.after(self.negotiator_interval, self._negotiate)
        if not self.idle or self.collector.down:
            return
        seen = self.collector.statuses()
        nodes = [self.nodes[name] for name in seen]
        self.negotiator.negotiate(
            (v for v in self.lines.values() if v.job_class.schedd not in self.silent_schedds),
            (bay for node in nodes if node.takes_jobs for bay in node.bays),
            (b for n in nodes if seen[n.name].offline and not n.marking for b in n.bays),
            self.claim,
        )

    def claim(self, line: SimAutocluster, bay: SimSlot, taken: Taken) -> None:
        """Starts the line's first job there."""
        claim = SimClaim(bay, line.idle[0], taken, self.clock.elapsed)
        bay.claims[claim] = None
        for name, amount in taken.items():
            bay.free[name] -= amount
        bay.node.running += 1
        self._start_job(claim)
        self.collector.hear(bay.node)

    def _start_job(self, claim: SimClaim) -> None:
        line, node = claim.job.line, claim.bay.node
        job = claim.job = line.idle.popleft()
        job.started, job.machine = self.clock.elapsed, node.name
        self.idle, self.running = self.idle - 1, self.running + 1
        line.running += 1
        node.job_starts += 1
        node.boots[-1].jobs += 1
        for name, amount in line.limits:
            self.negotiator.in_use[name] += round(amount)
        self.clock.after(job.seconds, lambda: claim in claim.bay.claims and self._finish(claim))

    def _finish(self, claim: SimClaim) -> bool:
        """A schedd keeps its claim for the next job of the same kind, with no negotiation."""
        claim.job.finished = self.clock.elapsed
        self._end_job(claim)
        young = self.clock.elapsed - claim.since < _CLAIM_WORKLIFE
        if reused := bool(claim.job.line.idle and young and claim.bay.node.takes_jobs):
            self._start_job(claim)
        else:
            self._release(claim)
        return reused

    def _end_job(self, claim: SimClaim) -> None:
        line = claim.job.line
        line.running, self.running = line.running - 1, self.running - 1
        self.collector.changes += 1
        for name, amount in line.limits:
            self.negotiator.in_use[name] -= round(amount)

    def _release(self, claim: SimClaim) -> None:
        bay, node = claim.bay, claim.bay.node
        del bay.claims[claim]
        for name, amount in claim.taken.items():
            bay.free[name] += amount
        node.running -= 1
        if node.up:
            self.collector.hear(node)
            if not node.running:
                self._fall_idle(node)


def _draw(seconds: Seconds, dice: random.Random) -> float:
    return dice.uniform(*seconds) if isinstance(seconds, tuple) else seconds
