"""The one follower, on a simulated site whose clock runs while the follower sleeps."""

from dataclasses import replace

import pytest

from roosterd.cli import follow, goals
from roosterd.control.client import NoDaemon
from roosterd.control.requests import (
    CheckRequest,
    HoldRequest,
    RetireRequest,
    SleepRequest,
    WakeRequest,
)
from roosterd.core.enums.events import EventKind
from tests.core.lifecycle.simulated import nodes
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite

MAY_POWER_DOWN = f'[[host]]\nname = "a"\n{POWER_DOWN}'


@pytest.fixture
def ends_of(monkeypatch):
    def give_and_follow(site, request, goal, meanwhile=lambda: None):
        class Clock:
            monotonic = site.clock.now

            def sleep(_seconds):
                meanwhile()
                site.run(10)

        monkeypatch.setattr(follow, "time", Clock)
        reply = site.client.ask(request)
        return follow.follow(site.client, list(reply.results), goal, reply.after_id)

    return give_and_follow


def test_each_machine_of_a_wake_gets_its_own_end(ends_of):
    pool = nodes("good")
    pool.add("dead", dead=True)
    ends = ends_of(SimulatedSite(pool), WakeRequest(["good", "dead"]), goals.WOKEN)
    assert ends["good"] == ("up", True, None)
    assert ends["dead"].line.startswith("did not come up: never joined the pool")
    assert ends["dead"].succeeded is False


def test_a_check_ends_with_the_event_that_decided_it(ends_of):
    ends = ends_of(SimulatedSite(nodes("a")), CheckRequest(["a"]), goals.CHECKED)
    assert (ends["a"].succeeded, ends["a"].event.kind) == (True, EventKind.UP)


def test_a_machine_is_followed_until_it_is_empty_and_off(ends_of):
    pool = nodes("a", up=True)
    pool.submit(1, 300)
    site = SimulatedSite(pool, MAY_POWER_DOWN)
    request = HoldRequest(["a"], "fan", then_off=True)
    assert ends_of(site, request, goals.EMPTIED_AND_OFF)["a"].succeeded
    site.run(60)
    assert (site.powered(), pool.running) == ([], 0)


def test_a_retired_machine_has_no_status_and_still_ends_well(ends_of):
    site = SimulatedSite(nodes("a,b"))
    assert ends_of(site, RetireRequest(["a"]), goals.RETIRED) == {"a": ("retired", True, None)}
    assert list(site.pool_state.machines) == ["b"]


def test_a_goal_with_patience_gives_up(ends_of):
    site = SimulatedSite(nodes("a", boot=500))
    ends = ends_of(site, WakeRequest(["a"]), replace(goals.WOKEN, patience=100))
    assert ends == {"a": goals.WOKEN.if_late}


@pytest.mark.parametrize(("silent_looks", "is_waited_for"), [(3, True), (30, False)])
def test_a_restart_is_waited_for_and_a_stop_is_not(ends_of, silent_looks, is_waited_for):
    site = SimulatedSite(nodes("a", up=True), MAY_POWER_DOWN)
    silence = iter([True] * silent_looks)

    def restart():
        site.is_deaf = next(silence, False)

    if is_waited_for:
        assert ends_of(site, SleepRequest(["a"]), goals.STOPPED, restart)["a"].line == "asleep"
    else:
        with pytest.raises(NoDaemon):
            ends_of(site, SleepRequest(["a"]), goals.STOPPED, restart)


def test_a_machine_that_gets_its_full_name_is_followed_under_it_and_costs_one_whole_status(capsys):
    site = SimulatedSite(nodes("new.example.org", boot=100))
    after_id = site.client.ask(WakeRequest(["new.example.org"])).after_id
    asked = []

    class Client:
        history = site.client.history

        def ask(request):
            asked.append(request.names)
            site.run(40)
            return site.client.ask(request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "_POLL_INTERVAL", 0)
        assert follow.follow(Client, ["new"], goals.WOKEN, after_id)["new"].succeeded
    assert (asked[:3], asked.count(None)) == ([["new"], None, ["new.example.org"]], 1)
    assert "new.example.org: up" in capsys.readouterr().out
