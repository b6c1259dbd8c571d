"""Machines that are up and take no job, on a real pool."""

import os
import signal

import pytest

from tests.end_to_end.fault_helpers import assert_clean_log, events
from tests.end_to_end.helpers import (
    await_condition,
    await_logged,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    boots,
    machine,
    settings,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool import config
from tests.realpool.config import DROP_IN


def add_well(pool, names, lines="", **options):
    """Adds nodes whose health check has passed, and shows in the collector."""
    lines = f"{config.PUBLISH_AT_ONCE}{lines}"
    nodes = [pool.add_node(name, warm_up=0, config=lines, **options) for name in names.split()]
    pool.wait_until_healthy(nodes)
    return nodes


@pytest.mark.parametrize(
    "lines",
    [config.PUBLISH_AT_ONCE, ""],
    ids=["published at once", "published at the next update"],
)
def test_a_machine_that_warms_up_is_on_its_way_and_no_boot_is_wasted(pool, lines):
    nodes = add_well(pool, "n1 n2 n3 n4")
    pool.put_to_sleep()
    for node in nodes:
        node.warm_up, node.config = 20, lines
    daemon = pool.roosterd(settings())

    first = pool.submit()
    starting = await_condition(daemon, nodes[0], "starting")
    answer = daemon.json("why", str(first))
    pool.submit()
    await_starts(pool, 1)
    pool.submit()
    await_starts(pool, 3)

    assert starting["state"] == "up"
    assert (answer["reason"], answer["machines"]) == ("waking", [nodes[0].name])
    assert (boots(pool), events(daemon, "unused", "futile", "failed")) == (3, [])
    assert machine(daemon, nodes[0])["warm_up_time"] > 10
    assert_clean_log(daemon)


def test_a_machine_is_kept_from_hibernating_in_its_warm_up(pool):
    [node] = add_well(pool, "n1", DROP_IN)
    daemon = pool.roosterd(settings())
    await_gate(daemon, node, "open")
    pool.put_to_sleep()
    node.warm_up = 35
    node.config = f"{config.PUBLISH_AT_ONCE}{config.hibernates_after(15)}{DROP_IN}"

    pool.submit()
    await_starts(pool, 1)

    assert len(node.boots) == 1


def test_a_machine_that_never_gets_ready_is_replaced_and_then_quarantined(pool):
    [sick] = add_well(pool, "sick")
    [good] = add_well(pool, "tall", cpus=2)
    pool.put_to_sleep()
    sick.set_sick()
    daemon = pool.roosterd(settings('timeout = "25s"\nmax_failures = 1'))

    pool.submit()
    await_starts(pool, 1)
    [failure] = await_logged(daemon, "failed")
    said = daemon.cli("why", "sick").stdout

    assert pool.starts()[0].machine == good.name
    assert (failure["machine"], failure["reason"]) == (sick.name, "never_ready")
    assert "unhealthy: its START refuses jobs with Healthy is true" in said
    assert not events(daemon, "futile")
    pool.put_to_sleep(sick)
    assert await_state(daemon, sick, "quarantined")["diagnosis"] == "never_ready"


@pytest.mark.parametrize("has_seen_them_well", [True, False])
def test_machines_that_went_to_sleep_unhealthy_are_woken_again(pool, has_seen_them_well):
    nodes = add_well(pool, "n1 n2")
    daemon = pool.roosterd(settings(), start=has_seen_them_well)
    for node in nodes if has_seen_them_well else ():
        await_condition(daemon, node, "ready")
    for node in nodes:
        node.set_sick()
    pool.wait_until(lambda: not pool.ads("Healthy"), what="both checks fail")
    pool.put_to_sleep()
    for node in nodes:
        node.set_sick(False)

    cluster = pool.submit()
    if not has_seen_them_well:
        assert daemon.json("why", str(cluster))["reason"] == "not_running"
        daemon.start()
    await_starts(pool, 1)

    assert boots(pool) == 1


def test_a_sleeper_is_woken_for_a_flag_that_was_false_when_it_went_to_sleep(pool):
    [node] = add_well(pool, "n1", "START = true")
    daemon = pool.roosterd(settings())
    await_plans(daemon, 2)
    node.set_sick()
    pool.wait_until(lambda: not pool.ads("Healthy"), what="its check fails")
    pool.put_to_sleep()
    node.set_sick(False)

    pool.submit(extra="requirements = Healthy")
    await_starts(pool, 1)

    assert boots(pool) == 1


def test_a_job_does_not_wait_for_the_next_update_after_the_collectors_restart(pool):
    node = pool.add_node("n1")
    daemon = pool.roosterd(settings())
    await_plans(daemon, 2)
    await_condition(daemon, node, "ready")
    pool.collectors[0].restart()

    pool.submit()
    await_starts(pool, 1)

    assert pool.starts()[0].machine == node.name


def test_a_job_gets_past_a_machine_that_has_fallen_silent(pool):
    """A schedd that meets new attributes while it waits for a claim would lose sight of the job."""
    silent, sleeper = pool.add_node("silent"), pool.add_node("sleeper", cpus=2)
    pool.wait_until_up()
    pool.submit(seconds=1)
    pool.wait_until(lambda: pool.completions() and not pool.ads("DynamicSlot"), what="a job ran")
    pool.put_to_sleep(sleeper)
    daemon = pool.roosterd(settings())
    await_condition(daemon, silent, "ready")
    pool.sandbox.run(["ip", "link", "set", "eth0", "down"], network=silent.network)

    pool.submit()
    await_starts(pool, 2)

    assert pool.starts()[1].machine == sleeper.name
    assert [ad["RoosterdMark"] for ad in silent.slots()] == ["unusable"]


def test_why_frees_a_job_whose_claim_a_frozen_startd_never_answers(pool):
    frozen = pool.add_node("frozen")
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    daemon = pool.roosterd(settings())
    await_condition(daemon, frozen, "ready")
    os.kill(frozen.pid("startd"), signal.SIGSTOP)

    job = str(pool.submit())
    pool.wait_until(lambda: "`condor_hold`" in daemon.cli("why", job).stdout, what="why says how")
    pool.condor("condor_hold", job)
    pool.wait_until(lambda: pool.job_events("hold"), what="the schedd has given up the claim")
    pool.condor("condor_release", job)
    await_starts(pool, 1)

    assert pool.starts()[0].machine == sleeper.name


def test_why_names_the_machine_on_which_a_job_keeps_failing_to_start(pool):
    script = '#!/bin/sh\n[ "$1" = -classad ] && exec /usr/sbin/condor_starter "$@"\nexit 4\n'
    starter = pool.sandbox.write(pool.dir / "starter", script, 0o755)
    node = pool.add_node("n1", config=f"STARTER = {starter}")
    daemon = pool.roosterd(settings())

    job = str(pool.submit())
    pool.wait_until(lambda: pool.jobs("NumShadowStarts >= 3"), what="the job has failed thrice")
    pool.negotiator.freeze()
    pool.wait_until(lambda: not pool.ads("DynamicSlot") and pool.jobs("JobStatus == 1"))

    assert f"`roosterd drain --reason broken {node.name}`" in daemon.cli("why", job).stdout


def test_a_job_gets_past_the_ad_of_a_machine_that_has_crashed(pool):
    crashed = pool.add_node("crashed")
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    daemon = pool.roosterd(settings())
    await_condition(daemon, crashed, "ready")
    crashed.cut()

    pool.submit()
    await_starts(pool, 1)

    assert pool.starts()[0].machine == sleeper.name
    assert daemon.json("status", "--state", "unreachable", "--names")["names"] == crashed.name
    assert [ad["RoosterdMark"] for ad in crashed.slots()] == ["unusable"]
    assert "its startd does not answer" in daemon.cli("why", "crashed").stdout

    crashed.power_on()
    await_condition(daemon, crashed, "ready")
    pool.wait_until(lambda: machine(daemon, crashed)["mark"] is None, what="its mark is gone")


def test_a_job_gets_past_a_machine_whose_failed_check_is_not_in_its_ad(pool):
    sick = pool.add_node("sick", warm_up=0)
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    pool.wait_until_healthy(sick)
    daemon = pool.roosterd(settings())
    await_condition(daemon, sick, "ready")
    sick.set_sick()
    pool.wait_until(
        lambda: (
            "false" in pool.condor("condor_status", "-direct", sick.name, "-af", "Healthy").stdout
        )
    )

    pool.submit()
    await_starts(pool, 1)

    assert pool.starts()[0].machine == sleeper.name
    assert "Healthy is true" in await_condition(daemon, sick, "unhealthy")["refusal"]


def test_somebody_elses_drain_is_named_and_is_no_room(pool):
    drained = pool.add_node("drained")
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    daemon = pool.roosterd(settings())
    await_condition(daemon, drained, "ready")
    pool.condor("condor_drain", "-reason", "new disk", drained.name)
    await_condition(daemon, drained, "drained")

    pinned = pool.submit(extra=f'requirements = Machine == "{drained.name}"')
    pool.submit(user="bob")
    await_starts(pool, 1)

    answer = daemon.json("why", str(pinned))
    assert pool.starts()[0].machine == sleeper.name
    assert answer["reason"] == "not_ready"
    assert "new disk" in answer["evidence"][0]
    assert "new disk" in daemon.cli("why", "drained").stdout
    assert not events(daemon, "unhealthy")


def test_the_spare_is_the_machine_that_is_well(pool):
    good, sick = add_well(pool, "n1 n2", DROP_IN)
    sick.set_sick()
    pool.wait_until(lambda: pool.ads("Healthy is false"), what="its check fails")
    group = '[[group]]\nname = "all"\nhosts = "n*"\nspares = 1\n'
    power_down = 'sleep_method = "hibernate"\nsleep_after = "3s"\n[sleep]\nmin_awake = "3s"'
    daemon = pool.roosterd(settings(more=group + power_down))

    await_state(daemon, sick, "asleep")

    assert machine(daemon, good)["intent"]["why"] == "warm_spare"
    assert (good.sleeps, boots(pool)) == ([], 0)


def test_a_power_down_is_not_taken_for_a_failed_check(pool):
    [node] = add_well(pool, "n1", DROP_IN)
    daemon = pool.roosterd(settings(more='[[host]]\nname = "n1"\nsleep_method = "hibernate"'))
    await_condition(daemon, node, "ready")

    daemon.cli("sleep", "n1")

    assert await_state(daemon, node, "asleep")["refusal"] is None
    assert not events(daemon, "unhealthy")


def test_maintain_stops_at_the_first_machine_whose_check_the_patch_breaks(pool):
    nodes = add_well(pool, "n1 n2 n3", DROP_IN)
    daemon = pool.roosterd(settings())
    for node in nodes:
        await_gate(daemon, node, "open")
    patch = f"sh -c 'echo 9999999999 > {pool.dir}/$1/healthy-from' - {{short}}"

    words = ["--reason", "patch", "--max", "1", "--stop-after", "1", "--run", patch]
    done = daemon.cli("maintain", "n[1-3]", *words, check=False, timeout=180)

    assert done.returncode == 1
    assert "its START now refuses jobs, with Healthy is true" in done.stdout + done.stderr
    assert [ad["Machine"] for ad in pool.ads("Healthy is false")] == [nodes[0].name]
    assert daemon.json("status", "--held", "--names")["names"] == nodes[0].name


def test_a_bmc_that_stays_off_fails_the_wake_long_before_the_timeout(pool):
    [stuck] = pool.add_sleepers("stuck", bmc=True)
    [good] = pool.add_sleepers("tall", cpus=2)
    stuck.power_on = lambda: None
    daemon = pool.roosterd(settings(more=bmc_group(stuck, ["ipmi"])))

    pool.submit()
    await_starts(pool, 1)

    assert pool.starts()[0].machine == good.name
    assert await_state(daemon, stuck, "backoff")["diagnosis"] == "still_off"


def test_release_ends_a_wake_and_why_says_so(pool):
    [dead] = pool.add_sleepers("dead", dead=True)
    [good] = pool.add_sleepers("tall", cpus=2)
    daemon = pool.roosterd(settings())
    pool.submit()
    await_state(daemon, dead, "waking")

    assert f"`roosterd release {dead.name}` ends the wake" in daemon.json("why", "dead")["next"]
    daemon.cli("release", "dead")
    await_starts(pool, 1)

    assert pool.starts()[0].machine == good.name
    assert machine(daemon, dead)["state"] == "asleep"


def test_sleepers_wake_when_the_manager_starts_after_a_power_cut(pool):
    was_up = pool.add_node("was-up")
    [sleeper] = pool.add_sleepers("sleeper")
    daemon = pool.roosterd(settings())
    await_state(daemon, was_up, "up")
    await_state(daemon, sleeper, "asleep")
    daemon.kill()
    was_up.cut()
    pool.collectors[0].restart()
    daemon.start()

    pool.submit()
    await_starts(pool, 1)

    status = daemon.status()
    assert pool.starts()[0].machine == sleeper.name
    assert status["pool_in_doubt_until"] > status["now"]
