"""What happens to a pool under one seed: its nodes, its jobs and its faults."""

import random
from typing import NamedTuple

NAMES = ("n1", "n2", "n3", "n4", "n5", "n6")
# A node has one of these from the start, and keeps it.
LASTING_FAULTS = ("dead", "denies_claims", "refuses_in_person", "never_healthy")
PASSING_FAULTS = ("sick", "crash", "owner", "drain")
RESTARTS = ("collector", "negotiator", "rooster")


class Burst(NamedTuple):
    at: float
    user: str
    count: int
    seconds: int


class Fault(NamedTuple):
    """A passing fault hits the first of `nodes` that is up, if any is."""

    kind: str
    at: float
    until: float
    nodes: tuple[str, ...]


class Story(NamedTuple):
    warm_ups: dict[str, int]
    bursts: list[Burst]
    faults: list[Fault]


def story_of(seed, length):
    """Jobs and faults arrive for `length` seconds. At least two nodes have no fault."""
    rng = random.Random(seed)
    warm_ups = {name: rng.choice((0, 0, 10, 20)) for name in NAMES}
    times = [0.0, *sorted(rng.uniform(10, length) for _ in range(length // 30))]
    bursts = [
        Burst(at, rng.choice(("alice", "bob")), rng.randint(1, 3), rng.randint(10, 30))
        for at in times
    ]
    names, faults = rng.sample(NAMES, len(NAMES)), []
    for _ in range(rng.randint(0, 2)):
        faults.append(Fault(rng.choice(LASTING_FAULTS), 0.0, float("inf"), (names.pop(),)))
    for kind in [*rng.sample(PASSING_FAULTS, 2), *rng.sample(RESTARTS, rng.randint(0, 2))]:
        at = rng.uniform(20, length - 10)
        faults.append(Fault(kind, at, at + rng.uniform(40, 100), tuple(rng.sample(names, 4))))
    return Story(warm_ups, bursts, faults)
