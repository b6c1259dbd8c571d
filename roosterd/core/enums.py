"""The product's vocabulary and result codes.

These values appear in JSON, metrics, topics and the database, so a release never changes one.
"""

from enum import StrEnum, auto


class State(StrEnum):
    UP = auto()
    ASLEEP = auto()
    QUEUED = auto()
    WAKING = auto()
    BACKOFF = auto()
    QUARANTINED = auto()
    MISSING = auto()


class Condition(StrEnum):
    """A machine that is up has one condition, which `lifecycle/condition.py` decides."""

    READY = auto()
    STARTING = auto()  # It has just booted, and is not yet willing to take jobs.
    UNHEALTHY = auto()  # It refuses the jobs that it used to take, or their claims.
    IN_USE = auto()  # Its owner, or work outside HTCondor, has it.
    DRAINED = auto()  # Somebody else's drain has it.
    UNREACHABLE = auto()  # It has an ad, and its startd does not answer.
    CONFLICT = auto()  # Two hosts claim its name.


class RefusalKind(StrEnum):
    """A clause of START refuses a plain job for one of these causes."""

    CONSTANT = auto()  # The clause reads nothing, as in `START = false`.
    CHECK = auto()  # The clause reads only the machine's own attributes.
    ACTIVITY = auto()  # The clause is true once the machine has been left alone for a while.
    UNSURE = auto()  # The clause reads the job too, or an attribute that neither ad has.


class Want(StrEnum):
    """roosterd wants a machine to be on, to be off, or to be left as it is."""

    ON = auto()
    OFF = auto()
    AS_IS = auto()


class Why(StrEnum):
    """Each rule of `lifecycle/intent.py` has one of these codes."""

    POWERING_DOWN = auto()
    RETIRED = auto()
    MAINTENANCE_COMMAND = auto()
    WAKE_COMMAND = auto()
    OUTAGE = auto()
    MAINTENANCE = auto()
    KEPT_ON = auto()
    RESTORE = auto()
    DRAINED = auto()
    MAINTENANCE_FAILED = auto()
    CONFLICT = auto()
    OVER_CAP = auto()
    STARTING = auto()
    NOT_IDLE = auto()
    NEEDED = auto()
    NO_SLEEP_METHOD = auto()
    DEVICE_IN_DOUBT = auto()
    CANNOT_BE_WOKEN = auto()
    POOL_UNKNOWN = auto()
    WARM_SPARE = auto()
    SLEEP_COMMAND = auto()
    HELD = auto()
    IN_USE = auto()
    NOT_READY = auto()
    DONE = auto()
    PAUSED = auto()
    NO_SLEEP_AFTER = auto()
    WAKING_FAILS = auto()
    EXPECTED = auto()
    NOT_YET = auto()
    IDLE = auto()
    PLANNED = auto()
    TRIAL = auto()
    CHECK = auto()
    WAKES_FAILED = auto()
    MISSING = auto()
    NOT_NEEDED = auto()


class Doubt(StrEnum):
    """A doubt says why a machine is not proven empty."""

    CONFLICT = auto()
    UNREACHABLE = auto()
    NOT_IDLE = auto()  # A startd has a claim.
    TAKES_JOBS = auto()
    SCHEDD_HAS_JOB = auto()
    SCHEDD_SILENT = auto()
    MAINTENANCE_COMMAND = auto()
    IN_USE = auto()
    STARTD_RUNS = auto()  # Power is cut only where no startd runs.


class Cause(StrEnum):
    """A cause says why a wake exists."""

    MANUAL = auto()
    CALENDAR = auto()  # A window keeps the machine on.
    DEMAND = auto()
    MATCHED = auto()  # The negotiator matched this sleeper to jobs that the planner did not serve.
    HEDGE = auto()  # Other machines are waking for the same jobs, and some may be dead.
    SHADOWING = auto()  # The negotiator prefers this sleeper, and roosterd may not hide it.
    UNHIBERNATE = auto()  # The site's expression is true with no match.
    RESTORE = auto()  # The machine was up before an outage that is over.
    SPARE = auto()
    EXPECTED = auto()  # Jobs are likely to come soon.
    TRIAL = auto()
    CHECK = auto()  # The machine has slept so long that it may have died.


class Method(StrEnum):
    WOL = auto()
    IPMI = auto()
    REDFISH = auto()
    MQTT = auto()
    COMMAND = auto()


class SleepMethod(StrEnum):
    IPMI = auto()
    REDFISH = auto()
    COMMAND = auto()
    HIBERNATE = auto()  # The node's own HIBERNATE plug-in powers it down.


