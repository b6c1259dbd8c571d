"""A slot as the planner sees it."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, quote
from roosterd.core.classads.cached_expr import Side
from roosterd.core.classads.clauses import clauses, split, with_flattened
from roosterd.core.matching import slot_forecast

PARALLEL_UNIVERSE = 11
STANDARD_RESOURCES = ("cpus", "memory", "disk")
MAX_RESOURCES = 32

# The planner reads these attributes, besides those that expressions refer to.
SLOT_ATTRIBUTES = frozenset(
    """name machine requirements rank start offline state activity partitionableslot dynamicslot
    machineresources cpus memory disk totalslotcpus totalslotmemory totalslotdisk unhibernate
    consumptioncpus consumptionmemory consumptiondisk remoteuser accountinggroup concurrencylimits
    machinelastmatchtime slotweight backfillslot slotbrokencode diskquantum jobstart
    jobuniverse""".split()
)
# A slot's ad holds the startd's MODIFY_REQUEST_EXPR_* as text under these names, once known.
MODIFY_REQUEST = {name: f"modify_request_expr_request{name}" for name in STANDARD_RESOURCES}

# By default, a startd rounds requests up to multiples of so many megabytes and kilobytes.
_MEMORY_QUANTUM = 128
_DISK_QUANTUM = 1024

_REQUEST = re.compile(r"(?<![\w.])(?:target\.)?request(cpus|memory|disk)\b", re.IGNORECASE)
_SCOPE = re.compile(r"\b(my|target)\.", re.IGNORECASE)


@lru_cache(maxsize=1024)
def _shared(value: tuple[str, ...]) -> tuple[str, ...]:
    """Lets ten thousand slots of one type share one tuple, which then compares by identity."""
    return value


def resource_names(ad: Ad) -> tuple[str, ...]:
    """Returns the standard resources and the slot's custom ones, in lower case."""
    return _resource_names(ad.string("machineresources"))


@lru_cache(maxsize=256)
def _resource_names(listed: str) -> tuple[str, ...]:
    names = [*STANDARD_RESOURCES, *re.findall(r"[a-z_]\w*", listed.lower(), re.ASCII)]
    return tuple(name for name in dict.fromkeys(names) if name != "swap")[:MAX_RESOURCES]


class Slot:
    """One slot ad. A `Slot` is built once for each version of the ad, and reused between cycles.

    `advertised` is the ad as the negotiator sees it, and `ad` is what a job will find.
    """

    def __init__(self, ad: Ad) -> None:
        self.advertised = ad
        self.name = ad.string("name")
        self.offline = ad.flag("offline")
        if self.offline:
            ad = slot_forecast.at_rest(ad)
        ad = slot_forecast.with_running_clock(ad)
        self.backfill = ad.flag("backfillslot")
        self.partitionable = ad.flag("partitionableslot")
        self.dynamic = ad.flag("dynamicslot")
        state = ad.string("state")
        self.claimed = state in ("Claimed", "Preempting", "Matched") and not self.offline
        # The collector hears of a claim before the schedd marks the job as running.
        awaiting_job = state in ("Claimed", "Matched") and ad.string("activity") == "Idle"
        idle = self.offline or awaiting_job or state in ("Unclaimed", "Owner", "Backfill")
        self.open = idle and not is_broken(ad)  # The slot may take a job.
        self.resources = resource_names(ad)
        self.free = {name: int(ad.number(name)) for name in self.resources if name in ad.attrs}
        self.gpus = _gpus(ad)
        self.ad = ad.replace({"availablegpus": gpu_list(self.gpus)}) if self.gpus else ad
        texts = with_flattened(ad, clauses(ad))
        if self.claimed and awaiting_job:
            texts.append(_claimant_clause(ad))
        self.clauses = _shared(tuple(texts))
        self.expressions = self.ad.expressions
        self.consumption = self._consumption() if self.partitionable else ()

    def _consumption(self) -> tuple["Consumption", ...]:
        attrs = self.ad.attrs
        resources = tuple(self.free)
        policies = tuple([attrs.get(f"consumption{name}", "") for name in resources])
        rounding = tuple([self.ad.string(name) for name in MODIFY_REQUEST.values()])
        return _consumption(resources, policies, rounding, int(self.ad.number("diskquantum")))

    @cached_property
    def start_clauses(self) -> tuple[str, ...]:
        """Returns the clauses of Requirements besides the startd's own test of sizes."""
        limits = split(self.ad.attrs.get("withinresourcelimits", "true"))
        return tuple(text for text in clauses(self.ad) if text not in limits)

    def dynamic_ad(self, sizes: Mapping[str, int]) -> Attributes:
        """Returns the ad of the dynamic slot that a job gets. START must hold there too."""
        own = {name: str(sizes.get(name, 0)) for name in self.free}
        totals = {f"totalslot{name}": text for name, text in own.items()}
        attrs = {**self.ad.attrs, **own, **totals, "dynamicslot": "true", "slottype": '"Dynamic"'}
        attrs.pop("partitionableslot", None)
        return attrs

    @cached_property
    def parent_name(self) -> str:
        """Returns the name of a dynamic slot's partitionable slot, and else the slot's own."""
        if not self.dynamic:
            return self.name
        number, at, host = self.name.partition("@")
        return number.rpartition("_")[0] + at + host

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


