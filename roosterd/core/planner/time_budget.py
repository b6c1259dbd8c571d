"""The time that one plan may take, and which users' jobs have used it."""

from collections import defaultdict
from collections.abc import Callable

# Each step stops at its share of the budget, early enough to leave time for the steps after it.
MATCHING = 0.4
COSTLY_USERS = 0.7
SERVING = 0.8
PACKING = 1.0
EXPLAINING = 1.2
FAIR_PART = 0.1  # One class's first search may take this share, and a user past it is costly.


class TimeBudget:
    """Measures time in shares of `seconds`. `spent` returns the seconds on a running clock."""

    def __init__(self, seconds: float, spent: Callable[[], float]) -> None:
        self._seconds = seconds
        self._spent = spent
        # The budget starts now, so that a pool too large to read in time still gets part of a plan.
        self._began = spent()
        self._charged: defaultdict[str, float] = defaultdict(float)

    def used(self) -> float:
        """Returns the share of the budget that is gone."""
        return (self._spent() - self._began) / self._seconds

    def past(self, share: float) -> bool:
        """Says whether more than this share of the budget is gone."""
        return self.used() > share

    def charge(self, user: str, share: float) -> bool:
        """Records time spent on a user's expressions. Returns False if the user must stop."""
        self._charged[user] += share
        is_costly = self._charged[user] > FAIR_PART
        return not self.past(COSTLY_USERS if is_costly else EXPLAINING)
