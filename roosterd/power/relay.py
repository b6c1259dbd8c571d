#!/usr/bin/env python3
"""Sends magic packets into this host's own subnet, on roosterd's orders.

This one file is the whole relay. It needs Python 3.9, and nothing else of roosterd.

The relay greets each connection with a random challenge. An order is one line: the HMAC of the
challenge and the request, and then the request. So the key never travels, and an order that was
overheard is of no use.
"""

from __future__ import annotations

import argparse
import contextlib
import hmac
import ipaddress
import re
import secrets
import socket
import socketserver
import sys
import time
from pathlib import Path

PORT = 9410
GREETING = "roosterd-relay 1"
CHECK = "check"  # This request only tests the key.
MIN_KEY_LENGTH = 16
MAX_LINE = 256
EVERYONE = "255.255.255.255"

_TIMEOUT = 5.0
# The request has the MAC, the SecureOn password if any, the address and the port.
_WAKE = re.compile(r"wake ([0-9a-f]{12})((?:[0-9a-f]{12})?) ([0-9.]{7,15}) ([0-9]{1,5})")


def signature(key: str, challenge: str, request: str) -> str:
    return hmac.new(key.encode(), f"{challenge}\n{request}".encode(), "sha256").hexdigest()


def is_local_broadcast(address: str) -> bool:
    """Says whether this is a broadcast address of one of this host's subnets, or of all."""
    # Without SO_BROADCAST, the kernel refuses to connect to exactly these. Nothing is sent.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        try:
            sock.connect((address, 9))
        except OSError as error:
            return isinstance(error, PermissionError)
    return False


def carry_out(request: str) -> str:
    """Builds the packet here, and sends it only to a broadcast address of this host."""
    if request == CHECK:
        return "ok the key is right"
    wake = _WAKE.fullmatch(request)
    if not wake or not 0 < int(wake[4]) < 65536:
        return "error the request is not understood; install the relay of this release"
    mac, password, address, port = wake.groups()
    try:
        if not is_local_broadcast(str(ipaddress.IPv4Address(address))):
            return f"error {address} is no broadcast address of the relay's host"
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sock.sendto(bytes.fromhex("ff" * 6 + mac * 16 + password), (address, int(port)))
    except (OSError, ValueError) as error:
        return f"error cannot send to {address}: {error}"
    return f"ok magic packet for {bytes.fromhex(mac).hex(':')} sent to {address} port {port}"


class _Order(socketserver.BaseRequestHandler):
    server: _Relay

    def handle(self) -> None:
        challenge = secrets.token_hex(16)
        line = b""
        deadline = time.monotonic() + _TIMEOUT
        with contextlib.suppress(OSError):
            self.request.sendall(f"{GREETING} {challenge}\n".encode())
            while not line.endswith(b"\n") and len(line) < MAX_LINE:
                self.request.settimeout(max(0.001, deadline - time.monotonic()))
                if not (more := self.request.recv(MAX_LINE)):
                    return
                line += more
            signed, _, request = line.decode(errors="replace").strip().partition(" ")
            expected = signature(self.server.key, challenge, request)
            is_signed = hmac.compare_digest(signed.encode(), expected.encode())
            answer = carry_out(request) if is_signed else "refused the key is wrong"
            print(f"{self.client_address[0]}: {answer}", flush=True)
            self.request.sendall(f"{answer}\n".encode())


class _Relay(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256  # A whole room may be woken at once.

    def __init__(self, options: argparse.Namespace, key: str) -> None:
        self.key = key
        self._allowed = options.allow
        self.address_family = socket.AF_INET6 if ":" in options.listen else socket.AF_INET
        super().__init__((options.listen, options.port), _Order)

    def verify_request(self, request: object, client_address: tuple[str, int] | str) -> bool:
        sender = ipaddress.ip_address(client_address[0].removeprefix("::ffff:"))
        return not self._allowed or any(sender in network for network in self._allowed)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sends magic packets on roosterd's orders.")
    parser.add_argument("--key-file", type=Path, required=True, help="the key that roosterd has")
    parser.add_argument("--listen", default="0.0.0.0", help="the local address; default: all")
    parser.add_argument("--port", type=int, default=PORT, help=f"the TCP port; default: {PORT}")
    parser.add_argument(
        "--allow",
        type=ipaddress.ip_network,
        action="append",
        metavar="ADDRESS",
        help="take connections only from this address or network; may be repeated",
    )
    options = parser.parse_args()
    try:
        key = options.key_file.read_text(encoding="utf-8-sig").strip()
        if len(key) < MIN_KEY_LENGTH:
            parser.error(f"the key has under {MIN_KEY_LENGTH} characters; use openssl rand -hex 32")
        with _Relay(options, key) as relay, contextlib.suppress(KeyboardInterrupt):
            print(f"listening on {options.listen} port {relay.server_address[1]}", flush=True)
            relay.serve_forever()
    except (OSError, UnicodeError, OverflowError) as error:
        sys.exit(f"roosterd-relay: {error}")


if __name__ == "__main__":
    main()
