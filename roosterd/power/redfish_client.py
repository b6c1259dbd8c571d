"""Makes HTTPS requests to one BMC, and to nothing else."""

import asyncio
import json
import ssl
from http import HTTPStatus
from typing import Any, NamedTuple

from roosterd.power.backend import DeviceError, Refused, Unreachable
from roosterd.power.redfish_settings import RedfishSettings

MAX_RESPONSE = 1 << 20
RETRY_PAUSES = (0.2, 0.5, 1.0, *[2.0] * 7)  # A BMC may fail for a while after an order.
_MAX_REDIRECTS = 3
# After any other redirect, the BMC may already have obeyed a POST.
_REPEATABLE_REDIRECTS = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)
_PASSING_ERRORS = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # A compressed answer could be of any size.
    "Connection": "close",  # Some BMCs drop a connection that is used again.
    "OData-Version": "4.0",
}
_TRY_OLD_CIPHERS = "if it is an old BMC, set redfish_old_ciphers = true"


class _Busy(DeviceError):
    """The BMC answered with an error that may pass."""


class _Dropped(Unreachable):
    """The BMC took the connection, and closed it without a whole answer."""


class _HttpAnswer(NamedTuple):
    status: int
    redirect: str | None  # This is the link that a redirect leads to.
    content: bytes


class RedfishClient:
    """The requests of one operation. The caller enters and leaves `http`."""

    def __init__(self, bmc: RedfishSettings, context: ssl.SSLContext, timeout: float) -> None:
        import httpx

        self._bmc = bmc.address
        self._root = httpx.URL(bmc.url)
        self.last_error: DeviceError | None = None  # A read is being retried after this error.
        self.http = httpx.AsyncClient(
            auth=bmc.login, verify=context, trust_env=False, headers=_HEADERS, timeout=timeout
        )

    async def get(self, link: str) -> dict[str, Any]:
        """Reads a resource, and tries again while the BMC is busy or drops the connection."""
        for pause in RETRY_PAUSES:
            try:
                return await self.get_once(link)
            except (_Busy, _Dropped) as error:
                self.last_error = error
            await asyncio.sleep(pause)
        return await self.get_once(link)

    async def get_once(self, link: str) -> dict[str, Any]:
        # httpx leaves the socket open if it is cancelled in a TLS handshake. A GET changes nothing,
        # so it is left to end at httpx's own timeout, or when the client is closed.
        reading = asyncio.gather(self.request("GET", link), return_exceptions=True)
        (content,) = await asyncio.shield(reading)
        if isinstance(content, BaseException):
            raise content
        self.last_error = None
        if (resource := _json_object(content)) is None:
            raise DeviceError(f"{self._bmc} answered {link} with something that is not Redfish")
        return resource

    async def request(self, verb: str, link: str, body: dict[str, str] | None = None) -> bytes:
        """Returns the content of a successful answer, after following redirects within the BMC."""
        for _ in range(_MAX_REDIRECTS + 1):
            status, redirect, content = await self._send(verb, link, body)
            if redirect is None or (verb != "GET" and status not in _REPEATABLE_REDIRECTS):
                break
            link = redirect
        if 200 <= status < 300:
            return content
        reason = _reason(content)
        if status == HTTPStatus.UNAUTHORIZED:
            raise Refused(f"{self._bmc} refused the account: HTTP {status}{reason}")
        if status == HTTPStatus.FORBIDDEN:
            raise Refused(
                f"{self._bmc} refused the account's request for {link}: HTTP {status}{reason}"
            )
        failure = _Busy if status in _PASSING_ERRORS else DeviceError
        raise failure(f"{self._bmc} answered HTTP {status} for {link}{reason}")

    async def _send(self, verb: str, link: str, body: dict[str, str] | None) -> _HttpAnswer:
        import httpx

        url = self._root.join(link)
        content = bytearray()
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
            connected = not isinstance(error, httpx.ConnectError)
            raise _connection_error(self._bmc, error, connected) from None
        location = response.headers["Location"] if response.has_redirect_location else None
        return _HttpAnswer(response.status_code, location, bytes(content))


def _json_object(content: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _reason(content: bytes) -> str:
    """Returns ": " and the BMC's own words for an error, or "". Vendors put them in many places."""
    match _json_object(content):
        case {"error": {"@Message.ExtendedInfo": [{"Message": str(message)}, *_]}}:
            return f": {message}"
        case {
            "error": {
                "@Message.ExtendedInfo": [
                    {"MessageId": str(message)} | {"MessageID": str(message)},
                    *_,
                ]
            }
        }:
            return f": {message}"
        case {"error": {"message": str(message)} | {"Message": str(message)}}:
            return f": {message}"
        case None if content.strip() and b"<" not in content:
            return f": {content.decode(errors='replace')}"
    return ""


def _first_cause(error: BaseException) -> BaseException:
    """Unwraps an error that httpx has wrapped several times, as far as an error of TLS."""
    while not isinstance(error, ssl.SSLError):
        cause = error.__cause__ or error.__context__
        if not cause or isinstance(cause, ssl.SSLWantReadError):
            break
        error = cause.exceptions[-1] if isinstance(cause, ExceptionGroup) else cause
    return error


def _connection_error(bmc: str, error: BaseException, connected: bool) -> DeviceError:
    """Describes why a connection has failed."""
    error = _first_cause(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return DeviceError(
            f"the certificate of {bmc} is not trusted: {error.verify_message}; "
            "check redfish_ca_file or redfish_fingerprint"
        )
    if connected:
        return _Dropped(f"no Redfish at {bmc}: the connection was lost")
    is_cut_short = isinstance(error, ssl.SSLEOFError | ssl.SSLWantReadError)
    if isinstance(error, ssl.SSLError) and not is_cut_short:
        return DeviceError(f"TLS with {bmc} failed: {error.reason}; {_TRY_OLD_CIPHERS}")
    if isinstance(error, ssl.SSLError | ConnectionResetError) or not str(error):
        return _Dropped(f"{bmc} closed the connection during TLS set-up; {_TRY_OLD_CIPHERS}")
    return Unreachable(f"no Redfish at {bmc}: {error}")
