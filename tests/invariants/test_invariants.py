import pytest

from tests.invariants.histories import DELAYS, LIMITS, History, explore


@pytest.mark.slow
def test_the_invariants_hold_and_each_was_put_to_the_test():
    History.totals.clear()

    explore(histories=200, steps=16, seed=1, shrink=True)

    judged = {check[0] for check, count in History.totals.items() if count}
    assert judged >= set("123456")


@pytest.mark.parametrize(("boot", "cuts"), [(75, 0), (81, 0), (84, 1), (90, 1)])
def test_a_slow_machine_is_cut_only_if_it_has_not_joined_by_the_last_check(boot, cuts):
    """The wake times out, the last check is 81 s into the boot, and a cut takes 3 s more."""
    history = History()
    faults = ({"boot": boot}, {"deaf": True}, {"boot": 85}, {})
    history.a_pool(delays=DELAYS[1], chosen=LIMITS[1], faults=faults, jobs=4)

    history.time_passes(150)
    history.teardown()

    assert history.checker.met["1: cut"] == cuts
