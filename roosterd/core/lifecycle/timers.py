"""Timers that pace repeated requests. They are not stored, so a restart repeats at once."""


class Timers:
    def __init__(self) -> None:
        self._next_due: dict[object, float] = {}

    def due(self, task: object, now: float, every: float) -> bool:
        """Returns True at most once in `every` seconds for each task."""
        if now < self._next_due.get(task, 0.0):
            return False
        self._next_due[task] = now + every
        return True

    def reset(self, task: object) -> None:
        self._next_due.pop(task, None)

    def prune(self, now: float) -> None:
        self._next_due = {task: at for task, at in self._next_due.items() if at > now}
