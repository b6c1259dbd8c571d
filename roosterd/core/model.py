"""The records that roosterd keeps about machines. Each is immutable, and all of it is stored.

The database holds these records as JSON under their field names. Renaming a field therefore takes
a migration in `store/migrations.py`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

from roosterd.core.addresses import short_name
from roosterd.core.enums import (
    BreakerState,
    Cause,
    Device,
    Diagnosis,
    Doubt,
    EventKind,
    Gate,
    GateStage,
    Limit,
    MaintenanceStage,
    Method,
    PowerDownStage,
    PowerState,
    RefusalKind,
    State,
    Why,
    WindowKind,
)
from roosterd.core.privacy import Private, first_line

# An Instant is seconds since the epoch, or 0 for never. It moves along when the clock is stepped.
Instant = Annotated[float, "instant"]
Detail = Mapping[str, str | int | float | bool | list[str] | None]
# A rounding is a startd's MODIFY_REQUEST_EXPR_* for cores, memory and disk, with "" for HTCondor's
# default. It is empty while it is not known.
Rounding = tuple[str, ...]
DEFAULT_ROUNDING = ("", "", "")

_GATE_IN_ORDER = (GateStage.UNTOUCHED, GateStage.HOLDING, GateStage.OPENING)
# The message of each of these events begins with a line that quotes no device and no program.
_WITH_ROOSTERDS_OWN_WORDS = frozenset(
    {
        EventKind.MAINTENANCE,
        EventKind.UNHEALTHY,
        EventKind.UNREACHABLE,
        EventKind.CONFLICT,
        EventKind.IN_USE,
        EventKind.GATE_FAILED,
        EventKind.NOT_KEPT_AWAKE,
        EventKind.NOT_RESTORED,
        EventKind.NOT_RETIRED,
        EventKind.TOOK_OVER,
        EventKind.STOOD_DOWN,
    }
)

KIND_LENGTH = 8
BY_COMMAND = "command by "  # The reason of a power-down for `roosterd sleep` begins so.


def kind_of(job_class: str) -> str:
    """Job classes of one user and schedd are of one kind if only numbers and strings differ."""
    return job_class[:KIND_LENGTH]


class Nic(NamedTuple):
    """A magic packet goes here, as far as the machine's ad says."""

    mac: str | None = None  # A usable MAC is in lower case, with colons.
    broadcast: str | None = None
    port: int = 9
    address: str | None = None  # With a mask of /31 or /32, `broadcast` is this too.


class Startd(NamedTuple):
    """One condor_startd. A host may run several, and two hosts may claim one machine's name."""

    name: str  # The names of its slots end with this, after their first "@".
    host: str  # The host is an IP address.
    address: str

    def is_same(self, other: "Startd") -> bool:
        """A startd gets another address at each start."""
        return (self.name, self.host) == (other.name, other.host)


class Refusal(NamedTuple):
    """This clause of a slot's START is not true for a plain job."""

    clause: str
    kind: RefusalKind


class StartVerdict(NamedTuple):
    """What the START expressions of a machine's slots say to a plain job."""

    # Each slot has its refusals here. The tuple is empty if some slot has none.
    refusals: tuple[tuple[Refusal, ...], ...] = ()
    checks: tuple[str, ...] = ()  # These clauses are seen to depend on the machine's own state.
    unreported: tuple[str, ...] = ()  # These are true, and the ads have nothing that they read.


@dataclass(frozen=True, slots=True)
class JobShare:
    """A share is those idle jobs of one job class that the planner put on one slot."""

    job_class: str
    count: int
    schedd: str = ""
    user: str = ""
    job_ids: str = ""  # The ids are a sample of the class, as the schedd abbreviates it.
    slot: str = ""

    @property
    def submitter(self) -> str:
        """Jobs that roosterd could not read have no user, and count as their schedd's."""
        return self.user or self.schedd

    def __reduce__(self) -> tuple[type["JobShare"], tuple[object, ...]]:
        """A plan has tens of thousands of shares, and a frozen dataclass is slow to pickle."""
        values = (self.job_class, self.count, self.schedd, self.user, self.job_ids, self.slot)
        return JobShare, values


