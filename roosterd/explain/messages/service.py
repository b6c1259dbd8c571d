"""The words for gates, the results of commands, and the stages of maintenance."""

from roosterd.core.enums.service import MAX_HOLDS, CommandResult, GateStage, MaintenanceStage
from roosterd.core.enums.wakes import Diagnosis
from roosterd.explain.messages.message import Message
from roosterd.explain.messages.wakes import DIAGNOSIS
from roosterd.files import NODE_DROP_IN

_CHECK_RIGHTS = (
    "Check that its startd runs, and that roosterd's token has ADMINISTRATOR rights there."
)
# A plain restart evicts every job, and a peaceful one those of a nice_user.
RESTART_A_STARTD = (
    "`roosterd maintain HOSTS --reason drop-in "
    r"""--reboot 'condor_restart -startd -constraint Machine==\"{host}\"'`"""
)

# Only failures are shown. A failure with an empty remedy names the remedy in its text.
GATE_STAGE = {
    GateStage.UNTOUCHED: Message(),
    GateStage.HOLDING: Message(),
    GateStage.OPENING: Message(),
    GateStage.NOT_INSTALLED: Message(
        "it has no gate, so jobs can still start there; Windows and nodes with no /bin/sh cannot "
        "have one; elsewhere, install the package roosterd-node, "
        f"or {NODE_DROP_IN} from this host as "
        f"/etc/condor/config.d/99-roosterd.conf, and restart its startd with {RESTART_A_STARTD}",
        "",
    ),
    GateStage.BYPASSED: Message(
        "its START gets past the gate; read the drop-in last, after any START of your own", ""
    ),
    GateStage.REFUSED: Message(
        "it did not take the order to close its gate; see `roosterd why` for the host",
        _CHECK_RIGHTS,
    ),
    GateStage.NOT_CLOSING: Message("its gate has not closed; see its StartLog", ""),
    GateStage.NOT_OPENING: Message(
        "it did not take the order to open its gate; see `roosterd why` for the host", _CHECK_RIGHTS
    ),
}


def _with_its_remedy(diagnosis: Diagnosis) -> Message:
    return Message(f"{DIAGNOSIS[diagnosis].text}. {DIAGNOSIS[diagnosis].remedy}")


# A command prints the label if the result is what it asked for, and else the text.
COMMAND_RESULT = {
    CommandResult.QUEUED: Message(label="queued"),
    CommandResult.ALREADY_UP: Message(label="already up"),
    CommandResult.ALREADY_WAKING: Message(label="already on its way"),
    CommandResult.ALREADY_ASLEEP: Message(label="already asleep"),
    CommandResult.NEVER_SEEN: Message(label="never seen in the pool, so there is nothing to do"),
    CommandResult.NO_MAC: Message(
        "it has no usable MAC and no other method; add it to the inventory"
    ),
    CommandResult.HELD_UNCHECKED: Message(label="skipped, because it is held"),
    CommandResult.CANCELLED: Message(label="its wake is cancelled"),
    CommandResult.CALLED_OFF: Message(
        label="nothing more is sent, but an order has left, so it may still come up"
    ),
    CommandResult.NOT_WAKING: Message(
        label="it has no wake by command; to keep jobs from waking it, use `roosterd drain`"
    ),
    CommandResult.RELEASED: Message(label="released"),
    CommandResult.STILL_HELD: Message(),
    CommandResult.NO_SUCH_HOLD: Message("it has no hold with that reason"),
    CommandResult.TOO_MANY_HOLDS: Message(
        f"it has {MAX_HOLDS} holds, which is the limit; lift some with `roosterd release --reason`"
    ),
    CommandResult.TRUSTED: Message(label="its device is used again"),
    CommandResult.NOT_IN_DOUBT: Message(label="its device was not in doubt"),
    CommandResult.SHARED_BMC: _with_its_remedy(Diagnosis.SHARED_BMC),
    CommandResult.WRONG_DEVICE: _with_its_remedy(Diagnosis.WRONG_DEVICE),
    CommandResult.NOTHING_TO_RELEASE: Message(label="neither held nor quarantined"),
    CommandResult.DECLARED: Message("its hold is declared in {file}; remove it and reload"),
    CommandResult.FORGOTTEN: Message(label="forgotten"),
    CommandResult.STILL_ADVERTISED: Message(
        "the collector still has its ad; use `roosterd retire`"
    ),
    CommandResult.HELD: Message(),
    CommandResult.HELD_WITHOUT_GATE: Message(),
    CommandResult.STOPPING: Message(
        "it is being powered down; try again when it is asleep", label="stopping"
    ),
    CommandResult.NOT_UP: Message("it is not up"),
    CommandResult.NOT_IDLE: Message("it is running a job; use `roosterd drain --then off`"),
    CommandResult.NO_SLEEP_METHOD: Message("its group has no sleep_method; power-down is opt-in"),
    CommandResult.CANNOT_BE_WOKEN: Message(
        "roosterd could not wake it again; check its MAC and ROOSTER_UNHIBERNATE"
    ),
    CommandResult.CONFLICT: Message(
        "two hosts claim its name, so an order could stop the wrong one; see `roosterd why HOST`"
    ),
    CommandResult.RETIRING: Message(label="removing its ads"),
    CommandResult.STILL_UP: Message("it is up or waking; drain it and switch it off first"),
    CommandResult.ACCEPTED: Message(),
    CommandResult.NOT_READY: Message("it is not ready for that step of its maintenance"),
    CommandResult.SWITCHING: Message(),
    CommandResult.ON: Message(),
    CommandResult.OFF: Message(),
    CommandResult.NOT_SWITCHED: Message("it was not switched; see `roosterd timeline`"),
    CommandResult.NO_SWITCH: Message(
        "it has no BMC, plug or cut_command that can cut its power; see `roosterd inventory`"
    ),
    CommandResult.MAY_HAVE_JOBS: Message(
        "it may be running a job; use `roosterd drain --then off`, or --force to kill its jobs"
    ),
    CommandResult.IN_USE: Message(
        "it is in use outside HTCondor, as `roosterd status` shows; --force cuts it all the same"
    ),
    CommandResult.UNDER_MAINTENANCE: Message(
        "a command of `roosterd maintain` may be running there; --force cuts it all the same"
    ),
    CommandResult.PAUSED: Message(label="Paused. Wakes under way will finish."),
    CommandResult.ALREADY_PAUSED: Message(label="Already paused."),
    CommandResult.RESUMED: Message(label="Resumed."),
    CommandResult.NOT_PAUSED: Message(label="Not paused."),
}


MAINTENANCE_STAGE = {
    MaintenanceStage.WAITING: Message("waiting for its turn"),
    MaintenanceStage.EMPTYING: Message("held, until it is up and empty"),
    MaintenanceStage.RUNNING: Message("running the command"),
    MaintenanceStage.REBOOTING: Message("rebooting"),
    MaintenanceStage.CHECKING: Message("checking"),
    MaintenanceStage.DONE: Message("done"),
    MaintenanceStage.FAILED: Message("FAILED"),
    MaintenanceStage.SKIPPED: Message("skipped"),
}
