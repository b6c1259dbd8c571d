"""The simulated world as a Pool and as its devices, for the daemon's own cycles."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from roosterd.condor.pool_interface import PoolView, QueueCounts
from roosterd.core.actions import (
    LastCheck,
    Marking,
    PowerRequest,
    PowerResult,
    StartdOp,
    StartdRequest,
    StartdResult,
    not_sent,
)
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds, CollectorView, MachineStatus, latest_and_good
from roosterd.core.enums.power import READ_ONLY, Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.inspection import Inspection, StartdAnswer
from roosterd.core.matching.job_class import JobClass, RuntimeKey, schedd_of
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Startd
from roosterd.core.planner.good_ads import flag_changes
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner, PlannerMemory
from roosterd.core.planner.snapshot import (
    NegotiatorActivity,
    NegotiatorConfig,
    Snapshot,
)
from roosterd.core.policy import Roster
from roosterd.simulation.clock import EPOCH
from roosterd.simulation.pool.collector import WholeAds, start_verdict
from roosterd.simulation.pool.negotiator import DEFAULT_PRE_JOB_RANK
from roosterd.simulation.pool.pool_model import CYCLE_DELAY, SCHEDD, PoolModel
from roosterd.simulation.pool.records import SimAutocluster, SimNode

_NO_STARTD = "the startd does not answer"


@dataclass
class Delays:
    """A request takes so many seconds, and has its effect halfway. A magic packet takes none."""

    device: float = 1.0
    startd: float = 2.0
    collector: float = 0.2


class Query(NamedTuple):
    """roosterd queried the whole pool at this time, when the collector had had so many changes."""

    changes: int
    at: float


@asynccontextmanager
async def _taking(seconds: float) -> AsyncIterator[None]:
    await asyncio.sleep(seconds / 2)
    yield
    await asyncio.sleep(seconds / 2)


class SimulatedPool(PoolModel):
    """Answers roosterd as the worker, the startds and the power devices would."""

    def __init__(
        self, seed: int = 0, negotiator_interval: float = 60, start: float = EPOCH
    ) -> None:
        super().__init__(seed, negotiator_interval, start)
        self.delays = Delays()
        self.planner = Planner()
        self.last_query = Query(changes=-1, at=0.0)
        self.polled_changes = -1
        self.polled_jobs = 0  # So many jobs had been submitted when roosterd last asked.
        self._snapshot = Snapshot({}, ())
        self._asked_about: tuple[str, ...] = ()

    @property
    def planner_memory(self) -> PlannerMemory:
        return self.planner.memory

    async def query_pool(self, keep: Collection[str]) -> PoolView:
        view = self.collector.view()
        autoclusters = list(self.advertised_autoclusters())
        running: Counter[RuntimeKey] = Counter()
        for autocluster in autoclusters:
            running[autocluster.job_class.runtime_key] += autocluster.running
        self._snapshot = Snapshot(
            machines=self.collector.slots(),
            classes=[self._idle_jobs(each) for each in autoclusters if each.idle],
            running=+running,  # The unary plus drops the keys with no job running.
            negotiator=self._negotiator_config(),
            activity=self._negotiator_activity(),
            read_in_full=frozenset(each.job_class.schedd for each in autoclusters),
            running_jobs=list(self.running_jobs.values()),
        )
        self.last_query = Query(self.collector.changes, self.clock.elapsed)
        return PoolView(view)

    def _negotiator_config(self) -> NegotiatorConfig:
        rank = "0" if self.negotiator.breadth_first else DEFAULT_PRE_JOB_RANK
        if not self.negotiator.prefers_sleepers:
            rank += " - 1e9 * (Offline =?= true)"
        knobs = {f"{name.upper()}_LIMIT": most for name, most in self.negotiator.limits.items()}
        return NegotiatorConfig(knobs, pre_job_rank=rank)

    def _negotiator_activity(self) -> NegotiatorActivity:
        failed = self.negotiator.failed_claims.items()
        given = {slot: submitter for slot, submitter in failed if submitter in self._asked_about}
        return NegotiatorActivity(
            last_cycle=self.negotiator.last_cycle,
            period=self.negotiator_interval,
            rest=min(CYCLE_DELAY, self.negotiator_interval),
            fresh_since=self.negotiator.last_cycle,
            matches=self.negotiator.offline_matches,
            given_slots=given,
        )

    def _idle_jobs(self, autocluster: SimAutocluster) -> JobClass:
        idle = autocluster.idle
        return replace(
            autocluster.job_class,
            count=len(idle),
            oldest=(0, idle[0].number),
            newest=(0, idle[-1].number),
            rejection=self.negotiator.rejections.get(autocluster),
        )

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        cached = {name: _unpack(packed).slots for name, packed in remembered.items()}
        latest, good = latest_and_good(cached)
        machines = latest | dict(self._snapshot.machines)
        snapshot = replace(self._snapshot, machines=machines, remembered=good)
        past = self.planner.memory.run_times.past
        while self.history and planner_input.planning.read_history:
            key, seconds = self.history.popleft()
            past.add(key, seconds)
            past.read_until[schedd_of(key)] = planner_input.now
        plan = self.planner.plan(snapshot, planner_input)
        self._asked_about = plan.failed_claims.submitters
        return plan

    async def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]:
        seen = self.collector.statuses()
        cached_ads = {}
        for name, old in earlier.items():
            if ads := self.collector.whole_ads(name):
                flags = flag_changes(_unpack(old).slots if old else [], ads.slots)
                cached_ads[name] = CachedAds(seen[name].version, _pack(ads), flags=flags)
        return cached_ads

    async def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        self.polled_changes = self.collector.changes
        asked = {*machines, *self.collector.news()}
        if not asked:
            return None
        return replace(self.collector.view(asked), last_cycle=self.negotiator.last_cycle)

    async def queue_counts(self) -> Mapping[str, QueueCounts]:
        self.polled_jobs = len(self.jobs)
        return {SCHEDD: QueueCounts(self.idle, len(self.jobs))}

    async def reschedule(self) -> str:
        async with _taking(self.delays.collector):
            self.hasten_cycle()
            return ""

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        async with _taking(self.delays.collector):
            for name in wanted.keys() & self.nodes.keys():
                self.collector.mark(self.nodes[name], wanted[name])
            return self.collector.view(wanted), True

    async def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        return f'Machine = "{machine}"\n'

    async def inspect(
        self, machine: str, known: Sequence[Startd], ask_all: bool = False
    ) -> Inspection:
        at = self.clock.now()
        async with _taking(self.delays.collector):
            seen = self.collector.view([machine]).machines.get(machine, MachineStatus())
            startds = dict.fromkeys([*seen.startds, *known])
            up = [startd for startd in startds if self.nodes[startd.address].up]
            silent = {startd.name: _NO_STARTD for startd in startds if startd not in up}
            node = self.nodes.get(machine)
            is_busy = node is not None and node.running > 0
            return Inspection(
                at,
                seen.live,
                [self._answer(machine, startd) for startd in up],
                silent,
                empty_schedds=() if is_busy else (SCHEDD,),
                busy_schedds=(SCHEDD,) if is_busy else (),
                port_answers=bool(node and node.up),
            )

    def _answer(self, machine: str, startd: Startd) -> StartdAnswer:
        node = self.nodes[startd.address]
        return StartdAnswer(
            startd,
            machine,
            node.running,
            is_held=node.hold_note is not None,
            is_drained=node.drained,
            awake_until=node.awake_until if node.gate else None,
            has_owner=node.has_owner,
            start=start_verdict(tuple(slot.empty for slot in node.slots)),
            has_room=node.takes_jobs and any(slot.free["cpus"] for slot in node.slots),
        )

    async def startd_answers(self, address: str) -> bool:
        async with _taking(self.delays.collector):
            return address in self.nodes and self.nodes[address].up

    async def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool:
        async with _taking(self.delays.collector):
            for name, packed in packed_ads.items():
                if name in self.nodes and not self.nodes[name].up:
                    self.collector.hear(self.nodes[name], ads=_unpack(packed))
            return True

    async def ask_startd(self, request: StartdRequest) -> StartdResult:
        node = self.nodes[request.machine]
        if request.op is StartdOp.REMOVE_ADS:
            self.collector.drop(node)
            return StartdResult()
        async with _taking(self.delays.startd):
            addressed = (self.nodes[address] for address in request.addresses)
            results = [
                self.obey_startd(node, request) if node.up else StartdResult(_NO_STARTD)
                for node in addressed
            ]
            if not results:
                return StartdResult(_NO_STARTD)
            refusals = (result for result in results if result != StartdResult())
            return next(refusals, StartdResult())

    def obey_startd(self, node: SimNode, request: StartdRequest) -> StartdResult:
        """Carries out a request as the node's startd would."""
        match request.op:
            case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE | StartdOp.HIBERNATE if not node.gate:
                return StartdResult("the drop-in is not installed")
            case StartdOp.CLOSE_GATE:
                node.hold_note = request.note
            case StartdOp.OPEN_GATE:
                node.hold_note = None
                node.delayed = False
            case StartdOp.UPDATE_ADS:
                pass
            case StartdOp.STAY_AWAKE:
                node.awake_until = request.until
            case StartdOp.SET_SURPLUS:
                self.set_surplus(node, request.until)
            case StartdOp.EVICT:
                node.drained |= node.hold_note is None
                self.evict(node, "evicted")
            case StartdOp.CANCEL_DRAIN:
                node.drained = False
            case _ if node.running:  # The other requests are for an idle startd only.
                return StartdResult(not_idle=True)
            case op:
                node.drained = True
                if op is StartdOp.HIBERNATE:
                    self.later(node, 0, lambda: self.hibernate(node))
        self.collector.hear(node)
        return StartdResult()

    async def request(
        self, names: Roster, request: PowerRequest, ad: str, last_check: LastCheck
    ) -> PowerResult:
        if request.op not in READ_ONLY and (why := await last_check()):
            return not_sent(why)
        if (node := self.nodes.get(request.machine)) is None:
            return PowerResult(diagnosis=Diagnosis.BMC_UNREACHABLE)
        if request.method is Method.WOL:
            return self.obey_device(node, request)
        async with _taking(self.delays.device):
            return self.obey_device(node, request)

    def obey_device(self, node: SimNode, request: PowerRequest) -> PowerResult:
        """Carries out a request as the node's network card, BMC, plug or script would."""
        if request.op is PowerOp.METER:
            return PowerResult(watts=node.watts)
        is_packet = request.method is Method.WOL
        if is_packet and not request.nic.mac:
            return PowerResult(diagnosis=Diagnosis.NO_MAC)
        if request.op is PowerOp.ON and not (is_packet and node.deaf):
            self.power_on(node)
        elif request.op is PowerOp.CUT:
            self.cut(node)
        elif request.op is PowerOp.SHUTDOWN:
            self.shut_down(node)
        if is_packet or (request.method is Method.COMMAND and request.op is not PowerOp.STATUS):
            return PowerResult()
        return PowerResult(PowerState.ON if node.power else PowerState.OFF)


def _pack(ads: WholeAds) -> bytes:
    """Packs ads for roosterd's cache. As in a real pool, a restored ad shows no hold."""
    return json.dumps([slot.advertised.attrs for slot in ads.slots]).encode()


@lru_cache(maxsize=1 << 15)
def _unpack(packed: bytes) -> WholeAds:
    return WholeAds([Slot(Ad(attrs)) for attrs in json.loads(packed)], None)
