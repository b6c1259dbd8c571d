"""The root of the settings, and the tables that only the daemon's outputs use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from roosterd.core.addresses import split_address
from roosterd.core.policy import Policy
from roosterd.core.setting_declaration import (
    HOUR,
    MILLION,
    CommandLine,
    Seconds,
    file_key,
    live_key,
    nested,
)
from roosterd.files import DEFAULT_STATE_DIR
from roosterd.power.broker_settings import MqttSettings, check_topic


def _check_listen(text: str) -> str:
    if text and split_address(text)[1] is None:
        raise ValueError(f'{text!r} has no port; write "127.0.0.1:9400", or "" for off')
    return text


@dataclass(frozen=True)
class MetricsSettings:
    listen: str = file_key("metrics.listen", "127.0.0.1:9400", check=_check_listen)
    """Address and port, IPv6 in brackets; empty is off. Whoever reaches it can read it."""

    @property
    def address(self) -> tuple[str, int] | None:
        if not self.listen:
            return None
        host, port = split_address(self.listen)
        return host, port or 0


@dataclass(frozen=True)
class LogSettings:
    level: Literal["debug", "info", "warning", "error"] = live_key("log.level", "info")
    """debug, info, warning or error. Above info, wakes leave no line."""
    format: Literal["auto", "console", "json"] = live_key("log.format", "auto")
    """console, json, or auto: console on a terminal. Only json is safe to parse."""


@dataclass(frozen=True)
class EventsSettings:
    mqtt: bool = live_key("events.mqtt", False)
    """Publish events. Subscribers see machine and user names."""
    topic: str = file_key("events.topic", "roosterd", min_length=1, check=check_topic)
    """The topics' prefix. Two daemons on one overwrite each other."""
    buffer: int = live_key("events.buffer", 1000, ge=1, le=MILLION)
    """Events kept while the broker is away. More are dropped."""
    hook: CommandLine = file_key("events.hook", ())
    """A program to run on failures and quarantines, with no shell, as roosterd's user."""
    hook_timeout: Seconds = live_key("events.hook_timeout", 30.0, ge=0.1, le=HOUR)
    """Its deadline, at which it is killed."""


@dataclass(frozen=True)
class ReportSettings:
    price_per_kwh: float = live_key("report.price_per_kwh", 0.0, ge=0, le=1e6)
    """In whole units of the currency, such as 0.28. With 0, the report shows no money."""
    currency: str = live_key("report.currency", "")
    """Such as "EUR". It is only printed."""
    co2_kg_per_kwh: float = live_key("report.co2_kg_per_kwh", 0.0, ge=0, le=5)
    """In kilograms, not grams, such as 0.35. With 0, the report shows no CO2."""


@dataclass(frozen=True)
class Settings:
    """Every setting but those of single machines, which the inventory holds."""

    state_dir: Path = file_key("state_dir", DEFAULT_STATE_DIR)
    """The database, lock and control socket; made if missing. A change leaves the holds made by
    command behind."""
    inventory: tuple[Path, ...] = file_key("inventory", ())
    """Files in ethers, CSV or TSV form. Whoever edits them decides where passwords go."""
    dry_run: bool = file_key("dry_run", False)
    """Make a dry run, as `run --dry-run` does: nothing is woken."""
    advertise: bool = live_key("pool.advertise", True)
    """Keep an ad in the collector. Without it, `why` and `status` on other hosts know no hold."""
    follow_negotiator: Literal["auto", "always", "never"] = file_key(
        "pool.follow_negotiator", "auto"
    )
    """Stand by unless this host's negotiator runs; "auto" does so if HAD_LIST is set."""
    report: ReportSettings = nested(ReportSettings)
    policy: Policy = nested(Policy)  # `Config.policy` adds each machine's rules.
    metrics: MetricsSettings = nested(MetricsSettings)
    log: LogSettings = nested(LogSettings)
    mqtt: MqttSettings = nested(MqttSettings)
    events: EventsSettings = nested(EventsSettings)
