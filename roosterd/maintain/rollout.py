"""Decides whose turn it is, how many machines are out of service, and when to stop."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from roosterd.core.enums.machines import State
from roosterd.core.enums.service import UNDER_WAY
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.errors import RequestError
from roosterd.maintain.command_lines import CommandLines
from roosterd.maintain.records import MaintenanceRecords
from roosterd.maintain.turn import Turn, TurnEnd, TurnRules


class Rollout:
    def __init__(
        self,
        records: MaintenanceRecords,
        lines: Mapping[str, CommandLines],
        rules: TurnRules,
        most: int,
        stop_after: int,
        again: bool = False,
    ) -> None:
        self.records, self._lines, self._rules = records, lines, rules
        self._most, self._stop_after, self._again = most, stop_after, again
        done = [name for name in lines if records.stage(name) is Stage.DONE and not again]
        self.ends = dict.fromkeys(done, TurnEnd(Stage.DONE))
        self.waiting = {name for name in lines if name not in self.ends}
        self.turns: dict[str, Turn] = {}
        self._tasks: dict[str, asyncio.Task[TurnEnd]] = {}
        self.is_stopping = False

    def having(self, stage: Stage) -> list[str]:
        return [name for name, end in self.ends.items() if end.stage is stage]

    def in_order(self) -> list[str]:
        """Machines that are out of service already come first, then those that cost no job."""

        def rank(name: str) -> tuple[bool, bool, int, bool, str]:
            machine, stage = self.records.machines[name], self.records.stage(name)
            is_up, jobs = machine["state"] == State.UP, machine["jobs_running"]
            return stage not in UNDER_WAY, stage is not Stage.FAILED, jobs, not is_up, name

        return sorted(self.waiting, key=rank)

    def stop(self) -> None:
        """Machines on which a command has begun are finished. No other is touched."""
        self.is_stopping = True
        for turn in self.turns.values():
            turn.is_called_off = True

    async def run(self, show: Callable[["Rollout"], None]) -> None:
        self._enlist()
        try:
            while self.turns or (self.waiting and not self.is_stopping):
                self.records.poll([*self.turns, *(self.waiting if self._free() else ())])
                if not self.records.silence:
                    self._begin_turns()
                show(self)
                await asyncio.sleep(self._rules.poll_interval)
                self._collect()
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        show(self)
        if self._lines.keys() <= {*self.having(Stage.DONE), *self.records.gone}:
            with suppress(RequestError):  # The records also end by age.
                self.records.daemon.maintain(list(self._lines), self.records.reason, None)

    def _enlist(self) -> None:
        if names := list(self.waiting):
            for stage in (None, Stage.WAITING) if self._again else (Stage.WAITING,):
                self.records.daemon.maintain(names, self.records.reason, stage)

    def _free(self) -> int:
        """A machine that failed is out of service too, but one turn is always allowed."""
        most = max(1, self._most - len(self.having(Stage.FAILED)))
        return 0 if self.is_stopping else max(0, most - len(self.turns))

    def _begin_turns(self) -> None:
        for name in self.in_order()[: self._free()] if self._free() else ():
            self.waiting.remove(name)
            turn = self.turns[name] = Turn(name, self._lines[name], self.records, self._rules)
            self._tasks[name] = asyncio.create_task(turn.take())

    def _collect(self) -> None:
        for name in [name for name, task in self._tasks.items() if task.done()]:
            del self.turns[name]
            end = self._tasks.pop(name).result()
            if end.stage is Stage.WAITING:
                self.waiting.add(name)
            else:
                self.ends[name] = end
        if len(self.having(Stage.FAILED)) >= self._stop_after:
            self.stop()
