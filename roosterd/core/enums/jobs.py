"""The codes for what the planner decides about idle jobs, and where the pool disagrees."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """A reason says what the planner decided about some idle jobs."""

    ROOM = auto()  # A machine that is up has room.
    WAKING = auto()
    QUEUED = auto()
    SHORT_JOBS = "draining"  # Running machines will finish the jobs before a sleeper could boot.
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


# With these reasons, no machine would help: the schedd or the negotiator keeps the jobs back.
WITHHELD = frozenset(
    {
        Reason.CONCURRENCY_LIMIT,
        Reason.GROUP_QUOTA,
        Reason.CEILING,
        Reason.MAX_JOBS_RUNNING,
        Reason.CURBED,
        Reason.COOL_DOWN,
        Reason.DEFERRED,
        Reason.NOT_FLOCKING,
        Reason.JOB_CONSTRAINT,
        Reason.SUBMITTER_CONSTRAINT,
    }
)


class Disagreement(StrEnum):
    """The pool was seen to do other than the planner expected, in one of these ways."""

    ROOM_UNUSED = auto()  # Jobs waited through two negotiator cycles beside slots that fit them.
    WAKE_UNUSED = auto()  # A machine that was woken for the submitter ran no job.
    NOT_MATCHED = auto()  # The negotiator saw sleepers that fit, and matched none.
    MATCHED = auto()  # The negotiator matched sleepers to jobs that the planner gives none.
    UNREAD = auto()  # The negotiator matched sleepers to jobs that roosterd has not examined.
