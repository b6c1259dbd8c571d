"""Redfish: find the ComputerSystem, read its PowerState, and post to its Reset action."""

import asyncio
import functools
import hashlib
import json
import re
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from roosterd.core.actions import PowerResult
from roosterd.core.enums import PowerOp, PowerState, SleepMethod
from roosterd.core.setting_declaration import file_key, template_key
from roosterd.power.backend import DeviceError, Keys, PowerSwitch, Refused, Target, Unreachable
from roosterd.power.bmc import BmcBackend, BmcSettings, look_up
from roosterd.power.host import Host
from roosterd.process import in_thread

MAX_RESPONSE = 1 << 20
_MAX_REDIRECTS = 3
_SYSTEMS = "/redfish/v1/Systems"
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # A compressed answer could be of any size.
    "OData-Version": "4.0",
}
# PushPowerButton is no fallback, because it would stop a machine that has just come on.
_RESET_TYPES = {
    PowerOp.ON: ("On", "ForceOn"),
    PowerOp.SHUTDOWN: ("GracefulShutdown",),
    PowerOp.CUT: ("ForceOff",),
}
_POWER = {
    "On": PowerState.ON,
    "PoweringOn": PowerState.ON,
    "PoweringOff": PowerState.ON,  # The operating system may still be running.
    "Paused": PowerState.ON,
    "Off": PowerState.OFF,
}
_LOADING_CA = threading.Lock()


