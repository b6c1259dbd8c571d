"""Holds and power-down, through the real daemon and the shipped drop-in."""

import random
import time

import pytest

from tests.end_to_end.helpers import (
    await_cycles,
    await_logged,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    logged,
    machine,
    settings,
)
from tests.realpool.config import DROP_IN

SLOT_KINDS = pytest.mark.parametrize("static", [False, True], ids=["partitionable", "static"])


def await_gate(daemon, node, gate):
    def reached():
        entry = machine(daemon, node)
        return entry["state"] == "up" and entry["gate"] == gate

    daemon.pool.wait_until(reached, what=f"the gate of {node.name} is {gate}")


@SLOT_KINDS
def test_a_drain_kills_nothing_and_lasts_through_reboots_until_release(pool, static):
    node = pool.add_node("n1", cpus=2, static=static, boot=1, config=DROP_IN)
    daemon = pool.roosterd(settings())
    pool.submit(1, seconds=25, extra="nice_user = true")
    pool.submit(1, seconds=25)
    await_starts(pool, 2)
    pool.submit(2)

    watched = daemon.cli("drain", "n1", "--reason", "new DIMMs", "--wait", timeout=120).stdout
    assert "2 jobs still running" in watched
    assert "alice@pool.test" in watched
    hold = machine(daemon, node)["hold"]
    assert (hold["by"], hold["reason"]) == ("root", "new DIMMs")
    for reboot in range(3):
        if reboot == 1:
            daemon.kill()
        node.reboot()
        pool.wait_until_up(node)
        await_cycles(pool, 2)
    daemon.start()
    await_plans(daemon, 1)
    assert daemon.json("status")["idle_jobs"] == {"held": 2}
    assert (len(pool.starts()), len(pool.completions()), pool.evictions()) == (2, 2, [])

    daemon.cli("release", "n1")
    await_starts(pool, 4)


def test_a_sleeper_that_is_held_takes_no_job_when_switched_on_by_hand(pool):
    node = pool.add_node("n1", config=DROP_IN)
    daemon = pool.roosterd(settings())
    await_gate(daemon, node, "open")
    pool.put_to_sleep(node)
    await_state(daemon, node, "asleep")
    daemon.cli("drain", "n1", "--reason", "fan")
    pool.submit()
    await_plans(daemon, 2)
    assert not node.packets
    node.power_on()
    await_gate(daemon, node, "closed")
    await_plans(daemon, 3)
    assert not pool.starts()

    daemon.stop()
    for file in daemon.state_dir.glob("roosterd.db*"):
        file.unlink()
    daemon.start()
    assert "fan" in await_logged(daemon, "held", 2)[1]["note"]
    daemon.cli("release", "n1")
    await_starts(pool, 1)


def test_only_a_deadline_evicts_and_a_node_without_the_gate_is_named(pool):
    gated, bare = pool.add_node("gated", config=DROP_IN), pool.add_node("bare")
    daemon = pool.roosterd(settings())
    pool.submit(2)
    await_starts(pool, 2)
    await_gate(daemon, gated, "open")

    refused = daemon.cli("drain", "bare", "--reason", "disk", "--deadline", "0", check=False)
    assert refused.returncode == 1
    assert "execute-node.conf" in refused.stderr
    assert await_logged(daemon, "gate_failed")[0]["machine"] == bare.name
    daemon.cli("drain", "gated", "--reason", "disk", "--deadline", "3s", "--wait", timeout=120)
    pool.wait_until(pool.evictions, what="the job is evicted")
    assert [job["RemoteHost"].partition("@")[2] for job in pool.jobs("JobStatus == 2")] == [
        bare.name
    ]


def test_a_declared_hold_is_lifted_only_in_its_file(pool):
    node = pool.add_node("n1", config=DROP_IN)
    daemon = pool.roosterd(settings(more='[[hold]]\nhosts = "n1"\nreason = "RMA"'))
    await_gate(daemon, node, "closed")
    pool.submit()
    refused = daemon.cli("release", "n1", check=False)
    assert refused.returncode == 1
    assert str(daemon.config_file) in refused.stderr
    await_plans(daemon, 2)
    assert not pool.starts()
    daemon.configure(settings())
    daemon.cli("reload")
    await_starts(pool, 1)


