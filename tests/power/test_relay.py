"""The relay as a program of its own, in a network namespace with a subnet of its own."""

import socket
import sys

import pytest

from roosterd.power import relay
from tests.realpool.sandbox import MANAGER_ADDRESS

KEY, MAC = "k" * 32, "02aabbccddee"
WAKE = f"wake {MAC} 10.77.0.255 9"


@pytest.fixture
def card(pool):
    with pool.sandbox.socket(socket.SOCK_DGRAM) as sock:
        sock.bind(("", 9))
        sock.settimeout(10)
        yield sock


def start(pool, *options):
    key = pool.sandbox.write("relay.key", f"\ufeff{KEY}\r\n")
    program = pool.spawn([sys.executable, "-IS", relay.__file__, "--key-file", key, *options])
    pool.wait_until(lambda: "listening" in program.log(), what="the relay listens")


def order(pool, line_for):
    with pool.sandbox.socket() as sock, sock.makefile("rw") as stream:
        sock.connect((MANAGER_ADDRESS, relay.PORT))
        if not (greeting := stream.readline()):
            return "", "closed"
        print(line := line_for(greeting.split()[-1]), file=stream, flush=True)
        return line, stream.readline()


def signed(request, key=KEY):
    return lambda challenge: f"{relay.signature(key, challenge, request)} {request}"


def test_only_a_fresh_signed_order_for_a_local_broadcast_sends_a_packet(pool, card):
    start(pool)
    recorded, answer = order(pool, signed(WAKE))
    assert answer.startswith("ok")
    assert card.recv(999) == bytes.fromhex("ff" * 6 + MAC * 16)
    for line_for, verdict in (
        (lambda _: recorded, "refused"),
        (lambda _: WAKE, "refused"),
        (signed(WAKE, "x" * 32), "refused"),
        (signed(f"wake {MAC} {MANAGER_ADDRESS} 9"), "error"),
        (signed(f"wake {MAC}00 10.77.0.255 9"), "error"),
        (signed(f"wake {MAC} 10.77.0.255 99999"), "error"),
        (signed("run reboot"), "error"),
    ):
        assert order(pool, line_for)[1].startswith(verdict)
    order(pool, signed(f"wake {MAC}010203040506 10.77.0.255 9"))
    assert card.recv(999).endswith(bytes.fromhex(MAC + "010203040506"))


def test_a_sender_that_is_not_allowed_is_not_even_greeted(pool):
    start(pool, "--allow", "10.77.0.200")
    assert order(pool, signed(WAKE))[1] == "closed"
