"""The time that one plan may take, and who has used it."""

from collections import defaultdict
from collections.abc import Callable

# Shares of the budget. Each step stops early enough to leave time for those after it.
MATCHING = 0.4
COSTLY_USERS = 0.7
SERVING = 0.8
PACKING = 1.0
EXPLAINING = 1.2
FAIR_PART = 0.1  # for one job class's first search, and for one user once time is short


class Budget:
    def __init__(self, seconds: float, spent: Callable[[], float]) -> None:
        self._seconds, self._spent = seconds, spent
        self._billed: defaultdict[str, float] = defaultdict(float)

    def used(self) -> float:
        """The share that is gone."""
        return self._spent() / self._seconds

    def past(self, share: float) -> bool:
        return self.used() > share

    def bill(self, user: str, share: float) -> bool:
        """Records time spent on a user's expressions. False if it is the others' turn now."""
        self._billed[user] += share
        return not self.past(COSTLY_USERS if self._billed[user] > FAIR_PART else EXPLAINING)
