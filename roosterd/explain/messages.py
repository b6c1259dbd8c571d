"""The words for every code that users see, with a table for each enum and a row for each code.

The tables are separate because codes of different enums can be equal strings. A name in braces is
filled in by the function that gives the answer.
"""

from enum import StrEnum, auto
from typing import NamedTuple

from roosterd.core.enums.events import EventReason
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.service import CommandResult, GateStage, MaintenanceStage
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit, UnusedCause
from roosterd.core.hold_notes import MAX_HOLDS

NOTHING_TO_DO = "Nothing to do."
ASK = "Nothing in the job is at fault. If this lasts, ask the pool's administrator."
WAIT = "Nothing to do but wait."
_WAIT_FOR_OTHERS = "Wait for one of those jobs to end, or remove one of your own."
_USE_OTHERS = "Wait, let the job use other machines, or ask the pool's administrator about these."
_ANALYZE = "Try `condor_q -better-analyze`. If that finds nothing, ask the pool's administrator."
START_DAEMON = "Start roosterd, or pass the --config that it runs with."
_CHECK_RIGHTS = (
    "Check that its startd runs, and that roosterd's token has ADMINISTRATOR rights there."
)


class Message(NamedTuple):
    text: str = ""
    remedy: str = NOTHING_TO_DO
    label: str = ""  # The label is the short form, for a summary.
    # Someone who cannot give roosterd orders gets this remedy, if the other is not for them.
    for_users: str = ""


class JobReason(StrEnum):
    """`why JOB` gives these reasons, besides the planner's. The values appear in JSON."""

    RUNNING = auto()
    FINISHED = auto()
    REMOVED = auto()
    JOB_HELD = auto()
    DEFERRED = auto()
    DEFERRAL_MISSED = auto()
    SCHEDD_LEFT_OUT = auto()
    SKIPPED = auto()
    NEEDS_NO_MACHINE = auto()
    MANAGED_ELSEWHERE = auto()
    PAUSED = auto()
    NOT_RUNNING = auto()
    PREEMPTION = auto()
    MIXED = auto()
    DAG = auto()
    NOT_MATERIALIZED = auto()


# These reasons rule out machines that fit a job. The text follows "The machines that fit it".
_OBSTACLE = {
    Reason.QUARANTINED: Message(
        "are quarantined",
        "`roosterd why {host}` has the diagnosis. After the repair, run `roosterd release {host}`.",
        label="whose machines are quarantined",
    ),
    Reason.BACKOFF: Message(
        "have failed to wake, or are overdue",
        "`roosterd why {host}` has the diagnosis. `roosterd release {host}` ends the wait.",
        label="whose machines have failed to wake",
    ),
    Reason.HELD: Message(
        "are held",
        "When the work is done, run `roosterd release {host}`, or end the hold in its file.",
        label="whose machines are held",
    ),
    Reason.NOT_READY: Message(
        "are up, but take no jobs just now",
        "`roosterd why {host}` has the cause.",
        label="whose machines are up but not ready",
    ),
    Reason.MISSING: Message(
        "are missing",
        "If nobody is at work on it, run `roosterd wake {host}`, or set wake.wake_missing.",
        label="whose machines are missing",
    ),
    Reason.EXCLUDED: Message(
        "are excluded by ROOSTER_UNHIBERNATE",
        "Change that expression or the node's UNHIBERNATE, or run `roosterd wake {host}`.",
        label="whose machines ROOSTER_UNHIBERNATE excludes",
    ),
    Reason.UNWAKEABLE: Message(
        "cannot be woken",
        "Give {host} a MAC in the inventory, or another method; check with `roosterd inventory`.",
        label="whose machines cannot be woken",
    ),
    Reason.SLOT_CONSTRAINT: Message(
        "are left out by NEGOTIATOR_SLOT_CONSTRAINT",
        "Change that expression on the negotiator, or what it reads in the ad of {host}.",
        label="whose machines the negotiator leaves out",
    ),
    Reason.BROKEN: Message(
        "have broken slots",
        "`condor_status -af SlotBrokenReason {host}` has the cause. Restart the startd after.",
        label="whose slots are broken",
    ),
}

