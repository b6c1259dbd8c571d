"""Scarce machines, in the simulator: python -m tests.benchmarks.scarce [SEEDS] [WORKLOAD ...]

Two weeks of made-up jobs run on a farm of two kinds of machine, which sleep after 10 idle minutes.
A machine draws 100 W, 10 W more for each core, and 100 W more for each GPU.
"""

import math
import random
import sys
from statistics import fmean
from typing import NamedTuple
from unittest import mock

from roosterd.core.planner import scarce
from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.simulation import scenario_runner, settings, trace
from roosterd.simulation.replay import replay
from roosterd.simulation.scenario import Scenario
from roosterd.telemetry import logs

DAYS = 14


class Stream(NamedTuple):
    """Batches of like jobs come at random, most of them by day. Their run times are log-normal."""

    batches_a_day: float
    mean_batch: float
    cpus: tuple[int, ...]
    median_hours: float
    gpus: int = 0


class Workload(NamedTuple):
    scarce: dict
    common: dict
    streams: tuple[Stream, ...]


LARGE = {"names": "scarce[01-20]", "cpus": 80}
SMALL = {"names": "common[01-48]", "cpus": 12}
WORKLOADS = {
    "wide jobs": Workload(
        LARGE, SMALL, (Stream(60, 4, (1, 1, 2, 4, 8), 2), Stream(14, 3, (16, 32, 64, 80), 3))
    ),
    "campaigns": Workload(
        LARGE, SMALL, (Stream(12, 25, (1, 1, 2, 4, 8), 2), Stream(5, 9, (24, 40, 80), 2.5))
    ),
    "long small jobs": Workload(
        LARGE, SMALL, (Stream(30, 2, (1, 2, 4), 10), Stream(5, 6, (64, 80), 1))
    ),
    "small farm": Workload(
        {"names": "scarce[1-3]", "cpus": 64},
        {"names": "common[01-10]", "cpus": 16},
        (Stream(15, 3, (1, 2, 4), 2), Stream(2, 2, (32, 64), 2)),
    ),
    "gpus": Workload(
        {"names": "scarce[01-06]", "cpus": 32, "gpus": 4},
        {"names": "common[01-40]", "cpus": 16},
        (Stream(25, 3, (1, 2, 4, 8), 4), Stream(5, 3, (8, 16), 1.5, gpus=2)),
    ),
}


def jobs_of(workload, seed):
    rng = random.Random(seed)
    for number, stream in enumerate(workload.streams):
        for _ in range(round(stream.batches_a_day * DAYS)):
            at = rng.randrange(DAYS) * DAY + rng.gauss(14, 4.5) % 24 * HOUR
            cpus = rng.choice(stream.cpus)
            usual = rng.lognormvariate(math.log(stream.median_hours * HOUR), 1)
            user = f"user{number}{rng.randrange(4)}"
            for _ in range(math.ceil(rng.expovariate(1 / stream.mean_batch))):
                seconds = min(4 * DAY, usual * rng.lognormvariate(0, 0.5))
                yield PastJob(
                    submitted=at, seconds=seconds, user=user, cmd="job", cpus=cpus, gpus=stream.gpus
                )


def group_of(machines):
    watts = 100 + 10 * machines["cpus"] + 100 * machines.get("gpus", 0)
    names = machines["names"]
    return f'[[group]]\nname = "{names[:6]}"\nhosts = "{names}"\nwatts = {watts}\n'


def run(workload, seed, idle_time):
    boot = {"boot": ["3m", "5m"]}
    machines = [workload.scarce | boot, workload.common | boot]
    pool = scenario_runner.build_pool(Scenario.model_validate({"machines": machines}))
    replayed = replay(pool, trace.Trace(list(jobs_of(workload, seed))), 0, None)
    config = settings.configured("".join(map(group_of, machines)))
    pace = scenario_runner.Pace(replay=True)
    return scenario_runner.run(pool, config, replayed.duration, pace, idle_time=idle_time).results


def main(seeds="3", *chosen):
    logs.configure("critical", "console")
    for name in chosen or WORKLOADS:

        def mean_of(idle_time, name=name):
            runs = [run(WORKLOADS[name], seed, idle_time) for seed in range(int(seeds))]
            figures = [(each.wait.mean, each.kwh, each.machine_hours) for each in runs]
            return map(fmean, zip(*figures, strict=True))

        always_on, _, _ = mean_of(idle_time=0)
        with mock.patch.object(scarce, "ROOM_SHARE", 0):
            wait_without, kwh_without, hours_without = mean_of(idle_time=600)
        wait, kwh, hours = mean_of(idle_time=600)
        removed = (wait_without - wait) / (wait_without - always_on)
        print(
            f"| {name} | {always_on:.0f} s | {wait_without:.0f} s | {wait:.0f} s | {removed:.0%} | "
            f"{kwh / kwh_without - 1:+.1%} | {hours / hours_without - 1:+.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
