"""`roosterd power on`, `off` and `cycle`, on a simulated pool."""

import pytest

from roosterd.control.requests import (
    HoldRequest,
    KeepOnRequest,
    PowerOffRequest,
    PowerOnRequest,
    ReleaseRequest,
    WakeRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.service import CommandResult
from tests.core.lifecycle.simulated import nodes, only
from tests.simulation.simulated_site import SimulatedSite

WITH_BMC = '[[group]]\nname = "g"\nhosts = "n[1-2]"\nbmc = "{host}-ipmi"\nbmc_user = "admin"\n'
WITH_BMC += 'bmc_password_file = "pw"\nmethods = ["wol"]\n'


def site_of(names="n1", more="", rooster="", **traits):
    return SimulatedSite(nodes(names, **traits), WITH_BMC + more, rooster)


def order(site, request):
    """Gives the order for one machine, waits until it has ended, and returns its first result."""
    ((name, result),) = site.client.ask(request).results.items()
    site.run_until(lambda: site[name].switch is None)
    return result


def cuts(site):
    return [sent.machine for sent in site.pool.requests if sent.op is PowerOp.CUT]


def refusals(site):
    return [event.reason for event in site.seen(EventKind.NOT_SWITCHED)]


@pytest.mark.parametrize("ending", [ReleaseRequest, WakeRequest, PowerOnRequest])
@pytest.mark.parametrize("restart", [False, True])
def test_a_machine_that_was_switched_off_stays_off_until_it_is_woken_or_released(ending, restart):
    window = '[[window]]\nname = "day"\nkeep_on = true\n'
    site = site_of(more=window, up=True, deaf=True)
    assert order(site, PowerOffRequest(["n1"])) is CommandResult.SWITCHING
    [job] = site.pool.submit()
    if restart:
        site.restart()
    site.run(3600)
    assert (site.powered(), site["n1"].state, job.started) == ([], State.ASLEEP, None)
    assert [event.detail["by"] for event in site.seen(EventKind.POWER_CUT)] == ["admin"]

    site.client.ask(ending(["n1"]))
    site.run_until(lambda: job.started, within=300)  # Its card is deaf, so the BMC has woken it.
    assert not site["n1"].holds


def test_a_machine_whose_button_is_pressed_takes_jobs_again():
    site = site_of(up=True)
    order(site, PowerOffRequest(["n1"]))
    site.run(100)
    site.pool.power_on(site.pool["n1"])
    [job] = site.pool.submit()
    site.run_until(lambda: job.started, within=400)
    assert not site["n1"].holds


def test_switching_on_leaves_other_holds():
    site = site_of(up=True)
    site.client.ask(HoldRequest(["n1"], "fan"))
    order(site, PowerOffRequest(["n1"]))
    order(site, PowerOnRequest(["n1"]))
    site.run_until(lambda: site["n1"].state is State.UP)
    assert [hold.reason for hold in site["n1"].holds] == ["fan"]


@pytest.mark.parametrize("cycle", [False, True])
@pytest.mark.parametrize("lag", [0, 200])
def test_a_job_is_never_lost_without_force_even_if_the_collector_has_not_heard_of_it(cycle, lag):
    site = site_of(up=True)
    site.pool.collector.lag = lag
    [job] = site.pool.submit(seconds=900)
    site.run_until(lambda: job.started)
    site.run(40)

    result = order(site, PowerOffRequest(["n1"], cycle=cycle))

    assert result is (CommandResult.SWITCHING if lag else CommandResult.MAY_HAVE_JOBS)
    assert refusals(site) == (["not_idle"] if lag else [])
    site.run_until(lambda: job.finished)
    assert (cuts(site), site.pool.evictions, site.pool["n1"].drained) == ([], [], False)


def test_an_owner_whom_the_ads_do_not_show_yet_keeps_the_machine():
    site = site_of(up=True)
    site.pool["n1"].has_owner = True
    order(site, PowerOffRequest(["n1"]))
    assert (refusals(site), cuts(site), site.pool["n1"].drained) == (["in_use"], [], False)


def test_force_cuts_a_busy_machine_and_its_stale_ad_does_not_bring_it_back():
    site = site_of(up=True)
    [job] = site.pool.submit(seconds=900)
    site.run_until(lambda: site["n1"].jobs_running)
    site.client.ask(PowerOffRequest(["n1"], force=True))
    while site["n1"].switch:
        site.run(0.05)
    site.restart()
    site.run(1800)
    assert (site.powered(), job.started, len(site.pool.evictions)) == ([], None, 1)
    assert site["n1"].switched_off_hold
    [ordered] = site.seen(EventKind.POWER_ORDERED)
    assert ordered.detail == {"by": "admin", "force": True, "jobs": 1}


@pytest.mark.parametrize("waited", [0, 1200])
def test_a_machine_that_hangs_is_cycled_whether_or_not_its_ad_is_left(waited):
    site = site_of(up=True)
    node = site.pool["n1"]
    site.pool.cut(node)
    node.power = True
    site.run(waited)
    assert site["n1"].state is (State.MISSING if waited else State.UP)

    order(site, PowerOffRequest(["n1"], cycle=True))
    site.run_until(lambda: node.up and site["n1"].state is State.UP, within=300)

    ons = [sent for sent in site.pool.requests if sent.op is PowerOp.ON]
    [cut] = [sent for sent in site.pool.requests if sent.op is PowerOp.CUT]
    assert ons[0].method is Method.IPMI and ons[0].at - cut.at >= 10
    assert not site["n1"].holds


def test_a_startd_that_is_only_out_of_reach_is_not_taken_for_dead():
    site = site_of(up=True, link="loses_everything")
    order(site, PowerOffRequest(["n1"]))
    assert (refusals(site), cuts(site)) == (["startd_runs"], [])


def test_a_silent_schedd_may_have_a_job_on_a_machine_that_hangs():
    site = site_of(up=True)
    site.pool.cut(site.pool["n1"])
    site.pool.unreadable_schedds = {"other"}
    order(site, PowerOffRequest(["n1"]))
    assert (refusals(site), cuts(site)) == (["schedd_silent"], [])


@pytest.mark.parametrize("fault", ["refusing", "unreachable", "says_on"])
def test_after_a_device_has_failed_the_machine_takes_jobs_again(fault):
    site = site_of("n1,n2", up=True, bmc=fault)
    if fault == "says_on":
        site.pool["n1"].device_of = "n2"
    order(site, PowerOffRequest(["n1"]))
    [job] = site.pool.submit(requirements=only("n1"))
    site.run_until(lambda: job.started, within=200)
    assert len(refusals(site)) == 1 and not site["n1"].holds


def test_a_device_that_cuts_another_machine_is_barred_even_against_force():
    site = site_of("n1,n2", up=True)
    site.pool["n1"].device_of = "n2"
    order(site, PowerOffRequest(["n1"], force=True))
    assert (refusals(site), site["n1"].state) == (["wrong_device"], State.UP)
    assert order(site, PowerOffRequest(["n1"], force=True)) is CommandResult.WRONG_DEVICE
    assert cuts(site) == ["n2"]


def test_force_does_not_cut_where_two_hosts_claim_the_name_or_no_device_can():
    site = site_of("n1,n3", up=True)
    site.pool.add_namesake(site.pool["n1"])
    site.run(120)
    results = site.client.ask(PowerOffRequest(["n1", "n3"], force=True)).results
    assert results == {"n1": CommandResult.CONFLICT, "n3": CommandResult.NO_SWITCH}


@pytest.mark.parametrize("after", [0, 1, 2.5, 4, 6, 9, 14])
def test_a_cycle_ends_with_the_machine_up_whenever_the_daemon_is_killed(after):
    site = site_of(up=True)
    site.client.ask(PowerOffRequest(["n1"], cycle=True))
    site.run(after)
    site.restart()
    site.run(900)
    [job] = site.pool.submit()
    site.run_until(lambda: job.started, within=120)
    assert len(cuts(site)) <= 1
    assert bool(cuts(site)) != bool(refusals(site))


def test_a_forced_order_is_not_carried_out_hours_later():
    site = site_of(up=True)
    site.stop()
    site.client.ask(PowerOffRequest(["n1"], force=True))
    site.run(7200)
    site.start(site.engine)
    site.engine.take_committed()
    site.run(60)
    assert (refusals(site), cuts(site)) == (["too_late"], [])


def test_switching_on_reaches_a_machine_whose_ad_has_outlived_its_power():
    site = site_of(up=True)
    site.pool.cut(site.pool["n1"])
    assert order(site, PowerOnRequest(["n1"])) is CommandResult.SWITCHING
    assert site.powered() == ["n1"]


def test_switching_on_keeps_the_stagger_limits():
    site = site_of("n[1-2]", rooster="max_booting = 1", boot=100)
    site.client.ask(PowerOnRequest(["n1", "n2"]))
    site.run(50)
    assert site.powered() == ["n1"]
    site.run(100)
    assert site.powered() == ["n1", "n2"]


def test_switching_off_ends_an_earlier_order_to_stay_on():
    site = site_of(up=True)
    site.client.ask(KeepOnRequest(["n1"], 7200))
    order(site, PowerOffRequest(["n1"]))
    site.client.ask(ReleaseRequest(["n1"]))
    site.run(600)
    assert site.powered() == []
