"""A real HTCondor pool, through workers. Slow calls never stand in the way of urgent ones."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Mapping
from enum import Enum, auto
from operator import methodcaller
from typing import Concatenate, ParamSpec, TypeVar

from roosterd.condor.calls import HISTORY_TIMEOUT, WorkerCalls, WorkerSettings
from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker_processes import Workers
from roosterd.core.actions import StartdOp, StartdRequest, StartdResult
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.policy import PlannerSettings

P = ParamSpec("P")
R = TypeVar("R")

_LINGER = 60.0
_START_UP = 10.0
_CONFIRMATION = 60.0  # A node gets this long to act on an order.
_UPDATE_TIME = 2.0  # A reconfig that came sooner would cut off an update that is on its way.


class _Role(Enum):
    """Each role has workers of its own."""

    POOL_READER = auto()  # This one worker keeps what `query_pool` read, for later calls.
    POLLER = auto()
    COLLECTOR_WRITER = auto()
    STARTD_CLIENT = auto()
    ADVERTISER = auto()


def _remote(
    method: Callable[Concatenate[WorkerCalls, P], R],
    role: _Role = _Role.POOL_READER,
    queries: int = 4,
    more: float = 0.0,
) -> Callable[Concatenate["CondorPool", P], Coroutine[object, object, R]]:
    """Makes a method of CondorPool, whose deadline is `queries` timeouts and `more` seconds."""

    async def call(pool: "CondorPool", /, *args: P.args, **kwargs: P.kwargs) -> R:
        settings = pool.settings
        deadline = queries * settings.timeout + more + _START_UP
        if role is _Role.POOL_READER:
            deadline += 2 * settings.planning.budget
        request: Callable[[WorkerCalls], R] = methodcaller(method.__name__, *args, **kwargs)
        return await pool.workers[role].call(settings, request, deadline)

    return call


class CondorPool:
    """Every call may raise PoolError. `calls.WorkerCalls` describes each one."""

    def __init__(self, planning: PlannerSettings, timeout: float) -> None:
        self.settings = WorkerSettings(planning, timeout)
        self.workers = {
            _Role.POOL_READER: Workers(),
            _Role.POLLER: Workers(),
            _Role.COLLECTOR_WRITER: Workers(1, _LINGER),
            _Role.STARTD_CLIENT: Workers(6, _LINGER),
            _Role.ADVERTISER: Workers(3),
        }
        # These two are kept here, so that they outlive a worker.
        self.planner_memory = PlannerMemory()
        self._window_turn = 0

    def configure(self, planning: PlannerSettings, timeout: float) -> None:
        """Makes each worker reread HTCondor's configuration before its next call."""
        self.settings = WorkerSettings(planning, timeout, self.settings.reloads + 1)

    async def aclose(self) -> None:
        await asyncio.gather(*(workers.aclose() for workers in self.workers.values()))

    async def query_pool(self, keep: Collection[str]) -> PoolView:
        self._window_turn += 1
        return await self._query_pool(keep, self._window_turn)

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        plan, self.planner_memory = await self._plan(planner_input, remembered, self.planner_memory)
        return plan

    async def ask_startd(self, request: StartdRequest) -> StartdResult:
        result = await self._ask_startd(request)
        if request.op in (StartdOp.CLOSE_GATE, StartdOp.OPEN_GATE, StartdOp.STAY_AWAKE):
            await asyncio.sleep(_UPDATE_TIME)
            await self._publish_gate(request.addresses)
        return result

    _query_pool = _remote(WorkerCalls.query_pool, queries=5)
    _plan = _remote(WorkerCalls.plan, queries=1, more=30)
    cached_ads = _remote(WorkerCalls.cached_ads)
    poll_machines = _remote(WorkerCalls.poll_machines, _Role.POLLER, queries=3)
    set_marks = _remote(WorkerCalls.set_marks, _Role.COLLECTOR_WRITER, more=30)
    restore_ads = _remote(WorkerCalls.restore_ads, _Role.COLLECTOR_WRITER, more=30)
    long_form = _remote(WorkerCalls.long_form, _Role.COLLECTOR_WRITER, queries=2)
    _ask_startd = _remote(WorkerCalls.ask_startd, _Role.STARTD_CLIENT, 1, more=_CONFIRMATION)
    inspect = _remote(WorkerCalls.inspect, _Role.STARTD_CLIENT, queries=5)
    startd_answers = _remote(WorkerCalls.startd_answers, _Role.STARTD_CLIENT, queries=2)
    _publish_gate = _remote(WorkerCalls.publish_gate, _Role.STARTD_CLIENT, queries=2)
    advertise_daemon = _remote(WorkerCalls.advertise_daemon, _Role.ADVERTISER, queries=2)
    this_host = _remote(WorkerCalls.this_host, _Role.ADVERTISER, queries=1)
    own_negotiator = _remote(WorkerCalls.own_negotiator, _Role.ADVERTISER)
    watch_daemon_ads = _remote(WorkerCalls.daemon_ads, _Role.ADVERTISER)
    watch_daemon_image = _remote(WorkerCalls.daemon_image, _Role.ADVERTISER)

    # Only commands make the calls below.
    daemon_ads = _remote(WorkerCalls.daemon_ads)
    daemon_image = _remote(WorkerCalls.daemon_image)
    remove_daemon_ad = _remote(WorkerCalls.remove_daemon_ad)
    query_for_jobs = _remote(WorkerCalls.query_for_jobs, queries=5)
    idle_job_count = _remote(WorkerCalls.idle_job_count)
    dag_nodes = _remote(WorkerCalls.dag_nodes)
    last_snapshot = _remote(WorkerCalls.last_snapshot)
    match_job = _remote(WorkerCalls.match_job)
    collector_view = _remote(WorkerCalls.collector_view)
    remove_every_mark = _remote(WorkerCalls.remove_every_mark)
    schedd_names = _remote(WorkerCalls.schedd_names)
    find_job = _remote(WorkerCalls.find_job)
    submissions = _remote(WorkerCalls.submissions)
    running_jobs = _remote(WorkerCalls.running_jobs)
    past_jobs = _remote(WorkerCalls.past_jobs, more=HISTORY_TIMEOUT)
    explain_preemption = _remote(WorkerCalls.explain_preemption)
    check_collectors = _remote(WorkerCalls.check_collectors)
    check_startds = _remote(WorkerCalls.check_startds, queries=9)
    read_daemons = _remote(WorkerCalls.read_daemons)
    bypassed_gates = _remote(WorkerCalls.bypassed_gates)
    read_policy = _remote(WorkerCalls.read_policy)
    read_candidate = _remote(WorkerCalls.read_candidate)

    # The daemon makes this call, and so do commands while it is down.
    publish_holds = _remote(WorkerCalls.publish_holds, _Role.ADVERTISER, more=5)
