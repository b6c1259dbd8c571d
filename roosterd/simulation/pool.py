"""What roosterd can ask of a simulated pool and do to it. It answers at once."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from roosterd.condor.protocol import PoolView
from roosterd.core.actions import Marking, PowerResult, StartdOp, StartdRequest
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.enums import Diagnosis, Method, PowerOp, PowerState
from roosterd.core.model import Nic
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import Planner
from roosterd.core.planner.snapshot import NegotiatorState, RuntimeKey, Snapshot
from roosterd.simulation.negotiator import DEFAULT_PRE_JOB_RANK
from roosterd.simulation.parts import EPOCH, SimNode
from roosterd.simulation.world import World

_BMC_FAULTS = {"unreachable": Diagnosis.BMC_UNREACHABLE, "refusing": Diagnosis.CREDENTIALS_REFUSED}


class Sent(NamedTuple):
    """An order that left roosterd, and how the machine really stood."""

    at: float
    machine: str
    op: PowerOp
    method: Method
    was_up: bool
    jobs_running: int


class SimulatedPool(World):
    def __init__(
        self, seed: int = 0, negotiator_interval: float = 60, start: float = EPOCH
    ) -> None:
        super().__init__(seed, negotiator_interval, start)
        self.orders: list[Sent] = []
        self.startd_requests: list[tuple[float, StartdRequest]] = []
        self.planner = Planner()
        self._snapshot = Snapshot({}, ())

    def query_pool(self) -> PoolView:
        view, silent = self.collector.collector_view(), frozenset(self.silent_schedds)
        lines = [line for line in self.lines.values() if line.job_class.schedd not in silent]
        running: Counter[RuntimeKey] = Counter()
        for line in lines:
            running[line.job_class.family] += line.running
        rank = DEFAULT_PRE_JOB_RANK
        if not self.negotiator.prefers_sleepers:
            rank += " - 1e9 * (Offline =?= true)"
        limits = {f"{name.upper()}_LIMIT": most for name, most in self.negotiator.limits.items()}
        self._snapshot = Snapshot(
            self.collector.slots(),
            [replace(line.job_class, count=len(line.idle)) for line in lines if line.idle],
            +running,
            NegotiatorState(limits, pre_job_rank=rank),
            silent,
        )
        return PoolView(view, dict.fromkeys(silent, "it does not answer"))

    def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        known = {name: [bay.asleep for bay in self.nodes[name].bays] for name in remembered}
        snapshot = replace(self._snapshot, machines={**known, **self._snapshot.machines})
        return self.planner.plan(snapshot, planner_input)

    def cached_ads(self, versions: Mapping[str, str]) -> dict[str, CachedAds]:
        return {name: CachedAds(version, name.encode()) for name, version in versions.items()}

    def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        self.collector.answer()
        asked = {*machines, *self.collector.news()}
        return self.collector.collector_view(asked) if asked else None

    def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        self.collector.answer()
        if self.collector.takes_marks:
            for name, marking in wanted.items():
                self.collector.mark(self.nodes[name], marking)
        return self.collector.collector_view(wanted), self.collector.takes_marks

    def ask_startd(self, request: StartdRequest, packed_ads: bytes | None) -> str:
        self.startd_requests.append((self.clock.elapsed, request))
        node = self.nodes[request.machine]
        if request.op is StartdOp.RESTORE_AD:
            self.collector.answer()
            if packed_ads and not node.up:
                self.collector.hear(node, offline=True)
            return ""
        if not node.up:
            return "the startd does not answer"
        if not (error := self._ask_startd(node, request)):
            self.collector.hear(node)
        return error

    def _ask_startd(self, node: SimNode, request: StartdRequest) -> str:
        match request.op:
            case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE | StartdOp.DRAIN_AND_HIBERNATE if (
                not node.gate
            ):
                return "the drop-in is not installed"
            case StartdOp.CLOSE_GATE:
                node.hold_note = request.note
            case StartdOp.OPEN_GATE:
                node.hold_note, node.delayed = None, False
            case StartdOp.EVICT:
                self.evict(node, "evicted")
            case StartdOp.CANCEL_DRAIN:
                node.drained = False
            case _ if node.running:
                return "not_idle"
            case op:
                node.drained = True
                if op is StartdOp.DRAIN_AND_HIBERNATE and not node.stubborn:
                    self.clock.after(0, lambda: self.hibernate(node) if node.drained else None)
        return ""

    def why_not_cut(self, machine: str) -> str:
        if (seen := self.collector.collector_view([machine]).machines.get(machine)) and seen.live:
            return "it has a live ad"
        if self.silent_schedds:
            return "a schedd does not answer"
        node = self.nodes.get(machine)
        return "a schedd has a job running on it" if node and node.running else ""

    def why_not_shut_down(self, address: str) -> str:
        node = self.nodes.get(address)
        if node is None or not node.up:
            return "the startd does not answer"
        return (
            "it has a claim" if node.running else "" if node.drained else "it is no longer fenced"
        )

    def perform(self, order: PowerOp, method: Method, machine: str, nic: Nic) -> PowerResult:
        node = self.nodes.get(machine) or SimNode(machine, Nic(), dead=True, bmc="unreachable")
        self.orders.append(Sent(self.clock.elapsed, machine, order, method, node.up, node.running))
        if method is Method.WOL:
            if not nic.mac:
                return PowerResult(diagnosis=Diagnosis.NO_MAC)
            if not node.deaf:
                self.power_on(node)
            return PowerResult()
        if fault := _BMC_FAULTS.get(node.bmc):
            return PowerResult(diagnosis=fault)
        if order is PowerOp.ON:
            self.power_on(node)
        elif order is PowerOp.CUT:
            self.cut(node)
        elif order is PowerOp.SHUTDOWN and not node.stubborn:
            self.shut_down(node)
        if method is Method.COMMAND and order is not PowerOp.STATUS:
            return PowerResult()
        return PowerResult(PowerState.ON if node.power else PowerState.OFF)
