"""The tables of the TOML file that name machines: [[group]], [[host]] and [[hold]]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from roosterd.core.addresses import mac_address
from roosterd.core.setting_declaration import REQUIRED, HostRanges, Timestamp, file_key
from roosterd.power.backend import Keys

GROUP_NAME = r"^\w([\w .-]{0,62}\w)?$"


def check_mac(text: str) -> str:
    if found := mac_address(text):
        return found
    raise ValueError(
        f"{text!r} is not a network card's MAC; write six bytes such as 02:00:5e:10:00:01, "
        "not all zero and with an even first byte"
    )


@dataclass(frozen=True, kw_only=True)
class TomlTable:
    place: str  # A message about the table starts with its place.
    given: Keys  # These are the keys that the table sets.


@dataclass(frozen=True, kw_only=True)
class GroupTable(TomlTable):
    name: str = file_key("group.name", REQUIRED, pattern=GROUP_NAME)
    """Shown in status and metrics. Renaming a group starts new time series."""
    hosts: HostRanges = file_key("group.hosts", ())
    """Names and ranges, as a string or a list; an inventory's group column adds more. A machine can
    be in one group only."""


@dataclass(frozen=True, kw_only=True)
class HostTable(TomlTable):
    name: str = file_key("host.name", REQUIRED)
    """One machine. A short name that fits two machines serves neither."""
    mac: str | None = file_key("host.mac", None, check=check_mac)
    """Beats the inventory files and the ad. A wrong one wakes another machine."""


@dataclass(frozen=True, kw_only=True)
class HoldTable(TomlTable):
    hosts: HostRanges = file_key("hold.hosts", REQUIRED, min_length=1)
    """Names and ranges. A short name holds every machine that it fits."""
    reason: str = file_key("hold.reason", REQUIRED, min_length=1)
    """Why. Anyone who can read the status sees it."""
    by: str = file_key("hold.by", "")
    """Who to ask. Without it, nobody knows who may lift the hold."""
    start: Timestamp = file_key("hold.start", 0.0)
    """When it begins; local time if no zone is given. Jobs started earlier run on."""
    end: Timestamp = file_key("hold.end", 0.0)
    """When it ends, whether or not the work is done. A date alone is that day's 00:00."""


@dataclass(frozen=True)
class InventoryInput:
    """All that the settings say about machines."""

    toml_file: Path | None
    files: Sequence[Path]
    wake: TomlTable
    groups: Sequence[GroupTable]
    hosts: Sequence[HostTable]
    holds: Sequence[HoldTable]
    secrets: Mapping[Path, SecretStr]
    wakeup_cmd: tuple[str, ...]  # This is HTCondor's command, unless [wake] has its own.
