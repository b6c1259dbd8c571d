"""The results of a simulation, counted from what the pool really did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from roosterd.core.enums.events import EventKind
from roosterd.core.model.event import Event
from roosterd.core.policy import Policy
from roosterd.simulation.pool.pool_model import PoolModel


class Sample(NamedTuple):
    at: float
    busy: int
    idle: int
    booting: int  # These have power and no startd, so they may also be shutting down or hung.
    jobs_running: int
    jobs_waiting: int


def sample(world: PoolModel) -> Sample:
    counts = Counter((n.up, bool(n.running)) for n in world.nodes.values() if n.power)
    machines = counts[True, True], counts[True, False], counts[False, False]
    return Sample(world.clock.elapsed, *machines, world.running, world.idle)


class Waits(NamedTuple):
    mean: float
    median: float
    p95: float
    longest: float


@dataclass(frozen=True)
class Results:
    """All times in the results are seconds."""

    duration: float
    machines: int
    jobs: int
    jobs_finished: int
    jobs_waiting: int
    last_job_finished: float | None  # The time is None while any job is left.
    wait: Waits | None  # A job that still waits counts with its wait so far.
    boots: int
    wasted_boots: int  # No job ran on the machine after these boots.
    failed_wakes: int
    quarantined: list[str]
    evictions: int
    machine_hours: float
    machine_hours_always_on: float
    kwh: float


def results(world: PoolModel, events: Sequence[Event], policy: Policy) -> Results:
    now, nodes = world.clock.elapsed, world.nodes.values()
    waits = sorted((now if j.started is None else j.started) - j.submitted for j in world.jobs)
    ends = [job.finished for job in world.jobs if job.finished is not None]
    boots = [(node, boot) for node in nodes for boot in node.boots if not boot.at_start]
    hours = {
        node.name: sum((now if b.off is None else b.off) - b.on for b in node.boots) / 3600
        for node in nodes
    }
    return Results(
        duration=now,
        machines=len(nodes),
        jobs=len(world.jobs),
        jobs_finished=len(ends),
        jobs_waiting=world.idle,
        last_job_finished=round(max(ends), 1) if ends and len(ends) == len(waits) else None,
        wait=_waits(waits) if waits else None,
        boots=len(boots),
        # A boot that the end of the run cuts short may yet be used.
        wasted_boots=sum(not b.jobs and bool(b.up or b.off or node.hung) for node, b in boots),
        failed_wakes=sum(event.kind is EventKind.FAILED for event in events),
        quarantined=sorted({e.machine for e in events if e.kind is EventKind.QUARANTINED}),
        evictions=len(world.evictions),
        machine_hours=round(sum(hours.values()), 3),
        machine_hours_always_on=round(len(nodes) * now / 3600, 3),
        kwh=round(sum(h * policy.rules_for(name).watts for name, h in hours.items()) / 1000, 3),
    )


def _waits(ordered: Sequence[float]) -> Waits:
    ranks = (ordered[min(len(ordered) - 1, int(share * len(ordered)))] for share in (0.5, 0.95, 1))
    return Waits(*(round(seconds, 1) for seconds in (fmean(ordered), *ranks)))
