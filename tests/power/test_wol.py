import socket
import subprocess
import sys

import pytest
from pydantic import SecretStr

from roosterd.core.enums import Diagnosis, Method, PowerOp
from roosterd.core.model import Nic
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


async def test_the_packet_goes_where_the_ad_says(dispatcher, card):
    assert (await wake(dispatcher, Nic(MAC, *card.getsockname()))).diagnosis is None
    assert card.recv(200) == PACKET


async def test_the_settings_beat_the_ad(dispatcher, card):
    address, port = card.getsockname()
    settings = {"wol_broadcast": address, "wol_port": port, "wol_source": "127.0.0.3"}
    await wake(dispatcher, Nic(MAC, "127.0.0.2"), wol_secureon_file=SECUREON, **settings)
    packet, (source, _) = card.recvfrom(200)
    assert (packet, source) == (PACKET + bytes([1, 2, 3, 4, 5, 6]), "127.0.0.3")


async def test_what_cannot_or_must_not_be_sent_is_not(dispatcher, card):
    nic = Nic(MAC, *card.getsockname())
    assert (await wake(dispatcher, nic._replace(mac=None))).diagnosis is Diagnosis.NO_MAC
    for result in (
        await wake(dispatcher, nic, PowerOp.CUT),
        await wake(dispatcher, nic._replace(broadcast="localhost")),
        await wake(dispatcher, nic, wol_secureon_file=SECUREON),
    ):
        assert result.diagnosis is Diagnosis.DEVICE_ERROR
    card.setblocking(False)
    with pytest.raises(BlockingIOError):
        card.recv(200)


ALONE = f"""
import asyncio, socket
from tests.power.test_wol import *
from roosterd.power.dispatcher import PowerDispatcher
card = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
card.settimeout(30)
card.bind((sys.argv[1], 9))
nic = Nic("{MAC}", sys.argv[2] or None, address=sys.argv[2])
result = asyncio.run(wake(PowerDispatcher(), nic))
print(result.warning or "no doubt")
print(card.recv(200).hex())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("advertised", "heard_at", "said"),
    [
        ("", "255.255.255.255", "no doubt"),
        ("192.0.2.7", "192.0.2.127", "no doubt"),
        ("198.51.100.7", "255.255.255.255", "set wol_broadcast"),
    ],
)
def test_with_no_subnet_in_the_ad_the_packet_is_still_a_broadcast(
    pytestconfig, advertised, heard_at, said
):
    need("unshare", "ip")
    if subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    script = (
        "ip link set lo up && ip address add 192.0.2.1/25 dev lo && ip route add default dev lo"
    )
    argv = ["unshare", "-n", "sh", "-c", f'{script} && exec "$@"', "sh", sys.executable, "-c"]
    argv += [ALONE, heard_at, advertised]
    output = subprocess.check_output(argv, env={"PATH": SYSTEM_PATH}, cwd=pytestconfig.rootpath)
    doubt, heard = output.decode().splitlines()
    assert doubt.endswith(said) and bytes.fromhex(heard) == PACKET
