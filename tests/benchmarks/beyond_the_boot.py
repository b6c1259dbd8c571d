"""How long jobs wait beyond the boot, on a real pool at every default interval.

python -m tests.benchmarks.beyond_the_boot [--phases N] [--at-once N] [CASE ...]

Three jobs come for three sleepers. Each phase has its own boot time, and its own moment of the
submit in the negotiator's and the rooster's cycles.
"""

import argparse
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import NamedTuple

from tests.realpool import Pool, config, rooster_cases

JOBS = 3
PATIENCE = 500


class Case(NamedTuple):
    is_roosterd: bool
    node_config: str = ""
    warm_up: int | None = None


CASES = {
    "roosterd": Case(True),
    "roosterd, drop-in": Case(True, config.DROP_IN),
    "roosterd, check": Case(True, warm_up=8),
    "condor_rooster": Case(False),
    "condor_rooster, check": Case(False, warm_up=8),
}


def measure(name, phase):
    """Returns the time to the first packet, and the mean and the longest wait beyond readiness."""
    case = CASES[name]
    rng = random.Random(phase)
    boot = rng.uniform(20, 80)
    with Pool(config.DEFAULT_INTERVALS) as pool:
        options = {"config": case.node_config, "warm_up": case.warm_up, "boot": boot}
        nodes = [pool.add_node(f"n{number}", **options) for number in range(JOBS)]
        if case.warm_up:
            pool.wait_until_healthy()
        pool.put_to_sleep()
        if case.is_roosterd:
            daemon = pool.roosterd()
            pool.wait_until(lambda: daemon.status()["planned_at"], what="roosterd has planned")
        else:
            pool.start_condor_rooster("ROOSTER_INTERVAL = 30" + rooster_cases.EXPERT)
        time.sleep(rng.uniform(0, 60))
        submitted = time.time()
        pool.submit(JOBS)
        pool.wait_until(lambda: len(pool.starts()) == JOBS, PATIENCE, "every job has started")
        first_packet = min(at for node in nodes for at in node.packets) - submitted
        ready = submitted + boot + (case.warm_up or 0)
        beyond = [start.time - ready for start in pool.starts()]
    print(
        f"{name}, phase {phase}: boot {boot:.0f} s, first packet {first_packet:.1f} s, "
        f"beyond {[round(seconds) for seconds in beyond]} s; load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return first_packet, fmean(beyond), max(beyond)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--phases", type=int, default=10)
    parser.add_argument("--at-once", type=int, default=5)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as threads:
        runs = {
            name: [threads.submit(measure, name, phase) for phase in range(options.phases)]
            for name in options.cases
        }
    print("\n| Case | First packet | Beyond readiness | The last job | At worst |")
    for name, results in runs.items():
        packets, means, longest = zip(*(result.result() for result in results), strict=True)
        figures = (fmean(packets), fmean(means), fmean(longest), max(longest))
        print(f"| {name} | {' | '.join(f'{figure:.1f} s' for figure in figures)} |")


if __name__ == "__main__":
    main()
