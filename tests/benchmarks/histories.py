"""Checks the invariants over many histories. python -m tests.benchmarks.histories 100000

It works in batches, each with its own seed, and prints a line after each. To shrink a failure,
run its batch alone: --seed SEED --shrink
"""

import argparse
import time

from roosterd.telemetry import logs
from tests.invariants.histories import History, explore

BATCH = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=int, nargs="?", default=BATCH)
    parser.add_argument("--steps", type=int, default=12, help="at most, in each history")
    parser.add_argument("--seed", type=int, default=1, help="of the first batch")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    logs.configure("critical", "json")
    totals, began, seed = History.totals, time.monotonic(), options.seed
    while totals["histories"] < options.histories:
        batch = min(BATCH, options.histories - totals["histories"])
        explore(batch, options.steps, seed, options.shrink)
        count = totals["histories"]
        print(
            f"seed {seed}: {count} histories of {totals['steps'] / count:.1f} steps "
            f"and {totals['seconds'] / count:.0f} simulated s; "
            f"{time.process_time():.0f} s of CPU, {time.monotonic() - began:.0f} s in all",
            flush=True,
        )
        seed += 1
    for check, count in sorted(totals.items()):
        if check[0].isdigit():
            print(f"{count:9} times invariant {check}")


if __name__ == "__main__":
    main()
