"""roosterd beside a tuned condor_rooster, on real pools with seeded faults.

python -m tests.benchmarks.unkind_pool [SEED ...] [--at-once N] [--only ROOSTER] [--keep FOLDER]

With --keep, each run leaves its verdict and logs there, and a run that has a verdict is skipped.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median

from tests.realpool import Pool
from tests.unkind.judge import BOUND, Verdict
from tests.unkind.runner import MANAGER, Run
from tests.unkind.story import story_of

ROOSTERS = ("roosterd", "tuned")
LENGTH = 150


def measure(seed, rooster, folder):
    path = folder / f"{seed}-{rooster}.json"
    if not path.exists():
        with Pool(MANAGER) as pool:
            run = Run(pool, story_of(seed, LENGTH), rooster)
            path.write_text(json.dumps(run.play()))
            power = [(node.name, node.warm_up, node.power_log) for node in pool.nodes]
            lines = [*map(str, [*run.spells, *power, *pool.job_events()])]
            lines += [run.daemon.log()] if run.daemon else []
            path.with_suffix(".log").write_text("\n".join(lines))
    return Verdict(*json.loads(path.read_text()))


def cells(verdict):
    never = f", {verdict.never_started} never" if verdict.never_started else ""
    return f"{mean(verdict.waits):.0f} | {max(verdict.waits):.0f}{never} | {verdict.boots}"


def summary(verdicts):
    waits = sorted(wait for each in verdicts for wait in each.waits)
    beside = [each.longest_beside_a_sleeper for each in verdicts]
    return (
        f"{len(waits)} jobs waited {mean(waits):.0f} s on average, {median(waits):.0f} s in the "
        f"median and {waits[-1]:.0f} s at most; {sum(v.never_started for v in verdicts)} never "
        f"started; {sum(len(v.killed) for v in verdicts)} were killed; "
        f"{sum(v.boots for v in verdicts)} boots; the longest wait beside a healthy sleeper was "
        f"{max(beside):.0f} s, and over {BOUND:.0f} s in {sum(s > BOUND for s in beside)} seeds"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(1, 31))
    parser.add_argument("--at-once", type=int, default=7)
    parser.add_argument("--only", choices=ROOSTERS, action="append")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    roosters = options.only or ROOSTERS
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.at_once) as threads:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        runs = {
            seed: [threads.submit(measure, seed, name, folder) for name in roosters]
            for seed in options.seeds
        }
        columns = [f"{name}: mean wait | longest | boots" for name in roosters]
        print(f"| Seed | Faults | {' | '.join(columns)} |\n|{'---|' * (2 + 3 * len(roosters))}")
        for seed, own in runs.items():
            faults = ", ".join(fault.kind for fault in story_of(seed, LENGTH).faults)
            results = " | ".join(cells(run.result()) for run in own)
            print(f"| {seed} | {faults} | {results} |", flush=True)
    for index, name in enumerate(roosters):
        print(f"{name}: {summary([own[index].result() for own in runs.values()])}")


if __name__ == "__main__":
    main()
