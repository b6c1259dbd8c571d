"""Paces a task that looks at something now and then, and lets an order ask for a look at once."""

import asyncio
from contextlib import suppress

_ORDER_WAIT = 5.0  # An order's reply waits so long for its look.


class Looks:
    def __init__(self) -> None:
        self._is_asked_for = asyncio.Event()
        self._this_one_done = asyncio.Event()
        self._next_one_done = asyncio.Event()

    def begin(self) -> bool:
        """Begins a look, and says whether an order has asked for it."""
        was_asked_for = self._is_asked_for.is_set()
        self._is_asked_for.clear()
        self._this_one_done = self._next_one_done
        self._next_one_done = asyncio.Event()
        return was_asked_for

    async def end_and_pause(self, seconds: float) -> None:
        """Ends the look, and waits this long or until an order asks for the next."""
        self._this_one_done.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_asked_for.wait()

    async def ask_for_one(self) -> None:
        """Waits a little for a look that begins after now, and so sees what an order has done."""
        self._is_asked_for.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ORDER_WAIT):
                await self._next_one_done.wait()
