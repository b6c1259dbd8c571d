"""The site's own programs, called as condor_rooster calls ROOSTER_WAKEUP_CMD."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from roosterd import process
from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import Device, PowerOp, PowerState
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import CommandLine, Setting, template_key
from roosterd.power.backend import DeviceError, Keys, NotSent, PowerBackend, Target
from roosterd.power.bmc import BmcSettings
from roosterd.power.host import Host, MethodSettings

_TAIL = 200  # A message quotes so many characters from the end of the output.
_ENDS_IN_STATE = re.compile(r"(?:^|\s)(on|off)\.?$")


@dataclass(frozen=True)
class CommandSettings(MethodSettings):
    wake: CommandLine = template_key("wake.command", ())
    """The program that wakes a machine, run with no shell; each argument is a template. The default
    is ROOSTER_WAKEUP_CMD. It is repeated, so it must never reset or toggle."""
    status: CommandLine = template_key("wake.status_command", ())
    """Prints on or off. A wrong answer misleads escalation and power_cycle."""
    shutdown: CommandLine = template_key("wake.shutdown_command", ())
    """Asks the operating system to stop, for sleep_method command. It must not cut power."""
    cut: CommandLine = template_key("wake.cut_command", ())
    """Cuts power at once, for power_cycle and off_on_quarantine. Unsaved data is lost."""


class CommandBackend(PowerBackend):
    settings = CommandSettings
    needs: ClassVar = {
        PowerOp.ON: ("command",),
        PowerOp.STATUS: ("status_command",),
        PowerOp.SHUTDOWN: ("shutdown_command",),
        PowerOp.CUT: ("cut_command",),
    }
    capabilities = Capabilities(Device.COMMAND, reads_ad=True, once_per_interval=True)

    @classmethod
    def templates(cls, keys: Keys, named: bool) -> list[list[Setting]]:
        # Each command stands alone, and serves a machine that no file names, as in condor_rooster.
        return [[command] for command in cls._templates()]

    @classmethod
    def switch_identity(cls, host: Host) -> None:
        return None

    def lock_key(self, target: Target) -> Hashable:
        return CommandBackend, target.name

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        host = target.host
        (key,) = self.needs[op]
        if not (argv := host.values().get(key)):
            raise target.unset(key)
        env = {
            "ROOSTER_ORDER": op,
            "ROOSTER_MACHINE": target.name,
            "ROOSTER_GROUP": host.rules.group,
            "ROOSTER_MAC": target.nic.mac or "",
            "ROOSTER_BMC": host.settings(BmcSettings).address,
        }
        stdin = target.ad.encode(errors="replace")
        try:
            finished = await process.run(argv, stdin=stdin, timeout=host.device_timeout, env=env)
        except OSError as error:
            raise NotSent(f"cannot run {argv[0]}: {error.strerror}") from None
        detail = _describe(argv[0], finished)
        # condor_rooster ignored how a wake command ended, so sites' scripts are careless about it.
        if finished.status != 0 and op is not PowerOp.ON:
            raise DeviceError(detail)
        if op is not PowerOp.STATUS:
            return PowerResult(detail=detail)
        word = _ENDS_IN_STATE.search(finished.output.strip().lower())
        if not word:
            raise DeviceError(f"the output must end in on or off, but {detail}")
        return PowerResult(PowerState(word[1]), detail=detail)


def _describe(program: str, finished: process.Finished) -> str:
    """Says how the program ended. Its arguments are left out, because they may hold a password."""
    ending = finished.ending("device_timeout")
    tail = finished.output.strip()
    if len(tail) > _TAIL:  # Only whole words are kept, because half a secret would not be hidden.
        tail = "... " + re.sub(r"^\S*\s*", "", tail[-_TAIL:])
    return f"{program} {ending}: {tail}" if tail else f"{program} {ending}"
