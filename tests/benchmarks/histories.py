"""Checks the invariants over many histories. python -m tests.benchmarks.histories 10000

To see the shortest history that still breaks an invariant, give its seed: --shrink SEED
"""

import argparse
import gc
import sys
import time
from collections import Counter
from multiprocessing import Pool

from roosterd.telemetry import logs
from tests.invariants.histories import LENGTH, breach, play, random_history, shortest


def judge(seed):
    try:
        return play(*random_history(seed))
    except Exception as error:
        print(f"seed {seed}: {error!r}", flush=True)
        return Counter(failures=1)


def shrink(seed):
    setup, steps = random_history(seed)
    steps = shortest(setup, steps) if breach(setup, steps) else []
    print(setup, *steps, breach(setup, steps) or "No invariant is broken.", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=int, nargs="?", default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--shrink", type=int, metavar="SEED")
    options = parser.parse_args()
    logs.configure("critical", "json")
    if options.shrink is not None:
        return shrink(options.shrink)
    began, totals, count = time.monotonic(), Counter(), options.histories
    gc.freeze()
    gc.set_threshold(50_000)
    with Pool(options.processes) as processes:
        seeds = range(options.first_seed, options.first_seed + count)
        for met in processes.imap_unordered(judge, seeds, chunksize=10):
            totals.update(met)
    print(
        f"{count} histories of {LENGTH} steps and {totals['seconds'] / count:.0f} simulated s: "
        f"{totals['failures']} failed, in {time.monotonic() - began:.0f} s"
    )
    for check, times in sorted(totals.items()):
        if check[0].isdigit():
            print(f"{times:9} times invariant {check}")
    return totals["failures"] > 0


if __name__ == "__main__":
    sys.exit(main())
