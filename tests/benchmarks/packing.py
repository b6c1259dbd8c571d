"""Compares the planner's wakes with the optimum: python -m tests.benchmarks.packing [SEEDS]"""

import sys
from statistics import mean

from roosterd.core.enums.jobs import Reason
from tests.core.planner.sleepers.workloads import optimum, plan, sparing_gpus, workload


def report(title, woken, solved):
    excess = [count / least - 1 for count, (least, _) in zip(woken, solved, strict=True)]
    print(
        f"  {title}: {sum(least for least, _ in solved)} machines; excess {mean(excess):.1%} on"
        f" average, {max(excess):.0%} at worst, none in {sum(each <= 0 for each in excess)};"
        f" only a lower bound in {sum(not proven for _, proven in solved)}",
        flush=True,
    )


def main(seeds=30):
    for scale in (1, 5):
        cases = [workload(seed, scale) for seed in range(3000, 3000 + seeds)]
        plans = [plan(*case) for case in cases]
        woken = [len(each.wakes) for each in plans]
        unplaced = sum(p.idle_jobs().total() - p.idle_jobs()[Reason.QUEUED] for p in plans)
        print(f"{seeds} workloads of size {scale}: {sum(woken)} machines, {unplaced} jobs unplaced")
        spared = [optimum(*sparing_gpus(*case)) for case in cases]
        report("optimum that wakes GPU machines only for GPU jobs", woken, spared)
        has_gpus = [any(size[2] for size in queue) for _, queue in cases]
        rows = zip(cases, has_gpus, spared, strict=True)
        report("optimum that wakes any", woken, [optimum(*c) if g else s for c, g, s in rows])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
