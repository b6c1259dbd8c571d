"""Reads and advances the daemon's records of one maintenance, and outlasts its restarts."""

import asyncio
from collections.abc import Collection

from roosterd.control.client import ControlClient
from roosterd.control.replies import MachineReport, MaintenanceReport
from roosterd.core.enums.service import CommandResult
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.hold_notes import is_same_reason
from roosterd.core.lifecycle.service.maintenance import MAX_OUTPUT
from roosterd.errors import RequestError


def record_of(machine: MachineReport, reason: str) -> MaintenanceReport | None:
    records = machine["maintenance"]
    return next((record for record in records if is_same_reason(record["reason"], reason)), None)


class MaintenanceRecords:
    """No error of the daemon is raised here, because that would kill the commands under way."""

    def __init__(self, daemon: ControlClient, reason: str, machines: list[MachineReport]) -> None:
        self.daemon, self.reason = daemon, reason
        self.machines = {machine["name"]: machine for machine in machines}
        self.gone: set[str] = set()  # These machines were retired or forgotten meanwhile.
        self.silence = ""  # This says why the daemon did not answer the last request.
        self._polled = asyncio.Event()

    def of(self, name: str) -> MaintenanceReport | None:
        return None if name in self.gone else record_of(self.machines[name], self.reason)

    def stage(self, name: str) -> Stage | None:
        return Stage(record["stage"]) if (record := self.of(name)) else None

    def is_held(self, name: str) -> bool:
        holds = () if name in self.gone else self.machines[name]["holds"]
        return any(is_same_reason(hold["reason"], self.reason) for hold in holds)

    def poll(self, names: Collection[str]) -> None:
        """One request serves every machine, however many have their turn."""
        try:
            found = self.daemon.status_of(list(names)) if names else []
        except RequestError as error:
            self.silence = str(error)
            return
        self.machines.update((machine["name"], machine) for machine in found)
        self.gone |= set(names) - {machine["name"] for machine in found}
        polled, self._polled, self.silence = self._polled, asyncio.Event(), ""
        polled.set()

    async def next_poll(self) -> None:
        await self._polled.wait()

    async def enter(
        self, name: str, stage: Stage, output: str = "", timeout: float = 0.0
    ) -> CommandResult:
        """After an order that got no answer, the record shows whether it was carried out."""
        while True:
            before, end = self.of(name), output[-MAX_OUTPUT:]
            try:
                reply = self.daemon.maintain([name], self.reason, stage, end, timeout)
            except RequestError as error:
                self.silence = str(error)
                await self.next_poll()
                if self.stage(name) is stage and self.of(name) != before:
                    return CommandResult.ACCEPTED
            else:
                return CommandResult(reply["results"][name])

    async def lift_hold(self, name: str) -> None:
        while name not in self.gone:
            try:
                self.daemon.release_hold([name], self.reason)
            except RequestError as error:
                self.silence = str(error)
                await self.next_poll()
            else:
                return
