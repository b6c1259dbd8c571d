"""The codes for what has happened: events, their reasons, and the counts that are kept."""

from enum import StrEnum, auto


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
    SECONDS_OBSERVED = auto()  # These are the seconds asleep, busy, idle and unknown together.
    SECONDS_BUSY = auto()
    SECONDS_IDLE = auto()  # The name is the Why that kept machines on, or "" if none was decided.
    SECONDS_UNKNOWN = auto()
    SECONDS_ON_WITHOUT_WATTS = auto()
    SECONDS_WITHOUT_BUSY_WATTS = auto()  # Machines were busy so long, and count at idle watts.
    JOULES_BUSY = auto()
    JOULES_IDLE = auto()  # The name is as for SECONDS_IDLE.
    JOULES_IF_LEFT_ON = auto()
    MACHINE_SECONDS_IDLE = auto()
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
    EMPTIED = "drained"  # The last job of a held machine has ended.
    EVICTING = auto()
    SURPLUS = auto()  # A machine that is not needed takes no new job, so that it empties.
    REOPENED = auto()
    SURPLUS_FAILED = auto()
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
    KEPT_ON = auto()  # These two are about `roosterd wake --for`.
    KEEP_ON_ENDED = auto()
    POWER_ORDERED = auto()  # The reason is a PowerCommand.
    NOT_SWITCHED = auto()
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
    SWITCHED_OFF = auto()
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

    # An order of `roosterd power` was given up. Its other reasons are a Doubt or a Diagnosis.
    NO_DEVICE = auto()
    TOO_LATE = auto()
    NOT_OBEYED = auto()

    # A device was barred.
    OTHER_WENT_AWAY = auto()
    SAYS_OFF = auto()
