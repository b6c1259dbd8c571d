import asyncio
import socket
import subprocess
from pathlib import Path

import pytest

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power.backend import Target
from tests.devices import PASSWORD, IpmiSim, bmc_host, children, wait_until
from tests.peer_helpers import free_port, need

pytestmark = pytest.mark.peer


@pytest.fixture
def bmc(tmp_path):
    with IpmiSim(tmp_path) as simulator:
        yield simulator


def ask(dispatcher, op, host):
    return dispatcher.perform(op, Method.IPMI, Target(host.name, host))


async def stalled_call(dispatcher, bmc, **changes):
    bmc.stall.touch()
    call = asyncio.create_task(ask(dispatcher, PowerOp.ON, bmc.host(**changes)))
    await asyncio.to_thread(wait_until, bmc.stalled.exists)
    return call


async def test_a_machine_is_switched_on_and_off_and_never_reset(dispatcher, bmc):
    ops = [
        PowerOp.STATUS,
        PowerOp.ON,
        PowerOp.ON,
        PowerOp.SHUTDOWN,
        PowerOp.SHUTDOWN,
        PowerOp.ON,
        PowerOp.CUT,
    ]
    results = [await ask(dispatcher, op, bmc.host()) for op in ops]
    assert [o.power for o in results] == ["off", "on", "on", "off", "off", "on", "off"], results
    assert not any(result.diagnosis for result in results)
    assert bmc.actions == ["on", "shutdown", "on", "off"]


async def test_the_account_without_a_name_works_as_with_ipmitool(dispatcher, site):
    need("ipmitool")
    site.write("secret", PASSWORD)
    with IpmiSim(site.path / "bmc", user="") as bmc:
        config = site.load(
            f'[[host]]\nname = "n1"\nmethods = ["ipmi"]\nbmc = "127.0.0.1:{bmc.port}"\n'
            'bmc_user = ""\nbmc_password_file = "secret"'
        )
        host = config.inventory.listed()["n1"]
        assert (await ask(dispatcher, PowerOp.ON, host)).power is PowerState.ON
        command = f"ipmitool -I lanplus -C 3 -H 127.0.0.1 -p {bmc.port} -P {PASSWORD} power status"
        assert await asyncio.to_thread(subprocess.getoutput, command) == "Chassis Power is on"
        wrong = await ask(dispatcher, PowerOp.CUT, bmc.host(bmc_user="", password="wr0ng"))
        assert wrong.diagnosis is Diagnosis.CREDENTIALS_REFUSED
        assert bmc.actions == ["on"]


@pytest.mark.parametrize(("method", "user"), [("ipmi", ""), ("redfish", 'bmc_user = ""')])
def test_a_user_is_empty_only_on_purpose_and_only_for_ipmi(site, method, user):
    host = f'[[host]]\nname = "n1"\nmethods = ["{method}"]\nbmc = "b"\nbmc_password_file = "pw"\n'
    assert f"the method {method} needs bmc_user" in site.refusal(host + user)


async def test_orders_to_one_bmc_take_turns(dispatcher, bmc):
    await asyncio.gather(*(ask(dispatcher, PowerOp.ON, bmc.host()) for _ in range(4)))
    assert bmc.actions == ["on"]


@pytest.mark.parametrize(
    "login", [{"password": "wr0ng"}, {"bmc_user": "x"}, {"password": "x" * 21}]
)
async def test_a_wrong_account_is_refused(dispatcher, bmc, login):
    result = await ask(dispatcher, PowerOp.ON, bmc.host(**login))
    assert result.diagnosis is Diagnosis.CREDENTIALS_REFUSED, result
    assert bmc.actions == []


async def test_a_dead_or_silent_bmc_is_unreachable_and_not_off(dispatcher, bmc):
    bmc.freeze()
    for address in (f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}", f"127.0.0.1:{bmc.port}"):
        result = await ask(dispatcher, PowerOp.STATUS, bmc_host(address, device_timeout=0.3))
        assert (result.power, result.diagnosis) == (None, Diagnosis.BMC_UNREACHABLE)


async def test_a_cancelled_call_leaves_no_process_and_showed_no_password(dispatcher, bmc):
    before = children()
    call = await stalled_call(dispatcher, bmc)
    shown = children() - before
    assert shown and not any(shows_password(pid) for pid in shown)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()
    wait_until(lambda: children() <= before, limit=10)


def shows_password(pid):
    files = [Path(f"/proc/{pid}/{name}") for name in ("cmdline", "environ")]
    return any(PASSWORD.encode() in file.read_bytes() for file in files)


async def test_a_bmc_that_restarts_in_mid_call_is_switched_on_once(dispatcher, bmc):
    call = await stalled_call(dispatcher, bmc, device_timeout=5)
    bmc.restart()
    result = await call
    assert result.power is PowerState.ON or result.diagnosis is Diagnosis.BMC_UNREACHABLE, result
    assert (await ask(dispatcher, PowerOp.ON, bmc.host())).power is PowerState.ON
    assert bmc.actions == ["on"]
