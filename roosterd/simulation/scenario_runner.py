"""Builds a scenario's simulated pool, and runs it to its end."""

import gc
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from roosterd.core.policy import MachineRules, Policy, Roster
from roosterd.engine.engine import PolicyFor
from roosterd.settings.config import Config
from roosterd.simulation.daemon import SimulatedDaemon
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.collector import group_of
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.pool.pool_model import SCHEDD
from roosterd.simulation.replay_cycles import ReplayDaemon
from roosterd.simulation.results import Results, Sample, results, sample
from roosterd.simulation.scenario import Fault, Jobs, Machines, Scenario
from roosterd.store.database import UnsavedStore

_SAMPLES = 1000
_REPEAT_IN_REPLAY = 60.0  # Few simulated packets are lost, so most repeats only cost time.
# Past so many machines times plans, a run takes a step of so many seconds for each machine.
_EXACT_WORK = 1.5e6
_STEP_PER_MACHINE = 0.06
_LONGEST_STEP = 60.0


class FinishedRun(NamedTuple):
    results: Results
    samples: list[Sample]
    pool: SimulatedPool


def build_pool(scenario: Scenario) -> SimulatedPool:
    """Returns the scenario's pool, with its faults and its jobs set to come at their times."""
    now = int(time.time())  # Declared holds have real dates.
    pool = SimulatedPool(scenario.seed, scenario.negotiator_interval, now)
    pool.negotiator.limits = {name.lower(): n for name, n in scenario.concurrency_limits.items()}
    pool.negotiator.breadth_first = scenario.breadth_first
    for machines in scenario.machines:
        _add_machines(pool, machines)
    for fault in scenario.faults:
        _schedule_fault(pool, fault)
    rng = random.Random(f"arrivals {scenario.seed}")
    for jobs in scenario.jobs:
        _schedule_jobs(pool, jobs, scenario.duration, rng)
    return pool


def _add_machines(pool: SimulatedPool, table: Machines) -> None:
    dead = set(table.dead)
    deaf = set(table.deaf)
    hung = set(table.hung)
    for name in table.names:
        pool.adopt(
            name,
            ads.slot_ads(
                name,
                table.cpus,
                table.memory,
                table.gpus,
                table.static,
                table.attributes,
                table.disk,
            ),
            up=table.up,
            boot=table.boot,
            warm_up=table.warm_up or 0.0,
            hibernate_after=table.hibernate_after,
            dead=name in dead,
            deaf=name in deaf,
            hung=name in hung,
        )


def _schedule_fault(pool: SimulatedPool, fault: Fault) -> None:
    for name in fault.names:
        node = pool.nodes[name]
        if fault.kind == "crash":
            begin = partial(pool.crash, node)
            end = partial(pool.repair, node)
        else:
            begin = partial(pool.set_sick, node, True)
            end = partial(pool.set_sick, node, False)
        pool.clock.after(fault.at, begin)
        if fault.until:
            pool.clock.after(fault.until, end)


def _schedule_jobs(pool: SimulatedPool, jobs: Jobs, duration: float, rng: random.Random) -> None:
    """Has each burst come at once, or job by job at random times within `over`."""
    ad = ads.job_ad(
        jobs.user, jobs.cpus, jobs.memory, jobs.gpus, jobs.requirements, jobs.attributes
    )
    autocluster = pool.autocluster(SCHEDD, ad)
    pool.add_to_history(autocluster, jobs.in_history, jobs.run_time)
    batch_size = 1 if jobs.over else jobs.count
    submit = partial(pool.enqueue, autocluster, batch_size, jobs.run_time)
    for burst in range(jobs.bursts(duration)):
        for _ in range(jobs.count // batch_size):
            pool.clock.after(jobs.at + burst * jobs.every + rng.uniform(0, jobs.over), submit)


def coarse_step(machines: int, duration: float, config: Config) -> float:
    """Returns the seconds between roosterd's cycles for a long run of a large pool, or else 0."""
    interval = config.settings.policy.negotiation_interval
    step = min(_LONGEST_STEP, round(machines * _STEP_PER_MACHINE))
    if step > interval and machines * duration / interval > _EXACT_WORK:
        return step
    return 0.0


class Pace(NamedTuple):
    """Says how a run saves time. With the defaults, it runs every cycle that could matter."""

    step: float = 0.0  # roosterd acts only once in so many seconds.
    replay: bool = False  # `ReplayCycles` skip further passes, and wakes are repeated less often.


def run(
    pool: SimulatedPool,
    config: Config,
    duration: float,
    pace: Pace = Pace(),  # noqa: B008 (A Pace is immutable.)
    progress: Callable[[float], None] = lambda share: None,
    idle_time: float | None = None,
) -> FinishedRun:
    """Runs roosterd on the pool for so many simulated seconds.

    With an `idle_time`, machines sleep after just that long, whatever the settings say.
    """
    policy_for = _adjusted_policy(config, pace, idle_time)
    if idle_time is not None:
        pool.set_idle_time(idle_time)
    if idle_time == 0:  # roosterd would have nothing to do.
        pool.clock.run_to(duration)
        constraints = config.settings.policy.planning.group_constraints
        roster = {name: group_of(constraints, node) for name, node in pool.nodes.items()}
        return FinishedRun(results(pool, (), policy_for(roster)), [], pool)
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


def _adjusted_policy(config: Config, pace: Pace, idle_time: float | None) -> PolicyFor:
    """Returns the source of the site's policy, with the changes that this run needs."""

    @cache
    def adjusted(rules: MachineRules) -> MachineRules:
        if idle_time is not None:  # The nodes' own HIBERNATE puts them to sleep.
            rules = replace(rules, sleep_after=0.0)
        if pace.replay:
            rules = replace(rules, repeat=max(rules.repeat, _REPEAT_IN_REPLAY))
        return rules

    def policy_for(names: Roster) -> Policy:
        policy = config.policy(names)
        rules = {name: adjusted(own) for name, own in policy.rules.items()}
        policy = replace(policy, rules=rules, default_rules=adjusted(policy.default_rules))
        if pace.step:
            return replace(policy, tick=pace.step, negotiation_interval=pace.step)
        if pace.replay:
            return replace(policy, tick=policy.negotiation_interval)
        return policy

    return policy_for


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Makes garbage collection rare, since each one would walk every job of the run."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
