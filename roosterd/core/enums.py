"""The product's vocabulary. These values appear in JSON, metrics, topics and the database."""

from enum import StrEnum, auto


class State(StrEnum):
    UP = auto()
    ASLEEP = auto()
    QUEUED = auto()
    WAKING = auto()
    BACKOFF = auto()
    QUARANTINED = auto()
    MISSING = auto()


class Cause(StrEnum):
    """Why a wake exists. When the limits bind, wakes start in this order."""

    MANUAL = auto()
    DEMAND = auto()
    SHADOWING = auto()  # the negotiator prefers this sleeper, and roosterd may not hide it
    UNHIBERNATE = auto()  # the site's expression is true with no match
    SPARE = auto()
    TRIAL = auto()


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
    HIBERNATE = auto()  # the node's own HIBERNATE plug-in


class PowerOp(StrEnum):
    """What a method is asked to do. There is deliberately no reset."""

    ON = auto()
    STATUS = auto()
    SHUTDOWN = auto()  # soft: the operating system is asked to stop
    CUT = auto()  # hard: only behind the opt-in settings


class PowerState(StrEnum):
    ON = auto()
    OFF = auto()


class Diagnosis(StrEnum):
    """Why a wake, or one order to a device, failed."""

    NO_MAC = auto()
    BMC_UNREACHABLE = auto()  # also a plug or its broker
    CREDENTIALS_REFUSED = auto()
    DEVICE_ERROR = auto()  # it answered, but not as it should; or a command could not run
    STILL_OFF = auto()
    NO_STARTD = auto()  # powered, but never joined the pool
    NO_ANSWER = auto()  # never joined, and nothing can report its power


class Mark(StrEnum):
    """Why roosterd hides an offline ad from the negotiator."""

    BACKOFF = auto()
    QUARANTINED = auto()
    HELD = auto()
    SHADOWING = auto()  # it would win jobs that a machine that is up can run
    SUPERSEDED = auto()  # left behind by a machine that came back under another address


class OnFailure(StrEnum):
    START_FALSE = auto()
    ABSENT = auto()


class Gate(StrEnum):
    """What the execute-node drop-in says about starting jobs on a machine."""

    NONE = auto()  # the drop-in is not installed
    OPEN = auto()
    BOOTING = auto()  # closed for a short time after the startd starts
    CLOSED = auto()
    BYPASSED = auto()  # told to close, yet some slot's START gets past it


class Limit(StrEnum):
    """What a queued wake waits for."""

    DRY_RUN = auto()
    PAUSED = auto()
    DISABLED = auto()  # a negative ROOSTER_INTERVAL
    POOL_UNKNOWN = auto()
    SCHEDD_UNKNOWN = auto()
    NEXT_PLAN = auto()
    BREAKER = auto()
    MAX_UNHIBERNATE = auto()
    MAX_BOOTING = auto()
    GROUP_MAX_UNHIBERNATE = auto()
    GROUP_MAX_BOOTING = auto()
    MAX_POWERED = auto()
    MAX_WATTS = auto()
    FIRST_USE = auto()  # machines already woken for these jobs have yet to run one


class Reason(StrEnum):
    """What the planner decided about some idle jobs."""

    ROOM = auto()  # a machine that is up has room
    WAKING = auto()
    QUEUED = auto()
    DRAINING = auto()  # running machines will finish them before a sleeper could boot
    CONCURRENCY_LIMIT = auto()
    GROUP_QUOTA = auto()
    CEILING = auto()
    FUTILE = auto()
    TOO_WIDE = auto()  # a parallel job needs more slots than can be had at once
    BUSY = auto()  # every machine that fits is full
    QUARANTINED = auto()
    BACKOFF = auto()
    HELD = auto()
    MISSING = auto()
    EXCLUDED = auto()  # by ROOSTER_UNHIBERNATE, or the node's UNHIBERNATE
    UNWAKEABLE = auto()
    NO_FIT = auto()
    NOT_EXAMINED = auto()  # the planner's time budget ran out first


class EventKind(StrEnum):
    DISCOVERED = auto()
    UP = auto()
    ASLEEP = auto()
    MISSING = auto()
    FORGOTTEN = auto()
    QUEUED = auto()
    WITHDRAWN = auto()
    STARTED = auto()
    SENT = auto()
    METHOD_FAILED = auto()
    ESCALATED = auto()
    POWERED = auto()
    OVERDUE = auto()
    POWER_CUT = auto()
    FAILED = auto()
    QUARANTINED = auto()
    BACKOFF_ENDED = auto()
    PARDONED = auto()
    RELEASED = auto()
    UNWAKEABLE = auto()
    BUSY = auto()
    IDLE = auto()
    UNUSED = auto()
    FUTILE = auto()
    HELD = auto()
    GATE_CLOSED = auto()
    GATE_FAILED = auto()
    DRAINED = auto()
    EVICTING = auto()
    STOPPING = auto()
    STOP_UNDONE = auto()
    BREAKER_OPENED = auto()
    BREAKER_CLOSED = auto()
    PAUSED = auto()
    RESUMED = auto()
    CONFIGURED = auto()
    CLOCK_STEPPED = auto()
