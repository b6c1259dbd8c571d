"""The run times of jobs that have finished, by schedd, user, command and cores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from roosterd.core.matching.job_class import RuntimeKey, without_cores

MAX_KEYS, MAX_KEY_LENGTH = 4000, 1000
_KEPT = 8


@dataclass
class PastRunTimes:
    # The latest time is the last of its list, and the latest key is the last of the table.
    seconds: dict[RuntimeKey, list[float]] = field(default_factory=dict)
    # Each schedd's history has been read up to this time, by that schedd's clock.
    read_until: dict[str, float] = field(default_factory=dict)

    def add(self, key: RuntimeKey, seconds: float) -> None:
        for each in (key, without_cores(key)) if len(key) <= MAX_KEY_LENGTH else ():
            self.seconds[each] = [*self.seconds.pop(each, [])[1 - _KEPT :], seconds]
        while len(self.seconds) > MAX_KEYS:
            del self.seconds[next(iter(self.seconds))]

    def of(self, key: RuntimeKey) -> Sequence[float]:
        """Where no job has asked for just these cores, the same command with others counts."""
        return self.seconds.get(key) or self.seconds.get(without_cores(key), ())
