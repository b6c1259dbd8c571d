from functools import partial

import pytest

from tests.simulation.daemon import SimulatedDaemon
from tests.simulation.faults import FaultyPool


@pytest.fixture
def sim_pool():
    return FaultyPool()


@pytest.fixture
def simulate(sim_pool):
    return partial(SimulatedDaemon, sim_pool)