@pytest.mark.parametrize(
    ("static", "method"), [(False, "ipmi"), (True, "ipmi"), (True, "hibernate")]
)
def test_the_whole_loop_of_idle_off_job_on_run(pool, static, method):
    node = pool.add_node("n1", cpus=2, static=static, bmc=True, config=DROP_IN)
    group = bmc_group(node, ["wol"], f'sleep_method = "{method}"\nsleep_after = "4s"\nwatts = 3600')
    daemon = pool.roosterd(settings(more=f'[sleep]\nmin_awake = "4s"\n{group}'))
    await_state(daemon, node, "asleep")

    def offline_ads():
        ads = node.slots()
        return ads if ads and all(ad.get("Offline") for ad in ads) else None

    assert sum(ad["Cpus"] for ad in pool.wait_until(offline_ads, what="it has offline ads")) == 2
    assert node.bmc.actions == (["shutdown"] if method == "ipmi" else [])
    pool.submit(2, seconds=2)
    pool.wait_until(lambda: len(pool.completions()) == 2, what="the jobs have run")
    await_logged(daemon, "asleep", 2)
    assert (len(node.boots), pool.evictions()) == (1, [])
    assert daemon.json("status")["kwh_saved"] > 0


def test_a_shutdown_that_does_nothing_is_undone(pool):
    busy, stuck = pool.add_node("busy", memory=2048), pool.add_node("stuck")
    group = (
        '[[group]]\nname = "all"\nhosts = "busy,stuck"\n'
        'sleep_method = "command"\nshutdown_command = ["/bin/true"]'
    )
    daemon = pool.roosterd(settings(more=f'[sleep]\ntimeout = "12s"\n{group}'))
    pool.submit(extra="request_memory = 2000")
    await_starts(pool, 1)
    await_state(daemon, stuck, "up")
    pool.wait_until(lambda: machine(daemon, busy)["jobs_running"], what="roosterd sees the job")
    result = daemon.cli("sleep", "busy", "stuck", check=False, timeout=120)
    assert result.returncode == 1
    assert "running a job" in result.stderr
    assert "did not go down" in result.stdout
    pool.submit(extra='requirements = Machine == "stuck.pool.test"')
    await_starts(pool, 2)
    assert not pool.evictions()


def test_a_drained_machine_is_switched_off_once_and_stays_held(pool):
    node = pool.add_node("n1", bmc=True, config=DROP_IN)
    daemon = pool.roosterd(settings(more=bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"')))
    pool.submit(2, seconds=10)
    await_starts(pool, 1)
    await_gate(daemon, node, "open")
    daemon.cli("drain", "n1", "--reason", "PSU", "--then", "off", "--wait", timeout=120)
    assert (node.state, pool.evictions()) == ("off", [])
    ran = len(pool.starts())
    node.power_on()
    await_gate(daemon, node, "closed")
    await_plans(daemon, 3)
    assert node.bmc.actions == ["shutdown"]
    assert len(pool.starts()) == len(pool.completions()) == ran


def race_power_down_against_jobs(pool, races, seed):
    """Returns how often the node stayed up for the job, and how often it went down first."""
    chance = random.Random(seed)
    nodes = [pool.add_node(f"n{n}", static=n % 2, bmc=True, boot=0.5) for n in range(1, 5)]
    groups = "".join(bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"') for node in nodes)
    daemon = pool.roosterd(settings('repeat = "1s"', f"[sleep]\nmax_sleeps = 0\n{groups}"))
    submitted = 0

    def settled():
        machines = daemon.status()["machines"]
        idle = [not (m["wake"] or m["jobs_running"] or m["stopping"]) for m in machines]
        return idle == [True] * len(nodes) and len(pool.completions()) == submitted

    while submitted < races:
        pool.wait_until(settled, what="every job has run")
        daemon.cli("wake", "n[1-4]")  # A job may have finished before its node went down.
        pool.wait_until(settled, what="every node is idle")
        order = ["roosterd", "sleep", "n[1-4]", "--no-wait", "--config", daemon.config_file]
        ordering = pool.spawn(order)
        for node in chance.sample(nodes, len(nodes)):
            time.sleep(chance.uniform(0, 1.2))
            pool.submit(seconds=1, extra=f'requirements = Machine == "{node.name}"')
            submitted += 1
        pool.wait_until(lambda o=ordering: o.returncode is not None, what="the order is given")
    pool.wait_until(settled, what="every job has run")
    assert pool.evictions() == []
    assert len(pool.starts()) == submitted
    went_down = len(logged(daemon, "asleep"))
    return submitted - went_down, went_down


def test_a_power_down_that_races_a_new_job_evicts_nothing(pool):
    _, went_down = race_power_down_against_jobs(pool, races=12, seed=1)
    assert went_down