class Consumption(NamedTuple):
    """How a partitionable slot works out what a job takes of one resource."""

    resource: str
    side: Side
    amount: str  # This expression is evaluated with `side` as MY.
    least: int = 0
    quantum: int = 1  # Without `rounded`, the amount goes up to a multiple of this.
    rounded: str = ""  # This is the amount after the startd's MODIFY_REQUEST_EXPR_*.


@lru_cache(maxsize=1024)
def _consumption(
    resources: Sequence[str], policies: Sequence[str], rounding: Sequence[str], disk_quantum: int
) -> tuple[Consumption, ...]:
    """Returns one rule for each resource: its consumption policy, or else the job's request."""
    quanta = {
        "memory": _MEMORY_QUANTUM,
        "disk": disk_quantum if disk_quantum > 0 else _DISK_QUANTUM,
    }
    of_site = {name: text for name, text in zip(STANDARD_RESOURCES, rounding, strict=True) if text}
    stock = {name: f"quantize(Request{name}, {{{size}}})" for name, size in quanta.items()}
    rules = []
    for name, policy in zip(resources, policies, strict=True):
        if policy:
            rule = Consumption(
                resource=name,
                side=Side.SLOT,
                amount=f"MY.Consumption{name}",
                least=1 if name == "cpus" else 0,
                rounded=_with_modified_requests(policy, stock | of_site),
            )
        else:
            rule = Consumption(
                resource=name,
                side=Side.JOB,
                amount=f"MY.Request{name}",
                least=1 if name in STANDARD_RESOURCES else 0,
                quantum=1 if name in of_site else quanta.get(name, 1),
                rounded=of_site.get(name, ""),
            )
        rules.append(rule)
    return tuple(rules)


def _with_modified_requests(policy: str, modified: Mapping[str, str]) -> str:
    """Puts the startd's rounding in place of each request that a consumption policy reads.

    The rounding is written with MY as the job, and the policy with MY as the slot.
    """

    def as_the_slot_says_it(request: re.Match[str]) -> str:
        text = modified.get(request[1].lower())
        return f"({_SCOPE.sub(_other_scope, text)})" if text else request[0]

    return _REQUEST.sub(as_the_slot_says_it, policy)


def _other_scope(scope: re.Match[str]) -> str:
    return "TARGET." if scope[1].lower() == "my" else "MY."


def is_broken(ad: Ad) -> bool:
    return bool(ad.number("slotbrokencode"))


class Usage(NamedTuple):
    """The quotas that a claim or a job counts against, and its weight."""

    submitter: str
    limits: str
    weight: float


def _gpus(ad: Ad) -> tuple[str, ...]:
    """Returns each free GPU's property ad, which the slot lists under a name of its own."""
    listed = ad.attrs.get("availablegpus", "").lower()
    names = re.findall(r"\bgpus_\w+", listed) if "[" not in listed else []
    return tuple(ad.attrs.get(name, "[]") for name in names)


def gpu_list(gpus: Sequence[str]) -> str:
    """Returns the text of AvailableGPUs for GPUs with these property ads."""
    return "{ " + ",".join(gpus) + " }"


def is_kept_for_parallel_jobs(ad: Ad) -> bool:
    """Says whether the dedicated scheduler has an idle claim, which may name a job's user."""
    if (ad.string("state"), ad.string("activity")) != ("Claimed", "Idle"):
        return False
    is_parallel = ad.number("jobuniverse") == PARALLEL_UNIVERSE
    return is_parallel or ad.string("remoteuser").startswith("DedicatedScheduler")


def _claimant_clause(ad: Ad) -> str:
    """Returns the clause that keeps an idle claim for the jobs of whoever holds it."""
    if is_kept_for_parallel_jobs(ad):
        return f"TARGET.JobUniverse == {PARALLEL_UNIVERSE}"
    user = ad.string("remoteuser")
    return f"TARGET.User == {quote(user)}" if user else "true"
