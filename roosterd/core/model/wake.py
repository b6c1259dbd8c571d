"""The records of a wake, of the jobs that it is for, and of what follows the boot."""

from dataclasses import dataclass

from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method, PowerState
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit
from roosterd.core.model.instant import Instant

KIND_LENGTH = 8


def kind_of(job_class: str) -> str:
    """Returns the part of a job class's key that names its kind.

    Job classes of one user and schedd are of one kind if only numbers and strings differ.
    """
    return job_class[:KIND_LENGTH]


@dataclass(frozen=True, slots=True)
class JobShare:
    """A share is those idle jobs of one job class that the planner put on one slot."""

    job_class: str
    count: int
    schedd: str = ""
    user: str = ""
    job_ids: str = ""  # The ids are a sample of the class, as the schedd abbreviates it.
    slot: str = ""

    @property
    def submitter(self) -> str:
        """Returns the user, or the schedd for jobs that roosterd could not read."""
        return self.user or self.schedd

    def __reduce__(self) -> tuple[type["JobShare"], tuple[object, ...]]:
        """Pickles the share quickly.

        A plan has tens of thousands of shares, and a frozen dataclass is slow to pickle.
        """
        values = (self.job_class, self.count, self.schedd, self.user, self.job_ids, self.slot)
        return JobShare, values


@dataclass(frozen=True, slots=True)
class Wake:
    """A wake is queued until `started_at` is set, and under way from then on."""

    id: int
    cause: Cause
    origin: State  # The machine returns to this state if the wake is withdrawn.
    queued_at: Instant
    jobs: tuple[JobShare, ...] = ()
    started_at: Instant = 0.0
    deadline: Instant = 0.0  # The machine has to join the pool by this time.
    methods: tuple[Method, ...] = ()  # The first method is in use, and the rest are still to try.
    method_since: Instant = 0.0  # The first method has been in use since this time.
    attempt: int = 0  # Requests to switch on are counted over all methods.
    sent_at: Instant = 0.0  # The method in use was last asked to switch on at this time.
    next_at: Instant = 0.0  # The next request is due at this time.
    probe_next: bool = False  # The next request reads the power, and does not switch it on.
    delivered: bool = False  # Some request to switch on left without an error.
    errors: int = 0  # So many requests of the last method have failed, with none delivered.
    power: PowerState | None = None  # The machine's device has last reported this.
    diagnosis: Diagnosis | None = None  # A request has last failed for this cause.
    overdue: bool = False  # The boot is slower than usual, so jobs no longer count on it.
    cycled: bool = False  # The machine's power was cut and restored in this wake.
    unseen: bool = False  # roosterd could not see the pool for part of this wake.
    is_check: bool = False  # The machine may sleep again as soon as it is up.
    called_off: bool = False  # A later order has ended the requests, but the machine may come up.
    awaits: Limit | None = None  # The last plan wants this evidence before the wake starts.

    @property
    def method(self) -> Method | None:
        return self.methods[0] if self.methods else None

    @property
    def shows_boot_time(self) -> bool:
        """Says whether the time that this wake takes is that of one ordinary boot."""
        return not (self.unseen or self.cycled)


@dataclass(frozen=True, slots=True)
class AwaitingJob:
    """A machine has this record if it was woken for jobs and has not run one yet."""

    wake_id: int
    at: Instant  # The machine was up and willing at this time.
    jobs: tuple[JobShare, ...]
    job_starts: int = 0  # The startd had counted so many job starts before it was woken.
    woken_at: Instant = 0.0  # The wake started at this time.
    wanted_at: Instant = 0.0  # The jobs first needed a wake at this time.
    awake_until: Instant = 0.0  # A warm-up has used up its idle time, so it is kept awake.


@dataclass(frozen=True, slots=True)
class WarmUp:
    """A machine has this record from a boot until its START is willing, or the deadline passes."""

    since: Instant
    deadline: Instant
    wake: Wake | None = None  # This wake succeeds or fails with the warm-up.
    overdue: bool = False  # The warm-up is slower than usual, so jobs no longer count on it.