class Device(StrEnum):
    """A device can stop a machine. Several methods may reach the same one."""

    BMC = auto()
    PLUG = auto()
    COMMAND = auto()


class PowerOp(StrEnum):
    """A power method is asked to do one of these. There is deliberately no reset."""

    ON = auto()
    STATUS = auto()
    METER = auto()  # The device is asked for the machine's present draw.
    SHUTDOWN = auto()  # The operating system is asked to stop.
    CUT = auto()  # The power is cut at once, which only opt-in settings allow.


READ_ONLY = (PowerOp.STATUS, PowerOp.METER)


class PowerState(StrEnum):
    ON = auto()
    OFF = auto()


class Diagnosis(StrEnum):
    """A diagnosis says why a wake, or one request to a device, failed."""

    NO_MAC = auto()
    BMC_UNREACHABLE = auto()  # The code also stands for a silent plug or broker.
    CREDENTIALS_REFUSED = auto()
    DEVICE_ERROR = auto()  # The device answered wrongly, or a command could not run.
    STILL_OFF = auto()
    NO_STARTD = auto()  # The machine has power, but never joined the pool.
    NO_ANSWER = auto()  # The machine never joined, and nothing can report its power.
    NEVER_READY = auto()  # The machine joined the pool, and its START went on refusing jobs.
    SHARED_BMC = auto()  # The BMC is another machine's too, so the order was not sent.
    WRONG_DEVICE = auto()  # The device seems to switch another machine.


class Mark(StrEnum):
    """A mark says why roosterd hides an ad from the negotiator."""

    BACKOFF = auto()
    QUARANTINED = auto()
    HELD = auto()
    SHADOWING = auto()  # The sleeper would win jobs that a machine that is up can run.
    SUPERSEDED = auto()  # The ad was left by a machine that came back under another address.
    UNUSABLE = auto()  # The ad is a live one, and its startd is dead or refuses every job.
    REFUSES_CLAIMS = auto()  # The live ad is hidden only from the users whose claims it refuses.


LIVE_MARKS = (Mark.UNUSABLE, Mark.REFUSES_CLAIMS)  # The other marks are for offline ads.
# Such a mark is written again whenever its reason changes.
MARKS_WITH_REASON = (Mark.HELD, Mark.REFUSES_CLAIMS)


class OnFailure(StrEnum):
    START_FALSE = auto()
    ABSENT = auto()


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
    NOT_INSTALLED = auto()
    REFUSED = auto()
    BYPASSED = auto()
    NOT_CLOSING = auto()
    OPENING = auto()  # The hold was lifted, and the gate may still be closed.
    NOT_OPENING = auto()


class PowerDownStage(StrEnum):
    WAITING = auto()  # The power-down was asked for, and has not had its turn.
    DRAINING = auto()  # The startd was asked to drain if it is idle.
    DRAINED = auto()
    ORDERED = auto()  # The machine was told to shut down or to hibernate.
    UNDOING = auto()  # The machine stays up, so its drain is being cancelled.


class WindowKind(StrEnum):
    HOLD = auto()  # The settings have a [[hold]].
    WINDOW = auto()  # The settings have a [[window]].
    OUTAGE = auto()
    CAP = auto()


class MaintenanceStage(StrEnum):
    WAITING = auto()  # The machine is in service, and has yet to have its turn.
    DRAINING = auto()  # The machine is held. Its jobs are finishing, or it is being woken.
    RUNNING = auto()
    REBOOTING = auto()
    CHECKING = auto()
    DONE = auto()
    FAILED = auto()
    SKIPPED = auto()


# In these stages, the commands of `roosterd maintain` may stop the machine's startd.
AT_WORK = (MaintenanceStage.RUNNING, MaintenanceStage.REBOOTING, MaintenanceStage.CHECKING)
UNDER_WAY = (MaintenanceStage.DRAINING, *AT_WORK)


class BreakerState(StrEnum):
    CLOSED = auto()
    OPEN = auto()  # So many wakes failed together that no machine is blamed.


class Limit(StrEnum):
    """A queued wake waits for one of these limits."""

    DRY_RUN = auto()
    PAUSED = auto()
    DISABLED = auto()  # ROOSTER_INTERVAL is negative.
    POOL_UNKNOWN = auto()
    SCHEDD_UNKNOWN = auto()
    NEXT_PLAN = auto()
    BREAKER = auto()
    MAX_UNHIBERNATE = auto()
    MAX_BOOTING = auto()
    GROUP_MAX_UNHIBERNATE = auto()
    GROUP_MAX_BOOTING = auto()
    MAX_CHECKS = auto()
    MAX_POWERED = auto()
    MAX_WATTS = auto()
    FIRST_USE = auto()  # Machines already woken for these jobs have yet to run one.
    NEGOTIATOR = auto()  # The negotiator has yet to show that it would start these jobs.
    ROUNDING = auto()  # The jobs may fit on the other machines, whose rounding is not known yet.


