"""The facts that the daemon hands to its metrics, its health check and its MQTT feed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import Condition, State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.lifecycle.stored_state import CounterKey


class Peer(StrEnum):
    """Errors are counted for these sorts of peer, and for each power Method."""

    COLLECTOR = auto()
    SCHEDD = auto()
    STARTD = auto()
    STORE = auto()
    ROOSTERD = auto()  # These errors are bugs, and each kind is logged with its traceback.


class CycleName(StrEnum):
    NEGOTIATION = auto()
    ROOSTER = auto()


@dataclass
class Cycle:
    """The timings of one of the daemon's two cycles."""

    succeeded_at: float = 0.0
    seconds: float = 0.0  # The last pass took this long.
    total_seconds: float = 0.0
    passes: int = 0
    stalled: bool = False  # No pass has ended, well or badly, for far too long.


@dataclass
class Health:
    """Facts about this process, which are lost at a restart."""

    cycles: Mapping[CycleName, Cycle]
    errors: Counter[Peer | Method] = field(default_factory=Counter)
    reload_failed: bool = False
    store_failed: bool = False
    standby: bool = False

    @property
    def no_cycle_stalled(self) -> bool:
        return not any(cycle.stalled for cycle in self.cycles.values())


@dataclass(frozen=True)
class Readings:
    """Facts about the pool, computed from its state and the store at one moment."""

    states: Mapping[str, State]  # The key is the machine's name.
    machines: Mapping[tuple[State, str], int]  # The key is a state and a group.
    diagnoses: Mapping[Diagnosis, int]  # Only machines that are down are counted.
    held: int
    missing_held: Mapping[str, int]  # The keys are groups.
    gates_failing: int
    conditions: Mapping[Condition, int]
    devices_in_doubt: int
    watts: Mapping[str, float]  # The keys are groups.
    cap_watts: Mapping[str, float]  # The keys of these two are the names of caps.
    watts_under_cap: Mapping[str, float]
    idle_jobs: Mapping[Reason, int]
    disagreements: Mapping[Disagreement, int]  # The values are numbers of idle jobs.
    counters: Mapping[CounterKey, float]  # These count from when the database was made.
    paused: bool
    dry_run: bool
    breaker_open: bool
    may_mark: bool


# The fields have no defaults, so that a new one cannot be left out and read zero for ever.
EMPTY_POOL = Readings(
    states={},
    machines={},
    diagnoses={},
    held=0,
    missing_held={},
    gates_failing=0,
    conditions={},
    devices_in_doubt=0,
    watts={},
    cap_watts={},
    watts_under_cap={},
    idle_jobs={},
    disagreements={},
    counters={},
    paused=False,
    dry_run=False,
    breaker_open=False,
    may_mark=False,
)
