"""Sleepers that the negotiator would match in place of a machine that is up."""

import pytest

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause
from roosterd.core.planner.snapshot import NegotiatorConfig

DEFAULT_PRE_JOB_RANK = (
    "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"
)


@pytest.fixture
def shadowed(site):
    site.negotiator = NegotiatorConfig(pre_job_rank=DEFAULT_PRE_JOB_RANK)
    site.add("up", Reason.ROOM, cpus=8)
    site.add("small", cpus=2, MachineLastMatchTime=int(site.now) - 5)
    site.add("large", cpus=16)
    site.add("unfit", cpus=1, Start=False)
    return site


@pytest.mark.parametrize("needs", ["", 'TARGET.Machine == "up" || TARGET.Machine == "small"'])
def test_a_sleeper_that_outranks_a_machine_with_room_is_hidden(shadowed, needs):
    shadowed.submit(1, needs=needs)
    plan = shadowed.plan()
    assert (plan.wakes, plan.shadowing) == ([], {"small"})


def test_a_sleeper_that_may_not_be_woken_shadows_all_the_same(shadowed):
    shadowed.add("small", Reason.UNWAKEABLE, cpus=2)
    shadowed.submit(1)
    assert shadowed.plan().shadowing == {"small"}


def test_nothing_is_hidden_where_the_negotiator_ranks_sleepers_last(shadowed):
    rank = f"{DEFAULT_PRE_JOB_RANK} - 1e9 * (Offline =?= true)"
    shadowed.negotiator = NegotiatorConfig(pre_job_rank=rank)
    shadowed.submit(1)
    assert shadowed.plan().shadowing == set()


def test_without_the_right_to_hide_it_the_shadowing_sleeper_is_woken(shadowed):
    shadowed.submit(1)
    wakes = shadowed.plan(may_hide=False).wakes
    assert [(w.machine, w.cause) for w in wakes] == [("small", Cause.SHADOWING)]


def test_nothing_is_hidden_for_a_slot_that_the_schedd_has_claimed_already(site):
    site.negotiator = NegotiatorConfig(pre_job_rank="RemoteUser =?= undefined")
    claim = {"State": '"Claimed"', "RemoteUser": '"alice@test"'}
    site.add("up", Reason.ROOM, static=1, **claim)
    site.add("sleeper")
    site.submit(1)
    plan = site.plan()
    assert (plan.wakes, plan.shadowing) == ([], set())
