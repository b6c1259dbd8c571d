"""One IPMI operation, run as a program: a request in JSON on stdin, an answer on stdout.

pyghmi has no timeouts, and deadlocks its threads once a BMC falls silent. A process can be killed.
"""

import contextlib
import json
import sys
from typing import Any

from pyghmi.exceptions import IpmiException
from pyghmi.ipmi.private.session import Session

CHASSIS, GET_STATUS, CONTROL = 0, 1, 2
# Chassis Control's power cycle (2) and hard reset (3) are left out on purpose.
CONTROLS = {"cut": 0, "on": 1, "shutdown": 5}


def chassis(session: Any, command: int, *data: int) -> Any:
    answer = session.raw_command(netfn=CHASSIS, command=command, data=data)
    if not answer or "error" in answer:
        raise IpmiException(answer["error"] if answer else "timeout")
    return answer["data"]


def read_power(session: Any) -> str:
    if not (status := chassis(session, GET_STATUS)):
        raise IpmiException("the chassis status is empty")
    return "on" if status[0] & 1 else "off"


def obey(session: Any, order: str) -> str:
    power, wanted = read_power(session), "on" if order == "on" else "off"
    if order == "status" or power == wanted:
        return power
    try:
        chassis(session, CONTROL, CONTROLS[order])
    except IpmiException:
        # Some BMCs refuse an order that has just come true, as by an earlier magic packet.
        if read_power(session) != wanted:
            raise
    return read_power(session)


def main() -> None:
    request, session = json.load(sys.stdin), None
    try:
        # Command, the public class, takes three times as long to import and probes for vendors.
        # The account is bytes because str corrupts pyghmi's session cache.
        user, password = request["user"].encode(), request["password"].encode()
        session = Session(request["address"], user, password, request["port"], keepalive=False)
        answer = {"power": obey(session, request["order"])}
    except IpmiException as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
    if session:
        with contextlib.suppress(IpmiException):
            session.logout()  # a BMC has only a few sessions


if __name__ == "__main__":
    main()
