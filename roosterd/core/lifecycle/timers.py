"""Timers that pace repeated requests. They are not stored, so a restart repeats at once."""

_FORGET_AFTER = 600.0


class Timers:
    def __init__(self) -> None:
        self._next_due: dict[object, float] = {}
        self._conditions: dict[object, tuple[float, float]] = {}

    def due(self, task: object, now: float, every: float) -> bool:
        """Returns True at most once in `every` seconds for each task."""
        if now < self._next_due.get(task, 0.0):
            return False
        self._next_due[task] = now + every
        return True

    def reset(self, task: object) -> None:
        self._next_due.pop(task, None)

    def has_lasted(self, condition: object, now: float, seconds: float) -> bool:
        """Notes that a condition holds now, and says whether it has held for this long."""
        since, last = self._conditions.get(condition, (now, now))
        since = since if now - last < seconds / 2 else now
        self._conditions[condition] = since, now
        return now - since >= seconds

    def prune(self, now: float) -> None:
        self._next_due = {task: at for task, at in self._next_due.items() if at > now}
        self._conditions = {
            key: span for key, span in self._conditions.items() if now - span[1] < _FORGET_AFTER
        }
