"""The record of one machine, and of what its startds have said."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roosterd.core.enums.machines import Doubt, RefusalKind, State
from roosterd.core.enums.power import Device, Method
from roosterd.core.enums.service import (
    Gate,
    GateStage,
    MaintenanceStage,
    PowerDownStage,
    WindowKind,
)
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.instant import Instant
from roosterd.core.model.service import Hold, Maintenance, PowerDown, StopOrder
from roosterd.core.model.wake import AwaitingJob, Wake, WarmUp

# A rounding is a startd's MODIFY_REQUEST_EXPR_* for cores, memory and disk, with "" for HTCondor's
# default. It is empty while it is not known.
Rounding = tuple[str, ...]
DEFAULT_ROUNDING = ("", "", "")

_GATE_IN_ORDER = (GateStage.UNTOUCHED, GateStage.HOLDING, GateStage.OPENING)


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
class MachineFinding:
    """The last inspection found this, and all since `since` have had the same doubt."""

    since: Instant
    doubt: Doubt | None = None
    detail: str = ""  # The detail explains the doubt.
    user: str = ""  # This says who or what uses the machine outside HTCondor.
    refusals: tuple[Refusal, ...] = ()  # The startd itself refuses jobs, whatever its ads say.
    was_passed_over: bool = False  # Jobs that fit the machine had waited in vain beside it.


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
