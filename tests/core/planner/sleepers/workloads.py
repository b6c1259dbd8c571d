"""Seeded mixed workloads, and the fewest machines that can hold each, from a solver."""

import itertools
import math
import random

import highspy

from tests.core.planner.pools import Site, names

GB = 1024
MODELS = [
    (8, 32, 0),
    (16, 32, 0),
    (16, 128, 0),
    (24, 96, 0),
    (32, 64, 0),
    (32, 256, 0),
    (48, 192, 0),
]
GPU_MODELS = [(16, 128, 2), (32, 256, 4)]


def workload(seed, scale=1):
    """Returns how many machines and jobs there are of each (cores, gigabytes, GPUs)."""
    rng = random.Random(seed)
    models = rng.sample(MODELS, rng.randint(2, 4))
    sizes = [(c, c * g, 0) for c in (1, 2, 4, 6, 8, 12, 16) for g in (1, 2, 3, 4, 8)]
    sizes = rng.sample([s for s in sizes if any(_fits(s, m) for m in models)], rng.randint(3, 7))
    queue = {size: scale * rng.randint(2, max(6, 80 // size[0])) for size in sizes}
    machines = {model: scale * rng.randint(3, 10) for model in models}
    # There is always a way to place every job.
    for size in queue:
        machines[next(model for model in models if _fits(size, model))] += queue[size] // 2
    machines[max(models, key=lambda model: model[1])] += scale * 10
    if rng.random() < 0.4:
        queue[rng.choice([2, 4, 8]), rng.choice([8, 32]), 1] = scale * rng.randint(2, 12)
        machines[rng.choice(GPU_MODELS)] = scale * 6
    return machines, queue


def _fits(size, model):
    return all(asked <= has for asked, has in zip(size, model, strict=True))


def plan(machines, queue):
    site = Site()
    for number, ((cpus, memory, gpus), count) in enumerate(machines.items()):
        custom = {"GPUs": gpus} if gpus else {}
        site.add(names(count, f"m{number}-"), cpus=cpus, memory=memory * GB, custom=custom)
    for (cpus, memory, gpus), count in queue.items():
        gpu = {"RequestGPUs": gpus, "needs": "TARGET.GPUs >= RequestGPUs"} if gpus else {}
        site.submit(count, cpus=cpus, memory=memory * GB, **gpu)
    return site.plan()


def _loads(free, queue, passed_over=()):
    """Yields every way to load one machine so that no further job fits."""
    if not queue:
        yield from () if any(_fits(size, free) for size in passed_over) else [()]
        return
    (size, count), *rest = queue
    most = min(count, *(has // asked for has, asked in zip(free, size, strict=True) if asked))
    for taken in range(most + 1) if rest else [most]:
        left = [has - taken * asked for has, asked in zip(free, size, strict=True)]
        waiting = (*passed_over, size) if taken < most else passed_over
        yield from ((taken, *load) for load in _loads(left, rest, waiting))


def optimum(machines, queue):
    """Returns the least number of machines, by an integer programme over all ways to load one.

    The second value is False if the search gave up, and the number is then a lower bound.
    """
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("mip_max_nodes", 50)
    sizes = sorted(queue.items(), reverse=True)
    for _, count in sizes:
        solver.addRow(count, highspy.kHighsInf, 0, [], [])
    columns = itertools.count()
    for row, (model, count) in enumerate(machines.items(), len(sizes)):
        solver.addRow(0, count, 0, [], [])
        for load in _loads(model, sizes):
            solver.addCol(1, 0, count, len(load) + 1, [*range(len(load)), row], [*load, 1])
            solver.changeColIntegrality(next(columns), highspy.HighsVarType.kInteger)
    solver.run()
    proven = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return math.ceil(solver.getInfo().mip_dual_bound - 1e-6), proven


def sparing_gpus(machines, queue):
    """Returns the case with only the GPU machines that its GPU jobs need, as in the planner."""
    gpu_jobs = {size: count for size, count in queue.items() if size[2]}
    needed = optimum(machines, gpu_jobs)[0] if gpu_jobs else 0
    return {model: needed if model[2] else count for model, count in machines.items()}, queue
