"""One IPMI operation, run as a program that reads a request and prints an answer, both in JSON.

pyghmi has no timeouts, and deadlocks its threads once a BMC falls silent. A process can be killed.
The program imports nothing of roosterd, so that it starts quickly.
"""

import contextlib
import json
import sys

from pyghmi.exceptions import IpmiException
from pyghmi.ipmi.command import Command

# Each network function is followed by its commands and their arguments.
CHASSIS = 0
GET_STATUS = 1
CONTROL = 2

APPLICATION = 6
GET_SYSTEM_GUID = 0x37

GROUP_EXTENSION = 0x2C
GET_POWER_READING = 2
DCMI = 0xDC
SYSTEM_POWER = 1

IS_MEASURING = 0x40  # This is a bit in the last byte of a power reading.
# Chassis Control's power cycle (2) and hard reset (3) are left out on purpose.
CONTROLS = {"cut": 0, "on": 1, "shutdown": 5}


def chassis(bmc: Command, command: int, *data: int) -> bytes:
    """Sends a chassis command, and returns the data of its answer."""
    # The request is raw, because `get_power` and `set_power` first probe for each vendor.
    answer = bmc.raw_command(netfn=CHASSIS, command=command, data=data)
    if not answer or "error" in answer:
        raise IpmiException(answer["error"] if answer else "timeout")
    return bytes(answer["data"])


def read_power(bmc: Command) -> str:
    if not (status := chassis(bmc, GET_STATUS)):
        raise IpmiException("the chassis status is empty")
    return "on" if status[0] & 1 else "off"


def read_guid(bmc: Command) -> str:
    """Returns the system's GUID, or "" if the BMC refuses this optional command."""
    answer = bmc.raw_command(netfn=APPLICATION, command=GET_SYSTEM_GUID)
    return "" if not answer or "error" in answer else bytes(answer["data"]).hex()


def read_watts(bmc: Command) -> int | None:
    """Returns the draw, or None if the BMC has no DCMI or does not measure."""
    data = (DCMI, SYSTEM_POWER, 0, 0)
    answer = bmc.raw_command(netfn=GROUP_EXTENSION, command=GET_POWER_READING, data=data)
    reading = b"" if not answer or "error" in answer else bytes(answer["data"])
    is_measured = len(reading) >= 18 and reading[17] & IS_MEASURING
    return int.from_bytes(reading[1:3], "little") if is_measured else None


def perform(bmc: Command, op: str) -> str:
    """Gives the order unless the machine is so already, and returns the power as last read."""
    power = read_power(bmc)
    wanted = "on" if op == "on" else "off"
    if op == "status" or power == wanted:
        return power
    try:
        chassis(bmc, CONTROL, CONTROLS[op])
    except IpmiException:
        # Some BMCs refuse a request that has just come true, as by an earlier magic packet.
        if read_power(bmc) != wanted:
            raise
    return read_power(bmc)


def main() -> None:
    address, port, user, password, op = json.load(sys.stdin)
    bmc = None
    try:
        # The account is given as bytes, because str corrupts pyghmi's session cache.
        bmc = Command(address, user.encode(), password.encode(), port, keepalive=False)
        answer: dict[str, object]
        if op == "meter":
            answer = {"power": read_power(bmc), "watts": read_watts(bmc)}
        elif op == "identify":
            answer = {"power": read_power(bmc), "guid": read_guid(bmc)}
        else:
            answer = {"power": perform(bmc, op)}
    except IpmiException as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
    if bmc:
        with contextlib.suppress(IpmiException):
            bmc.ipmi_session.logout()  # A BMC has only a few sessions.


if __name__ == "__main__":
    main()
