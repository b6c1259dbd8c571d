"""What the daemon gives to those who watch it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from roosterd.core.enums import Diagnosis, Reason, State
from roosterd.core.lifecycle.stored_state import CounterKey


@dataclass
class Cycle:
    succeeded_at: float = 0.0
    seconds: float = 0.0  # of the last pass
    total_seconds: float = 0.0
    passes: int = 0
    stalled: bool = False  # it has not come round, well or badly, for far too long


@dataclass
class Health:
    """Facts about this process, lost at a restart."""

    cycles: Mapping[str, Cycle]  # "negotiation" and "rooster"
    errors: Counter[str] = field(default_factory=Counter)  # by sort of peer, never by its name
    reload_failed: bool = False
    store_failed: bool = False

    @property
    def turning(self) -> bool:
        return not any(cycle.stalled for cycle in self.cycles.values())


@dataclass(frozen=True)
class Readings:
    """Facts about the pool, computed from the ledger and the store at one moment."""

    states: Mapping[str, State]  # by machine
    machines: Mapping[tuple[State, str], int]  # by state and group
    diagnoses: Mapping[Diagnosis, int]  # machines that are down with one
    held: int
    gates_failing: int
    idle_jobs: Mapping[Reason, int]
    # Counts since the database was made. The keys:
    #   ("wakes", method, "up" | "failed" | "excused" | "escalated"), ("failures", diagnosis),
    #   ("withdrawn",), ("unused", cause), ("boots", upper bound), ("boot_seconds",),
    #   ("seconds_asleep", group), ("joules_saved", group)
    counters: Mapping[CounterKey, float]
    paused: bool
    dry_run: bool
    breaker_open: bool
    may_mark: bool
