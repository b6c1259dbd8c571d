import pytest

from tests.core.planner.pools import Site


@pytest.fixture
def site():
    return Site()
