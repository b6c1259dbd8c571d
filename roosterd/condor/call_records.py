"""The records that the calls of `worker/calls.py` take and return."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

if TYPE_CHECKING:  # A new worker must not spend its start on records that it may never send.
    from collections import Counter
    from collections.abc import Mapping, Sequence

    from roosterd.core.classads.ad import Ad
    from roosterd.core.matching.job_class import RuntimeKey
    from roosterd.core.policy import PlannerSettings

T = TypeVar("T")
# Asking several daemons gives the answer of each that answered, and why each other one did not.
Answers: TypeAlias = tuple[dict[str, T], dict[str, str]]
# A job's whole ad comes with the number of queued jobs of each JobStatus that the query covered.
FoundJob: TypeAlias = tuple["Ad", "Counter[int]"]


# With this argument, a worker loads the planner as it starts, and never collects its garbage.
FOR_ONE_PLAN = "--for-one-plan"
HISTORY_TIMEOUT = 900.0  # A schedd may take this long to read a month of its history.


class NotPlanned(NamedTuple):
    """Why an idle job is in no job class of the last query."""

    cause: str = ""  # The cause is empty if the job has only just become idle, or waits its turn.
    schedd_left_out: bool = False


class Unread(NamedTuple):
    """What a query of the whole pool could not read."""

    silent: Mapping[str, str]  # Each failed schedd has its cause.
    skipped: Sequence[str]  # Each line names an ad or a job that is unusable, and says why.


class OwnAd(NamedTuple):
    """What this roosterd tells the collector of itself."""

    suffix: str  # The ad's name has this after "roosterd".
    running: bool
    active: bool
    term: int
    image: str


class DaemonAd(NamedTuple):
    """The ad of a roosterd, as it was read from the collector."""

    name: str
    host: str
    is_local: bool  # It is from this host.
    running: bool  # The ad is fresh, and is not the last one before a stop.
    active: bool  # Its sender gives orders, and is no standby.
    term: int
    heard: float
    digest: str  # The digest changes with the ad's image.


class DagNodes(NamedTuple):
    """The queued jobs of a DAG, and of the DAGs inside it."""

    statuses: Counter[int]  # The queued jobs are counted by JobStatus.
    # Each of the commonest kinds of idle or held job has its number, and one whole ad.
    samples: list[tuple[int, Ad]]


class StartedJob(NamedTuple):
    """A running job on one machine. A parallel job has one record for each of its slots."""

    id: str
    user: str
    machine: str
    started_at: float
    runtime_key: RuntimeKey
    declared_run_time: float | None


class WorkerSettings(NamedTuple):
    """The settings that travel with every call, since any call may be a new worker's first."""

    planning: PlannerSettings
    timeout: float
    reloads: int = 0  # When this changes, the worker rereads HTCondor's configuration.
