"""HTTPS requests to one BMC, and to nothing else."""

import contextlib
import json
import ssl
from typing import Any

import anyio._backends._asyncio  # noqa: F401  httpx would import both in the event loop
import httpcore
import httpx

from roosterd.power.backend import DeviceError, Refused, Unreachable, bmc_login
from roosterd.settings.host import Host

MAX_RESPONSE = 1 << 20
_MAX_REDIRECTS = 3
_CONNECT_TIME = 5.0  # for each address but the last


class Declined(DeviceError):
    """The BMC answered with an HTTP error."""


class RedfishClient:
    def __init__(self, host: Host, addresses: list[str], context: ssl.SSLContext) -> None:
        self._bmc = host.bmc
        self._root = httpx.URL(host.redfish_url)
        self._addresses = list(addresses)
        self._streams: list[httpcore.AsyncNetworkStream] = []
        self._http = httpx.AsyncClient(
            auth=bmc_login(host),
            verify=context,
            trust_env=False,
            headers={
                "Host": self._root.netloc.decode(),
                "Accept": "application/json",
                "Accept-Encoding": "identity",  # a compressed answer has no bound
                "OData-Version": "4.0",
            },
        )

    async def aclose(self) -> None:
        await self._http.aclose()
        for stream in self._streams:  # httpcore forgets one that is cancelled in its handshake
            with contextlib.suppress(OSError):
                await stream.aclose()

    async def get(self, link: str) -> dict[str, Any]:
        if (resource := _json_object(await self._request("GET", link))) is None:
            raise DeviceError(f"{self._bmc} answered {link} with something that is not Redfish")
        return resource

    async def post(self, link: str, body: dict[str, str]) -> None:
        await self._request("POST", link, body)

    async def _request(self, verb: str, link: str, body: dict[str, str] | None = None) -> bytes:
        for _ in range(_MAX_REDIRECTS + 1):
            response, content = await self._send(verb, self._own(link), body)
            status = response.status_code
            # After the other redirects, an order may already have been taken.
            if not (response.has_redirect_location and (verb == "GET" or status in (307, 308))):
                break
            link = response.headers["Location"]
        if status in (401, 403):
            raise Refused(f"{self._bmc} refused the account: HTTP {status}")
        if not response.is_success:
            raise Declined(f"{self._bmc} answered HTTP {status} for {link}{_reason(content)}")
        return content

    def _own(self, link: str) -> httpx.URL:
        url = self._root.join(link)
        if (url.scheme, url.netloc, url.userinfo) != ("https", self._root.netloc, b""):
            raise DeviceError(f"{self._bmc} points to another host, which is not followed: {link}")
        return url

    async def _send(
        self, verb: str, url: httpx.URL, body: dict[str, str] | None
    ) -> tuple[httpx.Response, bytes]:
        while True:
            try:
                return await self._exchange(verb, url, body)
            except (httpx.TransportError, ssl.SSLError) as error:
                unconnected = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if not unconnected or self._streams or len(self._addresses) == 1:
                    raise self._explain(error) from None
                del self._addresses[0]

    async def _exchange(
        self, verb: str, url: httpx.URL, body: dict[str, str] | None
    ) -> tuple[httpx.Response, bytes]:
        async with (
            self._http.stream(
                verb,
                url.copy_with(host=self._addresses[0]),  # httpx looks names up in the default pool
                json=body,
                timeout=httpx.Timeout(None, connect=_CONNECT_TIME if self._addresses[1:] else None),
                extensions={"sni_hostname": self._root.host, "trace": self._trace},
            ) as response
        ):
            content = bytearray()
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > MAX_RESPONSE:
                    raise DeviceError(f"{self._bmc} answered with more than {MAX_RESPONSE} bytes")
        return response, bytes(content)

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            self._streams.append(info["return_value"])

    def _explain(self, error: BaseException) -> DeviceError:
        while not isinstance(error, ssl.SSLError) and (
            cause := error.__cause__ or error.__context__
        ):
            if isinstance(cause, ssl.SSLWantReadError):
                break
            error = cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return DeviceError(
                f"the certificate of {self._bmc} is not trusted: {error.verify_message}; "
                "check redfish_ca_file or redfish_fingerprint"
            )
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            return DeviceError(f"TLS with {self._bmc} failed: {error.reason}")
        return Unreachable(f"no Redfish at {self._bmc}: {str(error) or 'the connection was lost'}")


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
