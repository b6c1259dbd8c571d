"""What the engine needs of a pool. HTCondor provides it, and so does the simulation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from roosterd.core.actions import Marking, StartdRequest, StartdResult
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.inspection import Inspection
from roosterd.core.model.machine import Startd
from roosterd.core.planner.plan import Plan, PlannerInput

if TYPE_CHECKING:
    from roosterd.core.planner.planner import PlannerMemory

ADS_AT_ONCE = 250  # One call restores the offline ads of so many machines.


@dataclass(frozen=True)
class PoolView:
    """What one query of the whole pool found."""

    view: CollectorView
    silent: Mapping[str, str] = field(default_factory=dict)  # Each failed schedd has its cause.
    skipped: Sequence[str] = ()  # Each line names an ad or a job that is unusable, and says why.


class QueueCounts(NamedTuple):
    """What a schedd last told the collector of its jobs."""

    idle: int = 0
    submitted: int = 0  # The schedd has taken so many jobs since its start.


class Pool(Protocol):
    """The calls that the engine makes. Each may raise PoolError, and `Worker` describes it."""

    @property
    def planner_memory(self) -> "PlannerMemory": ...

    async def query_pool(self, keep: Collection[str]) -> PoolView: ...

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan: ...

    async def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]: ...

    async def poll_machines(self, machines: Collection[str]) -> CollectorView | None: ...

    async def queue_counts(self) -> Mapping[str, QueueCounts]: ...

    async def reschedule(self) -> str: ...

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]: ...

    async def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool: ...

    async def ask_startd(self, request: StartdRequest) -> StartdResult: ...

    async def long_form(self, machine: str, packed_ads: bytes | None) -> str: ...

    async def inspect(
        self, machine: str, known: Sequence[Startd], ask_all: bool = False
    ) -> Inspection: ...

    async def startd_answers(self, address: str) -> bool: ...
