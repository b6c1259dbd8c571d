import pytest

from tests.telemetry.watching import Watched


@pytest.fixture
async def daemon():
    watched = Watched()
    await watched.configure()
    yield watched
    await watched.telemetry.aclose()
