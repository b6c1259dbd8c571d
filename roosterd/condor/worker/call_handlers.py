"""The worker, which owns all that a worker process keeps between calls.

Few calls need the planner, the analyses or the diagnostics, and a caller waits while a new worker
starts. So the methods that need those modules import them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from roosterd.condor.calls import (
    Answers,
    DaemonAd,
    DagNodes,
    FoundJob,
    NotPlanned,
    OwnAd,
    StartedJob,
    WorkerCalls,
    WorkerSettings,
)
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector import daemon_ads, offline_ad_marks, offline_ads
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.machine_poll import poll_machines, read_machines
from roosterd.condor.worker.collector.slot_ads import SlotAdReader
from roosterd.condor.worker.schedd import job_lookup
from roosterd.condor.worker.startd import hold_gate, inspection, startd, startd_orders
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.actions import Marking, StartdOp, StartdRequest, StartdResult
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds, CollectorView

if TYPE_CHECKING:
    from pathlib import Path

    from roosterd.condor.diagnostics import CollectorInfo, Daemons, HoldMapResult, PoolPolicy
    from roosterd.condor.pool_interface import PoolView
    from roosterd.condor.worker.pool_reader import PoolReader
    from roosterd.core.analysis.match_analysis import MatchAnalysis
    from roosterd.core.analysis.preemption import Preemption
    from roosterd.core.inspection import Inspection
    from roosterd.core.model.machine import Startd
    from roosterd.core.planner.forecast.past_job import PastJob
    from roosterd.core.planner.plan import Plan, PlannerInput
    from roosterd.core.planner.planner import PlannerMemory
    from roosterd.core.planner.snapshot import Snapshot


class Worker:
    """Implements `WorkerCalls`, which describes each call."""

    def __init__(self) -> None:
        self._reloads: int | None = None
        self._collectors = Collectors()
        self._polled_ads = SlotAdReader()

    def answer(self, settings: WorkerSettings, request: Callable[[WorkerCalls], object]) -> object:
        self._planning, self._timeout = settings.planning, settings.timeout
        self._stale_after = settings.planning.stale_after
        self._collectors.ignore_offline = settings.planning.ignore_offline
        if self._reloads != settings.reloads:
            knobs.configure_bindings(settings.timeout, reread=self._reloads is not None)
            self._reloads = settings.reloads
        return request(self)

    @cached_property
    def _pool(self) -> PoolReader:
        from roosterd.condor.worker.pool_reader import PoolReader

        return PoolReader(self._collectors)

    def query_pool(self, keep: Collection[str], turn: int) -> PoolView:
        return self._pool.query(self._planning, keep, turn, self._timeout)

    def query_for_jobs(self, jobs: Sequence[tuple[str, Ad]]) -> PoolView:
        return self._pool.query_for(self._planning, jobs, self._timeout)

    def idle_job_count(self) -> int:
        return job_lookup.idle_job_count(self._collectors)

    def this_host(self) -> str:
        return daemon_ads.host_name()

    def own_negotiator(self, last_address: str) -> str:
        from roosterd.condor.worker.negotiator import negotiator_reader

        return negotiator_reader.on_this_host(self._collectors, last_address)

    def advertise_daemon(self, own: OwnAd) -> None:
        daemon_ads.advertise(self._collectors, own)

    def remove_daemon_ad(self) -> None:
        daemon_ads.remove(self._collectors)

    def daemon_ads(self, patiently: bool = False) -> list[DaemonAd]:
        return (daemon_ads.read_patiently if patiently else daemon_ads.read)(self._collectors)

    def daemon_image(self, name: str) -> str:
        return daemon_ads.read_image(self._collectors, name)

    def dag_nodes(self, schedd: str, cluster: int) -> DagNodes:
        return job_lookup.dag_nodes(self._collectors, schedd, cluster, self._timeout)

    def plan(
        self, planner_input: PlannerInput, remembered: Mapping[str, bytes], memory: PlannerMemory
    ) -> tuple[Plan, PlannerMemory]:
        return self._pool.plan(planner_input, remembered, memory), memory

    def last_snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        return self._pool.snapshot(remembered)

    def match_job(
        self, schedd: str, job: Ad, planner_input: PlannerInput, remembered: Mapping[str, bytes]
    ) -> tuple[str, MatchAnalysis] | NotPlanned:
        from roosterd.core.analysis.match_analysis import analyze_match
        from roosterd.core.planner.good_ads import with_good_ads

        snapshot, found = self._pool.snapshot(remembered), self._pool.class_of(schedd, job)
        if isinstance(found, NotPlanned):
            return found
        machines = with_good_ads(snapshot, planner_input).snapshot.machines
        return found.key, analyze_match(found, machines)

    def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]:
        return offline_ads.fetch(self._collectors, earlier, self._stale_after)

    def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        return poll_machines(self._collectors, self._polled_ads, machines, self._stale_after)

    def collector_view(self) -> CollectorView:
        return read_machines(self._collectors, SlotAdReader(), None, self._stale_after)[0]

    def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        return offline_ad_marks.set_marks(self._collectors, wanted, self._stale_after)

    def remove_every_mark(self) -> list[str]:
        return offline_ad_marks.remove_every_mark(self._collectors)

    def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool:
        return offline_ads.restore(self._collectors, packed_ads)

    def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        return offline_ads.long_form(self._collectors, machine, packed_ads)

    def ask_startd(self, request: StartdRequest) -> StartdResult:
        if request.op is StartdOp.REMOVE_ADS:
            return StartdResult(offline_ads.remove(self._collectors, request.machine))
        return startd_orders.carry_out(request)

    def inspect(self, machine: str, known: Sequence[Startd]) -> Inspection:
        return inspection.inspect(
            self._collectors, machine, known, self._stale_after, self._timeout
        )

    def startd_answers(self, address: str) -> bool:
        with suppress(NodeError):
            return bool(startd.read_slots(address, ["Name"]))
        return False

    def publish_gate(self, addresses: Sequence[str]) -> None:
        for address in addresses:
            with suppress(NodeError):  # The startd's next regular update does as well.
                startd.reconfigure(address)

    def schedd_names(self) -> list[str]:
        return sorted(job_lookup.schedds(self._collectors))

    def find_job(
        self, schedds: Collection[str], cluster: int, proc: int | None
    ) -> Answers[FoundJob]:
        return job_lookup.find(self._collectors, schedds, cluster, proc, self._timeout)

    def submissions(
        self, jobs: Mapping[str, Collection[tuple[int, int]]], idle_at: float
    ) -> Answers[list[Ad]]:
        return job_lookup.submissions(self._collectors, jobs, idle_at, self._timeout)

    def running_jobs(self, run_time: str) -> Answers[list[StartedJob]]:
        return job_lookup.running_jobs(self._collectors, run_time, self._timeout)

    def past_jobs(self, since: float, most: int) -> Answers[list[PastJob]]:
        from roosterd.condor.worker.schedd import history_reader

        return history_reader.past_jobs(self._collectors, since, most)

    def explain_preemption(self, job: Ad) -> Preemption:
        from roosterd.condor.worker.negotiator import preemption

        return preemption.explain_preemption(job, self._collectors)

    def check_collectors(self) -> Answers[CollectorInfo]:
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.check_collectors(self._collectors.hosts(), self._timeout)

    def check_startds(self, addresses: Mapping[str, str]) -> Answers[bool]:
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.check_startds(addresses, self._timeout)

    def read_daemons(self) -> Daemons:
        from roosterd.condor.worker import daemon_checks

        return daemon_checks.read_daemons(self._collectors, self._timeout)

    def bypassed_gates(self) -> list[str]:
        machines = self._pool.machines.items()
        return [
            name
            for name, ads in machines
            if hold_gate.start_bypasses_gate([each.ad for each in ads.current])
        ]

    def read_candidate(self, file: Path) -> PoolPolicy:
        from roosterd.condor.worker.negotiator import policy_config

        return policy_config.read_candidate(self._collectors, file)

    def read_policy(self) -> PoolPolicy:
        from roosterd.condor.worker.negotiator import policy_config

        return policy_config.read_policy(self._collectors)

    def publish_holds(self, names: Collection[str], state_dir: Path) -> HoldMapResult:
        from roosterd.condor.worker.collector import hold_map

        return hold_map.publish(self._collectors, names, state_dir)
