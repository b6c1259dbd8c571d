"""`roosterd power`, `wake --for` and constraints, on a real pool with real BMCs."""

import json
import re
import signal
import time

from tests.end_to_end.helpers import (
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    logged,
    machine,
    settings,
)
from tests.end_to_end.service.test_rolling_maintenance import EAGER
from tests.end_to_end.test_doctor import examine
from tests.realpool.config import DROP_IN
from tests.realpool.sandbox import send


def ordered(daemon, command, *words):
    """Returns the exit status, the results by short name, and what was said."""
    done = daemon.cli(command, *words, "--json", check=False, timeout=200)
    results = json.loads(done.stdout)["results"]
    return done.returncode, {name.partition(".")[0]: results[name] for name in results}, done.stderr


def test_a_machine_that_hangs_is_found_and_cycled_at_the_default_intervals(pool):
    hung, asleep, mute = (pool.add_node(f"n{n}", bmc=True, boot=1) for n in (1, 2, 3))
    plain = pool.add_node("n4")
    daemon = pool.roosterd("".join(bmc_group(node, ["wol"]) for node in (hung, asleep, mute)))
    pool.put_to_sleep([hung, asleep])
    for node, state in ((hung, "asleep"), (asleep, "asleep"), (mute, "up"), (plain, "up")):
        await_state(daemon, node, state)
    hung.dead = True
    hung.power_on()
    pool.wait_until(lambda: hung.state == "hung", what="n1 hangs")
    mute.bmc.kill()

    status = daemon.json("power status", "--all")
    assert list(status["results"].values()) == ["on", "off", "unknown", "unknown"]
    assert [name for name, each in status["machines"].items() if each["disagrees"]] == [hung.name]
    assert "DISAGREES" in daemon.cli("power status", "n1").stdout
    assert daemon.cli("power cycle", "n1", "--dry-run").stdout.startswith("Would cycle")
    assert hung.bmc.actions == []

    hung.dead = False
    assert ordered(daemon, "power cycle", "n1")[:2] == (0, {"n1": "on"})
    await_state(daemon, hung, "up")
    assert hung.bmc.actions == ["off", "on"]
    assert "`power cycle` was ordered by root" in daemon.cli("timeline", "n1").stdout
    assert ordered(daemon, "power off", "n3", "n4")[:2] == (
        1,
        {"n3": "not_switched", "n4": "no_switch"},
    )
    pool.submit(1, extra=f'requirements = Machine == "{mute.name}"')
    await_starts(pool, 1)


def test_power_is_cut_only_where_no_job_and_no_owner_is_and_then_stays_off(pool):
    busy = pool.add_node("n1", bmc=True, boot=1)
    pool.wait_until_up(busy)
    pool.submit(1, seconds=900, extra="nice_user = true")
    await_starts(pool, 1)
    idle, desktop, crashed = (pool.add_node(f"n{n}", bmc=True, boot=1) for n in (2, 3, 4))
    daemon = pool.roosterd(settings(more="".join(bmc_group(n, ["wol"]) for n in pool.nodes)))
    for node in pool.nodes:
        await_state(daemon, node, "up")
    desktop.reconfigure("IS_OWNER = true")
    send(crashed._processes(), signal.SIGSTOP)

    status, results, said = ordered(daemon, "power off", "n[1-4]")
    assert (status, results["n1"], results["n2"]) == (1, "may_have_jobs", "off")
    assert results["n3"] in ("in_use", "not_switched") and "in use outside HTCondor" in said
    assert results["n4"] == "not_switched" and "something listens at its port" in said
    assert [node.bmc.actions for node in pool.nodes] == [[], ["off"], [], []]
    assert pool.evictions() == []

    assert ordered(daemon, "power off", "n1", "n4", "--force")[:2] == (
        0,
        {"n1": "off", "n4": "off"},
    )
    pool.submit(1, extra=f'requirements = Machine == "{idle.name}"')
    daemon.kill()
    daemon.start()
    await_plans(daemon, 5)
    assert [machine(daemon, node)["state"] for node in (busy, idle, crashed)] == ["asleep"] * 3
    assert (busy.boots, idle.boots) == ([], [])
    assert "switched off by hand" in daemon.cli("why", "n2", check=False).stdout

    daemon.cli("release", "n2")
    await_starts(pool, 2)
    assert ordered(daemon, "power on", "n4")[:2] == (0, {"n4": "on"})
    assert await_state(daemon, crashed, "up")["holds"] == []
    assert not logged(daemon, "device_barred")


