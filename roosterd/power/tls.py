"""Which certificate a BMC must show."""

import functools
import hashlib
import ssl
import threading
from pathlib import Path

from roosterd.power.backend import DeviceError
from roosterd.settings.host import Host

_LOADING = threading.Lock()


def tls_context(host: Host) -> ssl.SSLContext:
    """This reads files: keep it off the event loop."""
    if host.redfish_fingerprint or not host.redfish_verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        if host.redfish_fingerprint:
            context.sslobject_class = _pinned(host.redfish_fingerprint)
        return context
    ca_file = host.redfish_ca_file
    try:
        with _LOADING:  # or a burst of wakes parses the system's bundle once each
            return _verifying(ca_file, ca_file.stat().st_mtime_ns if ca_file else 0)
    except OSError as error:
        raise DeviceError(f"cannot load redfish_ca_file {ca_file}: {error.strerror}") from None


@functools.lru_cache(maxsize=64)
def _verifying(ca_file: Path | None, _modified: int) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _pinned(fingerprint: str) -> type[ssl.SSLObject]:
    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            """Failing here means that no connection carries a password to the wrong peer."""
            super().do_handshake()
            shown = hashlib.sha256(self.getpeercert(binary_form=True) or b"").hexdigest()
            if shown != fingerprint:
                error = ssl.SSLCertVerificationError()
                error.verify_message = f"its SHA-256 is {shown}"
                raise error

    return Pinned
