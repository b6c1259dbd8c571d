"""Where condor_rooster fails, with HTCondor's default ranks and boots of 15 s."""

from itertools import pairwise

import pytest

from tests.realpool import rooster_cases
from tests.realpool.rooster_cases import start_roosterd

PATIENCE = 240


def waves(pool):
    """Counts the times that machines were tried, a timeout apart."""
    firsts = sorted(node.packets[0] for node in pool.nodes if node.packets)
    return 1 + sum(later - earlier > 20 for earlier, later in pairwise(firsts))


@pytest.mark.parametrize(
    ("case", "timeouts"), [(rooster_cases.dead_machines_first, 1), (rooster_cases.mostly_dead, 2)]
)
def test_jobs_get_past_dead_machines(pool, case, timeouts):
    result = case(pool, start_roosterd, PATIENCE)
    assert result.seconds is not None
    assert result.boots <= 3
    assert waves(pool) <= 1 + timeouts
    assert any(node.packets for node in pool.nodes if node.dead)


def test_sixteen_jobs_boot_two_machines_of_eight_cores(pool):
    result = rooster_cases.packing(pool, start_roosterd, PATIENCE)
    assert result.seconds is not None
    assert result.boots == 2


def test_nothing_boots_for_jobs_that_were_removed(pool):
    assert rooster_cases.jobs_removed(pool, start_roosterd, patience=30).boots == 0


def test_a_power_up_keeps_to_the_rate(pool):
    result = rooster_cases.stagger(pool, start_roosterd, PATIENCE)
    assert result.seconds is not None
    assert result.boots == 8
    firsts = sorted(node.packets[0] for node in pool.nodes)
    assert all(later - earlier > 13 for earlier, later in zip(firsts, firsts[2:], strict=False))


def test_a_dead_sleeper_does_not_keep_a_job_from_a_machine_that_is_up(pool):
    assert rooster_cases.shadowed(pool, start_roosterd, PATIENCE).seconds is not None
    assert not pool.nodes[1].packets


def test_a_sleeper_whose_ad_vanished_is_woken(pool):
    result = rooster_cases.ad_gone(pool, start_roosterd, PATIENCE)
    assert result.seconds is not None
    assert result.boots == 1
