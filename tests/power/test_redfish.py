import asyncio
import json
import socket
import ssl

import pytest

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power.backend import Target
from tests.devices import (
    PASSWORD,
    Sushy,
    bmc_host,
    descriptors,
    make_certificate,
    silent_port,
    wait_until,
)

pytestmark = pytest.mark.peer


@pytest.fixture
def bmc(tmp_path):
    with Sushy(tmp_path) as emulator:
        yield emulator


def ask(dispatcher, op, host):
    return dispatcher.perform(op, Method.REDFISH, Target(host.name, host))


async def test_systems_are_switched_on_and_off_and_never_reset(dispatcher, tmp_path):
    with Sushy(tmp_path, a="Off", b="On", c="On") as bmc:
        assert "set redfish_system" in (await ask(dispatcher, PowerOp.ON, bmc.host())).detail
        a, b, c = (bmc.host(redfish_system=name) for name in ("a", "b", "/redfish/v1/Systems/c"))
        assert (await ask(dispatcher, PowerOp.STATUS, a)).power is PowerState.OFF
        assert (await ask(dispatcher, PowerOp.ON, b)).power is PowerState.ON
        for op, host in [(PowerOp.ON, a), (PowerOp.SHUTDOWN, b), (PowerOp.CUT, c)]:
            assert (await ask(dispatcher, op, host)).diagnosis is None
        async with asyncio.timeout(60):
            for host, power in [(a, PowerState.ON), (b, PowerState.OFF), (c, PowerState.OFF)]:
                while (await ask(dispatcher, PowerOp.STATUS, host)).power is not power:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
        assert bmc.actions == ["On", "GracefulShutdown", "ForceOff"]


async def test_only_a_trusted_bmc_is_sent_the_password(dispatcher, bmc):
    for distrust in (
        {"redfish_ca_file": None},
        {"redfish_fingerprint": "0" * 64},
        {"redfish_fingerprint": "0" * 64, "redfish_verify": False},
        {"bmc": f"127.0.0.1:{bmc.port}"},
    ):
        result = await ask(dispatcher, PowerOp.ON, bmc.host(**distrust))
        assert result.diagnosis is Diagnosis.DEVICE_ERROR and "not trusted" in result.detail
    assert "/redfish" not in bmc.log.read_text()
    for trust in ({"redfish_fingerprint": bmc.fingerprint}, {"redfish_verify": False}):
        result = await ask(dispatcher, PowerOp.STATUS, bmc.host(redfish_ca_file=None, **trust))
        assert result.power is PowerState.OFF
    assert "/redfish" in bmc.log.read_text()
    result = await ask(dispatcher, PowerOp.ON, bmc.host(password="wr0ng"))
    assert result.diagnosis is Diagnosis.CREDENTIALS_REFUSED


async def test_a_bmc_falls_silent_dies_in_mid_call_and_returns(dispatcher, bmc):
    before = descriptors()
    bmc.freeze()
    silent = await ask(dispatcher, PowerOp.ON, bmc.host(device_timeout=0.3))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(dispatcher, PowerOp.ON, bmc.host()), 0.3)
    call = asyncio.create_task(ask(dispatcher, PowerOp.ON, bmc.host()))
    await asyncio.sleep(0.3)
    bmc.kill()
    for result in (silent, await call, await ask(dispatcher, PowerOp.ON, bmc.host())):
        assert (result.power, result.diagnosis) == (None, Diagnosis.BMC_UNREACHABLE), result
    await asyncio.to_thread(wait_until, lambda: descriptors() <= before, 10)
    bmc.start()
    assert (await ask(dispatcher, PowerOp.ON, bmc.host())).diagnosis is None
    assert bmc.actions == ["On"]


def system(state="Off", target="/reset", allowed=("On",)):
    action = {"target": target, "ResetType@Redfish.AllowableValues": allowed}
    return "200 OK", json.dumps({"PowerState": state, "Actions": {"#ComputerSystem.Reset": action}})


@pytest.mark.parametrize(
    ("answers", "said"),
    [
        ([system(), ("409 Conflict", ""), system("On")], None),
        ([("308 Moved\r\nLocation: /system/", ""), system("PoweringOn")], None),
        ([system(), ("409 Conflict", '{"error": {"message": "busy"}}'), system()], "busy"),
        ([system(f"\x1b[2J{PASSWORD}")], "unknown PowerState: [2J***"),
        ([system(None)], "unknown PowerState"),
        ([system(allowed=["PushPowerButton", "ForceRestart"])], "does not offer"),
        ([system(target="https://127.0.0.2:{port}/reset")], "another host"),
        ([system(target="http://localhost:{port}/reset")], "another host"),
        ([("302 Found\r\nLocation: //127.0.0.2:{port}/", "")], "another host"),
        ([("200 OK", "<html>")], "not Redfish"),
        ([("200 OK", "[" * 100_000)], "not Redfish"),
        ([("200 OK", " " * 2_000_000)], "more than"),
    ],
)
async def test_odd_answers_that_the_emulator_never_gives(dispatcher, tmp_path, answers, said):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        status, body = (part.replace("{port}", str(port)) for part in left.pop(0))
        head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write((head + body).encode())
        await asyncio.gather(reader.read(), return_exceptions=True)
        writer.close()

    left, (cert, key) = list(answers), make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as server:
        port = server.sockets[0].getsockname()[1]
        host = bmc_host(f"localhost:{port}", redfish_ca_file=cert, redfish_system="1")
        result = await ask(dispatcher, PowerOp.ON, host)
    assert not left
    if said:
        assert (result.power, result.diagnosis) == (None, Diagnosis.DEVICE_ERROR)
        assert said in result.detail
    else:
        assert (result.power, result.diagnosis) == (PowerState.ON, None)


async def test_a_handshake_that_never_ends_costs_no_descriptor_and_logs_nothing(dispatcher, caplog):
    with silent_port(socket.SOCK_STREAM) as port:
        before = descriptors()
        host = bmc_host(f"127.0.0.1:{port}", redfish_verify=False, device_timeout=0.5)
        result = await ask(dispatcher, PowerOp.ON, host)
        await asyncio.to_thread(wait_until, lambda: descriptors() <= before, 10)
    assert result.detail == f"127.0.0.1:{port} did not answer in 0.5 s"
    assert not caplog.records
