"""The pool as the planner sees it: slots, idle jobs by class, and the negotiator's rules."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, NewType

from roosterd.core.classads.ad import Ad, quote, wanted_from_target
from roosterd.core.classads.clauses import clauses

PARALLEL_UNIVERSE = 11
STANDARD_RESOURCES = ("cpus", "memory", "disk")
MAX_RESOURCES = 32

# The planner reads these attributes, besides those that expressions refer to.
SLOT_ATTRIBUTES = frozenset(
    """name machine requirements rank start offline state activity partitionableslot dynamicslot
    machineresources cpus memory disk totalslotcpus totalslotmemory totalslotdisk unhibernate
    consumptioncpus consumptionmemory consumptiondisk remoteuser accountinggroup concurrencylimits
    machinelastmatchtime""".split()
)
JOB_ATTRIBUTES = frozenset(
    """user owner cmd requirements rank jobuniverse minhosts accountinggroup
    concurrencylimits requestcpus requestmemory requestdisk requestgpus
    requiregpus""".split()
)


@lru_cache(maxsize=1024)
def _shared(value: tuple[str, ...]) -> tuple[str, ...]:
    """Lets ten thousand slots of one type share one tuple, which then compares by identity."""
    return value


def resource_names(ad: Ad) -> tuple[str, ...]:
    return _resource_names(ad.string("machineresources"))


@lru_cache(maxsize=256)
def _resource_names(listed: str) -> tuple[str, ...]:
    names = [*STANDARD_RESOURCES, *re.findall(r"[a-z_]\w*", listed.lower(), re.ASCII)]
    return tuple(name for name in dict.fromkeys(names) if name != "swap")[:MAX_RESOURCES]


class Slot:
    """One slot ad. A `Slot` is built once for each version of the ad, and reused between cycles."""

    def __init__(self, ad: Ad) -> None:
        self.name = ad.string("name")
        self.offline = ad.flag("offline")
        self.partitionable = ad.flag("partitionableslot")
        self.dynamic = ad.flag("dynamicslot")
        state = ad.string("state")
        self.claimed = state in ("Claimed", "Preempting", "Matched") and not self.offline
        # The collector hears of a claim before the schedd marks the job as running.
        awaiting_job = state in ("Claimed", "Matched") and ad.string("activity") == "Idle"
        self.open = self.offline or awaiting_job or state in ("Unclaimed", "Owner", "Backfill")
        self.resources = resource_names(ad)
        self.free = {name: int(ad.number(name)) for name in self.resources if name in ad.attrs}
        self.gpus = _gpus(ad)
        self.ad = ad.replace({"availablegpus": gpu_list(self.gpus)}) if self.gpus else ad
        only_for_claimant = [_claimant_clause(ad)] if self.claimed and awaiting_job else []
        self.clauses = _shared((*clauses(ad), *only_for_claimant))
        self.expressions = self.ad.expressions

    @cached_property
    def total(self) -> Mapping[str, int]:
        """Returns the slot's resources when no job is on it."""
        if not self.partitionable:
            return self.free
        return {
            name: int(self.ad.number(f"totalslot{name}", free)) for name, free in self.free.items()
        }

    @cached_property
    def usage(self) -> "Usage":
        submitter = self.ad.string("accountinggroup") or self.ad.string("remoteuser")
        return Usage(submitter, self.ad.string("concurrencylimits"), self.ad.number("cpus", 1))


class Usage(NamedTuple):
    """The quotas that a claim or a job counts against, and its weight in cores."""

    submitter: str
    limits: str
    weight: float


def _gpus(ad: Ad) -> tuple[str, ...]:
    """Returns each free GPU's property ad, which the slot lists under a name of its own."""
    listed = ad.attrs.get("availablegpus", "").lower()
    names = re.findall(r"\bgpus_\w+", listed) if "[" not in listed else []
    return tuple(ad.attrs.get(name, "[]") for name in names)


def gpu_list(gpus: Sequence[str]) -> str:
    return "{ " + ",".join(gpus) + " }"


def _claimant_clause(ad: Ad) -> str:
    user = ad.string("remoteuser")
    if user.startswith("DedicatedScheduler"):
        return f"TARGET.JobUniverse == {PARALLEL_UNIVERSE}"
    return f"TARGET.User == {quote(user)}" if user else "true"


RuntimeKey = NewType("RuntimeKey", str)


def runtime_key(schedd: str, ad: Ad) -> RuntimeKey:
    """Jobs with one key are taken to run equally long. A job keeps its key once it runs."""
    values = (ad.attrs.get(name, "") for name in ("user", "cmd", "requestcpus"))
    return RuntimeKey("\n".join([schedd, *values]))


def class_key(schedd: str, ad: Ad) -> str:
    text = repr((schedd, sorted(ad.attrs.items())))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class JobClass:
    """Idle jobs of one schedd that no machine can tell apart."""

    key: str
    schedd: str
    ad: Ad
    count: int
    job_ids: str = ""

    @cached_property
    def user(self) -> str:
        return self.ad.string("user") or self.ad.string("owner")

    @cached_property
    def reads(self) -> frozenset[str]:
        """Returns the slot attributes that the jobs refer to."""
        return frozenset(wanted_from_target(self.ad))

    @cached_property
    def parallel(self) -> bool:
        return self.ad.number("jobuniverse") == PARALLEL_UNIVERSE

    @cached_property
    def width(self) -> int:
        """Returns how many slots one job needs at once."""
        return max(1, int(self.ad.number("minhosts", 1))) if self.parallel else 1

    @cached_property
    def runtime_key(self) -> RuntimeKey:
        return runtime_key(self.schedd, self.ad)

    @cached_property
    def usage(self) -> Usage:
        group, domain = self.ad.string("accountinggroup"), self.user.partition("@")[2]
        submitter = f"{group}@{domain}" if group and domain else group or self.user
        weight = max(1.0, self.ad.number("requestcpus", 1))
        return Usage(submitter, self.ad.string("concurrencylimits"), weight)

    def clauses(self) -> list[str]:
        dedicated = f"TARGET.DedicatedScheduler == {quote('DedicatedScheduler@' + self.schedd)}"
        return [*clauses(self.ad), dedicated] if self.parallel else clauses(self.ad)


@dataclass(frozen=True)
class NegotiatorConfig:
    """The parts of the negotiator's configuration and accounts that keep jobs from starting."""

    knobs: Mapping[str, float] = field(default_factory=dict)  # The names are in upper case.
    groups: tuple[str, ...] = ()
    priorities: Mapping[str, float] = field(default_factory=dict)  # A lower priority is better.
    ceilings: Mapping[str, float] = field(default_factory=dict)
    pre_job_rank: str = ""
    post_job_rank: str = ""


@dataclass(frozen=True)
class Snapshot:
    machines: Mapping[str, Sequence[Slot]]
    classes: Sequence[JobClass]
    running: Mapping[RuntimeKey, int] = field(default_factory=dict)
    negotiator: NegotiatorConfig = NegotiatorConfig()
    silent_schedds: frozenset[str] = frozenset()
    left_out: int = 0  # So many idle jobs exceed the limit on classes, and wait for a later cycle.
