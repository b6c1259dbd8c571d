"""The site's own programs, called as condor_rooster calls ROOSTER_WAKEUP_CMD."""

import re

from roosterd import process
from roosterd.core.actions import PowerResult
from roosterd.core.enums import PowerOp, PowerState
from roosterd.power.backend import DeviceError, Target, unset

_TAIL = 200
_KEYS = {
    PowerOp.ON: "command",
    PowerOp.STATUS: "status_command",
    PowerOp.SHUTDOWN: "shutdown_command",
    PowerOp.CUT: "cut_command",
}


class Command:
    def device(self, target: Target) -> object:
        return (Command, target.name)

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        host = target.host
        if not (argv := getattr(host, _KEYS[order])):
            raise unset(host, _KEYS[order])
        try:
            finished = await process.run(
                argv,
                stdin=target.ad.encode(errors="replace"),
                timeout=host.device_timeout,
                env=_variables(order, target),
            )
        except OSError as error:
            raise DeviceError(f"cannot run {argv[0]}: {error.strerror}") from None
        detail = _describe(argv[0], finished)
        if order is PowerOp.ON:  # condor_rooster ignored how it ended, so scripts are careless
            return PowerResult(detail=detail)
        if finished.status != 0:
            raise DeviceError(detail)
        if order is not PowerOp.STATUS:
            return PowerResult(detail=detail)
        if not (word := re.search(r"(?:^|\s)(on|off)\.?$", finished.output.strip().lower())):
            raise DeviceError(f"the output must end in on or off, but {detail}")
        return PowerResult(PowerState(word[1]), detail=detail)


def _variables(order: PowerOp, target: Target) -> dict[str, str]:
    return {
        "ROOSTER_ORDER": order,
        "ROOSTER_MACHINE": target.name,
        "ROOSTER_GROUP": target.host.group,
        "ROOSTER_MAC": target.nic.mac or "",
        "ROOSTER_BMC": target.host.bmc,
    }


def _describe(program: str, finished: process.Finished) -> str:
    """Without the arguments, which may hold a password."""
    if finished.status is None:
        ending = "was killed at device_timeout"
    elif finished.status < 0:
        ending = f"died of signal {-finished.status}"
    else:
        ending = f"exited with status {finished.status}"
    tail = finished.output.strip()
    if len(tail) > _TAIL:  # whole words only: half a secret would not be recognised and hidden
        tail = "... " + re.sub(r"^\S*\s*", "", tail[-_TAIL:])
    return f"{program} {ending}: {tail}" if tail else f"{program} {ending}"
