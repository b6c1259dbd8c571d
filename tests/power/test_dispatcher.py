import asyncio

import pytest

from roosterd.core.actions import PowerRequest
from roosterd.core.enums import Diagnosis, Method, PowerOp
from tests.devices import wait_until

SITE = '[wake]\ncommand = ["sh", "-c", "cat; echo {bmc}"]\n[[host]]\nname = "n1"\nbmc = "n1-b"\n'


def wake(machine):
    return PowerRequest(machine, PowerOp.ON, Method.COMMAND)


async def test_a_request_finds_its_host_only_while_the_name_fits_one_machine(dispatcher, site):
    config = site.load(SITE)
    served = await dispatcher.request(lambda: config, ["n1.a"], wake("n1.a"), "ad ")
    ambiguous = await dispatcher.request(lambda: config, ["n1.a", "n1.b"], wake("n1.a"))
    gone = await dispatcher.request(lambda: config, [], wake("n1.a"))
    assert (served.diagnosis, served.detail) == (None, "sh exited with status 0: ad n1-b")
    assert ambiguous.diagnosis is Diagnosis.DEVICE_ERROR and "n1.a or n1.b" in ambiguous.detail
    assert gone.detail == "command is not set for n1.a"


@pytest.mark.parametrize("op", [PowerOp.CUT, PowerOp.SHUTDOWN])
async def test_a_request_to_switch_off_does_not_wait_long_for_a_busy_device(
    dispatcher, site, monkeypatch, op
):
    monkeypatch.setattr("roosterd.power.dispatcher.MAX_WAIT_TO_SWITCH_OFF", 0)
    began, off = site.path / "began", site.path / "off"
    slow = site.load(f"[wake]\ndevice_timeout = 600\ncommand = \"sh -c '>{began}; sleep 600'\"")
    quick = site.load(f'[wake]\ndevice_timeout = 0.1\n{op}_command = "touch {off}"')
    busy = asyncio.create_task(dispatcher.request(lambda: slow, ["n1"], wake("n1")))
    await asyncio.to_thread(wait_until, began.exists)
    result = await dispatcher.request(lambda: quick, ["n1"], PowerRequest("n1", op, Method.COMMAND))
    await dispatcher.aclose()
    await busy
    assert result.diagnosis is Diagnosis.BMC_UNREACHABLE
    assert result.detail == "the device stayed busy"
    assert not off.exists()
