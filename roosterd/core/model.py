"""What roosterd remembers about machines. Every record is immutable, and all of it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from roosterd.core.enums import Cause, Diagnosis, EventKind, Gate, Mark, Method, PowerState, State

# Seconds since the epoch, 0 for never. When the clock steps, every Instant is moved with it.
Instant = Annotated[float, "instant"]
Detail = Mapping[str, str | int | float | bool | list[str] | None]


class Nic(NamedTuple):
    """Where a magic packet goes, as far as the machine's ad says."""

    mac: str | None = None  # lower case with colons; None if absent or unusable
    broadcast: str | None = None
    port: int = 9


@dataclass(frozen=True, slots=True)
class JobShare:
    """Some of the idle jobs of one job class."""

    job_class: str
    count: int
    schedd: str = ""
    user: str = ""
    job_ids: str = ""  # a sample of the class, as the schedd abbreviates it
    slot: str = ""  # the slot they were packed on

    def __reduce__(self) -> tuple[type["JobShare"], tuple[object, ...]]:
        """A plan has tens of thousands, and a frozen dataclass is slow to pickle."""
        return JobShare, (
            self.job_class,
            self.count,
            self.schedd,
            self.user,
            self.job_ids,
            self.slot,
        )


@dataclass(frozen=True, slots=True)
class Wake:
    """A pending wake: queued until `started_at` is set."""

    id: int
    cause: Cause
    origin: State  # where the machine returns if the wake is withdrawn
    queued_at: Instant
    jobs: tuple[JobShare, ...] = ()
    started_at: Instant = 0.0
    deadline: Instant = 0.0
    methods: tuple[Method, ...] = ()  # the one in use, then those still to try
    method_since: Instant = 0.0
    attempt: int = 0  # orders to switch on, over all methods
    sent_at: Instant = 0.0
    next_at: Instant = 0.0
    probe_next: bool = False
    delivered: bool = False  # some order left without an error
    errors: int = 0
    power: PowerState | None = None
    diagnosis: Diagnosis | None = None
    overdue: bool = False
    cycled: bool = False
    unseen: bool = False  # roosterd lost sight of the pool meanwhile

    @property
    def method(self) -> Method | None:
        return self.methods[0] if self.methods else None


@dataclass(frozen=True, slots=True)
class Hold:
    """An administrator's order that no job may start on a machine."""

    reason: str
    by: str  # empty if it was found on the node, with no record of it here
    since: float = 0.0
    until: float = 0.0
    file: str = ""  # the configuration file that declares it; empty if made by command
    then_off: bool = False
    evict_at: Instant = 0.0


@dataclass(frozen=True, slots=True)
class PowerDown:
    """A power-down under way: fence the idle machine, shut it down, and undo both on failure."""

    reason: str
    deadline: Instant = 0.0  # none while it waits for its turn
    fenced: bool = False
    ordered: bool = False
    undoing: bool = False


@dataclass(frozen=True, slots=True)
class AwaitingJob:
    """A machine that was woken for jobs and has not run one yet."""

    wake_id: int
    at: Instant
    jobs: tuple[JobShare, ...]
    job_starts: int = 0  # the startd's count before it was woken


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    state: State
    since: Instant
    wake: Wake | None = None
    hold: Hold | None = None
    stop: PowerDown | None = None
    arrival: AwaitingJob | None = None

    failures: int = 0  # failed wakes in a row that it was blamed for
    misses: int = 0  # wakes in a row that ran no job, blamed or not; others are tried first
    seen_failing: bool = False  # since it was last up; its next failure is no news to the breaker
    diagnosis: Diagnosis | None = None
    retry_at: Instant = 0.0  # the end of a backoff, or the time of a trial wake
    hidden_until: Instant = 0.0  # because it shadows a machine that is up
    marked: bool = False  # its ad may carry a mark of ours
    gate_failure: str = ""  # why a hold is not in force
    gated: bool = False  # its gate may have been closed by roosterd

    nic: Nic = field(default_factory=Nic)
    gate: Gate = Gate.NONE
    jobs_running: int = 0
    idle_since: Instant = 0.0
    startd: int = 0  # DaemonStartTime: tells a resumed or dying startd from a new one
    joined: bool = False  # it has been seen up, so it is a real machine
    slept_at: Instant = 0.0  # when it went to sleep; 0 if it is up or simply vanished
    stopped_at: Instant = 0.0  # the last power-down that roosterd tried
    restore_ad: bool = False  # roosterd powered it down and owes the collector an offline ad

    boots: int = 0
    boot_time: float = 0.0
    method: Method | None = None  # what woke it last


@dataclass(frozen=True, slots=True)
class StaggerEntry:
    """Machines of one group that were started, or stopped, at one moment."""

    at: Instant
    group: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class WakeResult:
    """How a wake ended, for the breaker."""

    at: Instant
    machine: str
    failed: bool


@dataclass(frozen=True, slots=True)
class ClassBackoff:
    """A job class whose machines came up and ran nothing."""

    job_class: str
    unused: int = 0
    blocks: int = 0
    until: Instant = 0.0


@dataclass(frozen=True, slots=True)
class GlobalState:
    """What roosterd remembers about the pool as a whole."""

    paused_by: str = ""
    paused_at: float = 0.0
    last_wake_id: int = 0
    starts: tuple[StaggerEntry, ...] = ()
    stops: tuple[StaggerEntry, ...] = ()
    results: tuple[WakeResult, ...] = ()
    breaker_opened_at: Instant = 0.0
    strikes: tuple[ClassBackoff, ...] = ()
    looked_at: Instant = 0.0  # the last sight of the pool while a machine was waking
    collector_started: int = 0
    doubt_until: Instant = 0.0  # the collector may not have heard from every machine yet


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    kind: EventKind
    machine: str = ""  # empty for the whole pool
    reason: str = ""  # a code, not prose
    wake_id: int | None = None
    state: State | None = None  # the machine's, afterwards
    detail: Detail = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class PowerResult:
    """What a wake method reports about one order."""

    power: PowerState | None = None  # as last read from the device, if it can tell
    diagnosis: Diagnosis | None = None  # None if the order went through
    detail: str = ""  # for people; never holds a secret


@dataclass(frozen=True, slots=True)
class Marking:
    """How a sleeper's ads should look in the collector."""

    mark: Mark | None
    reason: str = ""
    absent: bool = False
    failures: int = 0
