"""The settings in force, and what a reload has changed."""

from dataclasses import dataclass, field

from msgspec import UNSET, UnsetType


@dataclass
class SettingReport:
    """One setting."""

    key: str
    """Its name, such as `rooster.max_booting`."""
    value: str
    """Its value, as text."""
    source: str
    """Where that value comes from."""
    set_by: str | UnsetType = UNSET
    """Who set it with `roosterd config set`."""
    set_at: float | UnsetType = UNSET
    """When they did."""


@dataclass
class ConfigReply:
    """The settings in force."""

    file: str | None
    """The configuration file."""
    settings: list[SettingReport]
    """Every setting."""


@dataclass
class ChangeReport:
    key: str
    old: str
    new: str
    needs_restart: bool


@dataclass
class ChangesReply:
    changes: list[ChangeReport]
    warnings: list[str] = field(default_factory=list)


@dataclass
class ConfigCheckReply:
    """What the service meets when it reads its settings."""

    file: str
    problems: list[str]
    warnings: list[str]
