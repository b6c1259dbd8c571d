"""The codes for why a wake exists, what it waits for, and how it ends."""

from enum import StrEnum, auto


class Cause(StrEnum):
    """A cause says why a wake exists. When limits bind, wakes start in this order."""

    MANUAL = auto()
    CALENDAR = auto()  # A window keeps the machine on.
    DEMAND = auto()
    MATCHED = auto()  # The negotiator matched this sleeper to jobs that the planner did not serve.
    HEDGE = auto()  # Other machines are waking for the same jobs, and some may be dead.
    SHADOWING = auto()  # The negotiator prefers this sleeper, and roosterd may not hide it.
    UNHIBERNATE = auto()  # The site's expression is true with no match.
    RESTORE = auto()  # The machine was up before an outage that is over.
    SPARE = auto()
    COMMON_ROOM = auto()  # Jobs that fit this machine would otherwise take scarce ones.
    EXPECTED = auto()  # Jobs are likely to come soon.
    TRIAL = auto()
    CHECK = auto()  # The machine has slept so long that it may have died.


# A window or the end of an outage gives the scheduled wakes, and the planner the planned ones.
SCHEDULED = frozenset({Cause.CALENDAR, Cause.RESTORE})
PLANNED = frozenset(Cause) - {Cause.MANUAL, Cause.TRIAL, Cause.CHECK, *SCHEDULED}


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
