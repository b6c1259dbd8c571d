import pytest

from roosterd.power.switchboard import Switchboard


@pytest.fixture
async def board():
    switchboard = Switchboard()
    yield switchboard
    await switchboard.aclose()
