from contextlib import ExitStack, closing

import pytest

from roosterd.simulation.pool import SimulatedPool
from roosterd.simulation.simulation import Simulation


@pytest.fixture
def sim_pool():
    return SimulatedPool()


@pytest.fixture
def simulate(sim_pool):
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(closing(Simulation(sim_pool, *args)))