class Reason(StrEnum):
    """A reason says what the planner decided about some idle jobs."""

    ROOM = auto()  # A machine that is up has room.
    WAKING = auto()
    QUEUED = auto()
    DRAINING = auto()  # Running machines will finish the jobs before a sleeper could boot.
    CONCURRENCY_LIMIT = auto()
    GROUP_QUOTA = auto()
    CEILING = auto()
    MAX_JOBS_RUNNING = auto()  # The schedd, the user or the project may run no more jobs.
    CURBED = auto()  # The schedd's CURB_MATCHMAKING is true.
    COOL_DOWN = auto()
    DEFERRED = auto()
    NOT_FLOCKING = auto()  # The schedd is of another pool, and does not offer the jobs here.
    JOB_CONSTRAINT = auto()
    SUBMITTER_CONSTRAINT = auto()
    ROOM_UNUSED = auto()  # The negotiator leaves room that is up unused, and matches no sleeper.
    FUTILE = auto()  # Machines that were woken for such jobs ran none.
    TOO_WIDE = auto()  # A parallel job needs more slots than can be had at once.
    BUSY = auto()  # Every machine that fits is full.
    NOT_READY = auto()  # The machines are up, and unhealthy, drained or unreachable.
    QUARANTINED = auto()
    BACKOFF = auto()
    HELD = auto()
    MISSING = auto()
    EXCLUDED = auto()  # ROOSTER_UNHIBERNATE or the node's UNHIBERNATE rules the machines out.
    UNWAKEABLE = auto()
    SLOT_CONSTRAINT = auto()
    BROKEN = auto()  # The startd has marked the slots as broken.
    NO_FIT = auto()
    NOT_EXAMINED = auto()  # The planner's time budget ran out first.


# With these reasons, no machine would help: the schedd or the negotiator holds the jobs back.
WITHHELD = frozenset(
    {
        *(Reason.CONCURRENCY_LIMIT, Reason.GROUP_QUOTA, Reason.CEILING, Reason.MAX_JOBS_RUNNING),
        *(Reason.CURBED, Reason.COOL_DOWN, Reason.DEFERRED, Reason.NOT_FLOCKING),
        *(Reason.JOB_CONSTRAINT, Reason.SUBMITTER_CONSTRAINT),
    }
)


class Disagreement(StrEnum):
    """The pool was seen to do other than the planner expected, in one of these ways."""

    ROOM_UNUSED = auto()  # Jobs waited through two negotiator cycles beside slots that fit them.
    WAKE_UNUSED = auto()  # A machine that was woken for the submitter ran no job.
    NOT_MATCHED = auto()  # The negotiator saw sleepers that fit, and matched none.
    MATCHED = auto()  # The negotiator matched sleepers to jobs that the planner gives none.
    UNREAD = auto()  # The negotiator matched sleepers to jobs that roosterd has not examined.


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


class WakeOutcome(StrEnum):
    UP = auto()
    FAILED = auto()
    EXCUSED = auto()  # The wake failed, but the machine is not blamed.
    ESCALATED = auto()  # The wake went on with its next method.


class UnusedCause(StrEnum):
    """The cause says why a machine that was woken for jobs ran none."""

    JOBS_GONE = auto()
    SLEPT_TOO_SOON = auto()
    NOT_MATCHED = auto()
    NO_LONGER_FITS = auto()
    CLAIMS_REFUSED = auto()
    BECAME_UNUSABLE = auto()  # It crashed, fell sick, was drained or was taken by its owner.


class CounterName(StrEnum):
    """These counters are kept in the database."""

    WAKES = auto()  # The labels are the method and a WakeOutcome.
    FAILURES = auto()  # The label is a Diagnosis.
    WITHDRAWN = auto()
    UNUSED = auto()  # The label is an UnusedCause.
    BOOTS = auto()  # The label is the upper bound of a bucket of boot times.
    BOOT_SECONDS = auto()
    SECONDS_ASLEEP = auto()  # The label is the group.
    JOULES_SAVED = auto()  # The label is the group.
    DATABASE_REWRITES = auto()
    GROUP_WAKES = auto()  # The labels are the group, and a Total: boots, wasted boots or failures.
    WAITS = auto()  # The labels are the group, and the upper bound of a bucket of waiting times.
    WAIT_SECONDS = auto()  # The label is the group.


