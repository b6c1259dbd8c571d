"""The run times of jobs that have finished, by schedd, user, command and cores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from roosterd.core.matching.job_class import RuntimeKey, without_cores

MAX_KEYS = 4000
MAX_KEY_LENGTH = 1000
_KEPT = 8  # So many run times are kept for each key.


@dataclass
class PastRunTimes:
    """The latest run times of each key. Its fields are stored, by name, over restarts."""

    # The latest time is the last of its list, and the latest key is the last of the table.
    seconds: dict[RuntimeKey, list[float]] = field(default_factory=dict)
    # Each schedd's history has been read up to this time, by that schedd's clock.
    read_until: dict[str, float] = field(default_factory=dict)

    def add(self, key: RuntimeKey, seconds: float) -> None:
        """Records one run, with and without its cores, and drops the keys that are oldest."""
        if len(key) <= MAX_KEY_LENGTH:
            for table_key in (key, without_cores(key)):
                earlier = self.seconds.pop(table_key, [])
                self.seconds[table_key] = [*earlier, seconds][-_KEPT:]
        while len(self.seconds) > MAX_KEYS:
            del self.seconds[next(iter(self.seconds))]

    def of(self, key: RuntimeKey) -> Sequence[float]:
        """Returns the run times of the key, or else of the same command with any cores."""
        return self.seconds.get(key) or self.seconds.get(without_cores(key), ())
