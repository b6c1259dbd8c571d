"""No order reaches a BMC that is another machine's, however its address is written."""

import asyncio
import json
import subprocess
from contextlib import ExitStack

import pytest

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from tests.daemon.daemon_without_pool import ENVIRONMENT
from tests.devices import PASSWORD, USER, IpmiSim
from tests.realpool.daemon import PROGRAM
from tests.redfish_mock import ILO4_TYPES, RedfishMock

pytestmark = pytest.mark.peer

ONE_ID, OTHER_ID = "4c4c4544-0042-3510-8052-b4c04f395a32", "30373237-3132-584d-5131-333032584d52"
SAMPLE_ID = "03000200-0400-0500-0006-000700080009"
STOPPING = pytest.mark.parametrize("op", [PowerOp.SHUTDOWN, PowerOp.CUT])


@pytest.fixture
def make_bmc(tmp_path_factory):
    with ExitStack() as bmcs:
        yield lambda power="On", **options: bmcs.enter_context(
            RedfishMock(tmp_path_factory.mktemp("bmc"), power, **options)
        )


def load(site, method="redfish", more="", **addresses):
    site.write("secret", PASSWORD)
    hosts = "".join(f'[[host]]\nname = "{n}"\nbmc = "{bmc}"\n' for n, bmc in addresses.items())
    return site.load(
        f'state_dir = "state"\n[wake]\nmethods = ["{method}"]\nbmc_user = "{USER}"\n'
        f'bmc_password_file = "secret"\nredfish_verify = false\n{more}\n{hosts}'
    )


def order(dispatcher, config, name, op, method=Method.REDFISH):
    return dispatcher.request(lambda: config, {"a": "", "b": ""}, PowerRequest(name, op, method))


def run(site, *words):
    command = [PROGRAM, *words, "--json", "--config", site.file]
    return json.loads(subprocess.run(command, env=ENVIRONMENT, capture_output=True).stdout)


def errors(site, check):
    findings = run(site, "doctor")["findings"]
    return [f["message"] for f in findings if (f["check"], f["level"]) == (check, "error")]


@pytest.mark.parametrize("op", [PowerOp.SHUTDOWN, PowerOp.CUT, PowerOp.ON])
@pytest.mark.parametrize("system", [{}, {"UUID": ONE_ID}], ids=["no id", "an id"])
async def test_an_address_is_compared_with_the_others_names(dispatcher, site, make_bmc, op, system):
    bmc = make_bmc("Off" if op is PowerOp.ON else "On", **system)
    config = load(site, a=f"127.0.0.1:{bmc.port}", b=f"localhost:{bmc.port}")
    for name, other in ("ab", "ba"):
        result = await order(dispatcher, config, name, op)
        assert (result.diagnosis, result.not_sent) == (Diagnosis.SHARED_BMC, True)
        assert f"the BMC of {other}," in result.detail
    assert not bmc.orders


async def test_ipmi_is_guarded_too(dispatcher, site, tmp_path):
    with IpmiSim(tmp_path / "bmc") as bmc:
        (bmc.dir / "power").write_text("1")
        config = load(site, "ipmi", a=f"127.0.0.1:{bmc.port}", b=f"localhost:{bmc.port}")
        result = await order(dispatcher, config, "a", PowerOp.SHUTDOWN, Method.IPMI)
        assert (result.diagnosis, bmc.actions) == (Diagnosis.SHARED_BMC, [])


@STOPPING
async def test_a_second_interface_of_one_bmc_is_known_by_its_id(dispatcher, site, make_bmc, op):
    first, second = make_bmc(UUID=ONE_ID), make_bmc(UUID=ONE_ID.upper())
    addresses = {"a": f"localhost:{first.port}", "b": f"localhost:{second.port}"}
    result = await order(dispatcher, load(site, **addresses), "a", op)
    assert "report the same system id" in result.detail
    assert not first.orders
    await order(dispatcher, load(site, more="bmc_check_owner = false", **addresses), "a", op)
    assert first.power == "Off"


@STOPPING
async def test_a_bmc_that_names_its_host_obeys_only_for_that_one(dispatcher, site, make_bmc, op):
    bmc = make_bmc(HostName="B.example.org", UUID=ONE_ID)
    config = load(site, a=f"127.0.0.1:{bmc.port}", b=f"localhost:{bmc.port}")
    assert "says that it is b's" in (await order(dispatcher, config, "a", op)).detail
    assert not bmc.orders
    assert (await order(dispatcher, config, "b", op)).diagnosis is None
    assert bmc.power == "Off"


@pytest.mark.parametrize(
    "ids",
    [
        (ONE_ID, OTHER_ID),
        (SAMPLE_ID, SAMPLE_ID),
        ("0" * 32, "0" * 32),
        ("a123456789abcdef" * 2,) * 2,
        (None, None),
    ],
)
async def test_machines_with_their_own_bmcs_are_switched(dispatcher, site, make_bmc, ids):
    a, b = (make_bmc(UUID=each, HostName="localhost") for each in ids)
    config = load(site, a=f"localhost:{a.port}", b=f"localhost:{b.port}")
    assert (await order(dispatcher, config, "a", PowerOp.SHUTDOWN)).diagnosis is None
    assert (a.power, b.power) == ("Off", "On")


