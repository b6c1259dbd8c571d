"""What a simulated pool is made of: a clock, nodes with their slots, and jobs."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from roosterd.core.actions import Marking
from roosterd.core.classads.ad import Ad
from roosterd.core.model import Nic
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.core.planner.snapshot import JobClass, Slot

Seconds = float | tuple[float, float]  # exactly, or at random between the two

EPOCH = 1_800_000_000.0


class VirtualClock:
    """Time passes only when it is told to."""

    def __init__(self, start: float = EPOCH) -> None:
        self.boot, self.start, self.elapsed = "simulated", start, 0.0
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self.start + self.elapsed

    def steady(self) -> float:
        return self.elapsed

    def step(self, seconds: float) -> None:
        """Sets the time of day forward or back. No time passes."""
        self.start += seconds

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (self.elapsed + seconds, next(self._order), action))

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def run_to(self, elapsed: float) -> None:
        while self.next_timer() <= elapsed:
            self.elapsed, _, action = heapq.heappop(self._timers)
            action()
        self.elapsed = max(self.elapsed, elapsed)


@dataclass(eq=False)
class SimAutocluster:
    """The jobs of one job class."""

    job_class: JobClass
    idle: deque["SimJob"] = field(default_factory=deque)
    running: int = 0

    @cached_property
    def limits(self) -> list[tuple[str, float]]:
        return list(concurrency_limits(self.job_class.usage.limits))

    @cached_property
    def claimed_ad(self) -> Ad:
        """What a slot says about the job that it runs."""
        ours = {"user": "remoteuser", "concurrencylimits": "concurrencylimits"}
        attrs = self.job_class.ad.attrs
        said = {theirs: attrs[name] for name, theirs in ours.items() if name in attrs}
        return Ad({"state": '"Claimed"', "activity": '"Busy"', **said})

    @cached_property
    def dynamic_slot(self) -> Slot:
        return Slot(self.claimed_ad.replace({"dynamicslot": "true", "requirements": "false"}))


@dataclass(eq=False, slots=True)
class SimJob:
    """Times are seconds since the simulation began."""

    line: SimAutocluster
    seconds: float
    submitted: float
    started: float | None = None
    finished: float | None = None
    machine: str = ""


@dataclass(eq=False, slots=True)
class SimClaim:
    bay: "SimSlot"
    job: SimJob
    taken: dict[str, int]
    since: float


class SimSlot:
    """A static or partitionable slot, and the claims on it."""

    def __init__(self, node: "SimNode", ad: Ad) -> None:
        self.node = node
        self.empty = Slot(ad.replace({"offline": "false"}))
        self.asleep = Slot(ad.replace({"offline": "true"}))
        self.free = dict(self.empty.free)
        self.claims: dict[SimClaim, None] = {}

    def ad(self) -> Ad:
        if not self.claims:
            return self.empty.ad
        if self.empty.partitionable:
            return self.empty.ad.replace({name: str(left) for name, left in self.free.items()})
        return self.empty.ad.replace(next(iter(self.claims)).job.line.claimed_ad.attrs)

    def slots(self) -> list[Slot]:
        """For speed, one dynamic slot stands for all the claims that no limit counts."""
        if not self.claims:
            return [self.empty]
        if not self.empty.partitionable:
            return [Slot(self.ad())]
        if self.empty.gpus:
            carved = Slot(self.ad())
        else:  # only numbers differ, and reading an ad afresh is slow
            carved = copy(self.empty)
            carved.ad, carved.free = self.ad(), dict(self.free)
        lines = [claim.job.line for claim in self.claims]
        counted = [line for line in lines if line.limits] or lines[:1]
        return [carved, *(line.dynamic_slot for line in counted)]


@dataclass(eq=False)
class SimNode:
    """A machine as it really is, whatever the collector or roosterd believe."""

    name: str
    nic: Nic

    # These may be changed at any time.
    boot: Seconds = 60.0
    shutdown: float = 10.0
    hibernate_after: float = 0.0  # of idleness, by its own HIBERNATE; 0 is never
    dead: bool = False  # never gets power
    deaf: bool = False  # ignores magic packets
    hung: bool = False  # gets power, and never joins the pool
    stubborn: bool = False  # ignores orders to shut down
    loses_ad: bool = False  # withdraws its offline ad ten seconds after sending it
    bmc: Literal["ok", "unreachable", "refusing"] = "ok"  # also a plug, or a site's script
    gate: bool = True  # has the execute-node drop-in
    gate_delay: float = 0.0  # for which the gate is closed after a boot

    bays: Sequence[SimSlot] = ()
    power: bool = False
    up: bool = False  # its startd runs
    life: int = 0  # timers set in an earlier life are void
    startd: int = 0
    running: int = 0
    job_starts: int = 0
    idle_since: float = 0.0
    hold_note: str | None = None  # the gate is closed, also after a reboot
    delayed: bool = False
    drained: bool = False
    marking: Marking | None = None
    boots: list["Boot"] = field(default_factory=list)

    @property
    def takes_jobs(self) -> bool:
        return self.up and self.hold_note is None and not (self.drained or self.delayed)


@dataclass(slots=True)
class Boot:
    """From power on to power off, in seconds since the simulation began."""

    on: float
    up: float | None = None
    off: float | None = None
    jobs: int = 0
    at_start: bool = False  # it was on already
