"""The one list of rules, and what `status` says of it."""

import re
from pathlib import Path

import pytest

from roosterd.control.requests import (
    CheckRequest,
    PauseRequest,
    SleepRequest,
    StatusRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Doubt, State, Why
from roosterd.core.lifecycle.intent import RULES
from roosterd.explain import intent_text
from roosterd.explain.machine_facts import in_brief
from tests.core.lifecycle.service.test_windows import WATTS, group, switched_on
from tests.core.lifecycle.simulated import boots, nodes, only
from tests.simulation.simulated_site import SimulatedSite

IDLE = 'sleep_after = "5m"'


def intents(site):
    machines = site.client.ask(StatusRequest()).machines
    return {m.name: (m.intent.want, m.intent.why) for m in machines}


def said(site, name):
    (machine,) = site.client.ask(StatusRequest([name])).machines
    return in_brief(machine, site.clock.now())


def test_the_manual_prints_the_rules_in_their_order():
    manual = (Path(__file__).parents[3] / "docs/reference/intent.md").read_text()
    tables = re.findall(r"^## A machine that is (up|down)\n(.*?)(?=^## )", manual, re.M | re.S)
    printed = {
        kind: re.findall(r"^\| `(\w+)` \| `(on|off|as_is)` \|", text, re.M) for kind, text in tables
    }
    assert printed == {
        "up": [(rule.why, rule.want) for rule in RULES if State.UP in rule.states],
        "down": [(rule.why, rule.want) for rule in RULES if set(rule.states) != {State.UP}],
    }
    assert [rule.why for rule in RULES] == list(Why) == list(intent_text.WHY)
    assert list(intent_text.DOUBT) == list(Doubt)


def test_a_spare_is_not_promised_a_power_down_and_the_other_machine_gets_its_time():
    site = SimulatedSite(switched_on("a,b"), WATTS + group("g", "*", f"{IDLE}\nspares = 1"))
    assert intents(site) == {"a": ("on", "not_yet"), "b": ("on", "warm_spare")}
    assert said(site, "b") == "stays on, because it is a warm spare"

    until = site.client.ask(StatusRequest(["a"])).machines[0].intent.until
    site.run_until(lambda: site.seen(EventKind.STOPPING))
    assert 0 <= site.seen(EventKind.STOPPING, "a")[0].at - until <= 30
    site.run(600)
    assert intents(site) == {"a": ("off", "not_needed"), "b": ("on", "warm_spare")}


def test_a_pause_keeps_an_idle_machine_on_and_says_so_but_an_order_still_stops_it():
    site = SimulatedSite(switched_on("a"), WATTS + group("g", "*", IDLE))
    site.client.ask(PauseRequest())
    site.run(900)
    assert (intents(site), site.powered()) == ({"a": ("as_is", "paused")}, ["a"])
    site.client.ask(SleepRequest(["a"]))
    site.run(60)
    assert site.powered() == []


@pytest.mark.parametrize("settings", [IDLE, "max_watts = 50"], ids=["idle", "cap"])
def test_an_owner_whom_the_collector_has_yet_to_hear_of_keeps_the_machine_on(settings):
    pool = switched_on("a")
    pool.update_interval = 10**6
    site = SimulatedSite(pool, WATTS + group("g", "*"))
    pool["a"].has_owner = True
    site.reload(WATTS + group("g", "*", settings))
    site.run(3600)
    assert (intents(site), site.powered()) == ({"a": ("on", "in_use")}, ["a"])
    assert (len(site.seen(EventKind.STOPPING)), pool["a"].drained) == (1, False)

    pool["a"].has_owner = False
    site.run(600)
    assert site.powered() == []


def test_a_machine_in_use_is_no_spare():
    pool = switched_on("a,b")
    site = SimulatedSite(pool, WATTS + group("g", "*", f"{IDLE}\nspares = 1"))
    pool["b"].has_owner = True
    pool.collector.hear(pool["b"])
    site.run(900)
    assert intents(site) == {"a": ("on", "warm_spare"), "b": ("on", "in_use")}


def test_a_checked_machine_goes_back_to_sleep_only_when_its_owner_has_left():
    pool = nodes("a", has_owner=True)
    site = SimulatedSite(pool, group("g", "*"))
    site.client.ask(CheckRequest(["a"]))
    site.run(900)
    assert site.powered() == ["a"]
    pool["a"].has_owner = False
    site.run(600)
    assert site.powered() == []


def test_a_sleeper_whose_ads_were_lost_unread_is_booted_once_jobs_have_no_other_machine():
    pool = nodes("a")

    async def too_late(versions):
        pool.restart_collector(keeps_offline_ads=False)
        del pool.cached_ads
        return {}

    pool.cached_ads = too_late
    site = SimulatedSite(pool)
    site.run(900)
    assert boots(pool) == 0
    [job] = pool.submit(requirements=only("a"))
    site.run_until(lambda: job.started, within=300)
