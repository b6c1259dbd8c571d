"""Name lookups that a dead name server cannot turn into a queue."""

import asyncio
import ipaddress
import socket

from roosterd.power.backend import Unreachable
from roosterd.process import in_thread


class Resolver:
    """A lookup cannot be cancelled, so each name has at most one under way."""

    def __init__(self) -> None:
        self._pending: dict[str, asyncio.Future[list[str] | str]] = {}

    async def addresses(self, name: str) -> list[str]:
        try:
            return [str(ipaddress.ip_address(name))]
        except ValueError:
            pass
        if name not in self._pending:
            self._pending[name] = in_thread(lambda: _look_up(name))
            self._pending[name].add_done_callback(lambda _: self._pending.pop(name))
        found = await asyncio.shield(self._pending[name])
        if isinstance(found, str):
            raise Unreachable(f"cannot look up {name}: {found}")
        return found


def _look_up(name: str) -> list[str] | str:
    """The addresses, or why there are none. IPv4 is first: few BMCs listen on IPv6."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError) as error:
        return str(error)
    return sorted((str(entry[4][0]) for entry in found), key=lambda address: ":" in address)