def test_a_dead_machine_needs_no_force_unless_a_schedd_has_a_job_there(pool):
    was_busy = pool.add_node("n1", bmc=True)
    pool.wait_until_up(was_busy)
    was_idle = pool.add_node("n2", bmc=True, config="START = false")
    daemon = pool.roosterd(settings(more="".join(bmc_group(n, ["ipmi"]) for n in pool.nodes)))
    await_state(daemon, was_idle, "up")
    pool.submit(1, seconds=900)
    await_starts(pool, 1)
    for node in pool.nodes:
        node.cut()
        node.dead = True
        node.power_on()

    status, results, _ = ordered(daemon, "power off", "n[1-2]")
    assert (status, results["n2"]) == (1, "off")
    assert (was_busy.bmc.actions, was_idle.bmc.actions) == ([], ["off"])


def test_not_even_force_reaches_a_bmc_that_is_another_machines(pool):
    first, second = pool.add_node("n1", bmc=True), pool.add_node("n2", bmc=True)
    wrong = bmc_group(second, ["ipmi"]).replace("{host}-ipmi", first.bmc.address)
    daemon = pool.roosterd(settings(more=bmc_group(first, ["ipmi"]) + wrong))
    await_state(daemon, second, "up")
    assert daemon.json("power status", "n2")["results"] == {second.name: "unknown"}
    assert ordered(daemon, "power cycle", "n2", "--force")[:2] == (1, {"n2": "not_switched"})
    assert first.bmc.actions == []


def test_a_node_is_kept_on_against_its_own_hibernate_at_the_default_intervals(pool):
    node = pool.add_node("n1", boot=1, config=EAGER + DROP_IN + "\nROOSTERD_BOOT_DELAY = 20")
    daemon = pool.roosterd()
    pool.wait_until(lambda: node.sleeps, what="the node hibernates")
    await_state(daemon, node, "asleep")

    assert "up, and kept on until" in daemon.cli("wake", "n1", "--for", "2h").stdout
    daemon.kill()
    daemon.start()
    pool.submit(1, seconds=1)
    pool.wait_until(pool.completions, what="a job has run there")
    await_plans(daemon, 2)
    entry = machine(daemon, node)
    assert (len(node.sleeps), entry["intent"]["why"]) == (1, "kept_on")
    assert 7000 < entry["kept_on_until"] - time.time() < 7200

    assert daemon.json("wake", "n1", "--cancel")["results"] == {node.name: "cancelled"}
    pool.wait_until(lambda: len(node.sleeps) == 2, what="the node hibernates again")


def test_machines_are_grouped_and_selected_by_their_ads(pool):
    fat = 'Model = "fat"\nIsFat = Model == "fat"\nSTARTD_ATTRS = $(STARTD_ATTRS) Model IsFat'
    named, sleeper, gone = (pool.add_node(f"f{n}", cpus=4, config=fat, bmc=True) for n in (1, 2, 3))
    thin = pool.add_node("t1")
    pool.put_to_sleep(sleeper)
    daemon = pool.roosterd(settings(more='[[host]]\nname = "f1"'))
    await_state(daemon, gone, "up")
    await_state(daemon, thin, "up")
    await_plans(daemon, 2)
    gone.shut_down()
    await_state(daemon, gone, "missing")

    def names(*words):
        return daemon.cli("status", *words, "--names").stdout.strip()

    assert names("--constraint", "IsFat") == "f[1-3].pool.test"
    assert names("f[2-3],t1", "-constraint", "TotalCpus > 1", "--state", "asleep") == sleeper.name
    assert names("--constraint", "IsFat", "--constraint", "TotalCpus == 1") == ""
    assert daemon.json("drain", "--constraint", "false", "--reason", "x")["results"] == {}
    bad = daemon.cli("drain", "--constraint", "false) || (true", "--reason", "x", check=False)
    assert (bad.returncode, "not a ClassAd expression" in bad.stderr) == (2, True)

    group = bmc_group(named, ["wol", "ipmi"]).replace(
        'name = "f1"\nhosts = "f1"', 'name = "fat"\nconstraint = "IsFat && Cpus == 4"'
    )
    typo = '[[group]]\nname = "typo"\nconstraint = "IsFatt"\n'
    daemon.configure(settings(more=f'{group}{typo}[[host]]\nname = "f1"'))
    daemon.cli("reload")
    pool.submit(1, extra=f'requirements = Machine == "{named.name}"')
    await_starts(pool, 1)
    new = pool.add_node("f4", cpus=4, config=fat, bmc=True)
    await_state(daemon, new, "up")
    await_plans(daemon, 2)
    assert names("@fat") == "f[1-4].pool.test"

    results = daemon.json("power status", "@fat")["results"]
    assert list(results.values()) == ["on", "unknown", "unknown", "unknown"]
    assert ordered(daemon, "power off", "f4", "--force")[:2] == (1, {"f4": "no_switch"})
    assert re.fullmatch("warning: .* group typo, .*\n", examine(daemon)["constraint"])
    assert [node.bmc.calls for node in (sleeper, gone, new)] == [[], [], []]
