"""What real BMCs are known to do, played by a mock."""

import asyncio
from itertools import pairwise

import pytest

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power import redfish_client
from roosterd.power.backend import Target
from tests.redfish_mock import DROP, ILO4_TYPES, SYSTEM, RedfishMock

pytestmark = pytest.mark.peer


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(redfish_client, "RETRY_PAUSES", [0] * len(redfish_client.RETRY_PAUSES))


def ask(dispatcher, op, host):
    return dispatcher.perform(op, Method.REDFISH, Target(host.name, host))


@pytest.mark.parametrize("failure", [500, 502, 503, 504, 429, DROP])
async def test_a_read_is_retried_ten_times(dispatcher, tmp_path, failure):
    with RedfishMock(tmp_path, "On") as bmc:
        bmc.answers = [None, *[failure] * 10]
        assert (await ask(dispatcher, PowerOp.STATUS, bmc.host())).power is PowerState.ON
        bmc.answers = [failure] * 11
        result = await ask(dispatcher, PowerOp.STATUS, bmc.host())
    assert result.power is None and result.diagnosis
    assert ("connection was lost" if failure == DROP else f"HTTP {failure}") in result.detail


@pytest.mark.parametrize("failure", [503, DROP])
async def test_an_order_that_was_taken_is_no_failure_when_the_next_read_is(
    dispatcher, tmp_path, failure
):
    with RedfishMock(tmp_path, "On") as bmc:
        bmc.after_order = [failure] * 3
        result = await ask(dispatcher, PowerOp.SHUTDOWN, bmc.host())
        assert (result.power, result.diagnosis, result.not_sent) == (None, None, False)
        assert (await ask(dispatcher, PowerOp.STATUS, bmc.host())).power is PowerState.OFF
    assert bmc.actions == ["GracefulShutdown"]


async def test_an_order_whose_answer_is_lost_is_not_repeated_and_may_have_arrived(
    dispatcher, tmp_path
):
    with RedfishMock(tmp_path, "On", ILO4_TYPES) as bmc:
        bmc.answers = [None, None, DROP, 503]
        result = await ask(dispatcher, PowerOp.SHUTDOWN, bmc.host())
    assert (result.power, result.not_sent) == (None, False)
    assert (bmc.actions, bmc.power) == (["PushPowerButton"], "Off")


@pytest.mark.parametrize(
    ("power", "op", "pushed"),
    [
        ("On", PowerOp.SHUTDOWN, ["PushPowerButton"]),
        ("Off", PowerOp.SHUTDOWN, []),
        ("PoweringOff", PowerOp.SHUTDOWN, []),
        ("Off", PowerOp.ON, ["On"]),
    ],
)
async def test_the_button_of_an_ilo_4_only_ever_shuts_down(dispatcher, tmp_path, power, op, pushed):
    with RedfishMock(tmp_path, power, ILO4_TYPES) as bmc:
        assert (await ask(dispatcher, op, bmc.host())).diagnosis is None
    assert bmc.actions == pushed


async def test_a_shutdown_never_becomes_a_cut(dispatcher, tmp_path):
    with RedfishMock(tmp_path, "On", ("On", "ForceOff")) as bmc:
        result = await ask(dispatcher, PowerOp.SHUTDOWN, bmc.host())
    assert result.not_sent and "GracefulShutdown or PushPowerButton" in result.detail
    assert not bmc.orders


@pytest.mark.parametrize("ciphers", ["AES256-GCM-SHA384", "AES128-SHA"])
@pytest.mark.parametrize("trust", [{}, {"redfish_ca_file": None, "redfish_verify": False}])
async def test_rsa_key_exchange_is_offered_only_by_a_setting(dispatcher, tmp_path, ciphers, trust):
    with RedfishMock(tmp_path, ciphers=ciphers) as bmc:
        refused = await ask(dispatcher, PowerOp.STATUS, bmc.host(**trust))
        assert "set redfish_old_ciphers = true" in refused.detail
        assert not bmc.requests
        old = bmc.host(redfish_old_ciphers=True, **trust)
        assert (await ask(dispatcher, PowerOp.STATUS, old)).power is PowerState.OFF


@pytest.mark.parametrize(
    "error",
    [
        {"message": "See below.", "@Message.ExtendedInfo": [{"Message": "Not licensed: DCMS"}]},
        {"@Message.ExtendedInfo": [{"MessageID": "Not licensed: DCMS"}]},
        {"Message": "Not licensed: DCMS"},
    ],
)
@pytest.mark.parametrize("good_answers", [0, 2], ids=["a read", "the order"])
async def test_a_403_shows_its_own_reason(dispatcher, tmp_path, error, good_answers):
    with RedfishMock(tmp_path) as bmc:
        bmc.answers = [*[None] * good_answers, (403, {"error": error})]
        result = await ask(dispatcher, PowerOp.ON, bmc.host())
    assert (result.diagnosis, result.not_sent) == (Diagnosis.CREDENTIALS_REFUSED, True)
    assert result.detail.endswith("HTTP 403: Not licensed: DCMS")
    assert bmc.requests == good_answers + 1


async def test_orders_to_one_bmc_are_five_seconds_apart(dispatcher, tmp_path):
    with RedfishMock(tmp_path) as bmc:
        ops = (PowerOp.ON, PowerOp.CUT, PowerOp.ON)
        await asyncio.gather(*(ask(dispatcher, op, bmc.host()) for op in ops))
    assert bmc.actions == ["On", "ForceOff", "On"]
    assert all(later - earlier >= 5 for (earlier, _), (later, _) in pairwise(bmc.orders))


def with_second_system(bmc, **system):
    """Lists another system before the mock's own."""
    other = "/redfish/v1/Systems/Baseboard"
    bmc.resources["/redfish/v1/Systems"] = {
        "Members": [{"@odata.id": other}, {"@odata.id": SYSTEM}]
    }
    bmc.resources[other] = {"PowerState": "On", **system}


def reset_action(*types):
    return {"#ComputerSystem.Reset": {"target": "/x", "ResetType@Redfish.AllowableValues": types}}


@pytest.mark.parametrize("board", [{}, {"Actions": {"Oem": {}}}, {"Actions": reset_action()}])
async def test_of_a_gpu_servers_systems_the_one_with_a_reset_is_taken(dispatcher, tmp_path, board):
    with RedfishMock(tmp_path) as bmc:
        with_second_system(bmc, **board)
        assert (await ask(dispatcher, PowerOp.STATUS, bmc.host())).power is PowerState.OFF
        assert (await ask(dispatcher, PowerOp.ON, bmc.host())).power is PowerState.ON
    assert bmc.actions == ["On"]


@pytest.mark.parametrize(
    ("other", "answers"), [({"Actions": reset_action("ForceOff")}, []), ({}, [None, 404])]
)
async def test_no_system_is_taken_while_another_may_be_meant(dispatcher, tmp_path, other, answers):
    with RedfishMock(tmp_path) as bmc:
        with_second_system(bmc, **other)
        bmc.answers = list(answers)
        result = await ask(dispatcher, PowerOp.ON, bmc.host())
    assert "set redfish_system" in result.detail
    assert not bmc.orders
