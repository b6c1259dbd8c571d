"""All that is needed to switch one machine: templates and presets filled in, secrets read."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import SecretStr

from roosterd.core.policy import Rules
from roosterd.settings.value_types import split_address

IPMI_PORT = 623


@dataclass(frozen=True, slots=True)
class Host:
    """An empty value means "not configured"."""

    name: str
    group: str = "default"
    mac: str | None = None
    sources: tuple[str, ...] = ()  # file:line of each place that names it
    rules: Rules = field(default_factory=Rules)
    problem: str = ""  # why it lacks a MAC, BMC, plug or command that the settings intend

    device_timeout: float = 20.0

    wol_broadcast: str = ""  # empty: from the ad
    wol_source: str = ""
    wol_port: int = 0  # 0: from the ad
    wol_secureon: SecretStr | None = None  # six bytes, spelled like a MAC

    bmc: str = ""  # host, host:port, [v6]:port or https://host[:port]
    bmc_user: str = ""
    bmc_password: SecretStr | None = None
    redfish_system: str = ""  # an Id, or a path that starts with /
    redfish_ca_file: Path | None = None
    redfish_fingerprint: str = ""  # 64 hex digits in lower case
    redfish_verify: bool = True

    plug: str = ""
    plug_command_topic: str = ""
    plug_state_topic: str = ""
    plug_query_topic: str = ""
    plug_query_payload: str = ""
    plug_on: str = ""
    plug_off: str = ""
    plug_state_key: str = ""  # empty: the whole payload is the state
    plug_state_on: str = ""
    plug_state_off: str = ""

    command: tuple[str, ...] = ()
    status_command: tuple[str, ...] = ()
    shutdown_command: tuple[str, ...] = ()
    cut_command: tuple[str, ...] = ()

    @property
    def ipmi_address(self) -> tuple[str, int]:
        """Host and port. The port of a URL is Redfish's, so IPMI does not take it."""
        host, port = split_address(self.bmc.removeprefix("https://"))
        return host, port if port and not self.bmc.startswith("https://") else IPMI_PORT

    @property
    def redfish_url(self) -> str:
        """Scheme, host and port, with no slash at the end."""
        return "https://" + self.bmc.removeprefix("https://")
