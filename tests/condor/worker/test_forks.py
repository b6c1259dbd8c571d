"""Forks work during a block, and none outlives it."""

import multiprocessing
import time

import pytest

from roosterd.condor.worker.forks import Forks

pytestmark = pytest.mark.slow


def test_the_forks_work_during_the_block_and_their_answers_come_after_it():
    has_begun = multiprocessing.get_context("fork").Event()
    tasks = {"good": has_begun.set, "bad": lambda: 1 / 0}
    with Forks().gathering(tasks, timeout=60) as (answers, failures):
        assert has_begun.wait(60)
    assert (answers, failures) == ({"good": None}, {"bad": "division by zero"})


def test_an_error_in_the_block_ends_the_forks():
    before = multiprocessing.active_children()
    with pytest.raises(KeyError), Forks().gathering({"slow": lambda: time.sleep(600)}, 600):
        raise KeyError
    assert multiprocessing.active_children() == before
