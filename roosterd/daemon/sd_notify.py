"""systemd's notification protocol. Outside systemd, nothing is sent."""

import os
import socket
from contextlib import suppress


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with socket.socket(socket.AF_UNIX, kind) as channel, suppress(OSError):
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto("\n".join(assignments).encode(), target)


def watchdog_period() -> float:
    return min(5.0, int(os.environ.get("WATCHDOG_USEC", 15_000_000)) / 3e6)
