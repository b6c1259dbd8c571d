import pytest

from roosterd.power.dispatcher import PowerDispatcher


@pytest.fixture
async def board():
    dispatcher = PowerDispatcher()
    yield dispatcher
    await dispatcher.aclose()
