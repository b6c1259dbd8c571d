"""Every call that a worker process answers, each declared once as a method of `Worker`.

A caller names the method, as in `await pool.call(Worker.schedd_names)`, so callers import this
module too. They must not load HTCondor's bindings, and they wait while a new worker starts. For
both reasons, each method imports the module that does its work.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from roosterd.condor.call_records import HISTORY_TIMEOUT, NotPlanned, WorkerSettings

if TYPE_CHECKING:
    from pathlib import Path

    from roosterd.condor.call_records import (
        Answers,
        DaemonAd,
        DagNodes,
        FoundJob,
        OwnAd,
        StartedJob,
        Unread,
    )
    from roosterd.condor.diagnostics import CollectorInfo, Daemons, HoldMapResult, PoolPolicy
    from roosterd.condor.pool_interface import PoolView, QueueCounts
    from roosterd.condor.worker.collector.collectors import Collectors
    from roosterd.condor.worker.collector.machine_ads import SlotAdReader
    from roosterd.condor.worker.pool_reader import PoolReader
    from roosterd.core.actions import Marking, StartdRequest, StartdResult
    from roosterd.core.analysis.match_analysis import MatchAnalysis
    from roosterd.core.analysis.preemption import Preemption
    from roosterd.core.classads.ad import Ad
    from roosterd.core.collector_view import CachedAds, CollectorView
    from roosterd.core.inspection import Inspection
    from roosterd.core.model.machine import Startd
    from roosterd.core.planner.forecast.past_job import PastJob
    from roosterd.core.planner.plan import Plan, PlannerInput
    from roosterd.core.planner.planner import PlannerMemory
    from roosterd.core.planner.snapshot import Snapshot


F = TypeVar("F", bound=Callable[..., object])

_CONFIRMATION = 60.0  # A node gets this long to act on an order.


class CallTime(NamedTuple):
    """A call may take so many timeouts of a query, and so many seconds more."""

    queries: int = 4
    seconds: float = 0.0


_CALL_TIMES: dict[str, CallTime] = {}


def _may_take(queries: int = 4, seconds: float = 0.0) -> Callable[[F], F]:
    """Declares the time that a call may take, where that is not the usual one."""

    def declare(method: F) -> F:
        _CALL_TIMES[method.__name__] = CallTime(queries, seconds)
        return method

    return declare


def time_allowed(method: Callable[..., object], query_timeout: float) -> float:
    """Returns the seconds for which a worker may be busy with this call."""
    allowed = _CALL_TIMES.get(method.__name__, CallTime())
    return allowed.queries * query_timeout + allowed.seconds


class Worker:
    """Owns all that a worker process keeps between calls. Any call may raise PoolError.

    `remembered` always holds the packed ads of machines that lack good ones in the collector.
    """

    def __init__(self) -> None:
        self._reloads: int | None = None

    def answer(self, settings: WorkerSettings, request: Callable[[Worker], object]) -> object:
        """Puts the caller's settings in force, and makes one of the calls below."""
        from roosterd.condor.worker import knobs

        self._planning = settings.planning
        self._timeout = settings.timeout
        self._stale_after = settings.planning.stale_after
        self._collectors.ignore_offline = settings.planning.ignore_offline
        self._collectors.group_constraints = settings.planning.group_constraints
        if self._reloads != settings.reloads:
            knobs.configure_bindings(settings.timeout, reread=self._reloads is not None)
            self._reloads = settings.reloads
        return request(self)

    @cached_property
    def _collectors(self) -> Collectors:
        from roosterd.condor.worker.collector.collectors import Collectors

        return Collectors()

    @cached_property
    def _polled_ads(self) -> SlotAdReader:
        from roosterd.condor.worker.collector.machine_ads import SlotAdReader

        return SlotAdReader()

    @cached_property
    def _pool(self) -> PoolReader:
        from roosterd.condor.worker.pool_reader import PoolReader

        return PoolReader(self._collectors)

    # These calls read the pool and plan. The later ones use what `query_pool` last read.

    @_may_take(queries=5)
    def query_pool(self, keep: Collection[str], turn: int) -> PoolView:
        """Reads machines, then jobs. `keep` names the job classes that have wakes pending."""
        return self._pool.query(self._planning, keep, turn, self._timeout)

    @_may_take(queries=5)
    def begin_query(self, keep: Collection[str]) -> CollectorView:
        """Works like `query_pool`, but returns the machines while the schedds are still at work."""
        return self._pool.begin_query(self._planning, keep, self._timeout)

    @_may_take(queries=5)
    def finish_query(self) -> Unread:
        """Reads the jobs. It must be the next call after `begin_query`."""
        return self._pool.finish_query()

    @_may_take(queries=5)
    def query_for_jobs(self, jobs: Sequence[tuple[str, Ad]]) -> PoolView:
        """Reads the machines, and asks no schedd. Each whole job ad comes with its schedd."""
        return self._pool.query_for(self._planning, jobs, self._timeout)

    @_may_take(queries=1, seconds=30)
    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> tuple[Plan, PlannerMemory]:
        """Plans on what `query_pool` last read."""
        return self._pool.plan(planner_input, remembered, memory), memory

    def last_snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        """Returns what `query_pool` last read."""
        return self._pool.snapshot(remembered)

    def match_job(
        self, schedd: str, job: Ad, planner_input: PlannerInput, remembered: Mapping[str, bytes]
    ) -> tuple[str, MatchAnalysis] | NotPlanned:
        """Returns the key of the job's class among those of `query_pool`, and where it fits."""
        from roosterd.core.analysis.match_analysis import analyze_match
        from roosterd.core.planner.good_ads import with_good_ads

        snapshot = self._pool.snapshot(remembered)
        job_class = self._pool.class_of(schedd, job)
        if isinstance(job_class, NotPlanned):
            return job_class
        machines = with_good_ads(snapshot, planner_input).snapshot.machines
        return job_class.key, analyze_match(job_class, machines)

    def bypassed_gates(self) -> list[str]:
        """Returns the machines of the last `query_pool` where START gets past a closed gate."""
        from roosterd.condor.worker.startd import hold_gate

        machines = self._pool.machines.items()
        return [
            name
            for name, ads in machines
            if hold_gate.start_bypasses_gate([slot.ad for slot in ads.current])
        ]

    def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]:
        """Fetches and packs the whole ads of these machines, and compares them with the earlier."""
        from roosterd.condor.worker.collector import offline_ads

        return offline_ads.fetch(self._collectors, earlier, self._stale_after)

    # These calls read and edit the machines' ads.

    def collector_view(self) -> CollectorView:
        """Reads every machine, and asks no schedd."""
        from roosterd.condor.worker.collector import machine_poll
        from roosterd.condor.worker.collector.machine_ads import SlotAdReader

        view, _ = machine_poll.read_machines(
            self._collectors, SlotAdReader(), asked=None, stale_after=self._stale_after
        )
        return view

    def machines_meeting(self, constraint: str, remembered: Mapping[str, bytes]) -> set[str]:
        """Returns the machines of which some slot meets the constraint."""
        from roosterd.condor.worker.collector import machine_poll

        return machine_poll.machines_meeting(self._collectors, constraint, remembered)

    @_may_take(queries=3)
    def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        """Reads these machines and any that has just slept or booted. Returns None for none."""
        from roosterd.condor.worker.collector import machine_poll

        return machine_poll.poll_machines(
            self._collectors, self._polled_ads, machines, self._stale_after
        )

    @_may_take(queries=2)
    def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        """Returns one whole slot ad, as ROOSTER_WAKEUP_CMD expects it on standard input."""
        from roosterd.condor.worker.collector import offline_ads

        return offline_ads.long_form(self._collectors, machine, packed_ads)

    @_may_take(seconds=30)
    def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        """Returns the machines as they read afterwards, and whether any change was taken."""
        from roosterd.condor.worker.collector import offline_ad_marks

        return offline_ad_marks.set_marks(self._collectors, wanted, self._stale_after)

    def remove_every_mark(self) -> list[str]:
        """Returns the machines that had a mark."""
        from roosterd.condor.worker.collector import offline_ad_marks

        return offline_ad_marks.remove_every_mark(self._collectors)

    @_may_take(seconds=30)
    def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool:
        """Advertises these sleepers' offline ads, and says whether the collector takes such ads."""
        from roosterd.condor.worker.collector import offline_ads

        return offline_ads.restore(self._collectors, packed_ads)

    @_may_take(seconds=5)
    def publish_holds(self, names: Collection[str], state_dir: Path) -> HoldMapResult:
        """Has the collector keep the free slots of these machines from the negotiator."""
        from roosterd.condor.worker.collector import hold_map

        return hold_map.publish(self._collectors, names, state_dir)

    # This call goes to the negotiator.

    @_may_take(queries=2)
    def reschedule(self) -> str:
        """Asks for a cycle. Returns why a negotiator did not take the request, or ""."""
        from roosterd.condor.worker.negotiator import reschedule

        return reschedule.send(self._collectors)

    # These calls go to the startds.

    @_may_take(queries=1, seconds=_CONFIRMATION)
    def ask_startd(self, request: StartdRequest) -> StartdResult:
        """Carries out a request. A failure is told in the result, not raised."""
        from roosterd.condor.worker.collector import check_results, offline_ads
        from roosterd.condor.worker.startd import startd_orders
        from roosterd.core.actions import StartdOp, StartdResult

        if request.op is StartdOp.REMOVE_ADS:
            return StartdResult(offline_ads.remove(self._collectors, request.machine))
        result = startd_orders.carry_out(request)
        if request.op is StartdOp.UPDATE_ADS and result.error:
            check_results.pass_on(self._collectors, request.machine, request.addresses)
        return result

    @_may_take(queries=5)
    def inspect(self, machine: str, known: Sequence[Startd], ask_all: bool = False) -> Inspection:
        """Asks these startds, any other that the collector shows on the host, and the schedds."""
        from roosterd.condor.worker.startd import inspection

        return inspection.inspect(
            self._collectors, machine, known, self._stale_after, self._timeout, ask_all
        )

    @_may_take(queries=2)
    def startd_answers(self, address: str) -> bool:
        """Asks the startd itself whether it runs."""
        from roosterd.condor.worker.startd import startd

        with suppress(startd.NodeError):
            return bool(startd.read_slots(address, ["Name"]))
        return False

    @_may_take(queries=2)
    def publish_gate(self, addresses: Sequence[str]) -> None:
        """Has the startds update the collector, which older ones omit after a cron job's output."""
        from roosterd.condor.worker.startd import startd

        for address in addresses:
            with suppress(startd.NodeError):  # The startd's next regular update does as well.
                startd.reconfigure(address)

    # These calls concern roosterd's own ads, and which roosterd is the active one.

    @_may_take(queries=1)
    def this_host(self) -> str:
        """Returns this host's name in the pool."""
        from roosterd.condor.worker.collector import daemon_ads

        return daemon_ads.host_name()

    def own_negotiator(self, last_address: str) -> str:
        """Returns the address of the negotiator on this host, or "" if none runs here."""
        from roosterd.condor.worker.negotiator import negotiator_reader

        return negotiator_reader.on_this_host(self._collectors, last_address)

    @_may_take(queries=2)
    def advertise_daemon(self, own: OwnAd) -> None:
        """Sends roosterd's own ad. A collector does not say whether it took it."""
        from roosterd.condor.worker.collector import daemon_ads

        daemon_ads.advertise(self._collectors, own)

    def remove_daemon_ad(self) -> None:
        """Withdraws the ad of this host's roosterd."""
        from roosterd.condor.worker.collector import daemon_ads

        daemon_ads.remove(self._collectors)

    def daemon_ads(self, patiently: bool = False) -> list[DaemonAd]:
        """Reads the ad of every roosterd in the pool, and none that anyone else has sent."""
        from roosterd.condor.worker.collector import daemon_ads

        if patiently:
            return daemon_ads.read_patiently(self._collectors)
        return daemon_ads.read(self._collectors)

    def daemon_image(self, name: str) -> str:
        """Returns the packed image in one of those ads, or ""."""
        from roosterd.condor.worker.collector import daemon_ads

        return daemon_ads.read_image(self._collectors, name)

    # These calls ask the schedds about jobs.

    def schedd_names(self) -> list[str]:
        """Returns the schedds that the collector lists, and raises PoolError if there is none."""
        from roosterd.condor.worker.schedd import job_lookup

        return sorted(job_lookup.schedds(self._collectors))

    @_may_take(queries=1)
    def queue_counts(self) -> dict[str, QueueCounts]:
        """Reads the counts in each schedd's ad, and asks no schedd."""
        from roosterd.condor.worker.collector import queue_counts

        return queue_counts.read(self._collectors, self._planning.schedd_constraint)

    def idle_job_count(self) -> int:
        """Sums up what the schedds last told the collector."""
        from roosterd.condor.worker.schedd import job_lookup

        return job_lookup.idle_job_count(self._collectors)

    def find_job(
        self, schedds: Collection[str], cluster: int, proc: int | None
    ) -> Answers[FoundJob]:
        """Looks in the queues, and then in the histories if no queue has the job."""
        from roosterd.condor.worker.schedd import job_lookup

        return job_lookup.find(self._collectors, schedds, cluster, proc, self._timeout)

    def dag_nodes(self, schedd: str, cluster: int) -> DagNodes:
        """Reads the queued jobs of this DAGMan job, and of the DAGs inside it."""
        from roosterd.condor.worker.schedd import job_lookup

        return job_lookup.dag_nodes(self._collectors, schedd, cluster, self._timeout)

    def submissions(
        self, jobs: Mapping[str, Collection[tuple[int, int]]], idle_at: float
    ) -> Answers[list[Ad]]:
        """Reads when these jobs were submitted. None of them left its queue before `idle_at`."""
        from roosterd.condor.worker.schedd import job_lookup

        return job_lookup.submissions(self._collectors, jobs, idle_at, self._timeout)

    def running_jobs(self, run_time: str) -> Answers[list[StartedJob]]:
        """Reads every job that runs. `run_time` is the expression that declares how long."""
        from roosterd.condor.worker.schedd import job_lookup

        return job_lookup.running_jobs(self._collectors, run_time, self._timeout)

    @_may_take(seconds=HISTORY_TIMEOUT)
    def past_jobs(self, since: float, most: int) -> Answers[list[PastJob]]:
        """Reads from each schedd's history up to `most` jobs that were submitted since then."""
        from roosterd.condor.worker.schedd import history_reader

        return history_reader.past_jobs(self._collectors, since, most)

    def explain_preemption(self, job: Ad) -> Preemption:
        """Tells whether this idle job will preempt a running one. `job` is the whole job ad."""
        from roosterd.condor.worker.negotiator import preemption

        return preemption.explain_preemption(job, self._collectors)

    # These calls read how the pool is set up.

    def check_collectors(self) -> Answers[CollectorInfo]:
        """Asks every collector for roosterd's rights, and for its configuration."""
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.check_collectors(self._collectors.hosts(), self._timeout)

    @_may_take(queries=9)
    def check_startds(self, addresses: Mapping[str, str]) -> Answers[bool]:
        """Asks whether each startd takes roosterd for an administrator."""
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.check_startds(addresses, self._timeout)

    def read_daemons(self) -> Daemons:
        """Reads which daemons the pool has."""
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.read_daemons(self._collectors, self._timeout)

    def read_policy(self) -> PoolPolicy:
        """Reads the pool's preemption policy as its administrators wrote it."""
        from roosterd.condor.worker.negotiator import policy_config

        return policy_config.read_policy(self._collectors)

    def read_candidate(self, file: Path) -> PoolPolicy:
        """Reads the policy that this host would have if it read this file last."""
        from roosterd.condor.worker.negotiator import policy_config

        return policy_config.read_candidate(self._collectors, file)
