"""Gives an order to whichever of a subnet's relays is up. `relay.py` describes the protocol."""

import asyncio
from collections.abc import Sequence
from contextlib import closing

from roosterd.power import relay
from roosterd.power.backend import DeviceError, Refused, Unreachable
from roosterd.power.bmc import look_up
from roosterd.process import in_thread

_HEAD_START = 0.5  # The relay that answered last has so many seconds before the others are asked.


class RelayClient:
    """Asks relays, and remembers which of each subnet's relays answered last."""

    def __init__(self) -> None:
        self._answered_last: dict[Sequence[str], str] = {}

    async def ask(
        self, relays: tuple[str, ...], port: int, key: str, request: str, timeout: float
    ) -> str:
        """Returns what the first relay to obey has said. A second packet would do no harm."""
        first = self._answered_last.get(relays, relays[0])

        async def in_turn(name: str) -> tuple[str, str]:
            await asyncio.sleep(0 if name == first else _HEAD_START)
            return name, await _ask_one(name, port, key, request)

        tasks = [asyncio.create_task(in_turn(name)) for name in relays]
        failure: DeviceError | None = None
        try:
            for answer in asyncio.as_completed(tasks, timeout=timeout):
                try:
                    self._answered_last[relays], said = await answer
                    return said
                except DeviceError as error:
                    # A relay that is up has more to say than one that is asleep.
                    if failure is None or not isinstance(error, Unreachable):
                        failure = error
        except TimeoutError:
            pass
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        raise failure or Unreachable(f"the relay {first} did not answer on port {port}")


async def _ask_one(name: str, port: int, key: str, request: str) -> str:
    try:
        address, *_ = await in_thread(lambda: look_up(name))
        reader, writer = await asyncio.open_connection(address, port, limit=relay.MAX_LINE)
        with closing(writer):
            greeting, _, challenge = (await reader.readline()).decode().strip().rpartition(" ")
            if greeting != relay.GREETING:
                raise DeviceError(f"{name} port {port} is no relay, or its --allow omits this host")
            writer.write(f"{relay.signature(key, challenge, request)} {request}\n".encode())
            verdict, _, said = (await reader.readline()).decode().strip().partition(" ")
    except OSError as error:
        raise Unreachable(f"no relay at {name} port {port}: {error.strerror}") from None
    except ValueError:
        raise DeviceError(f"what answers at {name} port {port} is no relay") from None
    message = f"the relay {name} says: {said}"
    if verdict == "refused":
        raise Refused(message)
    if verdict != "ok":
        raise DeviceError(message)
    return message