OBSTACLE = {reason: row._replace(for_users=_USE_OTHERS) for reason, row in _OBSTACLE.items()}

# The label follows a number of idle jobs. Reasons are shown in the order of these rows.
REASON = {
    Reason.ROOM: Message(
        "There is room for it on {hosts}, so it needs no wake.",
        "If it does not, check that the negotiator runs, and ask `condor_q -better-analyze`.",
        label="with room on machines that are up",
        for_users="If it does not start within minutes, ask `condor_q -better-analyze`.",
    ),
    Reason.WAKING: Message("{hosts} {are} waking for it{when}.", label="with a machine waking"),
    Reason.QUEUED: Message("It needs {hosts} woken, {why}.", "{remedy}", label="needing a wake"),
    Reason.SHORT_JOBS: Message(
        "Running machines will get to it sooner than a sleeper could boot, so none is woken.",
        "Nothing to do. To wake more eagerly, lower negotiation.patience.",
        label="that running machines will take sooner",
        for_users=WAIT,
    ),
    Reason.CONCURRENCY_LIMIT: Message(
        "It waits behind the concurrency limit {name}, which is {size:g}; waking a machine would "
        "not help.",
        "Wait for one of those to end, or raise {knob}_LIMIT on the negotiator.",
        label="behind a concurrency limit",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.GROUP_QUOTA: Message(
        "It waits behind the quota of group {name}, which is {size:g}; waking a machine would not "
        "help.",
        "Wait for one of those to end, or raise the quota, or set GROUP_ACCEPT_SURPLUS_{name}, on "
        "the negotiator.",
        label="behind a group quota",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.CEILING: Message(
        "It waits behind the ceiling of {name}, which is {size:g}; waking a machine would not "
        "help.",
        "Wait for one of those to end, or raise it with `condor_userprio -setceiling`.",
        label="behind a submitter ceiling",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.MAX_JOBS_RUNNING: Message(
        "It waits behind the limit on running jobs of {name}, which is {size:g}; waking a machine "
        "would not help.",
        "Wait for one of those to end, or raise MAX_JOBS_RUNNING on the schedd, or the user's or "
        "project's MaxJobsRunning with `condor_qusers`.",
        label="behind a schedd's limit on running jobs",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.CURBED: Message(
        "Its schedd asks for no machines just now, because its CURB_MATCHMAKING is true.",
        "Wait: by default that means an overloaded schedd, or a full queue of file transfers.",
        label="whose schedd curbs matchmaking",
    ),
    Reason.COOL_DOWN: Message(
        "It is cooling down after its last attempt, so its schedd asks for no machine.",
        "Wait for its JobCoolDownExpiration, which SYSTEM_ON_VACATE_COOL_DOWN sets.",
        label="cooling down",
    ),
    Reason.DEFERRED: Message(
        "It is deferred, and does not ask for a machine yet.",
        "Make deferral_prep_time longer than a boot, so that a sleeper can be up in time.",
        label="deferred",
    ),
    Reason.NOT_FLOCKING: Message(
        "Its schedd belongs to another pool, and is not flocking its user's jobs to this one now.",
        "Wait: a schedd flocks once its own pool has no machine. MIN_FLOCK_LEVEL makes it do so "
        "always.",
        label="not flocking to this pool",
        for_users=WAIT,
    ),
    Reason.JOB_CONSTRAINT: Message(
        "The negotiator leaves it out, because it does not meet NEGOTIATOR_JOB_CONSTRAINT.",
        "See `condor_config_val -negotiator NEGOTIATOR_JOB_CONSTRAINT`, and change it or the job.",
        label="that the negotiator leaves out",
        for_users="Compare the job with `condor_config_val -negotiator NEGOTIATOR_JOB_CONSTRAINT`.",
    ),
    Reason.SUBMITTER_CONSTRAINT: Message(
        "The negotiator leaves its submitter out, by NEGOTIATOR_SUBMITTER_CONSTRAINT.",
        "See `condor_config_val -negotiator NEGOTIATOR_SUBMITTER_CONSTRAINT`, and change it.",
        label="whose submitter the negotiator leaves out",
        for_users=ASK,
    ),
    Reason.ROOM_UNUSED: Message(
        "The negotiator has not started it where there was room, nor matched it to a sleeper.",
        "Read the NegotiatorLog and the SchedLog, and ask `condor_q -better-analyze`. roosterd "
        "wakes a sleeper as soon as the negotiator matches one.",
        label="that the negotiator does not start on free slots",
        for_users=_ANALYZE,
    ),
    Reason.FUTILE: Message(
        "Machines were woken for jobs like it and ran none, so such wakes are paused.",
        "`roosterd timeline` for the job names those machines, and `roosterd why` for one of them "
        "gives the cause. `roosterd release --user {user}` ends the pause.",
        label="whose last wakes ran nothing",
        for_users=f"{_ANALYZE} Your administrator can end the pause: "
        "`roosterd release --user {user}`.",
    ),
    Reason.TOO_WIDE: Message(
        "It is a parallel job that needs {width} slots at once, and fewer can be had.",
        "Lower machine_count, or give more machines its DedicatedScheduler.",
        label="needing more slots at once than there are",
        for_users="Lower machine_count.",
    ),
    Reason.BUSY: Message(
        "Every machine that fits it is full or spoken for.",
        "Wait for a job to end, or add machines.",
        label="whose machines are all full",
        for_users="Wait for a job to end, or ask for less, so that more machines fit.",
    ),
    **OBSTACLE,
    Reason.NO_FIT: Message("No machine fits it: {why}.", "{remedy}", label="that no machine fits"),
    Reason.NOT_EXAMINED: Message(
        "roosterd has not examined it: it has only just become idle, or the queue is too varied.",
        "Ask again. If the answer stays, raise negotiation.budget.",
        label="not examined yet",
        for_users="Ask again in a minute.",
    ),
}

JOB_REASON = {
    JobReason.RUNNING: Message("It is {status}{where}, since {since}."),
    JobReason.FINISHED: Message("It finished{where} at {since}."),
    JobReason.REMOVED: Message("It was removed at {since}."),
    JobReason.JOB_HELD: Message(
        "It is held, so nothing is woken for it: {why}",
        "Deal with that, then run `condor_release -name {job.schedd} {job}`.",
    ),
    JobReason.DEFERRED: Message(
        "It is deferred until {at}, which is in {left}.",
        "Make deferral_prep_time longer than a boot, so that a sleeper can be up in time.",
    ),
    JobReason.DEFERRAL_MISSED: Message(
        "It has missed its deferral time, {at}, and no longer matches any machine.",
        "Submit it again, with a longer deferral_window or deferral_prep_time.",
    ),
    JobReason.SCHEDD_LEFT_OUT: Message(
        "Its schedd does not meet pool.schedd_constraint, so roosterd wakes nothing for it.",
        "Change that setting, or submit the job to another schedd.",
        for_users="Wait for a machine that is up, or submit the job on another access point.",
    ),
    JobReason.SKIPPED: Message(
        "roosterd cannot plan for it: {cause}.",
        "Simplify its requirements, and change them with `condor_qedit` or submit it again.",
    ),
    JobReason.NEEDS_NO_MACHINE: Message(
        "It is a {universe} universe job, which needs no machine of this pool.",
        "Ask its schedd: `condor_q -name {job.schedd} -better-analyze {job}`.",
    ),
    JobReason.MANAGED_ELSEWHERE: Message(
        "The job router, or another daemon, has taken it over, so it does not run itself.",
        "Ask about its copy, which `condor_q -name {job.schedd} -af RoutedToJobId {job}` names.",
    ),
    JobReason.PAUSED: Message(
        "It needs {hosts} woken, but roosterd is paused.", "{remedy}", for_users=ASK
    ),
    JobReason.NOT_RUNNING: Message(
        "It needs {hosts} woken, but {why}.", START_DAEMON, for_users=ASK
    ),
    JobReason.PREEMPTION: Message("{lead} {verdict}", "{remedy}"),
    JobReason.MIXED: Message("It is one of {total} like jobs with different fates: {parts}.", ""),
    JobReason.DAG: Message("It is a DAG, with {counts}.", "{remedy}"),
    JobReason.NOT_MATERIALIZED: Message(
        "It is not yet materialized: its cluster has made {made} of its jobs, {why}.", "{remedy}"
    ),
}

LIMIT = {
    Limit.DRY_RUN: Message(
        "roosterd runs as a trial", "Restart roosterd without --dry-run or dry_run."
    ),
    Limit.PAUSED: Message(
        "roosterd is paused",
        "Run `roosterd resume`, or wake a machine by hand with `roosterd wake`.",
    ),
    Limit.DISABLED: Message(
        "a negative rooster.interval turns waking off",
        "Make rooster.interval, or ROOSTER_INTERVAL, positive.",
    ),
    Limit.POOL_UNKNOWN: Message(
        "the collector has yet to hear from every machine",
        "Wait: this ends after pool.settle at the latest.",
    ),
    Limit.SCHEDD_UNKNOWN: Message(
        "its jobs' schedd does not answer", "Check the schedd; `roosterd status` has its error."
    ),
    Limit.NEXT_PLAN: Message("it is about to start"),
    Limit.BREAKER: Message(
        "many wakes failed together, so roosterd tries slowly",
        "Check switches and file servers. One wake that succeeds ends the slow pace.",
    ),
    Limit.MAX_UNHIBERNATE: Message(
        "rooster.max_unhibernate is reached",
        "Wait for rooster.interval to pass, or raise rooster.max_unhibernate.",
    ),
    Limit.MAX_BOOTING: Message(
        "rooster.max_booting is reached",
        "Wait for a machine to come up, or raise rooster.max_booting.",
    ),
    Limit.GROUP_MAX_UNHIBERNATE: Message(
        "its group's max_unhibernate is reached",
        "Wait for rooster.interval to pass, or raise the group's limit.",
    ),
    Limit.GROUP_MAX_BOOTING: Message(
        "its group's max_booting is reached",
        "Wait for a machine of the group to come up, or raise its limit.",
    ),
    Limit.MAX_CHECKS: Message(
        "rooster.max_checks is reached", "Wait for a check to end, or raise rooster.max_checks."
    ),
    Limit.MAX_POWERED: Message(
        "rooster.max_powered is reached",
        "Wait for a machine to sleep, or raise rooster.max_powered.",
    ),
    Limit.MAX_WATTS: Message(
        "a power cap (max_watts) has no room for it",
        "Wait for a machine to sleep, or raise the cap; `roosterd status` shows the caps.",
    ),
    Limit.FIRST_USE: Message(
        "machines already woken for these jobs have yet to run one",
        "Wait: the rest follow once one of these jobs has started.",
    ),
    Limit.NEGOTIATOR: Message(
        "the negotiator has yet to confirm these jobs",
        "Wait for its next cycle. The rest follow once it matches the jobs to sleepers, or once "
        "one has started.",
    ),
    Limit.ROUNDING: Message(
        "its jobs may fit on the other machines",
        "Wait: the first machine that is up tells how it rounds requests.",
    ),
}

# The text says what was seen, and follows a number of jobs.
DISAGREEMENT = {
    Disagreement.ROOM_UNUSED: Message(
        "stayed idle through two negotiator cycles beside free slots that seem to fit, on {hosts}"
    ),
    Disagreement.WAKE_UNUSED: Message("did not start on a machine that was woken for such jobs"),
    Disagreement.NOT_MATCHED: Message(
        "got no match from the negotiator, though the sleeper {hosts} seems to fit"
    ),
    Disagreement.MATCHED: Message(
        "got a match with {hosts} from the negotiator, which roosterd did not expect"
    ),
    Disagreement.UNREAD: Message(
        "got a match with {hosts} from the negotiator, and roosterd could not examine them"
    ),
}

CAUSE = {
    Cause.MANUAL: Message("by command"),
    Cause.CALENDAR: Message("because a window keeps it on"),
    Cause.RESTORE: Message("because it was up before the outage"),
    Cause.DEMAND: Message("for idle jobs"),
    Cause.MATCHED: Message("because the negotiator matched jobs to it"),
    Cause.SHADOWING: Message("because the negotiator prefers it to a machine that is up"),
    Cause.UNHIBERNATE: Message("because UNHIBERNATE is true"),
    Cause.SPARE: Message("as a warm spare"),
    Cause.TRIAL: Message("as a trial"),
    Cause.HEDGE: Message("in case another machine that is woken for these jobs is dead"),
    Cause.EXPECTED: Message("for expected demand"),
    Cause.CHECK: Message("to check that it still wakes"),
}

DIAGNOSIS = {
    Diagnosis.NO_MAC: Message(
        "no usable MAC", "Add its MAC to the inventory, or give it another method."
    ),
    Diagnosis.BMC_UNREACHABLE: Message(
        "BMC unreachable", "Check the address, cable and power of its BMC, plug or broker."
    ),
    Diagnosis.CREDENTIALS_REFUSED: Message(
        "credentials refused", "Correct the user or the password file, then reload."
    ),
    Diagnosis.DEVICE_ERROR: Message(
        "device error", "Read the device's message, and check the method's settings."
    ),
    Diagnosis.STILL_OFF: Message(
        "still off", "Check its power supply, and wake-on-LAN in its firmware."
    ),
    Diagnosis.NO_STARTD: Message(
        "powered but no startd",
        "It got power, and did not join: look at its console, then at its MasterLog and StartLog.",
    ),
    Diagnosis.NO_ANSWER: Message(
        "never joined the pool",
        "See whether it has power. If not, check its MAC, wake-on-LAN in its firmware, and that "
        "broadcasts reach its subnet. If so, look at its console.",
    ),
    Diagnosis.NEVER_READY: Message(
        "joined, but never got ready for jobs",
        "See why its health check fails. If it only needs longer, raise wake.timeout. Without the "
        "drop-in, its own HIBERNATE must wait that long too.",
    ),
    Diagnosis.SHARED_BMC: Message(
        "its BMC is another machine's too",
        "`roosterd doctor` names both machines. Correct the wrong address, then reload.",
    ),
    Diagnosis.WRONG_DEVICE: Message(
        "its device seems to switch another machine",
        "Check its BMC's address, its plug or its command. Then run `roosterd release --device` "
        "for it.",
    ),
}

UNUSED_CAUSE = {
    UnusedCause.SLEPT_TOO_SOON: Message(
        "it left again before the negotiator gave it a job",
        "Make its HIBERNATE wait longer after a boot than a few NEGOTIATOR_INTERVALs.",
    ),
    UnusedCause.NOT_MATCHED: Message(
        "it had room for the waiting jobs, but the negotiator started none",
        "Read the NegotiatorLog, and ask `condor_q -better-analyze` about one of the jobs.",
    ),
    UnusedCause.NO_LONGER_FITS: Message(
        "once up, it no longer fitted the jobs that its offline ad did",
        "`roosterd why` for one of the jobs names the clause. Look for a START or an attribute "
        "that changes with a boot.",
    ),
    UnusedCause.CLAIMS_REFUSED: Message(
        "the negotiator gave it the jobs, and it refused their claims",
        "Its StartLog and the SchedLog have the cause.",
    ),
    UnusedCause.BECAME_UNUSABLE: Message(
        "it crashed, failed its check, was drained or was taken by its owner first",
        "Nothing in the jobs is at fault. `roosterd timeline` for the machine has what happened.",
    ),
    UnusedCause.JOBS_GONE: Message(
        "its jobs had started elsewhere, or were removed",
        "If that is common, set negotiation.run_time or raise negotiation.patience.",
    ),
}

# Only failures are shown. A failure with an empty remedy names the remedy in its text.
GATE_STAGE = {
    GateStage.UNTOUCHED: Message(),
    GateStage.HOLDING: Message(),
    GateStage.OPENING: Message(),
    GateStage.NOT_INSTALLED: Message(
        "it has no gate, so jobs can still start there; Windows and nodes with no /bin/sh cannot "
        "have one; elsewhere, install the package roosterd-node, "
        "or config/condor/execute-node.conf (from `roosterd config files DIR`) as "
        "/etc/condor/config.d/99-roosterd.conf, and run `condor_restart -peaceful -startd` there",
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
    **{
        CommandResult(code): Message(f"{DIAGNOSIS[code].text}. {DIAGNOSIS[code].remedy}")
        for code in (Diagnosis.SHARED_BMC, Diagnosis.WRONG_DEVICE)
    },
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
    CommandResult.PAUSED: Message(label="Paused. Wakes under way will finish."),
    CommandResult.ALREADY_PAUSED: Message(label="Already paused."),
    CommandResult.RESUMED: Message(label="Resumed."),
    CommandResult.NOT_PAUSED: Message(label="Not paused."),
}

EVENT_REASON = {
    EventReason.INVENTORY: Message("inventory"),
    EventReason.WOKEN: Message("woken"),
    EventReason.LATE: Message("late"),
    EventReason.BY_ITSELF: Message("by itself"),
    EventReason.HIBERNATED: Message("by its own HIBERNATE"),
    EventReason.POWERED_DOWN: Message("powered down by roosterd"),
    EventReason.SHUTDOWN_UNCONFIRMED: Message("its BMC never said that it is off"),
    EventReason.AD_STALE: Message("its ad is no longer renewed"),
    EventReason.AD_VANISHED: Message("its ad left the collector"),
    EventReason.LONG_GONE: Message("long gone"),
    EventReason.IGNORED: Message("its ad meets pool.ignore_offline"),
    EventReason.COMMAND: Message("command"),
    EventReason.DEMAND_GONE: Message("no job needs it any more"),
    EventReason.WINDOW_ENDED: Message("no window asks for it any more"),
    EventReason.RETIRED: Message("retired"),
    EventReason.HELD: Message("held"),
    EventReason.RELEASED: Message("released"),
    EventReason.SLOWER_THAN_USUAL: Message("slower than usual"),
    EventReason.POWER_CYCLE: Message("power cycle"),
    EventReason.QUARANTINED: Message("quarantined"),
    EventReason.NOT_DONE: Message("not done"),
    EventReason.WAKE_ENDED: Message("wake ended"),
    EventReason.MANY_FAILURES: Message("many failures"),
    EventReason.WAKE_SUCCEEDED: Message("wake succeeded"),
    EventReason.NOTHING_TO_WAKE: Message("nothing to wake"),
    EventReason.BREAKER_OPEN: Message("breaker open"),
    EventReason.DECLARED: Message("declared"),
    EventReason.FOUND_ON_NODE: Message("found on node"),
    EventReason.HOLD: Message("hold"),
    EventReason.HOLD_ENDED: Message("hold ended"),
    EventReason.FAILURES: Message("failures"),
    EventReason.DEADLINE: Message("deadline"),
    EventReason.CHECKED: Message("it has passed its check"),
    EventReason.MAINTAINED: Message("its maintenance is done"),
    EventReason.DRAIN_FAILED: Message("its startd could not be stopped from taking jobs"),
    EventReason.DID_NOT_GO_DOWN: Message("it did not go down in time"),
    EventReason.OTHER_WENT_AWAY: Message("after an order to stop this machine, another went away"),
    EventReason.SAYS_OFF: Message("it said that the power is off while the startd answered"),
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
