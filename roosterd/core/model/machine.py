"""The record of one machine, and of what its startds have said."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import NamedTuple

from roosterd.core.enums.machines import Doubt, RefusalKind, State
from roosterd.core.enums.power import Device, Method
from roosterd.core.enums.service import (
    Gate,
    GateStage,
    MaintenanceStage,
    PowerDownStage,
    SwitchStage,
    WindowKind,
)
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.instant import Instant
from roosterd.core.model.service import (
    SWITCHED_OFF,
    Hold,
    KeepOn,
    Maintenance,
    PowerDown,
    StopOrder,
    Surplus,
    Switch,
)
from roosterd.core.model.wake import AwaitingJob, Wake, WarmUp

# A rounding is a startd's MODIFY_REQUEST_EXPR_* for cores, memory and disk, with "" for HTCondor's
# default. It is empty while it is not known.
Rounding = tuple[str, ...]
DEFAULT_ROUNDING = ("", "", "")

_GATE_IN_ORDER = (GateStage.UNTOUCHED, GateStage.HOLDING, GateStage.OPENING)


class Nic(NamedTuple):
    """The network card to which a magic packet goes, as far as the machine's ad says."""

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
        """Compares all but the address, of which a startd gets another at each start."""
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
    """What the last inspection found amiss. All since `since` have had the same doubt."""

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
    """All that roosterd remembers about one machine. A time of 0 stands for "never" or "none"."""

    name: str
    state: State
    since: Instant  # The machine entered its state at this time.

    # These say what is under way for the machine.
    wake: Wake | None = None  # A machine has a wake just while it is queued or waking.
    holds: tuple[Hold, ...] = ()  # Declared holds come first, and then the others, oldest first.
    power_down: PowerDown | None = None
    switch: Switch | None = None
    keep_on: KeepOn | None = None
    has_idle_drain: bool = False  # `idle_drains` has asked for one, and has yet to cancel it.
    surplus: Surplus | None = None
    warm_up: WarmUp | None = None
    awaiting_job: AwaitingJob | None = None
    maintenance: tuple[Maintenance, ...] = ()  # There is one record for each reason.
    gate_stage: GateStage = GateStage.UNTOUCHED
    # The machine is forgotten once its ads are gone. This is the user who retired it, or else the
    # code `long_gone` if pool.forget_after did.
    retired_by: str = ""

    # The machine's ads have shown these.
    joined: bool = False  # The machine has been seen up, so it is a real one.
    nic: Nic = field(default_factory=Nic)
    group_by_ad: str = ""  # This is the first group whose constraint the ads meet.
    hardware: str = ""  # Machines of one model have the same text here.
    startd: int = 0  # DaemonStartTime tells a resumed or dying startd from a new one.
    startds: tuple[Startd, ...] = ()  # These were known when the collector last showed the machine.
    gate: Gate = Gate.NONE
    jobs_running: int = 0
    idle_since: Instant = 0.0  # The time is 0 while the machine runs jobs.
    rounding: Rounding = ()  # This alone is asked of the startd, when its ads are cached.

    # These say whether the machine is well. `lifecycle/condition.py` makes one answer of them.
    finding: MachineFinding | None = None
    refusals: tuple[Refusal, ...] = ()  # Its ads refuse jobs, or did when it went to sleep.
    checks: tuple[str, ...] = ()  # These clauses of START are health checks: they read its state.
    refused_claims: RefusedClaims | None = None
    lost_flags: tuple[str, ...] = ()  # These attributes were true in its ads, and turned false.
    flags_lost_at: Instant = 0.0  # The latest of them turned false at this time.

    # Wakes that succeeded have left these.
    boots: int = 0  # The machine has come up so often, whoever switched it on.
    woken_at: Instant = 0.0  # A wake last brought the machine up at this time.
    method: Method | None = None  # This method woke the machine last.
    boot_time: float = 0.0  # It usually joins the pool so long after the start of a wake.
    warm_up_time: float | None = None  # It is usually ready so long after it has joined.

    # Wakes that failed, or ran no job, have left these.
    failures: int = 0  # The machine was blamed for so many failed wakes in a row.
    failed_wakes: int = 0  # So many wakes have failed in all, with or without blame.
    unused_count: int = 0  # So many wakes in a row ran no job, whether they failed or not.
    seen_failing: bool = False  # A wake has failed since the machine was last ready.
    diagnosis: Diagnosis | None = None  # This is why its last wake failed, or why none can begin.
    retry_at: Instant = 0.0  # The backoff ends, or the trial wake is due, at this time.

    # These say how the machine went down.
    slept_at: Instant = 0.0  # The time is 0 if the machine is up, or simply vanished.
    stopped_at: Instant = 0.0  # roosterd last began to power the machine down at this time.
    shutting_down: bool = False  # It went missing after an order to stop, and is not yet off.
    power_cut: bool = False  # roosterd has cut its power, and it has had no wake since.
    wake_by_device: bool = False  # Until it is up, its wakes begin with its BMC or plug.
    stop_order: StopOrder | None = None
    wrong_device: Device | None = None  # This device seems to switch another machine.

    # These are about a sleeper's ads in the collector.
    # roosterd has just powered the machine down, and sees to it that an offline ad takes the place
    # of the live one. This ends a short time later, once that ad is there.
    restore_ad: bool = False
    # The offline ad vanished at some other time, and roosterd has put its cached copy back. Such a
    # copy is no sign that the machine still exists, so it does not keep it from being forgotten.
    lost_its_ad: bool = False
    marked: bool = False  # The machine's ads may carry one of roosterd's marks.
    hidden_until: Instant = 0.0  # The sleeper is hidden because it shadows a machine that is up.

    # An outage has left these.
    restore_at: float = 0.0  # The machine was up before the outage, and is woken from this time on.
    power_due: Instant = 0.0  # The outage ended then, and the machine has not come up since.

    def with_changes(self, changes: Mapping[str, object]) -> "Machine":
        """Works like `dataclasses.replace`, which takes twice as long over so many fields."""
        values = list(_ALL_VALUES(self))
        for name, value in changes.items():
            values[_POSITIONS[name]] = value
        return Machine(*values)

    @property
    def is_up_or_waking(self) -> bool:
        return self.state in (State.UP, State.WAKING)

    @property
    def was_ever_seen(self) -> bool:
        """Says whether the machine was ever seen up or asleep, and so is more than a name."""
        return self.joined or bool(self.slept_at)

    @property
    def is_off(self) -> bool:
        """Says whether the machine went to sleep, and nothing since suggests that it has power."""
        has_power = self.state is State.WAKING or self.diagnosis is Diagnosis.NO_STARTD
        return self.power_cut or (bool(self.slept_at) and not has_power)

    @property
    def power_down_stage(self) -> PowerDownStage | None:
        return self.power_down.stage if self.power_down else None

    @property
    def is_going_down(self) -> bool:
        """Says whether a power-down has begun. One that is being undone still counts."""
        return bool(self.power_down and self.power_down.stage is not PowerDownStage.WAITING)

    @property
    def is_switching_off(self) -> bool:
        """Says whether a `roosterd power off` or `cycle` is being carried out."""
        return self.switch is not None and self.switch.stage is not SwitchStage.POWERING_ON

    @property
    def switched_off_hold(self) -> Hold | None:
        """Returns the hold that keeps the machine off after `roosterd power off`."""
        return next((hold for hold in self.holds if hold.reason == SWITCHED_OFF), None)

    @property
    def is_surplus(self) -> bool:
        """Says whether roosterd keeps new jobs off the machine, so that it empties."""
        return self.surplus is not None and self.surplus.until > 0

    @property
    def is_reopening(self) -> bool:
        return self.surplus is not None and not self.surplus.until

    @property
    def hold(self) -> Hold | None:
        """Returns the hold that is shown where there is room for only one."""
        return self.holds[-1] if self.holds else None

    @property
    def is_held_by_hand(self) -> bool:
        """Says whether a command or a [[hold]] holds the machine, and not just a window.

        Someone may be at work on such a machine, so nothing switches it on or off unasked.
        """
        return any(hold.source is None for hold in self.holds)

    def is_held_for(self, source: WindowKind) -> bool:
        return any(hold.source is source for hold in self.holds)

    @property
    def holds_without_then_off(self) -> tuple[Hold, ...]:
        """Returns the holds as they are to be once the machine is off.

        A "then off" lapses then, because a later power-down would cut a repair short.
        """
        return tuple(replace(hold, then_off=False) for hold in self.holds)

    @property
    def gate_failure(self) -> GateStage | None:
        """Says why the gate is not as the machine's hold, or the lack of one, requires."""
        return None if self.gate_stage in _GATE_IN_ORDER else self.gate_stage

    def maintenance_in(self, stages: Collection[MaintenanceStage]) -> Maintenance | None:
        """Returns the first record of maintenance that is in one of these stages."""
        for record in self.maintenance:
            if record.stage in stages:
                return record
        return None


_POSITIONS = {member.name: position for position, member in enumerate(fields(Machine))}
_ALL_VALUES = attrgetter(*_POSITIONS)
