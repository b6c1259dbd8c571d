"""Seeded mixed workloads, and the fewest machines that can hold each, from a solver."""

import itertools
import math
import random

import highspy

from tests.core.planner.pools import Pool, names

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
    """Machine models and job sizes as (cores, gigabytes, GPUs), with how many there are of each."""
    dice = random.Random(seed)
    models = dice.sample(MODELS, dice.randint(2, 4))
    sizes = [(c, c * g, 0) for c in (1, 2, 4, 6, 8, 12, 16) for g in (1, 2, 3, 4, 8)]
    sizes = dice.sample([s for s in sizes if any(_fits(s, m) for m in models)], dice.randint(3, 7))
    queue = {size: scale * dice.randint(2, max(6, 80 // size[0])) for size in sizes}
    machines = {model: scale * dice.randint(3, 10) for model in models}
    # There is always a way to place every job.
    for size in queue:
        machines[next(model for model in models if _fits(size, model))] += queue[size] // 2
    machines[max(models, key=lambda model: model[1])] += scale * 10
    if dice.random() < 0.4:
        queue[dice.choice([2, 4, 8]), dice.choice([8, 32]), 1] = scale * dice.randint(2, 12)
        machines[dice.choice(GPU_MODELS)] = scale * 6
    return machines, queue


def _fits(size, model):
    return all(asked <= has for asked, has in zip(size, model, strict=True))


def plan(machines, queue):
    farm = Pool()
    for number, ((cpus, memory, gpus), count) in enumerate(machines.items()):
        custom = {"GPUs": gpus} if gpus else {}
        farm.add(names(count, f"m{number}-"), cpus=cpus, memory=memory * GB, custom=custom)
    for (cpus, memory, gpus), count in queue.items():
        gpu = {"RequestGPUs": gpus, "needs": "TARGET.GPUs >= RequestGPUs"} if gpus else {}
        farm.submit(count, cpus=cpus, memory=memory * GB, **gpu)
    return farm.plan()


def _loads(free, queue, passed_over=()):
    """Every way to load one machine so that no further job fits."""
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
    """The least number of machines, by an integer programme over all ways to load one.

    With it comes False if the search gave up: the number is then a lower bound.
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
    """The same case with only as many GPU machines as its GPU jobs need, as the planner has it."""
    gpu_jobs = {size: count for size, count in queue.items() if size[2]}
    needed = optimum(machines, gpu_jobs)[0] if gpu_jobs else 0
    return {model: needed if model[2] else count for model, count in machines.items()}, queue