async def test_an_id_that_three_addresses_report_is_the_vendors(dispatcher, site, make_bmc):
    a, b, c = (make_bmc(UUID=ONE_ID) for _ in range(3))
    addresses = {"a": f"localhost:{a.port}", "b": f"localhost:{b.port}", "c": f"localhost:{c.port}"}
    config = load(site, **addresses, d=f"127.0.0.1:{b.port}")
    assert (await order(dispatcher, config, "a", PowerOp.SHUTDOWN)).diagnosis is None
    assert (await order(dispatcher, config, "b", PowerOp.SHUTDOWN)).not_sent
    assert (a.power, b.power, c.power) == ("Off", "On", "On")


async def test_two_ipmi_bmcs_are_told_apart_by_their_guids(dispatcher, site, tmp_path):
    with IpmiSim(tmp_path / "a", ONE_ID) as a, IpmiSim(tmp_path / "b", ONE_ID) as twin:
        (a.dir / "power").write_text("1")
        config = load(site, "ipmi", a=f"127.0.0.1:{a.port}", b=f"127.0.0.1:{twin.port}")
        assert (
            "same system id"
            in (await order(dispatcher, config, "a", PowerOp.CUT, Method.IPMI)).detail
        )
        with IpmiSim(tmp_path / "c", OTHER_ID) as other:
            config = load(site, "ipmi", a=f"127.0.0.1:{a.port}", b=f"127.0.0.1:{other.port}")
            await order(dispatcher, config, "a", PowerOp.SHUTDOWN, Method.IPMI)
        assert a.actions == ["shutdown"]


async def test_a_bmc_that_did_not_answer_is_asked_again_before_the_next_order(
    dispatcher, site, make_bmc
):
    own, first, second = make_bmc(UUID=OTHER_ID), make_bmc(UUID=ONE_ID), make_bmc(UUID=ONE_ID)
    first.answers = [404]
    config = load(site, a=f"localhost:{own.port}", b=f"localhost:{first.port}")
    await order(dispatcher, config, "a", PowerOp.SHUTDOWN)
    config = load(site, a=f"localhost:{second.port}", b=f"localhost:{first.port}")
    assert (await order(dispatcher, config, "a", PowerOp.SHUTDOWN)).not_sent
    assert (own.power, second.power) == ("Off", "On")


async def test_no_order_goes_to_a_bmc_that_will_not_say_whose_it_is(dispatcher, site, make_bmc):
    bmc = make_bmc()
    bmc.answers = [404, 404]
    config = load(site, a=f"localhost:{bmc.port}")
    assert (await order(dispatcher, config, "a", PowerOp.CUT)).not_sent
    assert not bmc.orders


async def test_an_order_that_a_reload_overtakes_goes_to_the_new_address(dispatcher, site, make_bmc):
    old, new = make_bmc(), make_bmc()
    configs = [load(site, a=f"localhost:{old.port}")]

    async def reload_meanwhile():
        if not configs[1:]:
            configs.append(await asyncio.to_thread(load, site, a=f"localhost:{new.port}"))
        return ""

    request = PowerRequest("a", PowerOp.SHUTDOWN, Method.REDFISH)
    await dispatcher.request(lambda: configs[-1], {"a": ""}, request, "", reload_meanwhile)
    assert (old.actions, new.actions) == ([], ["GracefulShutdown"])
    await dispatcher.request(
        lambda: configs[-1], {"a": ""}, PowerRequest("a", PowerOp.ON, Method.REDFISH)
    )
    assert (old.actions, new.power) == ([], "On")


def test_config_check_and_doctor_name_both_machines(site, make_bmc):
    bmc, twin, own = make_bmc(UUID=ONE_ID), make_bmc(UUID=ONE_ID), make_bmc(UUID=OTHER_ID)
    load(site, a=f"127.0.0.1:{bmc.port}", b=f"localhost:{bmc.port}")
    assert "the BMC of b" in run(site, "config", "check")["problems"][0]
    assert len(errors(site, "bmc_shared")) == 2
    load(site, a=f"localhost:{twin.port}", b=f"localhost:{bmc.port}")
    assert "same system id" in errors(site, "bmc_shared")[0]
    load(site, a=f"localhost:{own.port}", b=f"localhost:{bmc.port}")
    assert run(site, "config", "check")["ok"]
    assert not errors(site, "bmc_shared")
    assert bmc.orders == twin.orders == own.orders == []


def test_doctor_finds_the_reset_types_that_the_settings_need(site, make_bmc):
    ilo, poor = make_bmc(types=ILO4_TYPES), make_bmc(types=["On", "ForceRestart"])
    addresses = {"a": f"localhost:{ilo.port}", "b": f"localhost:{poor.port}"}
    load(site, **addresses)
    assert not errors(site, "reset_types")
    group = '[[group]]\nname = "all"\nhosts = "a,b"\nsleep_method = "redfish"'
    load(site, more=f"power_cycle = true\n{group}", **addresses)
    assert errors(site, "reset_types") == [
        "The BMC of b offers no ResetType GracefulShutdown or PushPowerButton, "
        "which sleep_method needs.",
        "The BMC of b offers no ResetType ForceOff, which power_cycle needs.",
    ]
