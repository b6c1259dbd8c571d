from itertools import pairwise

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Mark, OnFailure, State
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.wakes import Cause, Diagnosis
from roosterd.core.lifecycle import commands
from roosterd.core.model.machine import Nic
from tests.core.lifecycle.simulated import (
    BMC_ONLY,
    WITH_BMC,
    nodes,
    reasons,
    requests,
    start,
    starts,
    step_clock,
    until,
)


def quarantined(**settings):
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, max_failures=1, **settings)
    until(sim, EventKind.QUARANTINED)
    sim.run_until(lambda: pool["n1"].marking)
    return pool, sim


@pytest.mark.parametrize(
    ("trait", "methods", "diagnosis", "seconds"),
    [
        ({"bmc": "unreachable"}, BMC_ONLY, Diagnosis.BMC_UNREACHABLE, 11),
        ({"bmc": "refusing"}, BMC_ONLY, Diagnosis.CREDENTIALS_REFUSED, 1),
        ({"dead": True}, WITH_BMC, Diagnosis.STILL_OFF, 70),
        ({"hung": True}, WITH_BMC, Diagnosis.NO_STARTD, 120),
        ({"dead": True}, {}, Diagnosis.NO_ANSWER, 120),
        ({"deaf": True, "bmc": "unreachable"}, WITH_BMC, Diagnosis.BMC_UNREACHABLE, 120),
    ],
)
def test_every_failure_has_its_diagnosis(trait, methods, diagnosis, seconds):
    pool = nodes("n1", **trait)
    pool.submit()
    sim = start(pool, **methods)

    failure = until(sim, EventKind.FAILED)

    assert failure.reason == sim["n1"].diagnosis == diagnosis
    assert failure.at - sim.clock.start == seconds
    assert not requests(pool, PowerOp.CUT)


def test_a_sleeper_with_no_mac_is_reported_and_passed_over():
    pool = nodes("n1", nic=Nic())
    pool.add("n2", cpus=8)
    [job] = pool.submit()
    sim = start(pool)

    sim.run_until(lambda: job.started)

    assert (sim["n1"].state, sim["n1"].diagnosis) == (State.ASLEEP, Diagnosis.NO_MAC)
    assert sim.command(commands.wake, "n1") == "no_mac"


def test_at_the_timeout_the_job_goes_to_another_machine_and_the_failed_one_is_hidden():
    pool = nodes("n1", dead=True)
    pool.add("n2", cpus=8)
    pool.submit()
    sim = start(pool)

    assert until(sim, EventKind.STARTED, 2).machine == "n2"

    assert starts(sim) == [0, 120]
    sim.run(1)
    assert pool["n1"].marking.mark is Mark.BACKOFF


@pytest.mark.parametrize("on_failure", OnFailure)
def test_backoffs_double_and_end_in_quarantine(on_failure):
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, on_failure=on_failure)

    until(sim, EventKind.QUARANTINED)
    sim.run(300)

    gaps = [later - earlier for earlier, later in pairwise(starts(sim))]
    assert [gap // 5 * 5 for gap in gaps] == [120 + 60, 120 + 120]  # A tick is 5 s.
    marking = pool["n1"].marking
    assert (marking.mark, marking.failures) == (Mark.QUARANTINED, 3)
    assert marking.absent == (on_failure is OnFailure.ABSENT)


def test_a_trial_wake_brings_a_mended_machine_back():
    pool, sim = quarantined(trial_after=600)
    pool.remove_idle_jobs()
    until(sim, EventKind.FAILED, 2)
    assert sim["n1"].state is State.QUARANTINED

    pool["n1"].dead = False
    until(sim, EventKind.UP)

    assert reasons(sim, EventKind.STARTED) == [Cause.DEMAND, Cause.TRIAL, Cause.TRIAL]
    assert starts(sim) == [0, 720, 1440]
    assert sim["n1"].failures == 0


def test_a_lost_mark_is_restored():
    pool, sim = quarantined()

    pool.collector.hear(pool["n1"], offline=True)
    pool["n1"].marking = None
    sim.run(35)

    assert pool["n1"].marking.mark is Mark.QUARANTINED


def test_a_quarantine_outlives_the_database_and_can_still_be_released():
    pool, sim = quarantined()
    pool.remove_idle_jobs()

    sim.restart(lose_database=True)
    sim.run(0)
    assert (sim["n1"].state, sim["n1"].failures) == (State.QUARANTINED, 1)

    assert sim.command(commands.release, "n1") == "released"
    sim.run(10)
    assert (sim["n1"].state, pool["n1"].marking) == (State.ASLEEP, None)


def test_without_the_right_to_mark_waking_goes_on():
    pool = nodes("n1", dead=True)
    pool.add("n2", cpus=8)
    pool.collector.takes_marks = False
    [job] = pool.submit()
    sim = start(pool)

    sim.run_until(lambda: job.started, within=300)

    assert not sim.pool_state.may_mark


def test_one_power_cycle_frees_a_machine_that_hung_while_booting():
    pool = nodes("n1", hung=True)
    [job] = pool.submit()
    sim = start(pool, **WITH_BMC, power_cycle=True)
    pool["n1"].hung = False

    sim.run_until(lambda: job.started, within=200)

    assert reasons(sim, EventKind.POWER_CUT) == ["power_cycle"]
    assert not sim.seen(EventKind.FAILED)


def test_a_machine_that_always_hangs_is_cycled_once_and_left_off():
    pool = nodes("n1", hung=True)
    pool.submit()
    sim = start(pool, **WITH_BMC, power_cycle=True, off_on_quarantine=True, max_failures=1)

    until(sim, EventKind.QUARANTINED)
    sim.run(30)

    assert reasons(sim, EventKind.POWER_CUT) == ["power_cycle", "quarantined"]
    assert not pool["n1"].power


@pytest.mark.parametrize(
    "doubt",
    [
        lambda sim: sim.pool.restart_collector(),
        lambda sim: sim.pool.silent_schedds.add("other"),
        lambda sim: sim.command(commands.pause),
        lambda sim: step_clock(sim, 3600),
    ],
    ids=["collector restarted", "schedd silent", "paused", "clock stepped"],
)
def test_power_is_never_cut_in_doubt(doubt):
    pool = nodes("n1", hung=True)
    pool.submit()
    sim = start(pool, **WITH_BMC, power_cycle=True, off_on_quarantine=True, max_failures=1)
    sim.run(60)

    doubt(sim)
    until(sim, EventKind.FAILED)

    assert not requests(pool, PowerOp.CUT)


def test_a_machine_that_a_young_collector_has_not_heard_from_is_not_cut():
    pool = nodes("n1", hung=True)
    pool.restart_collector()
    pool.submit()
    sim = start(pool, **WITH_BMC, power_cycle=True)

    until(sim, EventKind.FAILED)

    assert not requests(pool, PowerOp.CUT)
