"""A job that has left its queue, as a schedd's history or a log tells of it."""

from typing import NamedTuple

from roosterd.core.classads.ad import Ad

# The last three are here because the usual RequestMemory is an expression on them.
HISTORY_ATTRIBUTES = frozenset(
    """qdate remotewallclocktime jobuniverse user owner cmd requestcpus requestmemory requestgpus
    memoryusage residentsetsize imagesize""".split()
)
_WITHOUT_SLOT = (7, 9, 12)  # These are the scheduler, grid and local universes.


class PastJob(NamedTuple):
    """When a job was submitted, how long it ran, and what it asked for."""

    submitted: float
    seconds: float  # The time is 0 for a job that used no slot.
    user: str = "user"
    cmd: str = "job"
    cpus: int = 1
    memory: int = 128
    gpus: int = 0

    @classmethod
    def of(cls, ad: Ad) -> "PastJob":
        on_a_slot = ad.number("jobuniverse") not in _WITHOUT_SLOT
        return cls(
            submitted=ad.number("qdate"),
            seconds=ad.number("remotewallclocktime") if on_a_slot else 0.0,
            user=ad.string("user") or ad.string("owner") or "user",
            cmd=ad.string("cmd") or "job",
            cpus=max(1, int(ad.number("requestcpus", 1))),
            memory=max(1, int(ad.number("requestmemory", 128))),
            gpus=max(0, int(ad.number("requestgpus"))),
        )
