"""The results of a simulation, counted from what the pool really did."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from roosterd.core.enums.events import EventKind
from roosterd.core.model.event import Event
from roosterd.core.policy import MachineRules, Policy
from roosterd.core.setting_declaration import HOUR
from roosterd.simulation.pool.pool_model import PoolModel
from roosterd.simulation.pool.records import Boot, SimJob, SimNode


class Sample(NamedTuple):
    """The machines with power, and the jobs, at one moment."""

    at: float
    busy: int
    idle: int
    booting: int  # These have power and no startd, so they may also be shutting down or hung.
    jobs_running: int
    jobs_waiting: int


def sample(world: PoolModel) -> Sample:
    busy = idle = booting = 0
    for node in world.nodes.values():
        if not node.power:
            continue
        if not node.up:
            booting += 1
        elif node.running:
            busy += 1
        else:
            idle += 1
    return Sample(world.clock.elapsed, busy, idle, booting, world.running, world.idle)


class Waits(NamedTuple):
    """How long jobs waited, in seconds."""

    mean: float
    """The mean."""
    median: float
    """The median."""
    p95: float
    """The wait that 95% of them did not exceed."""
    longest: float
    """The longest."""


@dataclass(frozen=True)
class WaitsOfSize:
    """How long the jobs of about one size waited, in seconds."""

    least_cpus: int
    """The fewest cores that one of them asked for."""
    most_cpus: int
    """The most cores that one of them asked for."""
    gpus: bool
    """Whether they asked for GPUs."""
    jobs: int
    """How many they are."""
    mean: float
    """Their mean wait."""
    longest: float
    """Their longest wait."""


@dataclass(frozen=True)
class Results:
    """What the simulated pool did. Times are seconds from its start."""

    duration: float
    """How long it ran."""
    machines: int
    """How many machines it has."""
    jobs: int
    """How many jobs were submitted."""
    jobs_finished: int
    """How many of them finished."""
    jobs_waiting: int
    """How many still wait."""
    last_job_finished: float | None
    """When the last one finished; null while any is left."""
    wait: Waits | None
    """How long jobs waited. One that still waits counts with its wait so far."""
    wait_by_size: list[WaitsOfSize]
    """The waits of jobs with up to 1, 2, 4, 8 and so on cores, and then of those with GPUs."""
    boots: int
    """How often a machine booted."""
    wasted_boots: int
    """How many of those boots ran no job."""
    failed_wakes: int
    """How many wakes failed."""
    quarantined: list[str]
    """The machines that were quarantined."""
    evictions: int
    """How often a job was evicted."""
    machine_hours: float
    """How long machines had power."""
    machine_hours_always_on: float
    """The same, had they all been on throughout."""
    kwh: float
    """The energy that they used: `busy_watts` while they had a job, and else `watts`."""


def results(world: PoolModel, events: Sequence[Event], policy: Policy) -> Results:
    """Sums up the run so far."""
    now = world.clock.elapsed
    nodes = world.nodes.values()
    waits = sorted(_wait(job, now) for job in world.jobs)
    ends = [job.finished for job in world.jobs if job.finished is not None]
    boots = [(node, boot) for node in nodes for boot in node.boots if not boot.at_start]
    hours = {node.name: _hours_powered(node, now) for node in nodes}
    watt_hours = sum(
        _watt_hours(policy.rules_for(node.name), hours[node.name], _hours_busy(node, now))
        for node in nodes
    )
    return Results(
        duration=now,
        machines=len(nodes),
        jobs=len(world.jobs),
        jobs_finished=len(ends),
        jobs_waiting=world.idle,
        last_job_finished=round(max(ends), 1) if ends and len(ends) == len(waits) else None,
        wait=_waits(waits) if waits else None,
        wait_by_size=_waits_by_size(world.jobs, now),
        boots=len(boots),
        wasted_boots=sum(_is_wasted(boot, node) for node, boot in boots),
        failed_wakes=sum(event.kind is EventKind.FAILED for event in events),
        quarantined=sorted({e.machine for e in events if e.kind is EventKind.QUARANTINED}),
        evictions=len(world.evictions),
        machine_hours=round(sum(hours.values()), 3),
        machine_hours_always_on=round(len(nodes) * now / HOUR, 3),
        kwh=round(watt_hours / 1000, 3),
    )


def _wait(job: SimJob, now: float) -> float:
    started = now if job.started is None else job.started
    return started - job.submitted


def _waits_by_size(jobs: Sequence[SimJob], now: float) -> list[WaitsOfSize]:
    waits = defaultdict(list)
    cores = defaultdict(set)
    for job in jobs:
        job_class = job.autocluster.job_class
        cpus = int(job_class.usage.weight)
        size = job_class.ad.number("requestgpus") > 0, (cpus - 1).bit_length()
        waits[size].append(_wait(job, now))
        cores[size].add(cpus)
    return [
        WaitsOfSize(
            least_cpus=min(cores[size]),
            most_cpus=max(cores[size]),
            gpus=size[0],
            jobs=len(waits[size]),
            mean=round(fmean(waits[size]), 1),
            longest=round(max(waits[size]), 1),
        )
        for size in sorted(waits)
    ]


def _hours_powered(node: SimNode, now: float) -> float:
    return sum((now if boot.off is None else boot.off) - boot.on for boot in node.boots) / HOUR


def _hours_busy(node: SimNode, now: float) -> float:
    return (node.seconds_busy + (now - node.busy_since if node.running else 0.0)) / HOUR


def _watt_hours(rules: MachineRules, hours_powered: float, hours_busy: float) -> float:
    """Returns a machine's energy as the report counts it, which leaves out one with no `watts`."""
    if not rules.watts:
        return 0.0
    hours_idle = hours_powered - hours_busy
    return hours_idle * rules.watts + hours_busy * max(rules.busy_watts, rules.watts)


def _is_wasted(boot: Boot, node: SimNode) -> bool:
    """Says whether a boot ran no job. One that the end of the run cuts short may yet be used."""
    is_decided = bool(boot.up or boot.off or node.hung)
    return is_decided and not boot.jobs


def _waits(ordered: Sequence[float]) -> Waits:
    def quantile(share: float) -> float:
        return round(ordered[int(share * len(ordered))], 1)

    return Waits(
        mean=round(fmean(ordered), 1),
        median=quantile(0.5),
        p95=quantile(0.95),
        longest=round(ordered[-1], 1),
    )
