import asyncio
import socket
from pathlib import Path

import pytest

from roosterd.core.enums import Diagnosis, Method, PowerOp, PowerState
from roosterd.power.backend import Target
from tests.devices import PASSWORD, IpmiSim, bmc_host, children, wait_until
from tests.peers import free_port

pytestmark = pytest.mark.peer


@pytest.fixture
def bmc(tmp_path):
    with IpmiSim(tmp_path) as simulator:
        yield simulator


def ask(board, order, host):
    return board.perform(order, Method.IPMI, Target(host.name, host))


async def stalled_call(board, bmc, **changes):
    bmc.stall.touch()
    call = asyncio.create_task(ask(board, PowerOp.ON, bmc.host(**changes)))
    await asyncio.to_thread(wait_until, bmc.stalled.exists)
    return call


async def test_a_machine_is_switched_on_and_off_and_never_reset(board, bmc):
    orders = [
        PowerOp.STATUS,
        PowerOp.ON,
        PowerOp.ON,
        PowerOp.SHUTDOWN,
        PowerOp.SHUTDOWN,
        PowerOp.ON,
        PowerOp.CUT,
    ]
    outcomes = [await ask(board, order, bmc.host()) for order in orders]
    assert [o.power for o in outcomes] == ["off", "on", "on", "off", "off", "on", "off"], outcomes
    assert not any(outcome.diagnosis for outcome in outcomes)
    assert bmc.actions == ["on", "shutdown", "on", "off"]


async def test_orders_to_one_bmc_take_turns(board, bmc):
    await asyncio.gather(*(ask(board, PowerOp.ON, bmc.host()) for _ in range(4)))
    assert bmc.actions == ["on"]


@pytest.mark.parametrize(
    "login", [{"password": "wr0ng"}, {"bmc_user": "x"}, {"password": "x" * 21}]
)
async def test_a_wrong_account_is_refused(board, bmc, login):
    outcome = await ask(board, PowerOp.ON, bmc.host(**login))
    assert outcome.diagnosis is Diagnosis.CREDENTIALS_REFUSED, outcome
    assert bmc.actions == []


async def test_a_dead_or_silent_bmc_is_unreachable_and_not_off(board, bmc):
    bmc.freeze()
    for address in (f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}", bmc.host().bmc):
        outcome = await ask(board, PowerOp.STATUS, bmc_host(address, device_timeout=0.3))
        assert (outcome.power, outcome.diagnosis) == (None, Diagnosis.BMC_UNREACHABLE)


async def test_a_cancelled_call_leaves_no_process_and_showed_no_password(board, bmc):
    before = children()
    call = await stalled_call(board, bmc)
    shown = children() - before
    assert shown and not any(shows_password(pid) for pid in shown)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()
    wait_until(lambda: children() <= before, limit=10)


def shows_password(pid):
    files = [Path(f"/proc/{pid}/{name}") for name in ("cmdline", "environ")]
    return any(PASSWORD.encode() in file.read_bytes() for file in files)


async def test_a_bmc_that_restarts_in_mid_call_is_switched_on_once(board, bmc):
    call = await stalled_call(board, bmc, device_timeout=5)
    bmc.restart()
    outcome = await call
    assert outcome.power is PowerState.ON or outcome.diagnosis is Diagnosis.BMC_UNREACHABLE, outcome
    assert (await ask(board, PowerOp.ON, bmc.host())).power is PowerState.ON
    assert bmc.actions == ["on"]
