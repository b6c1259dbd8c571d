"""What the daemon needs of a pool. HTCondor provides it, and so does the simulation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from roosterd.core.acts import Errand
from roosterd.core.census import Census, Portrait
from roosterd.core.model import Marking
from roosterd.core.plan import Plan, Situation


@dataclass(frozen=True)
class Survey:
    census: Census
    silent: Mapping[str, str] = field(default_factory=dict)  # schedds, with what went wrong
    skipped: Sequence[str] = ()  # ads and jobs that could not be used, with why


class Pool(Protocol):
    """Every call may raise PoolError."""

    async def survey(self, keep: Collection[str]) -> Survey:
        """Reads machines, then jobs. `keep` names the job classes that have wakes pending."""

    async def plan(self, situation: Situation, remembered: Mapping[str, bytes]) -> Plan:
        """Plans on the last survey."""

    async def portraits(self, versions: Mapping[str, str]) -> dict[str, Portrait]: ...

    async def glance(self, machines: Collection[str]) -> Census | None: ...

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[Census, bool]: ...

    async def run_errand(self, errand: Errand, portrait: bytes | None) -> str:
        """What went wrong, or the empty string."""

    async def long_form(self, machine: str, portrait: bytes | None) -> str: ...

    async def why_not_cut(self, machine: str) -> str: ...

    async def why_not_shut_down(self, address: str) -> str: ...
