"""What the collector says about machines, reduced to what their lifecycle depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from roosterd.core.enums.machines import Mark
from roosterd.core.enums.service import Gate
from roosterd.core.model.machine import Nic, Rounding, Startd, StartVerdict

DEFAULT_VACATE_TIME = 600.0  # This is HTCondor's default of MachineMaxVacateTime.
# Cached ads with this after their version do not show what their machine can run when it is well.
NOT_GOOD = " (not good)"
# Such a machine's last good ads stay in the cache too, with this before its name.
LAST_GOOD = "last good ads of "

_Ads = TypeVar("_Ads")


class MachineStatus(NamedTuple):
    """A status sums up a machine's ads. If neither live nor offline, they are stale or Absent."""

    live: bool = False
    offline: bool = False
    stale: bool = False  # Its ads are too old to believe, yet the negotiator still matches them.
    heard: float = 0.0  # The collector last heard of the machine at this time.
    startd: int = 0  # This is the startd's DaemonStartTime.
    address: str = ""
    version: str = ""  # The version changes when the whole ads are worth fetching again.
    nic: Nic = Nic()
    hardware: str = ""
    group: str = ""  # This is the first group whose constraint the ads meet.
    startds: tuple[Startd, ...] = ()  # These have live ads, on whatever host.
    conflict: bool = False  # The ads show that two hosts have been up at once under this name.
    alias: str = ""  # The ad's address names this other host, as that of a cloned ad does.
    hibernated: bool = False  # The ad is one that a startd sent as it went to sleep.
    has_owner: bool = False
    foreign_drain: str = ""  # This is the reason of somebody else's drain.
    start: StartVerdict | None = None  # A startd that drains or stops does not show its START.
    vacate_time: float = DEFAULT_VACATE_TIME  # An evicted job gets so long to checkpoint.
    wakeable: bool = True  # The startd found wake-on-LAN turned on, or does not say.
    jobs_running: int = 0
    idle_claims: int = 0  # The dedicated scheduler keeps so many slots with no job on them.
    users: tuple[str, ...] = ()  # These users have claims.
    job_ids: tuple[str, ...] = ()  # The first few running jobs are listed, with their users.
    job_starts: int = 0  # The startd has counted so many starts of jobs.
    gate: Gate = Gate.NONE
    hold_note: str = ""  # The note is that of the mark, or else that of the gate.
    drained: bool = False  # The machine has roosterd's idle drain, or its order to hibernate.
    awake_until: int | None = None  # This is None if the node takes no order to stay awake.
    surplus_until: float | None = None  # This is None if it takes no order to close as surplus.
    mark: Mark | None = None
    marked_reason: str = ""
    marked_absent: bool = False
    marked_failures: int = 0
    marks_agree: bool = True  # The marks disagree if only some of the ads have the right one.

    def is_surplus(self, now: float) -> bool:
        """Says whether some slot refuses new jobs because it was closed as surplus."""
        return self.live and (self.surplus_until or 0.0) > now


class FlagChanges(NamedTuple):
    """How a machine's boolean attributes compare with those of its last good ads."""

    turned_false: frozenset[str] = frozenset()
    are_true: frozenset[str] = frozenset()


class CachedAds(NamedTuple):
    """A machine's whole ads are kept, packed, for the day that the collector has none."""

    version: str
    packed: bytes
    rounding: Rounding = ()  # The startd gave this answer, if it was asked.
    flags: FlagChanges = FlagChanges()


def latest_and_good(cached: Mapping[str, _Ads]) -> tuple[dict[str, _Ads], dict[str, _Ads]]:
    """Returns each machine's latest cached ads, and its last good ones, which may be the same."""
    latest = {key: ads for key, ads in cached.items() if not key.startswith(LAST_GOOD)}
    return latest, {name: cached.get(LAST_GOOD + name, ads) for name, ads in latest.items()}


@dataclass(frozen=True)
class CollectorView:
    """The collector's answer to one query."""

    at: float  # The query began at this time, so nothing in the answer is older.
    machines: Mapping[str, MachineStatus]
    collector_started: int = 0
    whole: bool = True  # The query was of all machines. A poll asks only for some.
    asked: frozenset[str] = frozenset()  # In a partial view, these have no ad unless listed.
    last_cycle: float = 0.0  # A poll also finds when the negotiator's last finished cycle began.
    # A whole view lists the names whose offline ads are left alone, and whether one has a mark.
    ignored: Mapping[str, bool] = field(default_factory=dict)


def hardware(cpus: float, megabytes: float) -> str:
    """Returns the text that machines of one model share.

    They differ by a few megabytes, so only two digits of the memory count.
    """
    return f"{cpus:g} cores, {megabytes / 1024:.2g} GB"
