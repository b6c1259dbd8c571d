"""The planner's machines against the exact optimum: python -m tests.benchmarks.packing [SEEDS]"""

import sys
from statistics import mean

from roosterd.core.terms import Reason
from tests.core.workloads import optimum, plan, workload


def main(seeds=50):
    print(
        "size  workloads  machines  optimum  mean excess  worst  optimal  jobs unplaced  bound only"
    )
    for scale in (1, 5):
        pairs, unplaced, bounds = [], 0, 0
        for seed in range(1000, 1000 + seeds):
            case = workload(seed, scale)
            result = plan(*case)
            unplaced += result.idle_jobs().total() - result.idle_jobs()[Reason.QUEUED]
            least, proven = optimum(*case)
            bounds += not proven
            pairs.append((len(result.wakes), least))
        excess = [woken / least - 1 for woken, least in pairs]
        woken, least = map(sum, zip(*pairs, strict=True))
        print(
            f"{scale:3}x  {seeds:9}  {woken:8}  {least:7}  {mean(excess):11.1%}"
            f"  {max(excess):5.0%}  {excess.count(0):7}  {unplaced:13}  {bounds:10}",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
