from functools import partial

import pytest

from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool


@pytest.fixture
def sim_pool():
    return FaultyPool()


@pytest.fixture
def simulate(sim_pool):
    return partial(ControlledDaemon, sim_pool)
