"""Compares plans with what the real negotiator and startds do, on generated pools and queues.

python -m tests.benchmarks.differential [COUNT] [--first-seed N] [--roosterd PATH]
"""

import argparse
import contextlib
import sys
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from tests.differential.compare import Kind
from tests.differential.random_case import random_case
from tests.differential.runner import Runner
from tests.realpool import Pool
from tests.realpool.daemon import PROGRAM


def results(seeds, executable):
    """Yields each seed with its result, or with None if the case could not be run."""
    with contextlib.ExitStack() as pools:
        runner = None
        for seed in seeds:
            runner = runner or Runner(lambda config: pools.enter_context(Pool(config)), executable)
            try:
                result = runner.run(random_case(seed))
            except (AssertionError, RuntimeError):
                print(f"seed {seed} failed:\n{random_case(seed)}\n{traceback.format_exc()}")
                pools.close()
                result = runner = None
            yield seed, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--roosterd", type=Path, default=PROGRAM, help="the program that plans")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    seeds = range(options.first_seed, options.first_seed + options.count)
    began, totals, seeds_by_kind, failed = time.monotonic(), Counter(), defaultdict(list), []
    for done, (seed, result) in enumerate(results(seeds, options.roosterd.absolute()), 1):
        if result is None:
            failed.append(seed)
            continue
        comparison = result.comparison
        if comparison.disagreements:
            print(f"seed {seed}:\n{result}")
        for kind, _ in comparison.disagreements:
            seeds_by_kind[kind].append(seed)
        totals.update(
            disagreeing=int(bool(comparison.disagreements)),
            wholly=int(not comparison.excused),
            partly=int(bool(comparison.excused and comparison.started + comparison.not_started)),
            started=comparison.started,
            not_started=comparison.not_started,
            excused=comparison.excused,
        )
        if done % 10 == 0:
            print(f"{done} cases after {time.monotonic() - began:.0f} s")
    print(f"\n{len(seeds)} cases in {time.monotonic() - began:.0f} s")
    print_totals(totals, seeds_by_kind, failed)
    return 1 if seeds_by_kind or failed else 0


def print_totals(totals, seeds_by_kind, failed):
    print(
        f"cases: {totals['wholly']} wholly decided, {totals['partly']} partly; "
        f"{totals['disagreeing']} disagree; {len(failed)} could not be run {failed or ''}"
    )
    print(
        f"jobs: {totals['started'] + totals['not_started']} decided, of which "
        f"{totals['started']} started; {totals['excused']} excused by their order"
    )
    for kind in Kind:
        seeds = sorted(set(seeds_by_kind.get(kind, ())))
        print(f"{kind:24} {len(seeds):4} cases {seeds or ''}")


if __name__ == "__main__":
    sys.exit(main())
