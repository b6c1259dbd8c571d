from itertools import pairwise

from roosterd.core.enums import EventKind, Limit, Reason
from tests.core.lifecycle.simulated import boots, nodes, only, policy, reasons, start, starts, until
from tests.simulation.controlled_daemon import ControlledDaemon

QUICK = {"tick": 10, "unused_after": 60, "futile_retry": 300}


def never_matched(pool, count):
    """Submits jobs that fit on paper, and that the negotiator never starts."""
    jobs = pool.submit(count, user="mallory")
    allows = pool.negotiator.allows
    pool.negotiator.allows = lambda autocluster: (
        autocluster is not jobs[0].autocluster and allows(autocluster)
    )


def test_jobs_that_never_start_do_not_boot_the_whole_farm():
    pool = nodes("n[01-20]")
    never_matched(pool, 100)
    sim = start(pool, **QUICK, max_booting=3)

    futile = until(sim, EventKind.FUTILE)
    sim.run(200)

    assert boots(pool) == 3
    assert (futile.reason, futile.detail["user"]) == ("not_matched", "mallory")
    assert sim.pool_state.plan.idle_jobs()[Reason.FUTILE] == 97


def test_they_are_tried_again_on_one_machine_after_ever_longer_pauses():
    pool = nodes("n[01-20]")
    never_matched(pool, 100)
    sim = start(pool, **QUICK, max_booting=3, negotiation_interval=60)

    until(sim, EventKind.FUTILE, 3)

    assert boots(pool) == 3 + 1 + 1
    assert [event.detail["seconds"] for event in sim.seen(EventKind.FUTILE)] == [300, 600, 1200]


def test_other_users_jobs_are_still_woken_for():
    pool = nodes("n[1-4]")
    never_matched(pool, 100)
    sim = start(pool, **QUICK, max_booting=2)
    until(sim, EventKind.FUTILE)

    [job] = pool.submit(requirements=only("n4"))

    assert sim.run_until(lambda: job.started) <= 70


def test_a_wake_and_sleep_loop_is_broken_and_its_cause_named():
    pool = nodes("n1", hibernate_after=15)
    never_matched(pool, 1)
    sim = start(pool, **QUICK, negotiation_interval=60)

    until(sim, EventKind.STARTED, 4)

    assert set(reasons(sim, EventKind.FUTILE)) == {"slept_too_soon"}
    _, second, third = (later - earlier for earlier, later in pairwise(starts(sim)))
    assert second > 300
    assert third > 600


def test_jobs_that_went_elsewhere_count_against_no_class():
    pool = nodes("n[1-3]")
    pool.submit(3)
    sim = start(pool, **QUICK)
    pool.remove_idle_jobs()

    until(sim, EventKind.UNUSED, 3)

    assert reasons(sim, EventKind.UNUSED) == ["jobs_gone"] * 3
    assert not sim.pool_state.global_state.class_backoffs


def test_another_schedds_silence_does_not_hold_a_job_class_back_for_ever():
    pool = nodes("n[1-2]")
    pool.silent_schedds.add("other")
    never_matched(pool, 2)
    sim = ControlledDaemon(pool, policy(pool, **QUICK, max_booting=1))
    sim.run_until(lambda: Limit.FIRST_USE in sim.pool_state.waits.values())

    assert sim.run_until(lambda: boots(pool) == 2) <= 100
