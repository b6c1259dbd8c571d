"""Which of several sleepers is woken."""

import re
from pathlib import Path

import pytest

from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.core.policy import PlannerSettings
from tests.core.planner.pools import names

# Each rule has the options of a machine that it prefers, and of one that it does not.
RULES = {
    "over_cap": ({"over_cap": False}, {"over_cap": True}),
    "was_unhealthy": ({"is_unready": False}, {"is_unready": True}),
    "unused_count": ({"unused_count": 0}, {"unused_count": 1}),
    "negated_priority": ({"priority": 1}, {"priority": 0}),
    "risk": ({"risk": 0}, {"risk": 1}),
    "may_stay_asleep": ({"Unhibernate": True}, {}),
    "negated_site_rank": ({"Thrift": 2}, {"Thrift": 1}),
    "group_out_of_starts": ({"group": "free"}, {"group": "spent"}),
    "idles_gpu": ({}, {"custom": {"GPUs": 1}}),
    "most work": ({"cpus": 2}, {"cpus": 1}),
    "smallest": ({"memory": 4096}, {"memory": 65536}),
    "not_queued": ({"queued": True}, {"queued": False}),
    "negated_late_rank": ({"Wear": 2}, {"Wear": 1}),
    "boots": ({"boots": 1}, {"boots": 2}),
    "name": ({"name": "a"}, {"name": "z"}),
}


def add_sleeper(site, loses_by):
    options = {}
    for rule, (better, worse) in RULES.items():
        options |= worse if rule in loses_by else better
    name = options.pop("name")
    keys = ("is_unready", "unused_count", "priority", "risk", "group", "queued", "boots")
    records, is_over_cap = {key: options.pop(key) for key in keys}, options.pop("over_cap")
    site.add(name, records=records, **options)
    return name, is_over_cap


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_outweighs_all_the_rules_after_it(site, rule):
    later = list(RULES)[list(RULES).index(rule) + 1 :]
    loser, winner = add_sleeper(site, loses_by=[rule]), add_sleeper(site, loses_by=later)
    site.submit(2)
    assert len(site.machines) == 2
    planning = PlannerSettings(rank="Thrift")
    if rule in ("most work", "smallest", "not_queued", "negated_late_rank"):
        planning = PlannerSettings(rank="Wear", rank_after_packing=True)
    over_cap = frozenset(name for name, is_over_cap in (loser, winner) if is_over_cap)
    assert (
        site.woken(planning=planning, starts_left={"spent": 0}, over_cap=over_cap)[0] == winner[0]
    )


def test_the_record_and_the_docs_have_these_rules_in_this_order():
    fields = [rule for rule in RULES if rule not in ("most work", "smallest")]
    page = (Path(__file__).parents[4] / "docs/development/planner.md").read_text()
    assert list(SleeperRank._fields) == fields
    assert re.findall(r"^\| \d+ \|.*\| `(\w+)` \|$", page, re.MULTILINE) == fields


def test_a_machine_that_failed_is_the_last_choice(site):
    site.add("perfect", cpus=2, records={"unused_count": 1})
    site.add("b c")
    site.submit(2)
    assert site.woken() == ["b", "c"]


def test_fewest_machines_come_before_least_waste(site):
    site.add(names(8), cpus=1)
    site.add("large", cpus=8)
    site.add("huge", cpus=64)
    site.submit(6)
    assert site.woken() == ["large"]


def test_the_rest_of_a_burst_goes_on_a_small_machine(site):
    site.add("large1 large2", cpus=8)
    site.add("small", cpus=2)
    site.submit(10)
    assert site.woken() == ["large1", "small"]


def test_like_machines_wear_evenly(site):
    site.add("a", memory=64000, records={"boots": 9})
    site.add("b", memory=64100, records={"boots": 2})
    site.add("c", memory=63000, records={"boots": 5})
    site.submit(2)
    assert site.woken() == ["b", "c"]


def test_a_queued_wake_is_not_swapped_for_its_twin(site):
    site.add("a")
    site.add("b", records={"queued": True, "boots": 3})
    site.submit(1)
    assert site.woken() == ["b"]


def test_the_sites_rank_comes_before_packing(site):
    site.add("a", cpus=2, Thrift=1)
    site.add("b", Thrift=5)
    site.add("c", Thrift=9)
    site.submit(2)
    assert site.woken(planning=PlannerSettings(rank="TARGET.Thrift")) == ["c", "b"]
    assert site.woken(planning=PlannerSettings(rank="-Thrift")) == ["a"]


def test_a_random_rank_spreads_the_choice(site):
    site.add(names(10))
    site.submit(1)
    chosen = {
        name for _ in range(30) for name in site.woken(planning=PlannerSettings(rank="random()"))
    }
    assert len(chosen) > 3


def test_a_random_rank_does_not_reshuffle_wakes_that_are_queued(site):
    site.add(names(10))
    site.add("queued", records={"queued": True})
    site.submit(1)
    for _ in range(10):
        assert site.woken(planning=PlannerSettings(rank="random()")) == ["queued"]


def test_a_group_that_may_start_no_more_gives_way(site):
    site.add("a1 a2 a3", records={"group": "a"})
    site.add("b1 b2", records={"group": "b"})
    site.submit(3)
    assert sorted(site.woken(starts_left={"a": 1})) == ["a1", "b1", "b2"]


def test_the_user_with_the_better_priority_is_woken_for_first(site):
    site.add(names(4))
    site.negotiator = NegotiatorConfig(priorities={"alice@test": 9000.0, "bob@test": 600.0})
    site.submit(2)
    site.submit(2, user="bob")
    users = [wake.jobs[0].user for wake in site.plan().wakes]
    assert users == ["bob@test", "bob@test", "alice@test", "alice@test"]
