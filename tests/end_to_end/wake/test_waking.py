"""The real daemon wakes real nodes, and deals with those that do not come."""

import pytest

from tests.end_to_end.helpers import (
    await_logged,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    logged,
    machine,
    settings,
)

QUICK_TO_GIVE_UP = 'timeout = "5s"\nbackoff = "1s"\nmax_failures = 2\n'


def slot(pool, node):
    (ad,) = pool.ads(f'Machine == "{node.name}" && (Absent =?= true || Absent =!= true)')
    return ad


def await_mark(pool, node, mark):
    pool.wait_until(
        lambda: slot(pool, node).get("RoosterdMark") == mark, what=f"its mark is {mark}"
    )
    return slot(pool, node)


@pytest.mark.parametrize("on_failure", ["start_false", "absent"])
@pytest.mark.parametrize("right", ["NEGOTIATOR", "ADVERTISE_STARTD"])
def test_a_dead_machine_is_quarantined_and_release_undoes_it(make_pool, on_failure, right):
    pool = make_pool("ABSENT_REQUIREMENTS = true")
    (node,) = pool.add_sleepers("n1", dead=True, config='START = Owner != "nobody"')
    start = slot(pool, node)["Start"]
    toml = settings(f'{QUICK_TO_GIVE_UP}on_failure = "{on_failure}"')
    daemon = pool.roosterd(toml, pool.token(rights=["READ", right]))
    pool.submit()

    assert await_state(daemon, node, "quarantined")["failures"] == 2
    ad = await_mark(pool, node, "quarantined")
    assert ad["Start"] is False
    assert "2 failed wakes" in ad["RoosterdReason"]
    assert bool(node.slots()) == (on_failure == "start_false")
    packets = len(node.packets)
    await_plans(daemon, 2)
    assert len(node.packets) == packets

    pool.remove_jobs()
    daemon.cli("release", "n1")
    ad = await_mark(pool, node, None)
    assert (ad["Start"], ad.get("Absent")) == (start, None)
    assert node.slots()


def test_a_mark_is_restored_when_lost_and_undone_without_the_database(pool):
    (node,) = pool.add_sleepers("n1", dead=True)
    unmarked = pool.condor("condor_status", "-l").stdout
    daemon = pool.roosterd(settings(QUICK_TO_GIVE_UP))
    pool.submit()
    await_mark(pool, node, "quarantined")
    pool.remove_jobs()

    daemon.stop()
    pool.condor("condor_advertise", "UPDATE_STARTD_AD", input=unmarked)
    await_mark(pool, node, None)
    daemon.start()
    await_mark(pool, node, "quarantined")

    daemon.stop()
    for file in daemon.state_dir.glob("roosterd.db*"):
        file.unlink()
    daemon.start()
    assert await_state(daemon, node, "quarantined")["failures"] == 2
    assert "already running" in daemon.cli("release", "--all-marks", check=False).stderr

    daemon.stop()
    assert node.name in daemon.cli("release", "--all-marks").stdout
    assert slot(pool, node)["Start"] is True


def test_a_late_arrival_is_welcome(pool):
    (node,) = pool.add_sleepers("n1", dead=True)
    daemon = pool.roosterd(settings(QUICK_TO_GIVE_UP))
    pool.submit()
    await_mark(pool, node, "quarantined")
    node.dead = False
    node.power_on()
    assert await_state(daemon, node, "up")["failures"] == 0
    await_starts(pool, 1)


def test_without_the_rights_to_mark_it_says_so_and_goes_on_waking(pool):
    dead = pool.add_node("dead", memory=4096, dead=True)
    good = pool.add_node("good")
    pool.put_to_sleep()
    rank = '[rooster]\nrank = "Memory"'
    daemon = pool.roosterd(settings('timeout = "20s"', rank), pool.token("reader", ["READ"]))
    pool.submit()
    await_starts(pool, 1)
    assert dead.packets[0] < good.packets[0]
    assert "does not take roosterd's marks" in await_logged(daemon, "cannot_mark")[0]["message"]
    assert "cannot mark" in daemon.cli("status").stdout


def test_without_the_rights_to_hide_a_sleeper_that_shadows_is_woken(pool):
    large = pool.add_node("large", cpus=8)
    (small,) = pool.add_sleepers("small")
    pool.wait_until_up(large)
    daemon = pool.roosterd(settings(), pool.token("reader", ["READ"]))
    pool.submit()
    await_starts(pool, 1)
    assert len(small.boots) == 1
    assert logged(daemon, "started")[-1]["reason"] == "shadowing"


def test_a_restart_in_mid_wake_keeps_the_deadline_and_wakes_nothing_extra(pool):
    nodes = pool.add_sleepers("n1 n2 n3", cpus=2, boot=15)
    daemon = pool.roosterd(settings())
    pool.submit(2)
    woken = pool.wait_until(lambda: [n for n in nodes if n.packets], what="a packet arrives")[0]
    before = machine(daemon, woken)["wake"]
    daemon.kill()
    daemon.start()
    after = machine(daemon, woken)["wake"]
    assert (after["id"], after["deadline"]) == (before["id"], before["deadline"])
    assert "already running" in daemon.cli("run", check=False).stderr
    await_starts(pool, 2)
    assert [node for node in nodes if node.packets] == [woken]
    assert len(woken.packets) > 1  # The packet is repeated meanwhile.


