"""Small, frequent questions about a few machines, for the rooster cycle."""

import time
from collections.abc import Collection
from functools import partial

from roosterd.condor.worker import collector, gate, idle_drain, schedd
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.forks import Forks
from roosterd.condor.worker.slot_ads import STATUS_ATTRIBUTES, SlotAdReader
from roosterd.core.actions import StartdOp, StartdRequest, StartdResult
from roosterd.core.addresses import host_name, short_name
from roosterd.core.collector_view import CollectorView
from roosterd.errors import PoolError

_NEWS = 20  # seconds for which an offline ad is news
_MOST_NEWS = 200

_reader = SlotAdReader()


def poll_machines(machines: Collection[str], stale_after: float) -> CollectorView | None:
    """These machines, and any that has just gone to sleep or booted. None if there are none.

    After a clean shutdown the offline ad stands for only ten seconds, less than a whole cycle.
    """
    at = time.time()
    news = f"(Offline =?= true && LastHeardFrom > time() - {_NEWS}) || RoosterdBootDelayed =?= true"
    if unqualified := [name for name in machines if name == short_name(name)]:
        news += f' || stringListIMember(split(Machine, ".")[0], "{",".join(unqualified)}")'
    found = (
        ad.string("machine") for ad in readable(collector.slots(news, ["Machine"])[:_MOST_NEWS])
    )
    asked = frozenset({*machines, *filter(None, map(host_name, found))})
    if not asked:
        return None
    classads = collector.slots(collector.named(asked), STATUS_ATTRIBUTES)
    started = collector.started_at()
    seen = _reader.read(classads, at - stale_after)
    return CollectorView(
        at, {name: each.status for name, each in seen.items()}, started, False, asked
    )


def collector_view(stale_after: float) -> CollectorView:
    """Every machine, with no question to any schedd."""
    at, classads = time.time(), collector.slots(projection=STATUS_ATTRIBUTES)
    started = collector.started_at()
    seen = SlotAdReader().read(classads, at - stale_after)
    return CollectorView(at, {name: each.status for name, each in seen.items()}, started)


def why_not_cut(machine: str, timeout: float) -> str:
    """Empty only if it has no live ad, and every schedd says that no job runs on it."""
    if collector.slots(f"{collector.named([machine])} && Offline =!= true", ["Name"]):
        return "it has a live ad"
    tasks = {
        name: partial(schedd.runs_jobs_on, at, machine) for name, at in schedd.locate_all().items()
    }
    if not tasks:
        return "the collector knows no schedd"
    for name, answer in Forks[bool]().gather(tasks, timeout).items():
        if answer:
            silent = isinstance(answer, PoolError)
            return f"schedd {name} " + ("does not answer" if silent else "has a job running on it")
    return ""


def why_not_shut_down(address: str) -> str:
    """Empty only if the startd itself says that it is fenced and runs nothing."""
    try:
        slots = gate.read_slots(address, {*idle_drain.DRAIN_ATTRIBUTES, "state"})
    except gate.NodeError as error:
        return str(error)
    if any(slot.string("state") in ("Claimed", "Preempting", "Matched") for slot in slots):
        return "it has a claim"
    return "" if idle_drain.is_drained(slots) else "it is no longer fenced"


def ask_startd(request: StartdRequest) -> StartdResult:
    try:
        match request.op:
            case StartdOp.CLOSE_GATE:
                gate.close_gate(request.address, request.note)
            case StartdOp.OPEN_GATE:
                gate.open_gate(request.address)
            case StartdOp.EVICT:
                gate.evict(request.address)
            case StartdOp.CANCEL_DRAIN:
                idle_drain.cancel_drain(request.address)
            case StartdOp.IDLE_DRAIN | StartdOp.DRAIN_AND_HIBERNATE:
                if not idle_drain.drain_if_idle(
                    request.address, request.op is StartdOp.DRAIN_AND_HIBERNATE
                ):
                    return StartdResult(not_idle=True)
    except gate.NodeError as error:
        return StartdResult(str(error))
    return StartdResult()