@dataclass(frozen=True, slots=True)
class Wake:
    """A wake is queued until `started_at` is set, and under way from then on."""

    id: int
    cause: Cause
    origin: State  # The machine returns to this state if the wake is withdrawn.
    queued_at: Instant
    jobs: tuple[JobShare, ...] = ()
    started_at: Instant = 0.0
    deadline: Instant = 0.0
    methods: tuple[Method, ...] = ()  # The first method is in use, and the rest are still to try.
    method_since: Instant = 0.0
    attempt: int = 0  # Requests to switch on are counted over all methods.
    sent_at: Instant = 0.0
    next_at: Instant = 0.0
    probe_next: bool = False  # The next request reads the power, and does not switch it on.
    delivered: bool = False  # Some request to switch on left without an error.
    errors: int = 0
    power: PowerState | None = None
    diagnosis: Diagnosis | None = None
    overdue: bool = False
    cycled: bool = False  # The machine's power was cut and restored in this wake.
    unseen: bool = False  # roosterd could not see the pool for part of this wake.
    is_check: bool = False  # The machine may sleep again as soon as it is up.
    called_off: bool = False  # A later order has ended the requests, but the machine may come up.
    awaits: Limit | None = None  # The last plan wants this evidence before the wake starts.

    @property
    def method(self) -> Method | None:
        return self.methods[0] if self.methods else None


@dataclass(frozen=True, slots=True)
class Hold:
    """A hold is an administrator's order that no job may start on a machine."""

    reason: str
    by: str  # The name is empty if the hold was found on the node, with no record of it here.
    since: float = 0.0
    until: float = 0.0
    file: str = ""  # This configuration file declares the hold. One made by command has none.
    then_off: bool = False
    evict_at: Instant = 0.0
    source: WindowKind | None = None  # A [[window]], an outage or a power cap has placed the hold.

    @property
    def is_declared(self) -> bool:
        """A declared hold ends by itself, and `release` does not lift it."""
        return bool(self.file or self.source)


@dataclass(frozen=True, slots=True)
class Window:
    """A window is a span of time in which other rules hold for some machines."""

    kind: WindowKind
    name: str
    hosts: str = ""  # This is the selection as it was written, or "" for the whole pool.
    by: str = ""
    file: str = ""  # This configuration file declares the window. One made by command has none.
    machines: frozenset[str] | None = None  # None stands for the whole pool.
    start: float = 0.0  # These two times stay as they are when the clock is stepped.
    end: float = 0.0  # With 0, the window does not end.
    keep_on: bool = False
    no_jobs: bool = False
    drain_before: float = 0.0
    evict: bool = False
    spares: int | None = None
    max_watts: float = 0.0
    drain_to_cap: bool = False
    evict_before: float = 0.0  # An outage's jobs need so long before its start to checkpoint.
    # The window is not deleted before this time, which follows the steps of the clock. So a clock
    # that is wrong for a while cannot end it for good.
    kept_until: Instant = 0.0
    has_ended: bool = False  # roosterd has done what is due at the window's end.

    def is_over(self, at: float) -> bool:
        return 0 < self.end <= at

    def covers(self, name: str) -> bool:
        """A command may have named the machine by its short name before it had an ad."""
        return self.machines is None or name in self.machines or short_name(name) in self.machines


@dataclass(frozen=True, slots=True)
class Maintenance:
    """The record says how far `roosterd maintain` has got with one machine, for one reason."""

    reason: str
    by: str
    stage: MaintenanceStage
    since: Instant
    # The first line says why the machine failed or was skipped. A command's own output follows.
    output: Annotated[str, Private(lambda record: first_line(record.output))] = ""
    was_asleep: bool = False
    startd: int = 0  # This startd ran when the reboot was ordered.
    was_begun: bool = False  # The machine was held for this reason before its turn began.
    until: Instant = 0.0  # The stage's command is killed by this time. 0 is unknown.
    refused_before: tuple[str, ...] = ()  # These clauses of START refused jobs before the work.
    worked_until: Instant = 0.0  # The commands that change the machine were over at this time.


@dataclass(frozen=True, slots=True)
class PowerDown:
    """A power-down drains the idle machine, shuts it down, and undoes both on failure."""

    reason: str
    stage: PowerDownStage = PowerDownStage.WAITING
    deadline: Instant = 0.0

    @property
    def is_by_command(self) -> bool:
        return self.reason.startswith(BY_COMMAND)

    @property
    def is_ordered(self) -> bool:
        """Says whether an administrator asked for this very stop."""
        return self.is_by_command or self.reason in (Why.DRAINED, Why.OUTAGE)


@dataclass(frozen=True, slots=True)
class MachineFinding:
    """The last inspection found this, and all since `since` have had the same doubt."""

    since: Instant
    doubt: Doubt | None = None
    detail: str = ""  # The detail explains the doubt.
    user: str = ""  # This says who or what uses the machine outside HTCondor.
    refusals: tuple[Refusal, ...] = ()  # The startd itself refuses jobs, whatever its ads say.
    was_passed_over: bool = False  # Jobs that fit the machine had waited in vain beside it.


@dataclass(frozen=True, slots=True)
class StopOrder:
    """An order to stop went to the machine's device, and the machine was not seen to obey it."""

    device: Device
    sent_at: Instant
    ignored: bool = False  # The machine has had its time to obey.
    says_off: bool = False  # The device reported no power while the machine's startd answered.
    gone: tuple[str, ...] = ()  # These other machines have gone away since the order.


