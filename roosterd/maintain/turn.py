"""Takes one machine through its maintenance, from the stage that its record has reached."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from roosterd import process
from roosterd.control.replies.machines import MachineReport
from roosterd.core.durations import duration
from roosterd.core.enums.machines import Doubt, State
from roosterd.core.enums.service import UNDER_WAY, CommandResult, Gate
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.lifecycle.service.maintenance import MAX_OUTPUT, RETIRED
from roosterd.explain.intent_text import doubt_text
from roosterd.explain.messages.service import COMMAND_RESULT, GATE_STAGE
from roosterd.explain.messages.wakes import DIAGNOSIS
from roosterd.maintain.command_lines import OPTIONS, CommandLines
from roosterd.maintain.records import MaintenanceRecords

# An update may restart HTCondor. The new startd gets this long to reach the collector, so that
# it is not taken for the one that follows the reboot.
_RESTART_TIME = 10.0
_REBOOT_COMMAND_GRACE = 30.0  # An ssh may never learn that its server has gone.
_MISSED_POLLS = 5
_SSH_LOST_CONNECTION = 255
_RELEASED = "someone lifted its hold, so it is back in service with the work unfinished"


async def _run_as_caller(argv: list[str], timeout: float) -> process.Finished:
    return await process.run(argv, stdin=b"", timeout=timeout, env=os.environ)


@dataclass(frozen=True)
class TurnRules:
    timeout: float  # Each command may take this long.
    boot_timeout: float
    run: Callable[[list[str], float], Awaitable[process.Finished]] = _run_as_caller
    poll_interval: float = 1.0


class TurnEnd(NamedTuple):
    stage: Stage
    output: str = ""


class _Ended(Exception):
    """The turn ends early, from whichever stage it is in."""

    def __init__(self, stage: Stage, output: str = "") -> None:
        self.end = TurnEnd(stage, output)


class Turn:
    def __init__(
        self, name: str, lines: CommandLines, records: MaintenanceRecords, rules: TurnRules
    ) -> None:
        self._name = name
        self._lines = lines
        self._records = records
        self._rules = rules
        self._earlier = records.of(name)
        self.stage = records.stage(name) or Stage.WAITING
        self.is_called_off = False  # If no command has begun, the machine is then given back.
        self._lacked_a_gate = self._machine.gate is Gate.NONE

    @property
    def _machine(self) -> MachineReport:
        return self._records.machines[self._name]

    @property
    def waits_without_a_gate(self) -> bool:
        """Says whether the machine is busy, has no gate, and has had no command in any run."""
        is_untouched = not self._earlier or self._earlier.stage is Stage.WAITING
        is_busy = self.stage is Stage.EMPTYING and self._machine.jobs_running > 0
        return self._lacked_a_gate and is_untouched and is_busy

    async def take(self) -> TurnEnd:
        try:
            await self._go_through_the_stages()
        except _Ended as ended:
            if ended.end.stage is Stage.FAILED:
                await self._records.enter(self._name, *ended.end)
            return ended.end
        return TurnEnd(Stage.DONE)

    async def _go_through_the_stages(self) -> None:
        if self.stage not in UNDER_WAY:
            await self._take_out_of_service()
        if self.stage in (Stage.EMPTYING, Stage.RUNNING):
            await self._enter_when_ready(Stage.RUNNING)
            await self._run(Stage.RUNNING)
        if self.stage in (Stage.RUNNING, Stage.REBOOTING) and Stage.REBOOTING in self._lines:
            await self._reboot()
        else:
            await self._enter_when_ready(Stage.CHECKING)
        await self._run(Stage.CHECKING)
        if not await self._enter(Stage.DONE):
            raise _Ended(Stage.FAILED, _RELEASED)

    async def _enter(self, stage: Stage) -> bool:
        """Asks for the stage, and says whether the machine has entered it."""
        # The daemon keeps the machine on for as long as the stage can take.
        longest = self._rules.timeout + self._rules.boot_timeout + _RESTART_TIME
        result = await self._records.enter(self._name, stage, timeout=longest)
        if result is CommandResult.NEVER_SEEN:
            raise _Ended(Stage.SKIPPED, RETIRED)
        if result not in (CommandResult.ACCEPTED, CommandResult.NOT_READY):
            message = COMMAND_RESULT[result]
            raise _Ended(Stage.SKIPPED, message.text or message.label)
        if result is CommandResult.ACCEPTED:
            self.stage = stage
        return result is CommandResult.ACCEPTED

    async def _take_out_of_service(self) -> None:
        await self._enter(Stage.EMPTYING)
        await self._records.next_poll()
        self._end_if_the_daemon_has()

    async def _enter_when_ready(self, *stages: Stage) -> None:
        """Enters the first of the stages that the daemon allows.

        Jobs take as long as they take, and so does a wake that waits for a stagger limit.
        """
        clock = asyncio.get_running_loop()
        patience = self._rules.boot_timeout
        deadline = clock.time() + patience
        while True:
            asked_at = clock.time()
            await self._records.next_poll()
            silence = clock.time() - asked_at
            if silence > _MISSED_POLLS * self._rules.poll_interval:
                deadline += silence  # The time without the daemon is not the machine's fault.
            await self._end_if_it_cannot_go_on()
            machine = self._machine
            looks_empty = machine.state is State.UP and not machine.jobs_running
            for stage in stages:
                if looks_empty and await self._enter(stage):
                    return
            is_on_its_way = machine.wake or (self.stage is Stage.EMPTYING and machine.warm_up)
            if _has_jobs(machine) or is_on_its_way:
                deadline = clock.time() + patience
            elif clock.time() > deadline:
                raise _Ended(Stage.FAILED, f"{self._lacks()} after {duration(patience)}")

    def _lacks(self) -> str:
        """Says why the machine could not enter its next stage."""
        if self._machine.state is not State.UP:
            return "it was not back in the pool"
        if self._machine.gate not in (Gate.CLOSED, Gate.NONE):
            return "its gate was not closed"
        if doubt := self._machine.doubt:
            return f"it was not proven empty ({doubt_text(doubt)})"
        if refusal := self._machine.refusal:
            return f"it was not ready ({refusal})"
        return "it had no new startd" if self.stage is Stage.REBOOTING else "it was not ready"

    def _end_if_the_daemon_has(self) -> None:
        """Ends the turn if the daemon has skipped or failed the machine, or lifted its hold."""
        record = self._records.of(self._name)
        if self._name in self._records.gone:
            raise _Ended(Stage.SKIPPED, RETIRED)
        if record and record.stage not in UNDER_WAY:
            raise _Ended(record.stage, record.output)
        if not (record and self._records.is_held(self._name)):
            raise _Ended(Stage.FAILED, _RELEASED)

    async def _end_if_it_cannot_go_on(self) -> None:
        machine = self._machine
        self._end_if_the_daemon_has()
        if self.stage is Stage.EMPTYING and self.is_called_off:
            await self._give_back()
        if self.stage is Stage.REBOOTING:
            return
        if (failure := machine.gate_failure) and not self._lacked_a_gate:
            raise _Ended(Stage.FAILED, GATE_STAGE[failure].text)
        if machine.state is not State.UP and not machine.wake and machine.diagnosis:
            why = DIAGNOSIS[machine.diagnosis].text
            raise _Ended(Stage.FAILED, f"it did not come up: {why}")

    async def _give_back(self) -> None:
        """Puts the machine back in service, untouched."""
        # A machine that failed in an earlier run may be half updated, so it keeps its hold.
        if self._earlier and self._earlier.stage is Stage.FAILED:
            raise _Ended(Stage.FAILED, self._earlier.output)
        await self._records.lift_hold(self._name)
        raise _Ended(Stage.WAITING)

    async def _reboot(self) -> None:
        if self.stage is Stage.REBOOTING:
            # An earlier run may have been killed before its reboot acted, or after it.
            await asyncio.sleep(_RESTART_TIME)
            await self._enter_when_ready(Stage.CHECKING, Stage.REBOOTING)
        else:
            await asyncio.sleep(_RESTART_TIME if Stage.RUNNING in self._lines else 0)
            await self._enter_when_ready(Stage.REBOOTING)
        if self.stage is Stage.REBOOTING:
            await self._run_reboot()

    async def _run_reboot(self) -> None:
        """Runs the command and waits for the new startd side by side, as either may end first."""
        command = asyncio.create_task(self._run(Stage.REBOOTING))
        back = asyncio.create_task(self._enter_when_ready(Stage.CHECKING))
        try:
            await asyncio.wait([command, back], return_when=asyncio.FIRST_COMPLETED)
            said = command.result() if command.done() else ""
            try:
                await back
            except _Ended as ended:
                raise _Ended(Stage.FAILED, _with_output(ended.end.output, said)) from None
            await asyncio.wait([command], timeout=_REBOOT_COMMAND_GRACE)
            if command.done():
                command.result()
        finally:
            command.cancel()
            back.cancel()
            await asyncio.gather(command, back, return_exceptions=True)

    async def _run(self, stage: Stage) -> str:
        """Runs the stage's command, if it has one, and returns its output."""
        if not (argv := self._lines.get(stage)):
            return ""
        reporting = asyncio.create_task(self._report_if_released())
        try:
            finished = await self._rules.run(argv, self._rules.timeout)
        except OSError as error:
            raise _Ended(Stage.FAILED, f"{OPTIONS[stage]} could not start: {error}") from None
        finally:
            reporting.cancel()
        was_cut_off = stage is Stage.REBOOTING and finished.status == _SSH_LOST_CONNECTION
        if finished.status == 0 or was_cut_off:
            return finished.output
        ending = f"{OPTIONS[stage]} {finished.ending('--timeout')}"
        raise _Ended(Stage.FAILED, _with_output(ending, finished.output))

    async def _report_if_released(self) -> None:
        """Keeps telling the daemon that the command runs, so that it keeps the machine on."""
        while True:
            await self._records.next_poll()
            if not self._records.is_held(self._name):
                await self._records.enter(self._name, self.stage)


def _has_jobs(machine: MachineReport) -> bool:
    doubt = machine.doubt
    return bool(machine.jobs_running) or (doubt is not None and doubt.kind is Doubt.NOT_IDLE)


def _with_output(cause: str, output: str) -> str:
    """Returns the cause, and as much of the end of the output as a record keeps."""
    cause = cause[: MAX_OUTPUT // 2]  # The first line is public, so it must never be cut away.
    room = MAX_OUTPUT - len(cause) - 1
    return f"{cause}\n{output.strip()[-room:]}".strip()
