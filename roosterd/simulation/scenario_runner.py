"""Builds a scenario's simulated pool, and runs it to its end."""

import gc
import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from roosterd.core.policy import MachineRules, Policy
from roosterd.settings.config import Config
from roosterd.simulation.daemon import SimulatedDaemon
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.pool.pool_model import SCHEDD
from roosterd.simulation.replay_cycles import ReplayDaemon
from roosterd.simulation.results import Results, Sample, results, sample
from roosterd.simulation.scenario import Fault, Jobs, Machines, Scenario
from roosterd.store.database import UnsavedStore

_SAMPLES = 1000
_REPEAT_IN_REPLAY = 60.0  # Few simulated packets are lost, so most repeats only cost time.
_EXACT_WORK = 1.5e6  # The work is the number of machines times the number of plans.
_STEP_PER_MACHINE, _LONGEST_STEP = 0.06, 60.0


class FinishedRun(NamedTuple):
    results: Results
    samples: list[Sample]
    pool: SimulatedPool


def build_pool(scenario: Scenario) -> SimulatedPool:
    now = int(time.time())  # Declared holds have real dates.
    pool = SimulatedPool(scenario.seed, scenario.negotiator_interval, now)
    pool.negotiator.limits = {name.lower(): n for name, n in scenario.concurrency_limits.items()}
    for machines in scenario.machines:
        _add(pool, machines)
    for fault in scenario.faults:
        _schedule_fault(pool, fault)
    rng = random.Random(f"arrivals {scenario.seed}")
    for jobs in scenario.jobs:
        _schedule(pool, jobs, scenario.duration, rng)
    return pool


def _add(pool: SimulatedPool, m: Machines) -> None:
    dead, deaf, hung = set(m.dead), set(m.deaf), set(m.hung)
    for name in m.names:
        pool.adopt(
            name,
            ads.slot_ads(name, m.cpus, m.memory, m.gpus, m.static, m.attributes),
            up=m.up,
            boot=m.boot,
            warm_up=m.warm_up or 0.0,
            hibernate_after=m.hibernate_after,
            dead=name in dead,
            deaf=name in deaf,
            hung=name in hung,
        )


def _schedule_fault(pool: SimulatedPool, fault: Fault) -> None:
    for node in map(pool.nodes.__getitem__, fault.names):
        begin, end = partial(pool.set_sick, node, True), partial(pool.set_sick, node, False)
        if fault.kind == "crash":
            begin, end = partial(pool.crash, node), partial(pool.repair, node)
        pool.clock.after(fault.at, begin)
        if fault.until:
            pool.clock.after(fault.until, end)


def _schedule(pool: SimulatedPool, jobs: Jobs, duration: float, rng: random.Random) -> None:
    ad = ads.job_ad(
        jobs.user, jobs.cpus, jobs.memory, jobs.gpus, jobs.requirements, jobs.attributes
    )
    batches, size = (jobs.count, 1) if jobs.over else (1, jobs.count)
    submit = partial(pool.enqueue, pool.autocluster(SCHEDD, ad), size, jobs.run_time)
    pool.add_to_history(pool.autocluster(SCHEDD, ad), jobs.in_history, jobs.run_time)
    for burst in range(jobs.bursts(duration)):
        for _ in range(batches):
            pool.clock.after(jobs.at + burst * jobs.every + rng.uniform(0, jobs.over), submit)


def coarse_step(machines: int, duration: float, config: Config) -> float:
    """Returns the seconds between roosterd's cycles for a long run of a large pool, or else 0."""
    interval = config.settings.policy.negotiation_interval
    step = min(_LONGEST_STEP, round(machines * _STEP_PER_MACHINE))
    return step if step > interval and machines * duration / interval > _EXACT_WORK else 0.0


class Pace(NamedTuple):
    """Says how a run saves time. With the defaults, it runs every cycle that could matter."""

    step: float = 0.0  # roosterd acts only once in so many seconds.
    replay: bool = False


def run(
    pool: SimulatedPool,
    config: Config,
    duration: float,
    pace: Pace = Pace(),  # noqa: B008 (A Pace is immutable.)
    progress: Callable[[float], None] = lambda share: None,
    idle_time: float | None = None,
) -> FinishedRun:
    """With an `idle_time`, machines sleep after just that long, whatever the settings say."""

    @cache
    def adjusted(rules: MachineRules) -> MachineRules:
        rules = rules if idle_time is None else replace(rules, sleep_after=0.0)
        return replace(rules, repeat=max(rules.repeat, _REPEAT_IN_REPLAY)) if pace.replay else rules

    def policy_for(names: Collection[str]) -> Policy:
        policy = config.policy(names)
        rules = {name: adjusted(each) for name, each in policy.rules.items()}
        policy = replace(policy, rules=rules, default_rules=adjusted(policy.default_rules))
        step = pace.step or (policy.negotiation_interval if pace.replay else 0.0)
        return replace(policy, tick=step, negotiation_interval=step) if step else policy

    if idle_time is not None:
        pool.set_idle_time(idle_time)
    if idle_time == 0:  # roosterd would have nothing to do.
        pool.clock.run_to(duration)
        return FinishedRun(results(pool, (), policy_for(pool.nodes)), [], pool)
    daemon_class = ReplayDaemon if pace.replay else SimulatedDaemon
    with (
        _seldom_collecting(),
        closing(daemon_class(pool, policy_for, UnsavedStore(None))) as simulation,
    ):
        stride = max(1, round(duration / _SAMPLES))
        pool.clock.run_to(0)
        samples = [sample(pool)]
        while (left := duration - pool.clock.elapsed) > 1e-6:
            simulation.run(min(stride, left))
            samples.append(sample(pool))
            progress(pool.clock.elapsed / duration)
        return FinishedRun(
            results(pool, simulation.events, simulation.engine.pool_state.policy), samples, pool
        )


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Each plan makes thousands of objects, and each collection would walk every job."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
