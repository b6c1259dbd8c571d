import json
import socket
import subprocess
import sys

import pytest
from pydantic import SecretStr

from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.power.backend import Target
from tests.devices import make_host
from tests.peer_helpers import SYSTEM_PATH, need

MAC = "02:00:00:aa:bb:cc"
PACKET = bytes.fromhex("ff" * 6 + "020000aabbcc" * 16)
SECUREON = SecretStr("01:02:03:04:05:06")


@pytest.fixture
def card():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.settimeout(30)
        yield sock


def wake(dispatcher, nic, op=PowerOp.ON, **settings):
    return dispatcher.perform(op, Method.WOL, Target("node1", make_host(**settings), nic))


async def test_the_settings_beat_the_ad(dispatcher, card):
    address, port = card.getsockname()
    settings = {"wol_broadcast": address, "wol_port": port, "wol_source": "127.0.0.3"}
    await wake(dispatcher, Nic(MAC, "127.0.0.2"), wol_secureon_file=SECUREON, **settings)
    packet, (source, _) = card.recvfrom(200)
    assert (packet, source) == (PACKET + bytes([1, 2, 3, 4, 5, 6]), "127.0.0.3")


async def test_what_cannot_or_must_not_be_sent_is_not(dispatcher, card):
    address, port = card.getsockname()
    here = {"wol_broadcast": address, "wol_port": port}
    assert (await wake(dispatcher, Nic(), **here)).diagnosis is Diagnosis.NO_MAC
    cut = await wake(dispatcher, Nic(MAC), PowerOp.CUT, **here)
    assert cut.diagnosis is Diagnosis.DEVICE_ERROR
    card.setblocking(False)
    with pytest.raises(BlockingIOError):
        card.recv(200)


# Every packet leaves by the loopback device of a namespace, where a packet socket sees it.
ALONE = """
import asyncio, contextlib
from tests.power.test_wol import *
from roosterd.power.dispatcher import PowerDispatcher

async def destinations(broadcast, port, address, has_password):
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800)) as tap:
        settings = {"wol_secureon_file": SECUREON} if has_password else {}
        result = await wake(PowerDispatcher(), Nic(MAC, broadcast, port, address), **settings)
        tap.settimeout(0.2)
        found = set()
        with contextlib.suppress(TimeoutError):
            while data := tap.recv(300):
                if data[28:].startswith(PACKET):
                    found.add(f"{socket.inet_ntoa(data[16:20])}:{int.from_bytes(data[22:24])}")
    return " ".join(sorted(found)) + " in doubt" * bool(result.warning)

print(json.dumps([asyncio.run(destinations(*case)) for case in json.loads(sys.argv[1])]))
"""
EVERYONE = "255.255.255.255:9"
# This host is in 192.0.2.0/25, and the machine's name leads to 198.51.100.7.
ROUTES = {
    (None, 9, None, False): EVERYONE,
    ("192.0.2.127", 7, "192.0.2.7", False): "192.0.2.127:7",
    ("192.0.2.127", 53, "192.0.2.7", False): "192.0.2.127:9",
    ("192.0.2.7", 9, "192.0.2.7", False): "192.0.2.127:9",
    ("192.0.2.11", 9, "192.0.2.9", False): "192.0.2.127:9",
    ("127.0.0.1", 11211, "127.0.0.1", False): "127.255.255.255:9",
    ("10.1.2.255", 9, "10.1.2.3", False): "10.1.2.255:9",
    ("198.51.100.63", 9, "198.51.100.7", False): "198.51.100.63:9",
    ("198.51.100.7", 9, "198.51.100.7", False): f"198.51.100.7:9 {EVERYONE} in doubt",
    ("203.0.113.5", 53, "203.0.113.5", False): f"{EVERYONE} in doubt",
    ("203.0.113.63", 9, "203.0.113.5", False): f"{EVERYONE} in doubt",
    ("10.1.2.3", 9, "10.1.2.1", False): f"{EVERYONE} in doubt",
    ("224.0.0.251", 5353, "224.0.0.251", False): f"{EVERYONE} in doubt",
    ("192.0.2.127", 9, "192.0.2.7", True): "192.0.2.127:9",
    ("10.1.2.255", 9, "10.1.2.3", True): "",
}


@pytest.mark.slow
def test_an_ad_chooses_only_among_harmless_addresses_and_ports(pytestconfig, tmp_path):
    need("unshare", "ip")
    if subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    (hosts := tmp_path / "hosts").write_text("198.51.100.7 node1\n")
    script = (
        "ip link set lo up && ip address add 192.0.2.1/25 dev lo && ip route add default dev lo "
        f'&& mount --bind {hosts} /etc/hosts && exec "$@"'
    )
    argv = ["unshare", "-nm", "sh", "-c", script, "sh", sys.executable, "-c", ALONE]
    output = subprocess.check_output(
        [*argv, json.dumps(list(ROUTES))], env={"PATH": SYSTEM_PATH}, cwd=pytestconfig.rootpath
    )
    assert dict(zip(ROUTES, json.loads(output), strict=True)) == ROUTES
