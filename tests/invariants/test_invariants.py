import pytest

from tests.invariants.histories import History, explore


@pytest.mark.slow
def test_the_invariants_hold_and_each_was_put_to_the_test():
    History.totals.clear()

    explore(histories=200, steps=16, seed=1, shrink=True)

    judged = {check[0] for check, count in History.totals.items() if count}
    assert judged >= set("123456")
