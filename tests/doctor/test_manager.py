import pytest

from roosterd.condor.diagnostics import Daemons
from roosterd.condor.worker.daemon_checks import ranks_evictions_last, ranks_sleepers_last
from roosterd.doctor import finding, manager

STOCK = "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"


@pytest.mark.parametrize(
    ("rank", "level"),
    [
        (STOCK, "warning"),
        ("", "warning"),
        (f"{STOCK} - 1000 * (Offline =?= true)", "warning"),
        (f"{STOCK} + 1e9 * (Offline =?= true)", "warning"),
        (f"{STOCK} - 1e9 * (Offline =?= true)", "ok"),
        ("RackSpeed", "warning"),
        ("RackSpeed - 1e9 * (MY.Offline =?= true)", "ok"),
    ],
)
def test_a_rank_must_put_every_sleeper_below_every_machine_that_is_up(rank, level):
    daemons = Daemons({"cm": ""}, {}, [], ranks_sleepers_last(rank))
    assert manager.check_rank(daemons).level == level


@pytest.mark.parametrize(
    ("version", "bugs"),
    [("10.0.9", 2), ("23.0.8", 1), ("24.0.3", 1), ("24.0.4", 0), ("24.3.0", 1), ("24.4.0", 0)],
)
def test_versions_with_offline_bugs_are_named(version, bugs):
    daemons = Daemons({"cm": f"$CondorVersion: {version} 2025-02-04 $"}, {}, [], False)
    assert [found.level for found in manager.check_versions(daemons)].count("warning") == bugs


def test_long_host_lists_are_folded_and_then_cut():
    assert finding.hosts([f"node{n:04}" for n in range(1, 5001)]) == "node[0001-5000]"
    scattered = finding.hosts([f"node{n:04}" for n in range(1, 5001, 2)])
    assert len(scattered) < 250
    assert scattered.endswith("(2500 in all)")


@pytest.mark.parametrize(
    ("rank", "is_safe"),
    [
        (STOCK, False),
        (f"({STOCK}) - 1e9 * (MY.Offline =?= true)", False),
        ("(RackSpeed) - 1e9 * (MY.Offline =?= true)", False),
        (f"{STOCK} - 1e9 * (Offline =?= true) - 1e10 * (RemoteUser =!= undefined)", True),
    ],
)
def test_a_rank_must_put_every_claimed_slot_below_every_sleeper(rank, is_safe):
    assert ranks_evictions_last(rank) is is_safe
