"""Decides whose turn it is, how many machines are out of service, and when to stop."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from roosterd.control.requests import MaintainRequest
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import UNDER_WAY
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.errors import RequestError
from roosterd.maintain.command_lines import CommandLines
from roosterd.maintain.records import MaintenanceRecords
from roosterd.maintain.turn import Turn, TurnEnd, TurnRules


class Rollout:
    """One run of `roosterd maintain`. Each machine is in `waiting`, `turns` or `ends`."""

    def __init__(
        self,
        records: MaintenanceRecords,
        lines: Mapping[str, CommandLines],
        rules: TurnRules,
        most: int,
        stop_after: int,
        again: bool = False,
    ) -> None:
        self.records = records
        self._lines = lines
        self._rules = rules
        self._most = most
        self._stop_after = stop_after
        self._again = again
        done = [name for name in lines if records.stage(name) is Stage.DONE and not again]
        self.ends = dict.fromkeys(done, TurnEnd(Stage.DONE))
        self.waiting = {name for name in lines if name not in self.ends}
        self.turns: dict[str, Turn] = {}
        self._tasks: dict[str, asyncio.Task[TurnEnd]] = {}
        self.is_stopping = False

    def having(self, stage: Stage) -> list[str]:
        return [name for name, end in self.ends.items() if end.stage is stage]

    def in_order(self) -> list[str]:
        """Sorts the waiting machines: first those out of service, then those with fewest jobs."""

        def rank(name: str) -> tuple[bool, bool, int, bool, str]:
            machine = self.records.machines[name]
            stage = self.records.stage(name)
            return (
                stage not in UNDER_WAY,
                stage is not Stage.FAILED,
                machine.jobs_running,
                machine.state is not State.UP,
                name,
            )

        return sorted(self.waiting, key=rank)

    def stop(self) -> None:
        """Finishes the machines on which a command has begun, and touches no other."""
        self.is_stopping = True
        for turn in self.turns.values():
            turn.is_called_off = True

    async def run(self, show: Callable[["Rollout"], None]) -> None:
        self._enlist()
        try:
            while self.turns or (self.waiting and not self.is_stopping):
                names = list(self.turns)
                if self._free_turns() or self._turns_that_may_never_begin():
                    names += self.waiting
                self.records.poll(names)
                if not self.records.silence:
                    self._begin_turns()
                    self._make_way()
                show(self)
                await asyncio.sleep(self._rules.poll_interval)
                self._collect()
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        show(self)
        # Only the records of an unfinished run stay, and none of a machine that it never touched.
        is_finished = self._lines.keys() <= {*self.having(Stage.DONE), *self.records.gone}
        if ended := (self._lines if is_finished else self.having(Stage.SKIPPED)):
            with suppress(RequestError):  # The records also end by age.
                self._set_stage(ended, None)

    def _enlist(self) -> None:
        """Gives each waiting machine a record. With `again`, its old one is ended first."""
        if not self.waiting:
            return
        if self._again:
            self._set_stage(self.waiting, None)
        self._set_stage(self.waiting, Stage.WAITING)

    def _set_stage(self, names: Iterable[str], stage: Stage | None) -> None:
        self.records.daemon.ask(MaintainRequest(list(names), self.records.reason, stage))

    def _free_turns(self) -> int:
        """Returns how many more machines may be taken out of service now."""
        if self.is_stopping:
            return 0
        # A machine that failed is out of service too, but one turn is always allowed.
        most = max(1, self._most - len(self.having(Stage.FAILED)))
        return max(0, most - len(self.turns))

    def _begin_turns(self) -> None:
        free = self._free_turns()
        if not free:
            return
        for name in self.in_order()[:free]:
            self.waiting.remove(name)
            turn = self.turns[name] = Turn(name, self._lines[name], self.records, self._rules)
            self._tasks[name] = asyncio.create_task(turn.take())

    def _turns_that_may_never_begin(self) -> list[Turn]:
        """Returns the turns of busy machines that have no gate, and so may get job after job."""
        return [turn for turn in self.turns.values() if turn.waits_without_a_gate]

    def _make_way(self) -> None:
        """Has such machines give their turns to those that could begin at once."""
        blocked = self._turns_that_may_never_begin()
        if not blocked:
            return
        without_jobs = sum(not self.records.machines[name].jobs_running for name in self.waiting)
        for turn in blocked[:without_jobs]:
            turn.is_called_off = True

    def _collect(self) -> None:
        """Takes in the turns that have ended, and stops if too many have failed."""
        for name in [name for name, task in self._tasks.items() if task.done()]:
            del self.turns[name]
            end = self._tasks.pop(name).result()
            if end.stage is Stage.WAITING:
                self.waiting.add(name)
            else:
                self.ends[name] = end
        if len(self.having(Stage.FAILED)) >= self._stop_after:
            self.stop()
