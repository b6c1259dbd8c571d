"""What IPMI and Redfish have in common: a BMC's address and its account."""

import base64
import socket
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from pydantic import SecretStr

from roosterd.core.addresses import split_address
from roosterd.core.enums.power import Device, PowerOp
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import file_key, template_key
from roosterd.power.backend import PowerBackend, Target, Unreachable
from roosterd.power.host import MethodSettings

IPMI_PORT = 623
HTTPS_PORT = 443
_SAMPLE_UUID = "00020003000400050006000700080009"


def _check_address(text: str) -> str:
    scheme, _, rest = text.rpartition("://")
    if "@" in text:  # The message does not quote the text, because it may hold a password.
        raise ValueError("holds a login; use bmc_user and bmc_password_file")
    if scheme and scheme.lower() != "https":
        raise ValueError(f"{text!r} would not protect the password; use https://, or no scheme")
    address = rest.rstrip("/").removesuffix("/redfish/v1") if scheme else rest
    if address.count(":") > 1 and not address.startswith("["):
        raise ValueError(f"{text!r} is not an address; put an IPv6 address in brackets")
    host, port = split_address(address)
    if port == 0:
        raise ValueError(f"{text!r} has the port 0; give the BMC's port, or none")
    if _is_bad_ipv4(host):
        raise ValueError(f"{text!r} is not an IPv4 address; write four of 0 to 255, unpadded")
    return f"https://{address}" if scheme else address


def _is_bad_ipv4(host: str) -> bool:
    """Says whether the host is all numbers, and yet not four plain ones of 0 to 255.

    The resolver reads 10.0.0.010 as 10.0.0.8, which is another machine's BMC.
    """
    octets = host.split(".")
    if not all(map(str.isdigit, octets)):
        return False
    return len(octets) != 4 or any(octet != str(int(octet)) or int(octet) > 255 for octet in octets)


@dataclass(frozen=True)
class BmcSettings(MethodSettings):
    address: str = template_key("wake.bmc", "", column=True, check=_check_address)
    """A template for the BMC's address: host, host:port or, for Redfish, an https URL. The password
    goes there, and a wrong address switches another machine."""
    user: str = file_key("wake.bmc_user", "")
    """The BMC account; write "" for IPMI's account without a name. Give it no more than the right
    to switch power."""
    password: SecretStr | None = file_key("wake.bmc_password_file", None)
    """A file with that account's password. Whoever reads it can switch machines off."""
    check_owner: bool = file_key("wake.bmc_check_owner", True)
    """Before an order, make sure that the BMC is no other machine's. Turn it off only for two
    boards that report the same id: a wrong address then stops another machine."""

    @property
    def login(self) -> tuple[str, str]:
        password = self.password.get_secret_value() if self.password else ""
        return self.user, password

    @property
    def ipmi_address(self) -> tuple[str, int]:
        """Returns the host and the port. The port of a URL is Redfish's, so IPMI ignores it."""
        host, port = split_address(self.address.removeprefix("https://"))
        if not port or self.address.startswith("https://"):
            return host, IPMI_PORT
        return host, port

    @property
    def endpoint(self) -> tuple[str, int]:
        """Returns the host and the port, which is 0 if it is either protocol's usual one."""
        host, port = split_address(self.address.removeprefix("https://"))
        if not port or port in (IPMI_PORT, HTTPS_PORT):
            return host.lower(), 0
        return host.lower(), port

    def secrets(self) -> Iterator[str]:
        yield from super().secrets()
        if self.password:  # A BMC may echo the header of basic authentication.
            yield base64.b64encode(":".join(self.login).encode()).decode()


class BmcBackend(PowerBackend):
    """The base of the methods that switch a machine through its BMC."""

    needs = dict.fromkeys(PowerOp, ("bmc", "bmc_user", "bmc_password_file"))
    capabilities = Capabilities(Device.BMC, confirms_shutdown=True, reads_watts=True)
    order_gap = 5.0
    address_key = "bmc"

    def lock_key(self, target: Target) -> Hashable:
        """Returns the same for both protocols, since they reach one BMC."""
        bmc = target.host.settings(BmcSettings)
        return bmc.endpoint if bmc.address else None


def system_id(text: str) -> str:
    """Returns a system's UUID as plain digits, or "" for a sample or a repeated pattern."""
    digits = text.lower().replace("-", "")
    is_sample = sorted(digits) == sorted(_SAMPLE_UUID)  # Boards order its bytes in several ways.
    is_repeated = digits[:16] == digits[16:]
    return "" if is_sample or is_repeated else digits[:64]


def look_up(name: str) -> list[str]:
    """Returns the addresses with IPv4 first, because few BMCs listen on IPv6.

    The call blocks. It gets a thread of its own, because with asyncio's lookup a dead name server
    would fill the threads that the whole daemon shares.
    """
    try:
        entries = socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError) as error:
        raise Unreachable(f"cannot look up {name}: {error}") from None
    addresses = [str(socket_address[0]) for *_, socket_address in entries]
    return sorted(addresses, key=lambda address: ":" in address)
