"""A simulated pool in which a test can make each part fail. It logs every power request."""

import asyncio
from dataclasses import dataclass, replace
from typing import NamedTuple

from roosterd.core.actions import PowerResult, StartdOp, StartdResult
from roosterd.core.classads.ad import Ad
from roosterd.core.enums import Diagnosis, Method, PowerOp, PowerState
from roosterd.errors import PoolError
from roosterd.simulation.collector import SimCollector
from roosterd.simulation.negotiator import SimNegotiator
from roosterd.simulation.pool_adapter import SimulatedPool
from roosterd.simulation.records import SimNode

NO_REPLY = PowerResult(diagnosis=Diagnosis.BMC_UNREACHABLE)
NOT_OBEYED = {
    "unreachable": NO_REPLY,
    "refusing": PowerResult(diagnosis=Diagnosis.CREDENTIALS_REFUSED, not_sent=True),
}
LIES = {"says_off": PowerState.OFF, "says_on": PowerState.ON}


class Sent(NamedTuple):
    """A power request reached a device at this time."""

    at: float
    machine: str
    op: PowerOp
    method: Method
    jobs_running: int


@dataclass(eq=False)
class FaultyNode(SimNode):
    stubborn: bool = False  # The node ignores requests to shut down or hibernate.
    loses_ad: bool = False  # The node withdraws its offline ad ten seconds after sending it.
    # A BMC is "ok", "loses_replies" to orders, or has a fault of NOT_OBEYED or LIES.
    bmc: str = "ok"  # The fault also hits a plug or a script.
    link: str = "ok"  # On the way to the startd, the network "loses_requests" or "loses_replies".
    stop_lag: float = 0.0  # The startd goes on for so many seconds after an order to shut down.
    device_of: str = ""  # What the settings take for this node's device is that node's.


class FaultyNegotiator(SimNegotiator):
    """This negotiator has rules of which the planner is not told."""

    def __init__(self):
        super().__init__()
        self.most_running = {}  # The key is a user.
        self.refuses = lambda job, node: False

    def allows(self, autocluster):
        user = autocluster.job_class.user
        if user in self.most_running:
            ids = autocluster.job_class.autoclusters
            matched = sum(match.autocluster in ids for match in self.offline_matches)
            if autocluster.running + matched >= self.most_running[user]:
                return False
        return super().allows(autocluster)

    def match(self, autocluster, slot):
        refused = self.refuses(autocluster.job_class, slot.node)
        return None if refused else super().match(autocluster, slot)


class FaultyCollector(SimCollector):
    down = False
    takes_marks = True

    def answer(self):
        if self.down:
            raise PoolError("the collector does not answer")

    def view(self, asked=None):
        self.answer()
        return super().view(asked)

    def mark(self, node, marking):
        if self.takes_marks and not self.down:
            super().mark(node, marking)


class FaultyPool(SimulatedPool):
    node_class, collector_class = FaultyNode, FaultyCollector
    update_interval = 300.0

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.negotiator = FaultyNegotiator()
        self.silent_schedds = set()
        self.unreadable_schedds = set()  # These answer the negotiator, and not roosterd.
        self.query_time = 0.0  # An answer is so many seconds old when it reaches roosterd.
        self.loses_requests = False  # A request then never arrives, and never returns.
        self.requests = []

    def remove_idle_jobs(self):
        self.idle = 0
        self.collector.changes += 1
        for autocluster in self.autoclusters.values():
            autocluster.idle.clear()

    def reconfigure(self, node, **attributes):
        """Changes the node's ads. The collector learns of it only once the startd runs."""
        self.collector.slots()
        changes = Ad.parse("[" + "; ".join(f"{k} = {v}" for k, v in attributes.items()) + "]")
        for slot in node.slots:
            slot.set_ad(slot.empty.ad.replace(changes.attrs))
        if node.up:
            self.collector.hear(node)

    def restart_collector(self, keeps_offline_ads=True):
        """Nodes that are up report again, each in its own time."""
        collector = self.collector
        collector.started = max(collector.started + 1, int(self.clock.now()))
        for name, seen in list(collector.statuses().items()):
            if not (seen.offline and keeps_offline_ads):
                collector.drop(self.nodes[name])
        for node in self.nodes.values():
            if node.up:
                seconds = self._random.uniform(1, self.update_interval)
                self.later(node, seconds, lambda node=node: collector.hear(node))

    def hibernate(self, node):
        was_up = node.up
        super().hibernate(node)
        if was_up and node.loses_ad:
            self.later(node, 10, lambda: self.collector.drop(node))

    def shut_down(self, node):
        if node.stop_lag:
            self.later(node, node.stop_lag, lambda: SimulatedPool.shut_down(self, node))
        else:
            super().shut_down(node)

    def advertised_autoclusters(self):
        silent, everything = self.silent_schedds, self.autoclusters.values()
        return (
            []
            if self.collector.down
            else [a for a in everything if a.job_class.schedd not in silent]
        )

    async def _late(self, answer):
        if self.query_time:
            await asyncio.sleep(self.query_time)
        return answer

    async def _unless_lost(self):
        if self.loses_requests:
            await asyncio.Event().wait()

    async def query_pool(self, keep):
        found = await super().query_pool(keep)
        silent = frozenset(self.silent_schedds | self.unreadable_schedds)
        classes = [job for job in self._snapshot.classes if job.schedd not in silent]
        self._snapshot = replace(self._snapshot, classes=classes)
        self._snapshot = replace(
            self._snapshot, silent_schedds=silent, read_in_full=self._snapshot.read_in_full - silent
        )
        self.collector.changes += bool(silent)  # The simulator must not skip the next plan.
        return await self._late(replace(found, silent=dict.fromkeys(silent, "it does not answer")))

    async def poll_machines(self, machines):
        self.collector.answer()
        return await self._late(await super().poll_machines(machines))

    async def set_marks(self, wanted):
        await self._unless_lost()
        view, _ = await super().set_marks(wanted)
        return view, self.collector.takes_marks

    async def inspect(self, machine, known):
        silent = sorted(self.silent_schedds | self.unreadable_schedds)
        return replace(await super().inspect(machine, known), silent_schedds=silent)

    async def ask_startd(self, request, packed_ads):
        await self._unless_lost()
        if request.op is StartdOp.RESTORE_AD:
            self.collector.answer()
        return await super().ask_startd(request, packed_ads)

    def obey_startd(self, node, request):
        if node.stubborn and node.gate and request.op is StartdOp.HIBERNATE:
            request = replace(request, op=StartdOp.IDLE_DRAIN)
        result = node.link != "loses_requests" and super().obey_startd(node, request)
        return result if node.link == "ok" else StartdResult("the connection was lost")

    async def cached_ads(self, versions):
        self.collector.answer()
        return await super().cached_ads(versions)

    async def request(self, names, request, ad, last_check):
        await self._unless_lost()
        return await super().request(names, request, ad, last_check)

    def obey_device(self, node, request):
        is_packet = request.method is Method.WOL
        if node.device_of and not is_packet:
            node = self[node.device_of]
        sent = Sent(self.clock.elapsed, node.name, request.op, request.method, node.running)
        self.requests.append(sent)
        fault = "ok" if is_packet else node.bmc
        if fault in NOT_OBEYED:
            return NOT_OBEYED[fault]
        ignored = node.stubborn and request.op is PowerOp.SHUTDOWN
        result = super().obey_device(
            node, replace(request, op=PowerOp.STATUS) if ignored else request
        )
        if fault == "loses_replies" and request.op is not PowerOp.STATUS:
            return NO_REPLY
        return replace(result, power=LIES.get(fault, result.power))
