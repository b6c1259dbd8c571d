"""A simulated pool in which a test can make each part fail. It logs every power request."""

import asyncio
from collections import deque
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from roosterd.core.actions import PowerResult, StartdOp, StartdResult
from roosterd.core.classads.ad import Ad
from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.errors import PoolError
from roosterd.simulation.pool.collector import SimCollector
from roosterd.simulation.pool.negotiator import SimNegotiator
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.pool.records import SimNode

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
    # The network "loses_requests" or "loses_replies" of orders to the startd, or it
    # "loses_everything", and so inspections too.
    link: str = "ok"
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


class SentSlot:
    """This is a slot as its last update showed it."""

    def __init__(self, slot):
        self.asleep, self.claims, self._ads = slot.asleep, len(slot.claims), slot.advertised()
        self.empty, self._users = slot.empty, slot.users()

    def advertised(self):
        return self._ads

    def users(self):
        return self._users


class FaultyCollector(SimCollector):
    """This collector knows only the updates that have reached it, slot by slot."""

    down = False
    takes_marks = True
    lag = 0.0  # A live update takes so many seconds to arrive.

    def __init__(self, clock):
        super().__init__(clock)
        self.namesakes = {}  # Each of these nodes reports under another node's name.
        self._known_slots = {}
        self._on_their_way = deque()

    def answer(self):
        if self.down:
            raise PoolError("the collector does not answer")

    def hear(self, node, offline=False, ads=None, slot=None):
        """With `slot`, the update is of that slot alone."""
        if offline or ads:
            self.catch_up()
            self._known_slots.pop(node.name, None)
            super().hear(node, offline, ads)
            return
        slots = {each: SentSlot(each) for each in ([slot] if slot else node.slots)}
        self._on_their_way.append(update := (node, copy(node), slots))
        if self.lag:
            self._clock.after(self.lag, lambda: self._take_up_to(update))
        else:
            self.catch_up()

    def catch_up(self):
        if self._on_their_way:
            self._take_up_to(self._on_their_way[-1])

    def _take_up_to(self, last):
        while any(update is last for update in self._on_their_way):
            node, sent, slots = self._on_their_way.popleft()
            known = self._known_slots[node.name] = self._known_slots.get(node.name, {}) | slots
            sent.slots = list(known.values())
            sent.running = sum(slot.claims for slot in sent.slots)
            node.marking = None
            self.store(sent, None)

    def drop(self, node, stale=False):
        self.catch_up()
        self._known_slots.pop(node.name, None)
        super().drop(node, stale)

    def view(self, asked=None):
        """Of two hosts with one name, the one that reported last stands for the machine."""
        self.answer()
        view, seen = super().view(asked), self.statuses()
        machines = {
            name: each for name, each in view.machines.items() if name not in self.namesakes
        }
        for clone, name in self.namesakes.items():
            live = [seen[n] for n in (name, clone) if n in seen and seen[n].live]
            if live and (asked is None or name in asked):
                startds = tuple(startd for each in live for startd in each.startds)
                machines[name] = max(live, key=lambda each: each.heard)._replace(startds=startds)
        return replace(view, machines=machines)

    def slots(self):
        return {name: own for name, own in super().slots().items() if name not in self.namesakes}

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

    def _join(self, node):
        super()._join(node)
        self._keep_updating(node)

    def _keep_updating(self, node):
        def update():
            self.collector.hear(node)
            self._keep_updating(node)

        self.later(node, self.update_interval, update)

    def report_slot(self, slot):
        self.collector.hear(slot.node, slot=slot)

    def add_namesake(self, node):
        """Starts an idle clone, which reports the node's name and takes no job."""
        self.collector.namesakes[f"{node.name}-clone"] = node.name
        [clone] = self.add(f"{node.name}-clone", attrs={"Start": "false"}, up=True)
        return clone

    def remove_namesake(self, clone):
        self.cut(clone)
        self.collector.drop(clone)
        clone.generation += 1  # The timers of its ad must not drop that of a later clone.

    def cut(self, node):
        self.collector.catch_up()
        node.has_owner = False
        super().cut(node)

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
        """Until its next regular update, a node reports only the slots that change."""
        collector = self.collector
        collector.catch_up()
        collector.started = max(collector.started + 1, int(self.clock.now()))
        for name, seen in list(collector.statuses().items()):
            if not (seen.offline and keeps_offline_ads):
                collector.drop(self.nodes[name])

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

    async def queue_counts(self):
        self.collector.answer()
        return await super().queue_counts()

    async def set_marks(self, wanted):
        await self._unless_lost()
        view, _ = await super().set_marks(wanted)
        return view, self.collector.takes_marks

    async def inspect(self, machine, known, ask_all=False):
        found = await super().inspect(machine, known, ask_all)
        lost = [a for a in found.answers if self[a.startd.address].link == "loses_everything"]
        return replace(
            found,
            answers=[answer for answer in found.answers if answer not in lost],
            silent_startds={**found.silent_startds, **{a.startd.name: "no answer" for a in lost}},
            silent_schedds=sorted(self.silent_schedds | self.unreadable_schedds),
        )

    async def restore_ads(self, packed_ads):
        await self._unless_lost()
        self.collector.answer()
        return await super().restore_ads(packed_ads)

    async def ask_startd(self, request):
        await self._unless_lost()
        return await super().ask_startd(request)

    def obey_startd(self, node, request):
        if node.stubborn and node.gate and request.op is StartdOp.HIBERNATE:
            request = replace(request, op=StartdOp.IDLE_DRAIN)
        if node.link in ("ok", "loses_replies"):
            result = super().obey_startd(node, request)
        return result if node.link == "ok" else StartdResult("the connection was lost")

    async def cached_ads(self, earlier):
        self.collector.answer()
        return await super().cached_ads(earlier)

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
