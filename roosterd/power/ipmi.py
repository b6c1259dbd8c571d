"""IPMI over LAN. A probe that needs no login keeps dead BMCs away from the session processes."""

import asyncio
import contextlib
import json
import re
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from roosterd import process
from roosterd.core.actions import PowerResult
from roosterd.core.enums import PowerOp, PowerState
from roosterd.power.backend import DeviceError, Refused, Target, Unreachable, bmc_login, now
from roosterd.power.lookup import Resolver

MAX_STARTING = 4
MAX_SESSIONS = 32
_START_TIME = 0.5
_PROBES, _PROBE_TIME = 5, 1.0
_SESSION = (sys.executable, "-P", str(Path(__file__).with_name("ipmi_session.py")))
# RMCP, an empty IPMI 1.5 session, and Get Channel Authentication Capabilities.
_PROBE = bytes.fromhex("0600ff07 00 00000000 00000000 09 2018c8 810038 8e04 b5")
_REFUSED = re.compile(r"password|unauthorized|user ?name|role|privi?e?lege|integrity c", re.I)
_SILENT = re.compile(r"none$|timeout|session no longer connected", re.I)


class Ipmi:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._starting = asyncio.Semaphore(MAX_STARTING)
        self._sessions = asyncio.Semaphore(MAX_SESSIONS)

    def device(self, target: Target) -> object:
        return target.host.ipmi_address if target.host.bmc else None

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        host = target.host
        user, password = bmc_login(host)
        if len(user.encode()) > 16 or len(password.encode()) > 20:
            raise Refused("IPMI allows 16 bytes for bmc_user and 20 for the password")
        (name, port), deadline = host.ipmi_address, now() + host.device_timeout
        address = await self._find(name, port, deadline)
        left = deadline - now()  # the wait for a process is not the BMC's fault
        request = {
            "address": address,
            "port": port,
            "user": user,
            "password": password,
            "order": order,
        }
        async with self._room():
            finished = await process.run(_SESSION, stdin=json.dumps(request).encode(), timeout=left)
        return _outcome(host.bmc, finished)

    async def _find(self, name: str, port: int, deadline: float) -> str:
        """The address at which the BMC answers."""
        cause = "the name lookup hangs"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                for address in await self._resolver.addresses(name):
                    cause = "no answer"
                    try:
                        if await _answers(address, port):
                            return address
                    except OSError as error:
                        cause = error.strerror or cause
        raise Unreachable(f"no IPMI at {name} port {port}: {cause}")

    @contextlib.asynccontextmanager
    async def _room(self) -> AsyncIterator[None]:
        """Only starting takes CPU, so a session that hangs soon makes way for the next."""
        async with self._sessions:
            await self._starting.acquire()
            starting = asyncio.create_task(asyncio.sleep(_START_TIME))
            starting.add_done_callback(lambda _: self._starting.release())
            try:
                yield
            finally:
                starting.cancel()


async def _answers(address: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        sock.connect((address, port))
        for _ in range(_PROBES):
            sock.send(_PROBE)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_TIME):
                    answer = await asyncio.get_running_loop().sock_recv(sock, 256)
                if answer[:1] != _PROBE[:1]:
                    raise DeviceError(f"what answers at {address} port {port} is not a BMC")
                return True
    return False


def _outcome(bmc: str, finished: process.Finished) -> PowerResult:
    # The answer counts even if the logout after it hung.
    if not (line := re.search(r"^\{.*\}$", finished.output, re.M)):
        if finished.timed_out:
            raise Unreachable(f"{bmc} stopped answering")
        cause = finished.output.strip().rpartition("\n")[2] or f"exit status {finished.status}"
        raise DeviceError(f"the IPMI session with {bmc} failed: {cause}")
    answer = json.loads(line[0])
    if "power" in answer:
        return PowerResult(
            PowerState(answer["power"]), detail=f"{bmc} reports power {answer['power']}"
        )
    error = answer["error"]
    if _SILENT.match(error):
        raise Unreachable(f"{bmc} stopped answering")
    if _REFUSED.search(error) and "resources" not in error:
        raise Refused(f"{bmc} refused the account: {error}")
    raise DeviceError(f"{bmc} answered: {error}")
