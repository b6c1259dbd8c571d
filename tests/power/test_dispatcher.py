import asyncio

import pytest

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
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
async def test_the_last_check_comes_after_the_wait_for_a_busy_device(dispatcher, site, op):
    began, go_on, off = (site.path / name for name in ("began", "go-on", "off"))
    waiting = f"sh -c '>{began}; until [ -e {go_on} ]; do sleep 0.02; done'"
    config = site.load(f'[wake]\ncommand = "{waiting}"\n{op}_command = "touch {off}"')

    async def last_check():
        return "a job has started" if go_on.exists() else ""

    busy = asyncio.create_task(dispatcher.request(lambda: config, ["n1"], wake("n1")))
    await asyncio.to_thread(wait_until, began.exists)
    request = PowerRequest("n1", op, Method.COMMAND)
    stopping = asyncio.create_task(
        dispatcher.request(lambda: config, ["n1"], request, "", last_check)
    )
    await dispatcher.request(lambda: config, ["n2"], PowerRequest("n2", PowerOp.ON, Method.MQTT))
    go_on.touch()
    _, result = await asyncio.gather(busy, stopping)
    assert (result.not_sent, result.detail) == (True, "not sent: a job has started")
    assert not off.exists()
