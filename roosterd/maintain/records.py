"""Reads and advances the daemon's records of one maintenance, and outlasts its restarts."""

import asyncio
from collections.abc import Collection

from roosterd.control.client import ControlClient, NoAnswer
from roosterd.control.replies import HoldReport, MachineReport, MaintenanceReport, holds_of
from roosterd.core.enums import CommandResult
from roosterd.core.enums import MaintenanceStage as Stage
from roosterd.core.hold_notes import plain
from roosterd.core.lifecycle.maintenance import MAX_OUTPUT


def _is_same(reason: str, other: str) -> bool:
    return plain(reason).casefold() == plain(other).casefold()


def record_of(machine: MachineReport, reason: str) -> MaintenanceReport | None:
    return next((r for r in machine.get("maintenance", ()) if _is_same(r["reason"], reason)), None)


def other_holds(machine: MachineReport, reason: str) -> list[HoldReport]:
    """Returns the holds for which a machine is skipped. Those of windows do not count."""
    holds = (hold for hold in holds_of(machine) if not hold.get("source"))
    return [hold for hold in holds if hold["file"] or not _is_same(hold["reason"], reason)]


class MaintenanceRecords:
    def __init__(self, daemon: ControlClient, reason: str, machines: list[MachineReport]) -> None:
        self.daemon, self.reason = daemon, reason
        self.machines = {machine["name"]: machine for machine in machines}
        self.silence = ""  # This says why the daemon did not answer the last poll.
        self._polled = asyncio.Event()

    def of(self, name: str) -> MaintenanceReport | None:
        return record_of(self.machines[name], self.reason)

    def stage(self, name: str) -> Stage | None:
        return Stage(record["stage"]) if (record := self.of(name)) else None

    def poll(self, names: Collection[str]) -> None:
        """One request serves every machine, however many have their turn."""
        try:
            found = self.daemon.status(list(names))["machines"] if names else []
        except NoAnswer as error:
            self.silence = str(error)
            return
        self.machines.update((machine["name"], machine) for machine in found)
        polled, self._polled, self.silence = self._polled, asyncio.Event(), ""
        polled.set()

    async def next_poll(self) -> None:
        await self._polled.wait()

    async def enter(self, name: str, stage: Stage, output: str = "") -> CommandResult:
        """After an order that got no answer, the record shows whether it was carried out."""
        while True:
            before = self.of(name)
            try:
                reply = self.daemon.maintain([name], self.reason, stage, output[-MAX_OUTPUT:])
            except NoAnswer:
                await self.next_poll()
                if self.stage(name) is stage and self.of(name) != before:
                    return CommandResult.ACCEPTED
            else:
                return CommandResult(reply["results"][name])

    async def lift_hold(self, name: str) -> None:
        while True:
            try:
                self.daemon.release_hold([name], self.reason)
            except NoAnswer:
                await self.next_poll()
            else:
                return