class Total(StrEnum):
    """These totals are kept for each day and group. Some are kept for each of some names."""

    BOOTS = auto()
    WASTED_BOOTS = auto()
    FAILED_WAKES = auto()
    OTHER_BOOTS = auto()  # Something else than roosterd has switched a machine on.
    SECONDS_ASLEEP = auto()
    SECONDS_WITHOUT_WATTS = auto()
    JOULES_SAVED = auto()
    WAITED = auto()  # The name is a number of seconds, and so many jobs have waited about so long.
    MACHINE_BOOTS = auto()
    MACHINE_FAILURES = auto()
    MACHINE_BOOT_SECONDS = auto()  # These are the times of MACHINE_BOOTS that are not UNTIMED.
    MACHINE_UNTIMED = auto()
    USER_BOOTS = auto()
    USER_WASTED = auto()


class EventKind(StrEnum):
    DISCOVERED = auto()
    UP = auto()
    READY = auto()
    UNHEALTHY = auto()
    UNREACHABLE = auto()
    ASLEEP = auto()
    MISSING = auto()
    FORGOTTEN = auto()
    QUEUED = auto()
    WITHDRAWN = auto()
    CALLED_OFF = auto()
    STARTED = auto()
    SENT = auto()
    METHOD_FAILED = auto()
    ESCALATED = auto()
    POWERED = auto()
    OVERDUE = auto()
    POWER_CUT = auto()
    FAILED = auto()
    QUARANTINED = auto()
    BACKOFF_BEGAN = auto()  # A machine that never got ready has gone to sleep.
    BACKOFF_ENDED = auto()
    PARDONED = auto()
    RELEASED = auto()
    UNWAKEABLE = auto()
    BUSY = auto()
    IDLE = auto()
    UNUSED = auto()
    FUTILE = auto()
    FUTILE_ENDED = auto()
    HELD = auto()
    GATE_CLOSED = auto()
    GATE_FAILED = auto()
    DRAINED = auto()
    EVICTING = auto()
    STOPPING = auto()
    STOP_UNDONE = auto()
    DEVICE_BARRED = auto()
    DEVICE_TRUSTED = auto()
    DATABASE_REWRITTEN = auto()
    BREAKER_OPENED = auto()
    BREAKER_CLOSED = auto()
    PAUSED = auto()
    RESUMED = auto()
    CONFIGURED = auto()
    CLOCK_STEPPED = auto()
    MAINTENANCE = auto()  # The reason is a MaintenanceStage.
    WINDOW_ADDED = auto()  # The reason of these two is a WindowKind.
    WINDOW_CANCELLED = auto()
    NOT_KEPT_AWAKE = auto()
    NOT_RETIRED = auto()
    NOT_RESTORED = auto()
    CONFLICT = auto()
    IN_USE = auto()  # An administrator's order stops a machine at which someone works.
    TOOK_OVER = auto()
    STOOD_DOWN = auto()
    WOULD_WAKE = auto()  # Only a dry run has this event.


class EventReason(StrEnum):
    """An event gives one of these reasons, unless a Cause, Diagnosis or other code says it all."""

    # A machine was discovered, came up, fell asleep, went missing or was forgotten.
    INVENTORY = auto()
    WOKEN = auto()
    LATE = auto()
    BY_ITSELF = auto()
    HIBERNATED = auto()
    POWERED_DOWN = auto()
    SHUTDOWN_UNCONFIRMED = auto()
    AD_STALE = auto()
    AD_VANISHED = auto()
    LONG_GONE = auto()
    IGNORED = auto()
    RETIRED = auto()
    COMMAND = auto()

    # A wake was withdrawn, was overdue, or had its machine's power cut.
    DEMAND_GONE = auto()
    WINDOW_ENDED = auto()
    HELD = auto()
    RELEASED = auto()
    SLOWER_THAN_USUAL = auto()
    POWER_CYCLE = auto()
    QUARANTINED = auto()
    NOT_DONE = auto()
    WAKE_ENDED = auto()

    # The breaker opened or closed, or pardoned a machine.
    MANY_FAILURES = auto()
    WAKE_SUCCEEDED = auto()
    NOTHING_TO_WAKE = auto()
    BREAKER_OPEN = auto()

    # A hold was placed or lifted, or its deadline passed.
    DECLARED = auto()
    FOUND_ON_NODE = auto()
    HOLD = auto()
    HOLD_ENDED = auto()
    FAILURES = auto()
    DEADLINE = auto()

    # A power-down began or was undone. Its other reasons are a Why or a Doubt.
    CHECKED = auto()
    MAINTAINED = auto()
    DRAIN_FAILED = "fence_failed"
    DID_NOT_GO_DOWN = auto()

    # A device was barred.
    OTHER_WENT_AWAY = auto()
    SAYS_OFF = auto()
