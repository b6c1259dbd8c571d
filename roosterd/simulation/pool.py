"""What roosterd can ask of a simulated pool and do to it. It answers at once."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from roosterd.core.acts import Chore, Errand
from roosterd.core.census import Census, Portrait
from roosterd.core.model import Marking, Nic, Outcome
from roosterd.core.plan import Plan, Situation
from roosterd.core.planner import Planner
from roosterd.core.snapshot import Family, Negotiator, Snapshot
from roosterd.core.terms import Diagnosis, Method, Order, Power
from roosterd.pool.protocol import Survey
from roosterd.simulation.negotiator import DEFAULT_PRE_JOB_RANK
from roosterd.simulation.parts import EPOCH, Node
from roosterd.simulation.world import World

_BMC_FAULTS = {"unreachable": Diagnosis.BMC_UNREACHABLE, "refusing": Diagnosis.CREDENTIALS_REFUSED}


class Sent(NamedTuple):
    """An order that left roosterd, and how the machine really stood."""

    at: float
    machine: str
    order: Order
    method: Method
    was_up: bool
    jobs_running: int


class SimulatedPool(World):
    def __init__(
        self, seed: int = 0, negotiator_interval: float = 60, start: float = EPOCH
    ) -> None:
        super().__init__(seed, negotiator_interval, start)
        self.orders: list[Sent] = []
        self.errands: list[tuple[float, Errand]] = []
        self.planner = Planner()
        self._snapshot = Snapshot({}, ())

    def survey(self) -> Survey:
        census, silent = self.collector.census(), frozenset(self.silent_schedds)
        lines = [line for line in self.lines.values() if line.job_class.schedd not in silent]
        running: Counter[Family] = Counter()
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
            Negotiator(limits, pre_job_rank=rank),
            silent,
        )
        return Survey(census, dict.fromkeys(silent, "it does not answer"))

    def plan(self, situation: Situation, remembered: Mapping[str, bytes]) -> Plan:
        known = {name: [bay.asleep for bay in self.nodes[name].bays] for name in remembered}
        snapshot = replace(self._snapshot, machines={**known, **self._snapshot.machines})
        return self.planner.plan(snapshot, situation)

    def portraits(self, versions: Mapping[str, str]) -> dict[str, Portrait]:
        return {name: Portrait(version, name.encode()) for name, version in versions.items()}

    def glance(self, machines: Collection[str]) -> Census | None:
        self.collector.answer()
        asked = {*machines, *self.collector.news()}
        return self.collector.census(asked) if asked else None

    def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[Census, bool]:
        self.collector.answer()
        if self.collector.takes_marks:
            for name, marking in wanted.items():
                self.collector.mark(self.nodes[name], marking)
        return self.collector.census(wanted), self.collector.takes_marks

    def run_errand(self, errand: Errand, portrait: bytes | None) -> str:
        self.errands.append((self.clock.elapsed, errand))
        node = self.nodes[errand.machine]
        if errand.chore is Chore.RESTORE_AD:
            self.collector.answer()
            if portrait and not node.up:
                self.collector.hear(node, offline=True)
            return ""
        if not node.up:
            return "the startd does not answer"
        if not (error := self._ask_startd(node, errand)):
            self.collector.hear(node)
        return error

    def _ask_startd(self, node: Node, errand: Errand) -> str:
        match errand.chore:
            case Chore.CLOSE_GATE | Chore.OPEN_GATE | Chore.FENCE_AND_HIBERNATE if not node.gate:
                return "the drop-in is not installed"
            case Chore.CLOSE_GATE:
                node.hold_note = errand.note
            case Chore.OPEN_GATE:
                node.hold_note, node.delayed = None, False
            case Chore.EVICT:
                self.evict(node, "evicted")
            case Chore.UNFENCE:
                node.fenced = False
            case _ if node.running:
                return "not_idle"
            case chore:
                node.fenced = True
                if chore is Chore.FENCE_AND_HIBERNATE and not node.stubborn:
                    self.clock.after(0, lambda: self.hibernate(node) if node.fenced else None)
        return ""

    def why_not_cut(self, machine: str) -> str:
        if (seen := self.collector.census([machine]).machines.get(machine)) and seen.live:
            return "it has a live ad"
        if self.silent_schedds:
            return "a schedd does not answer"
        node = self.nodes.get(machine)
        return "a schedd has a job running on it" if node and node.running else ""

    def why_not_shut_down(self, address: str) -> str:
        node = self.nodes.get(address)
        if node is None or not node.up:
            return "the startd does not answer"
        return "it has a claim" if node.running else "" if node.fenced else "it is no longer fenced"

    def perform(self, order: Order, method: Method, machine: str, nic: Nic) -> Outcome:
        node = self.nodes.get(machine) or Node(machine, Nic(), dead=True, bmc="unreachable")
        self.orders.append(Sent(self.clock.elapsed, machine, order, method, node.up, node.running))
        if method is Method.WOL:
            if not nic.mac:
                return Outcome(diagnosis=Diagnosis.NO_MAC)
            if not node.deaf:
                self.power_on(node)
            return Outcome()
        if fault := _BMC_FAULTS.get(node.bmc):
            return Outcome(diagnosis=fault)
        if order is Order.ON:
            self.power_on(node)
        elif order is Order.CUT:
            self.cut(node)
        elif order is Order.SHUTDOWN and not node.stubborn:
            self.shut_down(node)
        if method is Method.COMMAND and order is not Order.STATUS:
            return Outcome()
        return Outcome(Power.ON if node.power else Power.OFF)
