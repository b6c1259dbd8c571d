"""The tables of the TOML file that name machines: [[group]], [[host]], [[hold]] and [[window]]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from roosterd.core.addresses import mac_address
from roosterd.core.setting_declaration import (
    MILLION,
    REQUIRED,
    YEAR,
    ClassAdText,
    HostRanges,
    Seconds,
    Timestamp,
    TimeText,
    TimeTexts,
    file_key,
)
from roosterd.power.backend import Keys

GROUP_NAME = r"^\w([\w .-]{0,62}\w)?$"


def check_mac(text: str) -> str:
    """Returns the MAC in its usual spelling, or raises ValueError."""
    if mac := mac_address(text):
        return mac
    raise ValueError(
        f"{text!r} is not a network card's MAC; write six bytes such as 02:00:5e:10:00:01, "
        "not all zero and with an even first byte"
    )


@dataclass(frozen=True, kw_only=True)
class TomlTable:
    """One table of the file, as it was written."""

    place: str  # A message about the table starts with its place.
    given: Keys  # These are the keys that the table sets.


@dataclass(frozen=True, kw_only=True)
class GroupTable(TomlTable):
    name: str = file_key("group.name", REQUIRED, pattern=GROUP_NAME)
    """Shown in status and metrics. Renaming a group starts new time series."""
    hosts: HostRanges = file_key("group.hosts", ())
    """Names, ranges and globs, as a string or a list; an inventory's group column adds more. A
    machine can be in one group only."""
    constraint: ClassAdText = file_key("group.constraint", "")
    """A ClassAd expression on a slot's ad, such as "TotalGPUs > 0", which adds the machines that
    are in no other group. A node writes its own ad, so it gets a BMC only if a file names it."""


@dataclass(frozen=True, kw_only=True)
class HostTable(TomlTable):
    name: str = file_key("host.name", REQUIRED)
    """One machine. A short name that fits two machines serves neither."""
    mac: str | None = file_key("host.mac", None, check=check_mac)
    """Beats the inventory files and the ad. A wrong one wakes another machine."""


@dataclass(frozen=True, kw_only=True)
class HoldTable(TomlTable):
    hosts: HostRanges = file_key("hold.hosts", REQUIRED, min_length=1)
    """Names, ranges, globs and @groups. A short name holds every machine that it fits."""
    reason: str = file_key("hold.reason", REQUIRED, min_length=1)
    """Why. Anyone who can read the status sees it."""
    by: str = file_key("hold.by", "")
    """Who to ask. Without it, nobody knows who may lift the hold."""
    start: Timestamp = file_key("hold.start", 0.0)
    """When it begins; local time if no zone is given. Jobs started earlier run on."""
    end: Timestamp = file_key("hold.end", 0.0)
    """When it ends, whether or not the work is done. A date alone is that day's 00:00."""


@dataclass(frozen=True, kw_only=True)
class WindowTable(TomlTable):
    name: str = file_key("window.name", REQUIRED, min_length=1)
    """Shown in status and metrics, and as the reason of its holds."""
    hosts: HostRanges = file_key("window.hosts", ())
    """A selection: names, ranges, globs and @groups. Without it, the window is for all machines."""
    by: str = file_key("window.by", "")
    """Who to ask about it."""
    timezone: str = file_key("window.timezone", "")
    """Such as "Europe/Berlin". Without it, the times follow this host's zone, which may be UTC."""
    start: TimeText = file_key("window.start", "00:00")
    """Such as "08:00", "Fri 18:00", or "2030-03-01 08:00" for a single window."""
    end: TimeText = file_key("window.end", "24:00")
    """Written like start. It is the first such time after the start, so it may be the next day."""
    days: TimeTexts = file_key("window.days", ())
    """The days on which it begins, such as "mon-fri". Without this or rrule, it is every day."""
    rrule: str = file_key("window.rrule", "")
    """The days as an iCalendar rule, such as "FREQ=MONTHLY;BYDAY=1SA"."""
    dates: TimeTexts = file_key("window.dates", ())
    """It begins only on these dates, or in ranges such as "2030-01-07..2030-03-22"."""
    holidays: TimeTexts = file_key("window.holidays", ())
    """It does not begin on these dates or in these ranges."""
    keep_on: bool = file_key("window.keep_on", False)
    """Have the machines up by the start, and keep them up. They draw power all that time."""
    no_jobs: bool = file_key("window.no_jobs", False)
    """Hold the machines. Jobs that started earlier run on."""
    drain_before: Seconds = file_key("window.drain_before", 0.0, ge=0, le=YEAR)
    """With no_jobs, begin the hold so long before the start, so that jobs can finish."""
    evict: bool = file_key("window.evict", False)
    """With no_jobs, EVICT the jobs that still run at the start. Their work is lost."""
    spares: int = file_key("window.spares", 0, ge=0, le=MILLION)
    """Idle machines to keep up among these, in place of their groups' spares."""
    max_watts: float = file_key("window.max_watts", 0.0, ge=0)
    """A cap on these machines' draw; 0 is none. Other caps still hold."""
    drain_to_cap: bool = file_key("window.drain_to_cap", False)
    """Over this cap, also hold busy machines. No job is evicted."""


@dataclass(frozen=True)
class InventoryInput:
    """All that the settings say about machines."""

    toml_file: Path | None
    files: Sequence[Path]
    wake: TomlTable
    groups: Sequence[GroupTable]
    hosts: Sequence[HostTable]
    holds: Sequence[HoldTable]
    windows: Sequence[WindowTable]
    secrets: Mapping[Path, SecretStr]
    wakeup_cmd: tuple[str, ...]  # This is HTCondor's command, unless [wake] has its own.
