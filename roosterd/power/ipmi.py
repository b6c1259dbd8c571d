"""IPMI over LAN. A probe that needs no login keeps dead BMCs away from the session processes."""

import asyncio
import contextlib
import json
import re
import socket
import sys
import time
from pathlib import Path

from roosterd import process
from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import PowerOp, PowerState
from roosterd.power.backend import DeviceError, Keys, PowerSwitch, Refused, Target, Unreachable
from roosterd.power.bmc import BmcBackend, BmcSettings, look_up, system_id
from roosterd.power.host import Host

# More sessions would slow each other's start, and fewer would soon all be held by hung BMCs.
MAX_SESSIONS = 16
_PROBES = 5
_PROBE_TIME = 1.0
_MAX_USER_BYTES = 16
_MAX_PASSWORD_BYTES = 20
_NAMELESS_USER = "bmc_nameless_user"  # This key is derived, and is no setting.
_SESSION = (sys.executable, "-P", str(Path(__file__).with_name("ipmi_session.py")))
# The probe is RMCP, an empty IPMI 1.5 session, and Get Channel Authentication Capabilities.
_PROBE = bytes.fromhex("0600ff07 00 00000000 00000000 09 2018c8 810038 8e04 b5")
_REFUSED = re.compile(r"password|unauthorized|user ?name|role|privi?e?lege|integrity c", re.I)
_SILENT = re.compile(r"none$|timeout|session no longer connected", re.I)


class IpmiBackend(BmcBackend):
    settings = BmcSettings

    def __init__(self) -> None:
        self._sessions = asyncio.Semaphore(MAX_SESSIONS)

    @classmethod
    def has_value(cls, keys: Keys, key: str) -> bool:
        """Accepts a user that was set to "", which is the name of IPMI's first account."""
        if key == "bmc_user" and _NAMELESS_USER in keys:
            return True
        return super().has_value(keys, key)

    @classmethod
    def with_presets(cls, given: Keys) -> Keys:
        """Marks a user that was set to "", which the default would hide from a forgotten one."""
        if given.get("bmc_user") == "":
            return {**given, _NAMELESS_USER: True}
        return given

    @classmethod
    def fallback_rank(cls, keys: Keys) -> int:
        return 1

    @classmethod
    def switch_identity(cls, host: Host) -> PowerSwitch:
        bmc = host.settings(BmcSettings)
        name, port = bmc.ipmi_address
        return PowerSwitch((name.lower(), port), f"BMC {bmc.address}")

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        bmc = target.host.settings(BmcSettings)
        timeout = target.host.device_timeout
        if not bmc.address:
            raise target.unset("bmc")
        name, port = bmc.ipmi_address
        user, password = bmc.login
        began = time.monotonic()
        if len(user.encode()) > _MAX_USER_BYTES or len(password.encode()) > _MAX_PASSWORD_BYTES:
            raise Refused("IPMI allows 16 bytes for bmc_user and 20 for the password")
        address = await _find(name, port, timeout)
        request = json.dumps([address, port, user, password, "identify" if target.identify else op])
        left = timeout - (time.monotonic() - began)  # The wait for a session does not count.
        async with self._sessions:
            finished = await process.run(_SESSION, stdin=request.encode(), timeout=left)
        return _result(bmc.address, finished)


async def _find(name: str, port: int, timeout: float) -> str:
    """Returns the address at which the BMC answers."""
    cause = "the name lookup hangs"
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for address in await process.in_thread(lambda: look_up(name)):
                cause = "no answer"
                try:
                    if await _answers(address, port):
                        return address
                except OSError as error:
                    cause = error.strerror or cause
    raise Unreachable(f"no IPMI at {name} port {port}: {cause}")


async def _answers(address: str, port: int) -> bool:
    """Says whether a BMC answers the probe. Any other answer raises DeviceError."""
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


def _result(bmc: str, finished: process.Finished) -> PowerResult:
    """Turns what ipmi_session.py has printed into a result, or raises its failure."""
    # The answer counts even if the logout after it hung.
    if not (line := re.search(r"^\{.*\}$", finished.output, re.M)):
        if finished.timed_out:
            raise Unreachable(f"{bmc} stopped answering")
        cause = finished.output.strip().rpartition("\n")[2] or f"exit status {finished.status}"
        raise DeviceError(f"the IPMI session with {bmc} failed: {cause}")
    answer = json.loads(line[0])
    if "power" in answer:
        power = PowerState(answer["power"])
        identity = system_id(answer.get("guid", ""))
        detail = f"{bmc} reports power {power}"
        return PowerResult(power, detail=detail, identity=identity, watts=answer.get("watts"))
    error = answer["error"]
    if _SILENT.match(error):
        raise Unreachable(f"{bmc} stopped answering")
    if _REFUSED.search(error) and "resources" not in error:
        raise Refused(f"{bmc} refused the account: {error}")
    raise DeviceError(f"{bmc} answered: {error}")
