"""How long `roosterd simulate` takes over a busy day of 1,000 machines, and its scenarios.

python -m tests.benchmarks.simulate
"""

import resource
import time
import tomllib

from roosterd.simulation import scenario, scenario_runner
from roosterd.simulation.settings import configured

# Jobs arrive at all hours, so next to no cycle can be skipped.
BUSY_DAY = """
duration = "1d"

[[machines]]
names = "small[001-600]"
cpus = 8
boot = ["3m", "6m"]
dead = "small[010,020,030]"

[[machines]]
names = "large[001-400]"
cpus = 32
boot = ["4m", "7m"]

[[jobs]]
user = "bursts"
count = 12000
run_time = ["30m", "90m"]
at = "1h"
every = "6h"

[[jobs]]
user = "wide"
count = 2000
cpus = 8
run_time = ["1h", "3h"]
over = "1d"

[[jobs]]
user = "trickle"
count = 20000
run_time = ["5m", "1h"]
over = "1d"
"""


def measure(name, script):
    began, cpu = time.perf_counter(), time.process_time()
    pool, config = scenario_runner.build_pool(script), configured()
    step = scenario_runner.coarse_step(len(pool.nodes), script.duration, config)
    results = scenario_runner.run(pool, config, script.duration, scenario_runner.Pace(step)).results
    print(
        f"{name}: {results.machines:,} machines, {results.jobs:,} jobs, {results.boots:,} boots, "
        f"step {step:g} s: "
        f"{time.perf_counter() - began:.1f} s, {time.process_time() - cpu:.1f} s of CPU",
        flush=True,
    )


def main():
    measure("a busy day", scenario.Scenario.model_validate(tomllib.loads(BUSY_DAY)))
    for name, file in scenario.shipped().items():
        measure(name, scenario.read(file))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
