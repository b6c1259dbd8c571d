"""The calls that a worker answers. `client` makes them, and `call_handlers` implements them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:  # A new worker must not spend its start on records that it may never send.
    from collections import Counter
    from collections.abc import Collection, Mapping, Sequence
    from pathlib import Path

    from roosterd.condor.diagnostics import CollectorInfo, Daemons, HoldMapResult, PoolPolicy
    from roosterd.condor.pool_interface import PoolView
    from roosterd.core.actions import Marking, StartdRequest, StartdResult
    from roosterd.core.analysis.match_analysis import MatchAnalysis
    from roosterd.core.analysis.preemption import Preemption
    from roosterd.core.classads.ad import Ad
    from roosterd.core.collector_view import CachedAds, CollectorView
    from roosterd.core.inspection import Inspection
    from roosterd.core.matching.job_class import RuntimeKey
    from roosterd.core.model.machine import Startd
    from roosterd.core.planner.forecast.past_job import PastJob
    from roosterd.core.planner.plan import Plan, PlannerInput
    from roosterd.core.planner.planner import PlannerMemory
    from roosterd.core.planner.snapshot import Snapshot
    from roosterd.core.policy import PlannerSettings

T = TypeVar("T")
# Asking several daemons gives the answer of each that answered, and why each other one did not.
Answers: TypeAlias = tuple[dict[str, T], dict[str, str]]
# A job's whole ad comes with the number of queued jobs of each JobStatus that the query covered.
FoundJob: TypeAlias = tuple["Ad", "Counter[int]"]


HISTORY_TIMEOUT = 900.0  # A schedd may take this long to read a month of its history.


class NotPlanned(NamedTuple):
    """An idle job is in no job class of the last query."""

    cause: str = ""  # The cause is empty if the job has only just become idle, or waits its turn.
    schedd_left_out: bool = False


class OwnAd(NamedTuple):
    """This roosterd sends this ad to the collector."""

    suffix: str  # The ad's name has this after "roosterd".
    running: bool
    active: bool
    term: int
    image: str


class DaemonAd(NamedTuple):
    """A roosterd has sent this ad to the collector."""

    name: str
    host: str
    is_local: bool  # It is from this host.
    running: bool  # The ad is fresh, and is not the last one before a stop.
    active: bool  # Its sender gives orders, and is no standby.
    term: int
    heard: float
    digest: str  # The digest changes with the ad's image.


class DagNodes(NamedTuple):
    statuses: Counter[int]  # The queued jobs are counted by JobStatus.
    # Each of the commonest kinds of idle or held job has its number, and one whole ad.
    samples: list[tuple[int, Ad]]


class StartedJob(NamedTuple):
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


class WorkerCalls(Protocol):
    """`remembered` always holds the packed ads of machines that lack good ones in the collector."""

    def query_pool(self, keep: Collection[str], turn: int) -> PoolView:
        """Reads machines, then jobs. `keep` names the job classes that have wakes pending."""

    def query_for_jobs(self, jobs: Sequence[tuple[str, Ad]]) -> PoolView:
        """Is like `query_pool`, but asks no schedd. Each whole job ad comes with its schedd."""

    def idle_job_count(self) -> int:
        """Sums up what the schedds last told the collector."""

    def this_host(self) -> str:
        """Returns this host's name in the pool."""

    def own_negotiator(self, last_address: str) -> str:
        """Returns the address of the negotiator on this host, or "" if none runs here."""

    def advertise_daemon(self, own: OwnAd) -> None:
        """Sends roosterd's own ad. A collector does not say whether it took it."""

    def remove_daemon_ad(self) -> None:
        """Withdraws the ad of this host's roosterd."""

    def daemon_ads(self, patiently: bool = False) -> list[DaemonAd]:
        """Reads the ad of every roosterd in the pool, and none that anyone else has sent."""

    def daemon_image(self, name: str) -> str:
        """Returns the packed image in one of those ads, or ""."""

    def dag_nodes(self, schedd: str, cluster: int) -> DagNodes:
        """Reads the queued jobs of this DAGMan job, and of the DAGs inside it."""

    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> tuple[Plan, PlannerMemory]:
        """Plans on what `query_pool` last read."""

    def last_snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        """Returns what `query_pool` last read."""

    def match_job(
        self, schedd: str, job: Ad, planner_input: PlannerInput, remembered: Mapping[str, bytes]
    ) -> tuple[str, MatchAnalysis] | NotPlanned:
        """Returns the key of the job's class among those of `query_pool`, and where it fits."""

    def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]:
        """Fetches and packs the whole ads of these machines, and compares them with the earlier."""

    def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        """Reads these machines and any that has just slept or booted. Returns None for none."""

    def collector_view(self) -> CollectorView:
        """Reads every machine, and asks no schedd."""

    def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        """Returns the machines as they read afterwards, and whether any change was taken."""

    def remove_every_mark(self) -> list[str]:
        """Returns the machines that had a mark."""

    def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool:
        """Advertises these sleepers' offline ads, and says whether the collector takes such ads."""

    def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        """Returns one whole slot ad, as ROOSTER_WAKEUP_CMD expects it on standard input."""

    def ask_startd(self, request: StartdRequest) -> StartdResult:
        """Carries out a request. A failure is told in the result, not raised."""

    def inspect(self, machine: str, known: Sequence[Startd]) -> Inspection:
        """Asks these startds, any other that the collector shows on the host, and the schedds."""

    def startd_answers(self, address: str) -> bool:
        """Asks the startd itself whether it runs."""

    def publish_gate(self, addresses: Sequence[str]) -> None:
        """Has the startds update the collector, which older ones omit after a cron job's output."""

    def schedd_names(self) -> list[str]:
        """Returns the schedds that the collector lists, and raises PoolError if there is none."""

    def find_job(
        self, schedds: Collection[str], cluster: int, proc: int | None
    ) -> Answers[FoundJob]:
        """Looks in the queues, and then in the histories if no queue has the job."""

    def submissions(
        self, jobs: Mapping[str, Collection[tuple[int, int]]], idle_at: float
    ) -> Answers[list[Ad]]:
        """Reads when these jobs were submitted. None of them left its queue before `idle_at`."""

    def past_jobs(self, since: float, most: int) -> Answers[list[PastJob]]:
        """Reads from each schedd's history up to `most` jobs that were submitted since then."""

    def running_jobs(self, run_time: str) -> Answers[list[StartedJob]]:
        """Reads every job that runs. `run_time` is the expression that declares how long."""

    def explain_preemption(self, job: Ad) -> Preemption:
        """Tells whether this idle job will preempt a running one. `job` is the whole job ad."""

    def check_collectors(self) -> Answers[CollectorInfo]:
        """Asks every collector for roosterd's rights, and for its configuration."""

    def check_startds(self, addresses: Mapping[str, str]) -> Answers[bool]:
        """Asks whether each startd takes roosterd for an administrator."""

    def read_daemons(self) -> Daemons:
        """Reads which daemons the pool has."""

    def bypassed_gates(self) -> list[str]:
        """Returns the machines of the last `query_pool` where START gets past a closed gate."""

    def read_candidate(self, file: Path) -> PoolPolicy:
        """Reads the policy that this host would have if it read this file last."""

    def read_policy(self) -> PoolPolicy:
        """Reads the pool's preemption policy as its administrators wrote it."""

    def publish_holds(self, names: Collection[str], state_dir: Path) -> HoldMapResult:
        """Has the collector keep the free slots of these machines from the negotiator."""
