"""Reads and advances the daemon's records of one maintenance, and outlasts its restarts."""

import asyncio
from collections.abc import Collection

from roosterd.control.client import ControlClient
from roosterd.control.replies.machines import MachineReport, MaintenanceReport
from roosterd.control.requests import MaintainRequest, ReleaseHoldRequest, StatusRequest
from roosterd.core.enums.service import CommandResult
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.hold_notes import is_same_reason
from roosterd.core.lifecycle.service.maintenance import MAX_OUTPUT
from roosterd.errors import RequestError


def record_of(machine: MachineReport, reason: str) -> MaintenanceReport | None:
    records = machine.maintenance
    return next((record for record in records if is_same_reason(record.reason, reason)), None)


class MaintenanceRecords:
    """The daemon's records, as of the last poll.

    No error of the daemon is raised here, because that would kill the commands under way.
    """

    def __init__(self, daemon: ControlClient, reason: str, machines: list[MachineReport]) -> None:
        self.daemon = daemon
        self.reason = reason
        self.machines = {machine.name: machine for machine in machines}
        self.gone: set[str] = set()  # These machines were retired or forgotten meanwhile.
        self.silence = ""  # This says why the daemon did not answer the last request.
        self._polled = asyncio.Event()

    def of(self, name: str) -> MaintenanceReport | None:
        return None if name in self.gone else record_of(self.machines[name], self.reason)

    def stage(self, name: str) -> Stage | None:
        record = self.of(name)
        return record.stage if record else None

    def is_held(self, name: str) -> bool:
        holds = () if name in self.gone else self.machines[name].holds
        return any(is_same_reason(hold.reason, self.reason) for hold in holds)

    def poll(self, names: Collection[str]) -> None:
        """Reads these machines afresh, in one request however many they are."""
        try:
            found = self.daemon.ask(StatusRequest(names=list(names))).machines if names else []
        except RequestError as error:
            self.silence = str(error)
            return
        self.machines.update((machine.name, machine) for machine in found)
        self.gone |= set(names) - {machine.name for machine in found}
        self.silence = ""
        self._polled.set()
        self._polled = asyncio.Event()

    async def next_poll(self) -> None:
        await self._polled.wait()

    async def enter(
        self, name: str, stage: Stage, output: str = "", timeout: float = 0.0
    ) -> CommandResult:
        """Asks for the machine to enter the stage, until the daemon has answered."""
        request = MaintainRequest([name], self.reason, stage, output[-MAX_OUTPUT:], timeout)
        while True:
            before = self.of(name)
            try:
                reply = self.daemon.ask(request)
            except RequestError as error:
                self.silence = str(error)
                await self.next_poll()
                # An order that got no answer may have been carried out, which the record shows.
                if self.stage(name) is stage and self.of(name) != before:
                    return CommandResult.ACCEPTED
            else:
                return reply.results[name]

    async def lift_hold(self, name: str) -> None:
        while name not in self.gone:
            try:
                self.daemon.ask(ReleaseHoldRequest([name], self.reason))
            except RequestError as error:
                self.silence = str(error)
                await self.next_poll()
            else:
                return