def test_a_bmc_wakes_a_node_and_gets_past_lost_magic_packets(pool):
    plain, deaf = pool.add_sleepers("plain deaf", bmc=True, deaf=True)
    groups = bmc_group(plain, ["ipmi"]) + bmc_group(deaf, ["wol", "ipmi"])
    daemon = pool.roosterd(settings(more=groups))
    pool.submit(2)
    await_starts(pool, 2)
    assert not plain.packets
    assert deaf.packets
    for node in (plain, deaf):
        assert node.bmc.actions == ["on"]
        entry = await_state(daemon, node, "up")
        assert (entry["failures"], entry["woke_by"]) == (0, "ipmi")
    assert [line["reason"] for line in logged(daemon, "escalated")] == ["still_off"]
    assert plain.bmc.password not in daemon.log()


def test_each_failure_has_its_diagnosis_and_nothing_is_cut_by_default(pool):
    hung, mute, locked = pool.add_sleepers("hung mute locked", bmc=True, dead=True)
    mute.bmc.kill()
    groups = "".join(bmc_group(node, ["ipmi"]) for node in (hung, mute, locked))
    wrong = pool.sandbox.write("wrong", "not-the-password", 0o600)
    groups += f'[[host]]\nname = "locked"\nbmc_password_file = "{wrong}"'
    daemon = pool.roosterd(
        settings('timeout = "25s"\nmax_failures = 1\ndevice_timeout = 8', groups)
    )
    pool.submit(3)
    diagnoses = [await_state(daemon, n, "quarantined")["diagnosis"] for n in (hung, mute, locked)]
    assert diagnoses == ["no_startd", "bmc_unreachable", "credentials_refused"]
    assert hung.bmc.actions == ["on"]
    assert "powered but no startd" in daemon.cli("status").stdout


def test_opted_in_a_hung_machine_is_cycled_once_and_cut_on_quarantine(pool):
    (node,) = pool.add_sleepers("n1", bmc=True, dead=True)
    group = bmc_group(node, ["ipmi"], "power_cycle = true\noff_on_quarantine = true")
    daemon = pool.roosterd(settings('timeout = "15s"\nrepeat = "2s"\nmax_failures = 1', group))
    pool.submit()
    cuts = await_logged(daemon, "power_cut", 2)
    assert [line["reason"] for line in cuts] == ["power_cycle", "quarantined"]
    assert node.bmc.actions == ["on", "off", "on", "off"]


def test_the_sites_own_knobs_and_command_keep_their_meaning(pool):
    pool.add_node("ours", static=True, cpus=2)
    pool.add_node("theirs", cpus=8)
    pool.add_node("never", cpus=8, config="UNHIBERNATE = false")
    pool.add_node("always", config="START = false\nUNHIBERNATE = time() > 0")
    pool.put_to_sleep()
    stdin = pool.dir / "stdin"
    script = f'#!/bin/sh\necho "$1" >> {stdin}\ntee -a {stdin} | condor_power -i\nexit 3\n'
    command = pool.sandbox.write("wake up", script, 0o755)
    pool.reconfigure(
        f"ROOSTER_WAKEUP_CMD = \"'{command}' 'one argument'\"\n"
        'ROOSTER_UNHIBERNATE = Offline && Unhibernate && !regexp("^theirs", Machine)'
    )
    daemon = pool.roosterd(settings())
    pool.submit(4)
    await_starts(pool, 2)
    await_plans(daemon, 2)
    assert [len(node.boots) for node in pool.nodes] == [1, 0, 0, 1]
    lines = stdin.read_text().splitlines()
    assert lines.count("one argument") == 2
    assert {'Machine = "ours.pool.test"', "Offline = true"} <= set(lines)
    assert daemon.json("status")["idle_jobs"] == {"excluded": 2}


def test_a_clone_does_not_wake_its_donor(pool):
    (donor,) = pool.add_sleepers("donor")
    ad = pool.condor("condor_status", "-l").stdout
    clone = ad.replace('donor.pool.test"', 'clone.pool.test"') + "IsCloud = true\n"
    pool.condor("condor_advertise", "UPDATE_STARTD_AD", input=clone.replace("\n\n", "\n"))
    daemon = pool.roosterd(settings())
    pool.submit(extra="requirements = IsCloud")
    pool.wait_until(lambda: daemon.status()["idle_jobs"] == {"unwakeable": 1})
    macs = {m["name"]: m["mac"] for m in daemon.json("inventory")["machines"]}
    assert macs == {"clone.pool.test": None, donor.name: donor.mac}
    assert not donor.packets
    pool.submit()
    await_starts(pool, 1)


def test_plan_changes_nothing_and_wake_follows_a_machine_until_it_is_up(pool):
    small = pool.add_node("small", cpus=2)
    large = pool.add_node("large", cpus=8)
    pool.put_to_sleep()
    daemon = pool.roosterd(settings(), start=False)
    pool.submit(2)
    assert [wake["name"] for wake in daemon.json("plan")["wake"]] == [small.name]
    assert not daemon.state_dir.exists()
    pool.remove_jobs()

    await_state(daemon.start(), large, "asleep")
    lines = daemon.cli("wake", "LARGE").stdout.splitlines()
    assert f"{large.name}: waking by wol" in lines
    assert lines[-1] == f"{large.name}: up"
    assert not small.packets
    unknown = daemon.cli("wake", "larg", check=False)
    assert unknown.returncode == 2
    assert "large" in unknown.stderr
