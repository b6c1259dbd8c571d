"""The settings of Redfish, and the TLS context that they describe."""

import functools
import hashlib
import re
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

from roosterd.core.setting_declaration import file_key, template_key
from roosterd.power.backend import NotSent
from roosterd.power.bmc import BmcSettings

_LOADING_CA = threading.Lock()
_OLD_CIPHERS = "DEFAULT:@SECLEVEL=1"  # OpenSSL's own list has RSA key exchange; Python's does not.


def _check_fingerprint(text: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[=:]|[: ]", "", text.strip().lower())
    if digits and not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("needs the 64 hex digits from `openssl x509 -fingerprint -sha256`")
    return digits


@dataclass(frozen=True)
class RedfishSettings(BmcSettings):
    system: str = template_key("wake.redfish_system", "", column=True)
    """A template for the system's Id or path, where one BMC can reset several. A wrong one switches
    a neighbour."""
    ca_file: Path | None = file_key("wake.redfish_ca_file", None)
    """The CA that signed the BMCs' certificates. All that it signs gets the password."""
    fingerprint: str = file_key("wake.redfish_fingerprint", "", check=_check_fingerprint)
    """The SHA-256 of the one certificate to accept. Wakes fail once that is renewed."""
    verify: bool = file_key("wake.redfish_verify", True)
    """Check the certificate. If false, whoever answers at the address gets the password."""
    old_ciphers: bool = file_key("wake.redfish_old_ciphers", False)
    """Also offer the ciphers and short keys that old BMCs need. Whoever later gets a BMC's key can
    read recorded sessions, and the password in them."""

    @property
    def system_name(self) -> str:
        """Returns the system's Id, also if the setting is its whole path."""
        return self.system.rstrip("/").rpartition("/")[2]

    @property
    def url(self) -> str:
        return "https://" + self.address.removeprefix("https://")


def tls_context(bmc: RedfishSettings) -> ssl.SSLContext:
    """Returns a context that accepts only the BMC's certificate. It reads files, and may block."""
    if bmc.fingerprint or not bmc.verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        if bmc.fingerprint:
            context.sslobject_class = _pinned(bmc.fingerprint)
        return _with_ciphers(context, bmc.old_ciphers)
    try:
        with _LOADING_CA:  # Without the lock, each wake of a burst would parse the system's CAs.
            modified = bmc.ca_file.stat().st_mtime_ns if bmc.ca_file else 0
            return _verifying(bmc.ca_file, bmc.old_ciphers, modified)
    except OSError as error:
        raise NotSent(f"cannot load redfish_ca_file {bmc.ca_file}: {error.strerror}") from None


@functools.lru_cache(maxsize=64)
def _verifying(ca_file: Path | None, old_ciphers: bool, _modified: int) -> ssl.SSLContext:
    """Returns a shared context. The file's time is an argument, so that a new file is loaded."""
    return _with_ciphers(ssl.create_default_context(cafile=ca_file), old_ciphers)


def _with_ciphers(context: ssl.SSLContext, old_ciphers: bool) -> ssl.SSLContext:
    if old_ciphers:
        context.set_ciphers(_OLD_CIPHERS)
    return context


def _pinned(fingerprint: str) -> type[ssl.SSLObject]:
    """Returns a class of TLS connection that accepts only the certificate with this SHA-256."""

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
