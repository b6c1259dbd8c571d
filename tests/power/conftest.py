from contextlib import aclosing

import pytest

from roosterd.power.dispatcher import PowerDispatcher


@pytest.fixture
async def dispatcher():
    async with aclosing(PowerDispatcher()) as opened:
        yield opened
