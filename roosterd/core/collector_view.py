"""What the collector says about machines, boiled down to what their lifecycle depends on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.core.enums import Gate, Mark
from roosterd.core.model import Nic


class MachineStatus(NamedTuple):
    """One machine's ads. With neither `live` nor `offline`, they are stale or Absent."""

    live: bool = False
    offline: bool = False
    heard: float = 0.0
    startd: int = 0
    address: str = ""
    version: str = ""  # changes when its whole ads are worth fetching again
    nic: Nic = Nic()
    own_address: bool = True  # False if its address names another host, as a clone's does
    jobs_running: int = 0
    job_ids: tuple[str, ...] = ()  # of the first few, with their users
    job_starts: int = 0
    gate: Gate = Gate.NONE
    hold_note: str = ""
    fenced: bool = False
    mark: Mark | None = None
    marked_absent: bool = False
    marked_failures: int = 0
    marks_agree: bool = True  # False if some of its ads are marked and should not be, or reverse


class CachedAds(NamedTuple):
    """A machine's whole ads, packed by `pool`, for the day that the collector has none."""

    version: str
    packed: bytes


@dataclass(frozen=True)
class CollectorView:
    at: float  # when the question was asked, so nothing in the answer is older
    machines: Mapping[str, MachineStatus]
    collector_started: int = 0
    whole: bool = True
    asked: frozenset[str] = frozenset()  # of a partial census: these have no ad if not listed