@dataclass(frozen=True, slots=True)
class AwaitingJob:
    """A machine has this record if it was woken for jobs and has not run one yet."""

    wake_id: int
    at: Instant  # The machine was up and willing at this time.
    jobs: tuple[JobShare, ...]
    job_starts: int = 0  # The startd had counted so many job starts before it was woken.
    woken_at: Instant = 0.0
    wanted_at: Instant = 0.0  # The jobs first needed a wake at this time.
    awake_until: Instant = 0.0  # A warm-up has used up its idle time, so it is kept awake.


@dataclass(frozen=True, slots=True)
class WarmUp:
    """A machine has this record from a boot until its START is willing, or the deadline passes."""

    since: Instant
    deadline: Instant
    wake: Wake | None = None  # This wake succeeds or fails with the warm-up.
    overdue: bool = False


@dataclass(frozen=True, slots=True)
class RefusedClaims:
    """The negotiator kept matching these users' jobs to a machine, and none of them started."""

    users: tuple[str, ...]
    until: Instant  # The machine gets another chance at this time.
    is_hidden: bool = False  # The jobs have other machines, so they are kept from this one.


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    state: State
    since: Instant
    wake: Wake | None = None
    holds: tuple[Hold, ...] = ()  # Declared holds come first, and then the others, oldest first.
    power_down: PowerDown | None = None
    warm_up: WarmUp | None = None
    awaiting_job: AwaitingJob | None = None

    failures: int = 0  # The machine was blamed for so many failed wakes in a row.
    unused_count: int = 0  # So many wakes in a row ran no job, whether they failed or not.
    seen_failing: bool = False  # A wake has failed since the machine was last ready.
    diagnosis: Diagnosis | None = None
    retry_at: Instant = 0.0  # The backoff ends, or the trial wake is due, at this time.
    hidden_until: Instant = 0.0  # The sleeper is hidden because it shadows a machine that is up.
    marked: bool = False  # The machine's ads may carry one of roosterd's marks.
    gate_stage: GateStage = GateStage.UNTOUCHED

    nic: Nic = field(default_factory=Nic)
    gate: Gate = Gate.NONE
    jobs_running: int = 0
    idle_since: Instant = 0.0
    startd: int = 0  # DaemonStartTime tells a resumed or dying startd from a new one.
    joined: bool = False  # The machine has been seen up, so it is a real one.
    slept_at: Instant = 0.0  # The time is 0 if the machine is up, or simply vanished.
    stopped_at: Instant = 0.0  # roosterd last tried to power the machine down at this time.
    restore_ad: bool = False  # roosterd powered the machine down, and has to advertise it offline.
    lost_its_ad: bool = False  # The sleeper's own ad has gone, so any in the collector is a copy.
    hardware: str = ""  # Machines of one model have the same text here.
    woken_at: Instant = 0.0  # A wake last brought the machine up at this time.
    boots: int = 0
    power_cut: bool = False  # Its power was cut at its quarantine, and it has had no wake since.
    failed_wakes: int = 0  # So many wakes have failed in all.
    boot_time: float = 0.0
    warm_up_time: float | None = None  # It is usually ready so long after it has joined.
    method: Method | None = None  # This method woke the machine last.
    rounding: Rounding = ()
    shutting_down: bool = False  # It went missing after an order to stop, and is not yet off.
    stop_order: StopOrder | None = None
    wrong_device: Device | None = None  # This device seems to switch another machine.
    maintenance: tuple[Maintenance, ...] = ()
    restore_at: float = 0.0  # The machine was up before an outage, and is woken from this time on.
    power_due: Instant = 0.0  # An outage ended then, and the machine has not come up since.
    startds: tuple[Startd, ...] = ()  # These were known when the collector last showed the machine.
    finding: MachineFinding | None = None
    refusals: tuple[Refusal, ...] = ()  # Its ads refuse jobs, or did when it went to sleep.
    checks: tuple[str, ...] = ()  # These clauses of its START depend on its own state.
    refused_claims: RefusedClaims | None = None
    lost_flags: tuple[str, ...] = ()  # These attributes were true in its ads, and turned false.
    flags_lost_at: Instant = 0.0
    retired_by: str = ""  # With a name here, the machine is forgotten once its ads are gone.

    @property
    def is_held_by_hand(self) -> bool:
        """Someone may be at work on such a machine, so nothing switches it on or off unasked."""
        return any(hold.source is None for hold in self.holds)

    def is_held_for(self, source: WindowKind) -> bool:
        return any(hold.source is source for hold in self.holds)

    def maintenance_in(self, stages: Collection[MaintenanceStage]) -> Maintenance | None:
        for record in self.maintenance:
            if record.stage in stages:
                return record
        return None

    @property
    def hold(self) -> Hold | None:
        """Returns the hold that is shown where there is room for only one."""
        return self.holds[-1] if self.holds else None

    @property
    def holds_without_then_off(self) -> tuple[Hold, ...]:
        """A "then off" lapses once the machine is off. A later one would cut a repair short."""
        return tuple(replace(hold, then_off=False) for hold in self.holds)

    @property
    def gate_failure(self) -> GateStage | None:
        """Says why the gate is not as the machine's hold, or the lack of one, requires."""
        return None if self.gate_stage in _GATE_IN_ORDER else self.gate_stage

    @property
    def is_off(self) -> bool:
        """Says whether the machine went to sleep, and nothing since suggests that it has power."""
        has_power = self.state is State.WAKING or self.diagnosis is Diagnosis.NO_STARTD
        return bool(self.slept_at) and not has_power

    @property
    def is_going_down(self) -> bool:
        return bool(self.power_down and self.power_down.stage is not PowerDownStage.WAITING)


