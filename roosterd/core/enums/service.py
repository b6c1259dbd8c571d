"""The codes for taking machines out of service, and for the results of commands."""

from enum import StrEnum, auto


class Gate(StrEnum):
    """The gate is the execute-node drop-in's term in START. A node reports one of these."""

    NONE = auto()  # The drop-in is not installed.
    OPEN = auto()
    BOOTING = auto()  # The gate is closed for a short time after the startd starts.
    CLOSED = auto()
    BYPASSED = auto()  # The gate was told to close, yet some slot's START gets past it.


class GateStage(StrEnum):
    """The stage says how far roosterd has got with closing or reopening a machine's gate."""

    UNTOUCHED = auto()
    HOLDING = auto()  # The machine has a hold, so its gate is closed or about to be.
    NOT_INSTALLED = auto()  # The node lacks the drop-in, and so has no gate.
    REFUSED = auto()  # The order to close ended in an error.
    BYPASSED = auto()  # Some slot's START gets past the gate.
    NOT_CLOSING = auto()  # The node took the order, and its ads still show the gate open.
    OPENING = auto()  # The hold was lifted, and the gate may still be closed.
    NOT_OPENING = auto()  # The order to open ended in an error.


class PowerDownStage(StrEnum):
    """`lifecycle/service/power_down.py` takes a power-down through these stages."""

    WAITING = auto()  # The power-down was asked for, and has not had its turn.
    DRAINING = auto()  # The startd was asked to drain if it is idle.
    DRAINED = auto()
    ORDERED = auto()  # The machine was told to shut down or to hibernate.
    UNDOING = auto()  # The machine stays up, so its drain is being cancelled.


class SwitchStage(StrEnum):
    """`lifecycle/service/power_switch.py` takes an order of `roosterd power` through these."""

    DRAINING = auto()  # The startd is asked to drain if it is idle.
    CUTTING = auto()
    RESTING = auto()  # The power is off, in the middle of a cycle.
    POWERING_ON = auto()


class WindowKind(StrEnum):
    HOLD = auto()  # The settings have a [[hold]].
    WINDOW = auto()  # The settings have a [[window]].
    OUTAGE = auto()  # A power cut is planned.
    CAP = auto()  # A command or a max_watts of the settings has set a power cap.


class MaintenanceStage(StrEnum):
    """The stage says how far `roosterd maintain` has got with a machine."""

    WAITING = auto()  # The machine is in service, and has yet to have its turn.
    EMPTYING = "draining"  # The machine is held. Its jobs are finishing, or it is being woken.
    RUNNING = auto()
    REBOOTING = auto()
    CHECKING = auto()
    DONE = auto()
    FAILED = auto()
    SKIPPED = auto()


# In these stages, the commands of `roosterd maintain` may stop the machine's startd.
AT_WORK = (MaintenanceStage.RUNNING, MaintenanceStage.REBOOTING, MaintenanceStage.CHECKING)
UNDER_WAY = (MaintenanceStage.EMPTYING, *AT_WORK)
OUT_OF_SERVICE = (*UNDER_WAY, MaintenanceStage.FAILED)  # In these, the machine is held.


class CommandResult(StrEnum):
    """A result says what an administrator's command did, or why it did nothing."""

    QUEUED = auto()
    ALREADY_UP = auto()
    ALREADY_WAKING = auto()
    ALREADY_ASLEEP = auto()
    NEVER_SEEN = auto()  # Only the inventory knows the machine, so there is nothing to do.
    HELD_UNCHECKED = auto()
    CANCELLED = auto()
    CALLED_OFF = auto()  # The wake was under way, so the machine may still come up.
    NOT_WAKING = auto()
    NO_MAC = auto()
    RELEASED = auto()
    NOTHING_TO_RELEASE = auto()
    STILL_HELD = auto()  # One hold was lifted, and others remain.
    NO_SUCH_HOLD = auto()
    TOO_MANY_HOLDS = auto()
    TRUSTED = auto()
    NOT_IN_DOUBT = auto()
    WRONG_DEVICE = auto()
    SHARED_BMC = auto()
    DECLARED = auto()  # The configuration declares a hold, which `release` cannot lift.
    FORGOTTEN = auto()
    STILL_ADVERTISED = auto()
    HELD = auto()
    HELD_WITHOUT_GATE = auto()
    STOPPING = auto()
    NOT_UP = auto()
    NOT_IDLE = auto()
    NO_SLEEP_METHOD = auto()
    CANNOT_BE_WOKEN = auto()
    CONFLICT = auto()
    PAUSED = auto()
    ALREADY_PAUSED = auto()
    RESUMED = auto()
    NOT_PAUSED = auto()
    RETIRING = auto()
    STILL_UP = auto()
    ACCEPTED = auto()  # The machine's maintenance has gone on to the stage that was asked for.
    NOT_READY = auto()
    SWITCHING = auto()  # The machine's device gets the order, unless a last check objects.
    ON = auto()  # A `roosterd power` that has waited ends with one of these three.
    OFF = auto()
    NOT_SWITCHED = auto()
    NO_SWITCH = auto()  # The machine has no device that can cut its power.
    MAY_HAVE_JOBS = auto()
    IN_USE = auto()
    UNDER_MAINTENANCE = auto()


# A further hold on a machine gets TOO_MANY_HOLDS. With so many, each still has some characters of
# the note on the node.
MAX_HOLDS = 30
