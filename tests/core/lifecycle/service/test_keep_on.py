"""`roosterd wake --for`, on a simulated pool."""

import pytest

from roosterd.control.requests import (
    CancelWakeRequest,
    HoldRequest,
    KeepOnRequest,
    SleepRequest,
    StatusRequest,
)
from roosterd.core.enums.machines import State, Why
from roosterd.core.enums.service import CommandResult
from tests.core.lifecycle.simulated import nodes
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite

SLEEPY = f'[[group]]\nname = "g"\nhosts = "n*"\n{POWER_DOWN}sleep_after = "1m"\n'


@pytest.mark.parametrize("toml", ["", SLEEPY])
def test_machines_stay_on_for_so_long_through_a_restart_and_then_sleep(toml, tmp_path):
    pool = nodes("n[1-2]", hibernate_after=0 if toml else 100)
    site = SimulatedSite(pool, toml, state_dir=tmp_path)
    end = site.clock.now() + 7200
    site.client.ask(KeepOnRequest(["n1"], 7200))
    site.run(3000)
    site.restart()
    site.run_to(end - 30)
    (report,) = site.client.ask(StatusRequest(["n1"])).machines
    assert (report.intent.why, report.kept_on_until) == (Why.KEPT_ON, pytest.approx(end))
    assert (site.powered(), len(pool["n1"].boots)) == (["n1"], 1)
    site.run(400)
    assert (site.powered(), site["n1"].keep_on) == ([], None)


def test_a_machine_that_only_a_poll_has_found_can_be_woken_at_once():
    site = SimulatedSite(nodes("n1"))
    site.negotiate()
    [new] = site.pool.add("n2", up=True)
    site.pool.hibernate(new)
    planned_at = site.pool_state.plan.at
    site.run_until(lambda: "n2" in site.pool_state.machines)
    assert site.pool_state.plan.at == planned_at
    assert site.client.ask(KeepOnRequest(["n2"], 60)).results == {"n2": CommandResult.QUEUED}


def test_cancelling_ends_it_for_the_machines_that_are_named():
    site = SimulatedSite(nodes("n[1-2]", hibernate_after=100))
    site.client.ask(KeepOnRequest(["n[1-2]"], 7200))
    site.run(600)
    assert site.client.ask(CancelWakeRequest(["n1"])).results == {"n1": CommandResult.CANCELLED}
    site.run(400)
    assert site.powered() == ["n2"]


def test_a_node_without_the_drop_in_is_woken_again_if_it_hibernates():
    site = SimulatedSite(nodes("n1", hibernate_after=1000, gate=False))
    site.client.ask(KeepOnRequest(["n1"], 1800))
    site.run(1600)
    assert (site["n1"].state, len(site.pool["n1"].boots)) == (State.UP, 2)


@pytest.mark.parametrize("later", [SleepRequest(["n1"]), HoldRequest(["n1"], "PSU", then_off=True)])
def test_a_later_order_to_go_off_wins(later):
    site = SimulatedSite(nodes("n1"), SLEEPY)
    site.client.ask(KeepOnRequest(["n1"], 7200))
    site.run(300)
    site.client.ask(later)
    site.run(600)
    assert (site.powered(), len(site.pool["n1"].boots)) == ([], 1)


def test_a_held_machine_is_kept_on_and_is_not_woken_again_once_someone_has_shut_it_down():
    site = SimulatedSite(nodes("n1", hibernate_after=100))
    site.client.ask(HoldRequest(["n1"], "fan"))
    site.client.ask(KeepOnRequest(["n1"], 7200))
    site.run(900)
    assert site.powered() == ["n1"]
    site.pool.hibernate(site.pool["n1"])
    site.run(900)
    assert site.powered() == []


def test_it_ends_a_power_down_that_has_only_drained_the_machine():
    site = SimulatedSite(nodes("n1", up=True), SLEEPY)
    while not site["n1"].is_going_down:
        site.run(0.5)
    assert site.client.ask(KeepOnRequest(["n1"], 900)).results == {"n1": CommandResult.ALREADY_UP}
    site.run(600)
    assert (site.powered(), site.pool["n1"].drained) == (["n1"], False)
    assert len(site.pool["n1"].boots) == 1
