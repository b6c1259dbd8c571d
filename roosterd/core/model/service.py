"""The records of what takes a machine out of service: holds, windows, maintenance, power-downs."""

from dataclasses import dataclass
from typing import Annotated

from roosterd.core.addresses import short_name
from roosterd.core.enums.machines import Why
from roosterd.core.enums.power import Device, PowerCommand
from roosterd.core.enums.service import MaintenanceStage, PowerDownStage, SwitchStage, WindowKind
from roosterd.core.model.instant import Instant
from roosterd.core.privacy import Private, first_line

BY_COMMAND = "command by "  # The reason of a power-down for `roosterd sleep` begins so.
SWITCHED_OFF = "switched off by hand"  # The hold that `roosterd power off` leaves has this reason.


@dataclass(frozen=True, slots=True)
class Hold:
    """A hold is an administrator's order that no job may start on a machine."""

    reason: str
    by: str  # The name is empty if the hold was found on the node, with no record of it here.
    since: float = 0.0
    until: float = 0.0  # A declared hold ends at this time. With 0, it does not.
    file: str = ""  # This configuration file declares the hold. One made by command has none.
    then_off: bool = False  # The machine is powered down once it is proven empty.
    evict_at: Instant = 0.0  # Jobs that still run at this time are evicted. With 0, none is.
    source: WindowKind | None = None  # A [[window]], an outage or a power cap has placed the hold.

    @property
    def is_declared(self) -> bool:
        """Says whether the settings or a window placed the hold.

        A declared hold ends by itself, and `release` does not lift it.
        """
        return bool(self.file or self.source)


@dataclass(frozen=True, slots=True)
class Window:
    """A window is a span of time in which other rules apply to some machines."""

    kind: WindowKind
    name: str
    hosts: str = ""  # This is the selection as it was written, or "" for the whole pool.
    by: str = ""
    file: str = ""  # This configuration file declares the window. One made by command has none.
    machines: frozenset[str] | None = None  # None stands for the whole pool.
    start: float = 0.0  # These two times stay as they are when the clock is stepped.
    end: float = 0.0  # With 0, the window does not end.
    keep_on: bool = False  # The machines are woken in time for the start, and kept awake.
    no_jobs: bool = False  # The machines are held.
    drain_before: float = 0.0  # The holds are placed so many seconds before the start.
    evict: bool = False  # Jobs that do not end in time are evicted.
    spares: int | None = None  # This number takes the place of the groups' own spares.
    max_watts: float = 0.0  # With 0, the window is no cap.
    drain_to_cap: bool = False  # Over the cap, busy machines are held so that they empty.
    evict_before: float = 0.0  # An outage's jobs need so long before its start to checkpoint.
    # The window is not deleted before this time, which follows the steps of the clock. So a clock
    # that is wrong for a while cannot end it for good.
    kept_until: Instant = 0.0
    has_ended: bool = False  # roosterd has done what is due at the window's end.

    def is_over(self, at: float) -> bool:
        return 0 < self.end <= at

    def covers(self, name: str) -> bool:
        """Says whether the window is for this machine.

        A command may have named the machine by its short name before it had an ad.
        """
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
    was_asleep: bool = False  # The machine was woken for its turn, and sleeps again after it.
    startd: int = 0  # This startd ran when the reboot was ordered.
    was_begun: bool = False  # The machine was held for this reason before its turn began.
    until: Instant = 0.0  # The stage's command is killed by this time. 0 is unknown.
    refused_before: tuple[str, ...] = ()  # These clauses of START refused jobs before the work.
    worked_until: Instant = 0.0  # The commands that change the machine were over at this time.


@dataclass(frozen=True, slots=True)
class PowerDown:
    """A power-down drains the idle machine, shuts it down, and undoes both on failure."""

    reason: str  # The reason is a Why, an EventReason, or BY_COMMAND and a user.
    stage: PowerDownStage = PowerDownStage.WAITING
    deadline: Instant = 0.0  # The power-down is undone if the machine is still up at this time.

    @property
    def is_by_command(self) -> bool:
        return self.reason.startswith(BY_COMMAND)

    @property
    def was_asked_for(self) -> bool:
        """Says whether an administrator asked for this very stop."""
        return self.is_by_command or self.reason in (Why.THEN_OFF, Why.OUTAGE)


@dataclass(frozen=True, slots=True)
class Switch:
    """A machine has this record while an order of `roosterd power` is carried out."""

    command: PowerCommand
    by: str
    stage: SwitchStage
    deadline: Instant  # The stage fails at this time, or the rest in a cycle is over.
    force: bool = False  # The power is cut whatever runs on the machine.
    is_sent: bool = False  # The stage's order has left for the device.


@dataclass(frozen=True, slots=True)
class KeepOn:
    """`roosterd wake --for` keeps the machine on."""

    by: str
    until: Instant


@dataclass(frozen=True, slots=True)
class Surplus:
    """A surplus machine has this record from the order to take no new job until it has reopened."""

    until: Instant = 0.0  # The last order lapses at this time. With 0, it was the order to reopen.
    has_failed: bool = False  # The node did not take an order.


@dataclass(frozen=True, slots=True)
class StopOrder:
    """An order to stop went to the machine's device, and the machine was not seen to obey it."""

    device: Device
    sent_at: Instant
    ignored: bool = False  # The machine has had its time to obey.
    says_off: bool = False  # The device reported no power while the machine's startd answered.
    gone: tuple[str, ...] = ()  # These other machines have gone away since the order.
