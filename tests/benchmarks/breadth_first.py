"""Surplus machines, in the simulator: python -m tests.benchmarks.breadth_first [WORKLOAD ...]

Three days of one-core jobs with a long tail of run times, on 20 machines of 32 cores.
"""

import math
import random
import sys
from functools import partial
from typing import NamedTuple

from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.simulation import scenario_runner, settings
from roosterd.simulation.scenario import Scenario
from roosterd.telemetry import logs

DAYS = 3
SETTINGS = (
    '[[group]]\nname = "g"\nhosts = "n[01-20]"\nsleep_method = "hibernate"\nsleep_after = "10m"'
)


class Workload(NamedTuple):
    """Run times are log-normal, and end at a day."""

    median: float
    sigma: float
    by_day: int  # So many jobs come in each of the ten hours of a working day.
    by_night: int
    burst: int = 0  # So many more come together, every eight hours.


WORKLOADS = {
    "day and night": Workload(1200, 1.2, 400, 40),
    "longer tail": Workload(600, 1.8, 300, 30),
    "bursts": Workload(1800, 1.0, 30, 30, burst=500),
    "steady": Workload(1200, 1.5, 150, 150),
}


def run(workload, breadth_first, has_drop_in=True, seed=0):
    machines = {"names": "n[01-20]", "cpus": 32, "boot": ["2m", "4m"], "hibernate_after": 0}
    scenario = {"machines": [machines], "breadth_first": breadth_first}
    pool = scenario_runner.build_pool(Scenario.model_validate(scenario))
    rng = random.Random(seed)
    for hour in range(DAYS * 24):
        count = workload.by_day if 8 <= hour % 24 < 18 else workload.by_night
        times = [rng.uniform(0, HOUR) for _ in range(count)]
        times += [0] * (0 if hour % 8 else workload.burst)
        for at in times:
            seconds = min(DAY, rng.lognormvariate(math.log(workload.median), workload.sigma))
            pool.clock.after(hour * HOUR + at, partial(pool.submit, 1, seconds))
    toml = SETTINGS
    if not has_drop_in:
        toml = toml.replace('"hibernate"', '"command"\nshutdown_command = ["true"]')
        for node in pool.nodes.values():
            node.gate = False
    pace = scenario_runner.Pace(replay=True)
    return scenario_runner.run(pool, settings.configured(toml), DAYS * DAY, pace).results


def main(*chosen):
    logs.configure("critical", "console")
    for name in chosen or WORKLOADS:
        workload = WORKLOADS[name]
        runs = [
            run(workload, breadth_first, has_drop_in)
            for has_drop_in in (False, True)
            for breadth_first in (False, True)
        ]
        hours = runs[0].machine_hours
        cells = (f"{r.machine_hours / hours:.2f}, {r.wait.mean:.0f} s" for r in runs)
        print(f"| {name} | {hours:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
