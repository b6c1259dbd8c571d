from contextlib import ExitStack, closing

import pytest

from roosterd.simulation.pool import SimulatedPool
from roosterd.simulation.simulation import Simulation


@pytest.fixture
def farm():
    return SimulatedPool()


@pytest.fixture
def simulate(farm):
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(closing(Simulation(farm, *args)))
