"""roosterd beside the real condor_rooster, on the real pool.

python -m tests.benchmarks.roosters [--at-once N] [--only ROOSTER] [CASE ...]
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

from tests.realpool import Pool, rooster_cases

PATIENCE = {
    rooster_cases.dead_machines_first: 120,
    rooster_cases.mostly_dead: 120,
    rooster_cases.packing: 120,
    rooster_cases.jobs_removed: 85,
    rooster_cases.stagger: 180,
    rooster_cases.shadowed: 90,
    rooster_cases.ad_gone: 90,
    rooster_cases.short_jobs: 120,
    rooster_cases.concurrency_limit: 90,
}
ROOSTERS = {
    "stock": lambda pool, knobs: pool.start_condor_rooster(knobs),
    "tuned": lambda pool, knobs: pool.start_condor_rooster(knobs + rooster_cases.EXPERT),
    "roosterd": rooster_cases.start_roosterd,
}


def measure(case, rooster):
    with Pool() as pool:
        result = case(pool, ROOSTERS[rooster], PATIENCE[case])
    words = f"{result.boots} boots"
    if case is not rooster_cases.jobs_removed:
        words += f", {result.seconds:.0f} s" if result.seconds else f", not in {PATIENCE[case]} s"
    if case is rooster_cases.packing:
        words += f" (first packet {result.first_packet:.1f} s)"
    print(f"{case.__name__}, {rooster}: {words}; load {os.getloadavg()[0]:.1f}", flush=True)
    return words


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--at-once", type=int, default=3)
    parser.add_argument("--only", choices=ROOSTERS, action="append")
    options = parser.parse_args()
    chosen = [case for case in PATIENCE if case.__name__ in options.cases or not options.cases]
    roosters = options.only or list(ROOSTERS)
    with ThreadPoolExecutor(options.at_once) as threads:
        runs = {case: [threads.submit(measure, case, name) for name in roosters] for case in chosen}
    print(f"\n| Case | {' | '.join(roosters)} |\n|{'---|' * (len(roosters) + 1)}")
    for case, results in runs.items():
        print(f"| {case.__doc__} | {' | '.join(result.result() for result in results)} |")


if __name__ == "__main__":
    main()