def _check_fingerprint(text: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[=:]|[: ]", "", text.strip().lower())
    if digits and not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("needs the 64 hex digits from `openssl x509 -fingerprint -sha256`")
    return digits


@dataclass(frozen=True)
class RedfishSettings(BmcSettings):
    system: str = template_key("wake.redfish_system", "", column=True)
    """A template for the system's Id or path, where one BMC serves several. A wrong one switches a
    neighbour."""
    ca_file: Path | None = file_key("wake.redfish_ca_file", None)
    """The CA that signed the BMCs' certificates. All that it signs gets the password."""
    fingerprint: str = file_key("wake.redfish_fingerprint", "", check=_check_fingerprint)
    """The SHA-256 of the one certificate to accept. Wakes fail once that is renewed."""
    verify: bool = file_key("wake.redfish_verify", True)
    """Check the certificate. If false, whoever answers at the address gets the password."""

    @property
    def url(self) -> str:
        return "https://" + self.address.removeprefix("https://")


class RedfishBackend(BmcBackend):
    settings = RedfishSettings
    libraries = ("httpx", "httpcore")

    def __init__(self) -> None:
        self._throttle = asyncio.Lock()

    @classmethod
    def contradictions(cls, keys: Keys) -> Iterator[str]:
        if not keys["redfish_verify"] and (keys["redfish_ca_file"] or keys["redfish_fingerprint"]):
            yield "redfish_verify = false contradicts a CA file or a fingerprint; keep one"

    @classmethod
    def standby_rank(cls, keys: Keys) -> int:
        """Ranks above IPMI if any key shows that the BMC is meant to speak Redfish."""
        meant = (
            keys["bmc"].startswith("https://")
            or keys["sleep_method"] is SleepMethod.REDFISH
            or any(keys[f"redfish_{key}"] for key in ("system", "ca_file", "fingerprint"))
            or not keys["redfish_verify"]
        )
        return 2 if meant else 0

    @classmethod
    def switch_identity(cls, host: Host) -> PowerSwitch:
        bmc = host.settings(RedfishSettings)
        identity = bmc.url.lower().removesuffix(":443"), bmc.system.rstrip("/").rpartition("/")[2]
        remedy = "give each its own, or its own redfish_system"
        return PowerSwitch(identity, f"BMC {bmc.address}", remedy)

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        bmc, timeout = target.host.settings(RedfishSettings), target.host.device_timeout
        if not bmc.address:
            raise target.unset("bmc")

        def prepare() -> ssl.SSLContext:
            look_up(bmc.ipmi_address[0])  # httpx uses shared threads, so it gets no dead name.
            return _tls_context(bmc)

        try:
            async with asyncio.timeout(timeout):
                context = await in_thread(prepare)
                # Threads end in bunches, and a bunch of TLS handshakes stalls the event loop.
                async with self._throttle:
                    await asyncio.sleep(0)
                client = _RedfishClient(bmc, context, timeout)
                async with client.http:
                    state = await _perform(client, await _find_system(client, bmc), op)
        except TimeoutError:
            raise Unreachable(f"{bmc.address} did not answer in {timeout:g} s") from None
        return PowerResult(_POWER[state], detail=f"{bmc.address} reports PowerState {state}")


class _HttpError(DeviceError):
    """The BMC answered with an HTTP error."""


class _RedfishClient:
    """Makes HTTPS requests to one BMC, and to nothing else."""

    def __init__(self, bmc: RedfishSettings, context: ssl.SSLContext, timeout: float) -> None:
        import httpx

        self._bmc, self._root = bmc.address, httpx.URL(bmc.url)
        self.http = httpx.AsyncClient(
            auth=bmc.login, verify=context, trust_env=False, headers=_HEADERS, timeout=timeout
        )

    async def get(self, link: str) -> dict[str, Any]:
        # httpx leaves the socket open if it is cancelled in a TLS handshake. A GET changes nothing,
        # so it is left to end at httpx's own timeout, or when the client is closed.
        reading = asyncio.gather(self.request("GET", link), return_exceptions=True)
        (content,) = await asyncio.shield(reading)
        if isinstance(content, BaseException):
            raise content
        if (resource := _json_object(content)) is None:
            raise DeviceError(f"{self._bmc} answered {link} with something that is not Redfish")
        return resource

    async def request(self, verb: str, link: str, body: dict[str, str] | None = None) -> bytes:
        for _ in range(_MAX_REDIRECTS + 1):
            status, location, content = await self._send(verb, link, body)
            # After a redirect other than these two, the BMC may already have obeyed a POST.
            if location is None or (verb != "GET" and status not in (307, 308)):
                break
            link = location
        if status in (401, 403):
            raise Refused(f"{self._bmc} refused the account: HTTP {status}")
        if not 200 <= status < 300:
            raise _HttpError(f"{self._bmc} answered HTTP {status} for {link}{_reason(content)}")
        return content

    async def _send(
        self, verb: str, link: str, body: dict[str, str] | None
    ) -> tuple[int, str | None, bytes]:
        """Returns the status, the target of a redirect, and the content."""
        import httpx

        url, content = self._root.join(link), bytearray()
        if (url.scheme, url.netloc, url.userinfo) != ("https", self._root.netloc, b""):
            raise DeviceError(f"{self._bmc} points to another host, which is not followed: {link}")
        try:
            async with self.http.stream(verb, url, json=body) as response:
                async for chunk in response.aiter_raw():
                    content += chunk
                    if len(content) > MAX_RESPONSE:
                        raise DeviceError(
                            f"{self._bmc} answered with more than {MAX_RESPONSE} bytes"
                        )
        except httpx.TimeoutException:
            raise TimeoutError from None
        except (httpx.TransportError, ssl.SSLError) as error:
            raise _connection_error(self._bmc, error) from None
        location = response.headers["Location"] if response.has_redirect_location else None
        return response.status_code, location, bytes(content)


async def _find_system(client: _RedfishClient, bmc: RedfishSettings) -> str:
    if system := bmc.system:
        return system if system.startswith("/") else f"{_SYSTEMS}/{quote(system, safe='')}"
    match page := await client.get(_SYSTEMS):
        case {"Members": [{"@odata.id": str(link)}]} if "Members@odata.nextLink" not in page:
            return link
        case {"Members": [{"@odata.id": str(link)}, *_]}:
            raise DeviceError(
                f"{bmc.address} has several systems; set redfish_system to one, such as {link}"
            )
    raise DeviceError(f"{bmc.address} lists no system")


async def _perform(client: _RedfishClient, link: str, op: PowerOp) -> str:
    """Returns the PowerState as last read."""
    system = await client.get(link)
    wanted = PowerState.ON if op is PowerOp.ON else PowerState.OFF
    if op is PowerOp.STATUS or _POWER[_state(system)] is wanted:
        return _state(system)
    action, reset_type = _reset_action(system, op)
    try:
        await client.request("POST", action, {"ResetType": reset_type})
    except _HttpError:
        # Some BMCs answer 400 or 409 to a request that has just come true.
        if _POWER[state := _state(await client.get(link))] is wanted:
            return state
        raise
    return _state(await client.get(link))


def _state(system: dict[str, Any]) -> str:
    state = system.get("PowerState")
    if not isinstance(state, str) or state not in _POWER:
        raise DeviceError(f"the BMC reports an unknown PowerState: {state}")
    return state


def _reset_action(system: dict[str, Any], op: PowerOp) -> tuple[str, str]:
    match system:
        case {"Actions": {"#ComputerSystem.Reset": {"target": str(link)} as action}}:
            allowed = action.get("ResetType@Redfish.AllowableValues")
            for reset_type in _RESET_TYPES[op]:
                if not isinstance(allowed, list) or reset_type in allowed:
                    return link, reset_type
    raise DeviceError(f"the BMC does not offer ResetType {_RESET_TYPES[op][0]}")


def _json_object(content: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _reason(content: bytes) -> str:
    match _json_object(content):
        case {"error": {"@Message.ExtendedInfo": [{"Message": str(message)}, *_]}}:
            return f": {message}"
        case {"error": {"message": str(message)}}:
            return f": {message}"
    return ""


def _connection_error(bmc: str, error: BaseException) -> DeviceError:
    """Describes the first cause of the error, which httpx has wrapped several times."""
    while not isinstance(error, ssl.SSLError) and (cause := error.__cause__ or error.__context__):
        if isinstance(cause, ssl.SSLWantReadError):
            break
        error = cause.exceptions[-1] if isinstance(cause, ExceptionGroup) else cause
    if isinstance(error, ssl.SSLCertVerificationError):
        return DeviceError(
            f"the certificate of {bmc} is not trusted: {error.verify_message}; "
            "check redfish_ca_file or redfish_fingerprint"
        )
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return DeviceError(f"TLS with {bmc} failed: {error.reason}")
    return Unreachable(f"no Redfish at {bmc}: {str(error) or 'the connection was lost'}")


def _tls_context(bmc: RedfishSettings) -> ssl.SSLContext:
    """Says which certificate the BMC must show. This reads files, so it may block."""
    if bmc.fingerprint or not bmc.verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        if bmc.fingerprint:
            context.sslobject_class = _pinned(bmc.fingerprint)
        return context
    try:
        with _LOADING_CA:  # Without the lock, each wake of a burst would parse the system's CAs.
            return _verifying(bmc.ca_file, bmc.ca_file.stat().st_mtime_ns if bmc.ca_file else 0)
    except OSError as error:
        raise DeviceError(f"cannot load redfish_ca_file {bmc.ca_file}: {error.strerror}") from None


@functools.lru_cache(maxsize=64)
def _verifying(ca_file: Path | None, _modified: int) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _pinned(fingerprint: str) -> type[ssl.SSLObject]:
    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            """Fails inside the handshake, so that no password goes to the wrong peer."""
            super().do_handshake()
            shown = hashlib.sha256(self.getpeercert(binary_form=True) or b"").hexdigest()
            if shown != fingerprint:
                error = ssl.SSLCertVerificationError()
                error.verify_message = f"its SHA-256 is {shown}"
                raise error

    return Pinned