@dataclass(frozen=True, slots=True)
class StaggerEntry:
    """An entry counts the machines of one group that were started, or stopped, at one moment."""

    at: Instant
    group: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class WakeResult:
    """The breaker keeps one of these for each wake that ended lately."""

    at: Instant
    machine: str
    failed: bool


@dataclass(frozen=True, slots=True)
class EndedWake:
    """The last wakes are kept as evidence of which machines will come up."""

    at: Instant
    machine: str
    failed: bool
    for_jobs: bool
    woken_lately: bool  # The machine's wake before this one had succeeded, not long ago.


@dataclass(frozen=True, slots=True)
class TrackRecord:
    """What became of the machines that were woken for one kind of job.

    `lifecycle/unused_wakes.py` keeps these records, and `planner/evidence/judgement.py` reads them.
    """

    kind: str
    submitter: str
    started_at: Instant = 0.0  # Such a job last started on a machine that had been idle.
    tried: tuple[str, ...] = ()  # These machines were woken for such jobs, and ran none.
    tries: int = 0  # So many tries in a row ran nothing. The wakes of one wave are one try.
    repeats: int = 0  # So many tries were of a machine that had been tried before.
    tried_at: Instant = 0.0
    # The jobs that were tried fit only these machines. With none, the record holds for all.
    fits_only: tuple[str, ...] = ()
    paused_until: Instant = 0.0  # No machine is tried before this time.
    repeats_paused_until: Instant = 0.0  # No machine of `tried` is tried before this time.
    # Before this time, the submitter gets only the wakes that the negotiator confirms.
    unconfirmed_paused_until: Instant = 0.0

    def holds_for(self, machine: str) -> bool:
        """Says whether the tries that ran nothing are evidence about this machine."""
        return not self.fits_only or machine in self.fits_only

    def next_try(self, machine: str) -> float:
        """Returns the time from which the machine may be woken for such jobs."""
        for_any = self.paused_until if self.holds_for(machine) else 0.0
        return max(for_any, self.repeats_paused_until if machine in self.tried else 0.0)


@dataclass(frozen=True, slots=True)
class GlobalState:
    """This record holds what roosterd remembers about the pool as a whole."""

    paused_by: str = ""
    paused_at: float = 0.0
    last_wake_id: int = 0
    starts: tuple[StaggerEntry, ...] = ()
    stops: tuple[StaggerEntry, ...] = ()
    results: tuple[WakeResult, ...] = ()
    ended_wakes: tuple[EndedWake, ...] = ()
    breaker: BreakerState = BreakerState.CLOSED
    breaker_since: Instant = 0.0
    track_records: tuple[TrackRecord, ...] = ()
    looked_at: Instant = 0.0  # The collector last answered at this time while a machine was waking.
    collector_started: int = 0
    reports_due: Instant = 0.0  # Until then, the collector may not have heard from every machine.
    windows: tuple[Window, ...] = ()  # These outages and caps were made by command.
    term: int = 0  # Each roosterd that takes over from another counts this up.
    term_host: str = ""


def _public_detail(event: "Event") -> Detail:
    """A device or a program may say anything, and a changed setting may be a BMC's address."""
    hidden = {key: "" for key in ("message", "old", "new") if key in event.detail}
    if hidden and event.kind in _WITH_ROOSTERDS_OWN_WORDS:
        hidden["message"] = first_line(str(event.detail["message"]))
    return {**event.detail, **hidden}


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    kind: EventKind
    machine: str = ""  # An event of the whole pool names no machine.
    reason: str = ""  # The reason is a code from `enums`, or a power-down's "command by USER".
    wake_id: int | None = None
    state: State | None = None  # The machine was in this state afterwards.
    detail: Annotated[Detail, Private(_public_detail)] = field(default_factory=dict)
