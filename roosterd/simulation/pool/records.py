"""The records of a simulated pool: nodes with their slots and boots, and jobs with their claims."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from roosterd.core.actions import Marking
from roosterd.core.classads.ad import Ad
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Nic
from roosterd.core.planner.negotiator_limits import concurrency_limits

Seconds = float | tuple[float, float]  # A pair means a random time between the two.
HEALTH_CHECK = "Healthy is true"


@dataclass(eq=False)
class SimAutocluster:
    """An autocluster holds the jobs of one job class."""

    job_class: JobClass
    idle: deque["SimJob"] = field(default_factory=deque)
    running: int = 0

    @cached_property
    def limits(self) -> list[tuple[str, float]]:
        return list(concurrency_limits(self.job_class.usage.limits))

    @cached_property
    def claimed_ad(self) -> Ad:
        """Returns the attributes that a slot gains when it runs one of these jobs."""
        slot_names = {"user": "remoteuser", "concurrencylimits": "concurrencylimits"}
        attrs = self.job_class.ad.attrs
        said = {slot_names[name]: attrs[name] for name in slot_names if name in attrs}
        return Ad({"state": '"Claimed"', "activity": '"Busy"', **said})

    @cached_property
    def dynamic_slot(self) -> Slot:
        return Slot(self.claimed_ad.replace({"dynamicslot": "true", "requirements": "false"}))


@dataclass(eq=False, slots=True)
class SimJob:
    """A job's times are seconds since the simulation began."""

    autocluster: SimAutocluster
    seconds: float
    submitted: float
    number: int
    started: float | None = None
    finished: float | None = None
    machine: str = ""


@dataclass(eq=False, slots=True)
class SimClaim:
    slot: "SimSlot"
    job: SimJob
    taken: dict[str, int]
    since: float


class SimSlot:
    """This is a static or partitionable slot, with the claims on it."""

    def __init__(self, node: "SimNode", ad: Ad) -> None:
        self.node = node
        self.set_ad(ad)
        self.free = dict(self.empty.free)
        self.claims: dict[SimClaim, None] = {}

    def set_ad(self, ad: Ad) -> None:
        self.empty = Slot(ad.replace({"offline": "false"}))
        self.asleep = Slot(ad.replace({"offline": "true"}))

    def set_healthy(self, is_healthy: bool) -> None:
        """Gives START a health check, if it has none yet, and sets what the check says."""
        ad = self.empty.advertised
        if "healthy" not in ad.attrs:
            ad = ad.replace({"start": f"({ad.attrs.get('start', 'true')}) && {HEALTH_CHECK}"})
        self.set_ad(ad.replace({"healthy": "true" if is_healthy else "false"}))

    def ad(self) -> Ad:
        """Returns the slot's ad as it reads with its present claims."""
        if not self.claims:
            return self.empty.ad
        if self.empty.partitionable:
            return self.empty.ad.replace({name: str(left) for name, left in self.free.items()})
        return self.empty.ad.replace(next(iter(self.claims)).job.autocluster.claimed_ad.attrs)

    def users(self) -> set[str]:
        return {claim.job.autocluster.job_class.user for claim in self.claims}

    def advertised(self) -> list[Slot]:
        """Returns this slot and its dynamic slots, as the collector has them.

        For speed, only claims that a limit counts have a dynamic slot, or else the first.
        """
        if not self.claims:
            return [self.empty]
        if not self.empty.partitionable:
            return [Slot(self.ad())]
        if self.empty.gpus:
            carved = Slot(self.ad())
        else:  # Only numbers differ, and reading an ad afresh is slow.
            carved = copy(self.empty)
            carved.ad = self.ad()
            carved.free = dict(self.free)
        autoclusters = [claim.job.autocluster for claim in self.claims]
        limited = [autocluster for autocluster in autoclusters if autocluster.limits]
        shown = limited or autoclusters[:1]
        return [carved, *(autocluster.dynamic_slot for autocluster in shown)]


@dataclass(eq=False)
class SimNode:
    """A node is a machine as it really is, whatever the collector or roosterd believe."""

    name: str
    nic: Nic

    # These traits may be changed at any time.
    boot: Seconds = 60.0
    warm_up: Seconds = 0.0  # Its health check fails for so long after each boot.
    shutdown: float = 10.0
    hibernate_after: float = 0.0  # Its own HIBERNATE acts after so much idleness; 0 is never.
    dead: bool = False  # A dead node never gets power.
    deaf: bool = False  # A deaf node ignores magic packets.
    hung: bool = False  # A hung node gets power, and never joins the pool.
    refuses_claims: bool = False  # The node's ads take jobs, and its startd takes none.
    gate: bool = True  # The node has the execute-node drop-in.
    has_owner: bool = False  # Someone is at the node, so it takes no job and does not hibernate.
    gate_delay: float = 0.0  # The gate is closed for this long after a boot.

    slots: Sequence[SimSlot] = ()
    hardware: str = ""
    power: bool = False
    up: bool = False  # The node's startd runs.
    generation: int = 0  # The count rises when the startd starts or stops, which voids its timers.
    startd: int = 0  # The node's startd last started at this time.
    running: int = 0
    busy_since: float = 0.0
    seconds_busy: float = 0.0  # The node had jobs for this long before `busy_since`.
    job_starts: int = 0
    idle_since: float = 0.0
    awake_until: int = 0
    surplus_until: int = 0  # The node takes no new job, and reopens at this time.
    watts: float | None = None  # The node's BMC or plug reports this draw.
    hold_note: str | None = None  # With a note the gate is closed, also after a reboot.
    delayed: bool = False  # The gate is still closed after a boot.
    warming_up: bool = False
    sick: bool = False  # The node's health check fails whenever it runs.
    healthy: bool = True  # The health check last said so.
    drained: bool = False
    marking: Marking | None = None
    boots: list["Boot"] = field(default_factory=list)

    @property
    def takes_jobs(self) -> bool:
        is_closed = self.hold_note is not None or self.drained or self.delayed or self.surplus_until
        return self.up and self.healthy and not (is_closed or self.has_owner)


@dataclass(slots=True)
class Boot:
    """A boot lasts from power on to power off. Times are seconds since the simulation began."""

    on: float
    up: float | None = None
    off: float | None = None
    jobs: int = 0
    at_start: bool = False  # The node was on when the simulation began.
