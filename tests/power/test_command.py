import asyncio

import pytest

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.power.backend import Target
from tests.devices import PASSWORD, bmc_host, wait_until


def call(dispatcher, op, text, **changes):
    keys = ("command", "status_command", "shutdown_command", "cut_command")
    host = bmc_host("node1-ipmi", **dict.fromkeys(keys, ("sh", "-c", text)) | changes)
    target = Target("node1", host, Nic("02:00:00:aa:bb:cc"), 'Name = "slot1@node1"\n')
    return dispatcher.perform(op, Method.COMMAND, target)


async def test_a_wake_command_gets_the_ad_and_its_status_is_only_noted(dispatcher):
    result = await call(dispatcher, PowerOp.ON, "cat; echo $ROOSTER_MACHINE $ROOSTER_MAC; exit 7")
    assert result.diagnosis is None
    assert result.detail == 'sh exited with status 7: Name = "slot1@node1" node1 02:00:00:aa:bb:cc'


@pytest.mark.parametrize("op", PowerOp)
@pytest.mark.parametrize(("text", "limit"), [("echo off; exit 1", 60), ("sleep 600", 0.1)])
async def test_a_bad_ending_fails_every_order_but_a_wake(dispatcher, op, text, limit):
    result = await call(dispatcher, op, text, device_timeout=limit)
    assert result.power is None
    assert result.diagnosis is (None if op is PowerOp.ON else Diagnosis.DEVICE_ERROR)


@pytest.mark.parametrize("argv", [("/no/such/program",), (), ("nul\0",)])
async def test_a_command_that_cannot_start_is_an_error(dispatcher, argv):
    assert (
        await call(dispatcher, PowerOp.ON, "", command=argv)
    ).diagnosis is Diagnosis.DEVICE_ERROR


@pytest.mark.parametrize(
    ("said", "power"),
    [
        ("Chassis Power is on", PowerState.ON),
        ("OFF", PowerState.OFF),
        ("no connection", None),
        ("", None),
    ],
)
async def test_a_status_command_ends_in_on_or_off(dispatcher, said, power):
    result = await call(dispatcher, PowerOp.STATUS, f"echo {said}")
    assert (result.power, result.diagnosis) == (power, None if power else Diagnosis.DEVICE_ERROR)


async def test_output_loses_its_secrets_and_escapes(dispatcher):
    result = await call(dispatcher, PowerOp.ON, rf"printf '\033[2J{PASSWORD}\r\nbye'")
    assert result.detail == "sh exited with status 0: [2J*** bye"


async def test_closing_ends_what_is_under_way(dispatcher, tmp_path):
    pending = asyncio.create_task(
        call(dispatcher, PowerOp.ON, f"touch {tmp_path}/began; sleep 600")
    )
    await asyncio.to_thread(wait_until, (tmp_path / "began").exists)
    await dispatcher.aclose()
    assert (await pending).detail == "roosterd is stopping"
