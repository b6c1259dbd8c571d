"""Small, frequent questions about a few machines, for the rooster cycle."""

import time
from collections.abc import Collection
from functools import partial

from roosterd.core.acts import Chore, Errand
from roosterd.core.census import Census
from roosterd.core.names import host_name, short_name
from roosterd.pool import collectors, fence, gate, jobs
from roosterd.pool.errors import PoolError
from roosterd.pool.forks import Forks
from roosterd.pool.machines import SIGHTING_ATTRIBUTES, Reader
from roosterd.pool.reading import readable

_NEWS = 20  # seconds for which an offline ad is news
_MOST_NEWS = 200

_reader = Reader()


def glance(machines: Collection[str], stale_after: float) -> Census | None:
    """These machines, and any that has just gone to sleep or booted. None if there are none.

    After a clean shutdown the offline ad stands for only ten seconds, less than a whole cycle.
    """
    at = time.time()
    news = f"(Offline =?= true && LastHeardFrom > time() - {_NEWS}) || RoosterdBootDelayed =?= true"
    if unqualified := [name for name in machines if name == short_name(name)]:
        news += f' || stringListIMember(split(Machine, ".")[0], "{",".join(unqualified)}")'
    found = (
        ad.string("machine") for ad in readable(collectors.slots(news, ["Machine"])[:_MOST_NEWS])
    )
    asked = frozenset({*machines, *filter(None, map(host_name, found))})
    if not asked:
        return None
    classads = collectors.slots(collectors.named(asked), SIGHTING_ATTRIBUTES)
    started = collectors.started_at()
    seen = _reader.read(classads, at - stale_after)
    return Census(at, {name: each.sighting for name, each in seen.items()}, started, False, asked)


def census(stale_after: float) -> Census:
    """Every machine, with no question to any schedd."""
    at, classads = time.time(), collectors.slots(projection=SIGHTING_ATTRIBUTES)
    started = collectors.started_at()
    seen = Reader().read(classads, at - stale_after)
    return Census(at, {name: each.sighting for name, each in seen.items()}, started)


def why_not_cut(machine: str, timeout: float) -> str:
    """Empty only if it has no live ad, and every schedd says that no job runs on it."""
    if collectors.slots(f"{collectors.named([machine])} && Offline =!= true", ["Name"]):
        return "it has a live ad"
    tasks = {
        name: partial(jobs.runs_jobs_on, at, machine) for name, at in jobs.locate_all().items()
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
        slots = gate.read_slots(address, {*fence.FENCE_ATTRIBUTES, "state"})
    except gate.NodeError as error:
        return str(error)
    if any(slot.string("state") in ("Claimed", "Preempting", "Matched") for slot in slots):
        return "it has a claim"
    return "" if fence.is_fenced(slots) else "it is no longer fenced"


def run_errand(errand: Errand) -> str:
    """What went wrong, or the empty string."""
    try:
        match errand.chore:
            case Chore.CLOSE_GATE:
                gate.close_gate(errand.address, errand.note)
            case Chore.OPEN_GATE:
                gate.open_gate(errand.address)
            case Chore.EVICT:
                gate.evict(errand.address)
            case Chore.UNFENCE:
                fence.unfence(errand.address)
            case Chore.FENCE | Chore.FENCE_AND_HIBERNATE:
                if not fence.fence(errand.address, errand.chore is Chore.FENCE_AND_HIBERNATE):
                    return "not_idle"
    except gate.NodeError as error:
        return str(error)
    return ""
