"""The [mqtt] table, which both the plugs and the published events use."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from roosterd.core.addresses import host_name
from roosterd.core.setting_declaration import file_key

TLS_PORT = 8883


def check_topic(text: str) -> str:
    """Returns the text if a message can be published on it, or raises ValueError."""
    if "+" in text or "#" in text or not text.isprintable():
        raise ValueError(f"{text!r} is no MQTT topic; remove +, # and control characters")
    return text


def _check_host(text: str) -> str:
    if text and not host_name(text):
        try:
            ipaddress.IPv6Address(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a host; give a name or an address alone") from None
    return text


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host_name(host) == "localhost"


@dataclass(frozen=True)
class MqttSettings:
    host: str = file_key("mqtt.host", "", check=_check_host)
    """Its name or address. Whoever may publish there switches plugs."""
    port: int = file_key("mqtt.port", 1883, ge=1, le=65535)
    """Its port; the default is 8883 with tls. A mismatch never connects."""
    user: str = file_key("mqtt.user", "")
    """The account. Limit it to the plugs' and roosterd's topics."""
    password: SecretStr | None = file_key("mqtt.password_file", None)
    """A file with its password. With tls = false, it travels in clear."""
    tls: bool = file_key("mqtt.tls", False)
    """Encrypt, and verify the broker. The default is true if a password goes to another host.
    Without it, orders can be forged."""
    ca_file: Path | None = file_key("mqtt.ca_file", None)
    """The broker's CA. Without it, every CA of the system is trusted."""
    cert_file: Path | None = file_key("mqtt.cert_file", None)
    """A client certificate. Plugs and events stop when it expires."""
    key_file: Path | None = file_key("mqtt.key_file", None)
    """Its key, unencrypted. Let only roosterd read it."""
