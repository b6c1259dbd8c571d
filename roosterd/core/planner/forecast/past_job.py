"""A job that has left its queue, as a schedd's history or a log tells of it."""

import math
from enum import Enum, auto
from typing import NamedTuple

from roosterd.core.classads.ad import Ad

# A job that has no usable request is taken to need the first of these attributes that it has.
SUBSTITUTES = {
    "RequestCpus": ("CpusProvisioned",),
    "RequestMemory": ("MemoryProvisioned", "MemoryUsage"),
    "RequestGPUs": ("GPUsProvisioned",),
    "RequestDisk": ("DiskUsage",),
}
# The last two are here because the usual RequestMemory is an expression on them.
_OTHERS = """qdate remotewallclocktime jobuniverse maxhosts user owner cmd globaljobid
    residentsetsize imagesize""".split()
HISTORY_ATTRIBUTES = frozenset(_OTHERS).union(
    name.lower() for request, others in SUBSTITUTES.items() for name in (request, *others)
)
DEFAULT_MEMORY = 128
_DEFAULTS = {
    "RequestCpus": (1, "core"),
    "RequestMemory": (DEFAULT_MEMORY, "MB"),
    "RequestGPUs": (0, "GPUs"),
    "RequestDisk": (0, "KB"),
}
_WITHOUT_SLOT = (7, 9, 12)  # These are the scheduler, grid and local universes.
_PARALLEL_UNIVERSE = 11


class LeftOut(Enum):
    """Why a job cannot be replayed."""

    UNKNOWN_RUN_TIME = auto()
    UNKNOWN_CORES = auto()
    NO_SLOT = auto()
    NO_TIME = auto()


class Assumption(NamedTuple):
    """A request that the job does not give, or that has no value, and what is taken for it."""

    request: str
    taken: str


class PastJob(NamedTuple):
    """When a job was submitted, how long it ran, and what it asked for."""

    submitted: float
    seconds: float
    user: str = "user"
    cmd: str = "job"
    cpus: int = 1
    memory: int = DEFAULT_MEMORY  # The memory is in MB.
    gpus: int = 0
    disk: int = 0  # The disk is in KB.
    slots: int = 1  # A parallel job asks for all of the above in each of its slots.
    left_out: LeftOut | None = None
    assumptions: tuple[Assumption, ...] = ()

    @classmethod
    def of(cls, ad: Ad) -> "PastJob":
        assumptions: list[Assumption] = []
        cpus = _request(ad, "RequestCpus", assumptions)
        memory = _request(ad, "RequestMemory", assumptions)
        gpus = _request(ad, "RequestGPUs", assumptions)
        disk = _request(ad, "RequestDisk", assumptions)
        is_parallel = ad.number("jobuniverse") == _PARALLEL_UNIVERSE
        return cls(
            submitted=ad.number("qdate"),
            seconds=ad.number("remotewallclocktime"),
            user=ad.string("user") or ad.string("owner") or "user",
            cmd=ad.string("cmd") or "job",
            cpus=max(1, cpus),
            memory=max(1, memory),
            gpus=gpus,
            disk=disk,
            slots=max(1, int(ad.number("maxhosts"))) if is_parallel else 1,
            left_out=_why_left_out(ad),
            assumptions=tuple(assumptions),
        )


def _request(ad: Ad, request: str, assumptions: list[Assumption]) -> int:
    """Returns the request, rounded up as by a startd. Any other amount adds an assumption."""
    if (amount := ad.number(request.lower(), -1)) >= 0:
        return math.ceil(amount)
    default, _ = _DEFAULTS[request]
    is_given = ad.attrs.get(request.lower(), "undefined") != "undefined"
    if not is_given and not default:
        return 0  # Most jobs do not ask for such a resource at all.
    for name in SUBSTITUTES[request]:
        if (amount := ad.number(name.lower(), -1)) >= 0:
            assumptions.append(Assumption(request, f"their {name}"))
            return math.ceil(amount)
    assumptions.append(default_for(request))
    return default


def default_for(request: str) -> Assumption:
    """Returns the assumption for a job that says nothing usable about this request."""
    amount, unit = _DEFAULTS[request]
    return Assumption(request, f"{amount} {unit}")


def _why_left_out(ad: Ad) -> LeftOut | None:
    seconds = ad.number("remotewallclocktime", -1)
    if ad.number("jobuniverse") in _WITHOUT_SLOT:
        return LeftOut.NO_SLOT
    if seconds < 0:
        return LeftOut.UNKNOWN_RUN_TIME
    return None if seconds else LeftOut.NO_TIME
