"""The codes for what a machine is doing, what it should do, and how its ads are marked."""

from enum import StrEnum, auto


class State(StrEnum):
    """A machine has one state. `lifecycle/transitions.py` has the ways between them."""

    UP = auto()
    ASLEEP = auto()
    QUEUED = auto()  # Its wake waits for the limits.
    WAKING = auto()  # Its wake has started, and it has yet to join the pool.
    BACKOFF = auto()  # It rests after a failed wake.
    QUARANTINED = auto()  # Its wakes kept failing, so it is not woken for jobs.
    MISSING = auto()  # It vanished without going to sleep, or has never been seen.


POWERED_OFF = (State.ASLEEP, State.QUEUED, State.BACKOFF, State.QUARANTINED)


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
    POWER_COMMAND = auto()
    RETIRED = auto()
    MAINTENANCE_COMMAND = auto()
    WAKE_COMMAND = auto()
    OUTAGE = auto()
    MAINTENANCE = auto()
    KEPT_ON = auto()
    RESTORE = auto()
    THEN_OFF = "drained"  # `roosterd drain --then off` has asked for it.
    MAINTENANCE_FAILED = auto()
    CONFLICT = auto()
    OVER_CAP = auto()
    STARTING = auto()
    SURPLUS = auto()
    NOT_IDLE = auto()
    NEEDED = auto()
    COMMON_ROOM = auto()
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
    """A doubt says why a machine may not be stopped. `lifecycle/emptiness.py` raises each."""

    CONFLICT = auto()
    UNREACHABLE = auto()
    NOT_IDLE = auto()  # A startd has a claim.
    TAKES_JOBS = auto()  # A startd is neither drained nor behind a closed gate.
    SCHEDD_HAS_JOB = auto()
    SCHEDD_SILENT = auto()
    MAINTENANCE_COMMAND = auto()
    IN_USE = auto()
    STARTD_RUNS = auto()  # Power is cut only where no startd runs.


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
    """The offline ads of a quarantined machine are marked in one of these ways."""

    START_FALSE = auto()
    ABSENT = auto()
