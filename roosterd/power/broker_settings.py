"""The [mqtt] table, which both the plugs and the published events use."""

# ruff: noqa: RUF009  # SHIM
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from roosterd.core.addresses import host_name
from roosterd.core.setting import Setting

TLS_PORT = 8883


def check_topic(text: str) -> str:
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


@dataclass(frozen=True)
class MqttSettings:
    host: str = Setting("mqtt.host", "", check=_check_host).help(
        "Its name or address. Whoever may publish there switches plugs."
    )
    port: int = Setting("mqtt.port", 1883, ge=1, le=65535).help(
        f"Its port; the default is {TLS_PORT} with tls. A mismatch never connects."
    )
    user: str = Setting("mqtt.user", "").help(
        "The account. Limit it to the plugs' and roosterd's topics."
    )
    password: SecretStr | None = Setting("mqtt.password_file", None).help(
        "A file with its password, sent in clear without tls."
    )
    tls: bool = Setting("mqtt.tls", False).help(
        "Encrypt, and verify the broker. Without it, orders can be forged."
    )
    ca_file: Path | None = Setting("mqtt.ca_file", None).help(
        "The broker's CA. Without it, every CA of the system is trusted."
    )
    cert_file: Path | None = Setting("mqtt.cert_file", None).help(
        "A client certificate. Plugs and events stop when it expires."
    )
    key_file: Path | None = Setting("mqtt.key_file", None).help(
        "Its key, unencrypted. Let only roosterd read it."
    )
