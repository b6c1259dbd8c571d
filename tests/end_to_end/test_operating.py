"""Running it as a service: reload, settings at run time, pause, and a dry run."""

from tests.end_to_end.helpers import (
    await_logged,
    await_plans,
    await_starts,
    await_state,
    logged,
    machine,
)
from tests.end_to_end.helpers import settings as base


def shown(daemon, key):
    return next(row for row in daemon.json("config show")["settings"] if row["key"] == key)


def test_a_reload_is_all_or_nothing_and_leaves_pending_wakes_alone(pool):
    (node,) = pool.add_sleepers("n1", dead=True)
    daemon = pool.roosterd(base('timeout = "10m"'))
    pool.submit()
    before = await_state(daemon, node, "waking")["wake"]

    daemon.configure(base('timeout = "20m"\nmax_failure = 5'))
    refused = daemon.cli("reload", check=False)
    assert refused.returncode == 2
    assert all(part in refused.stderr for part in (str(daemon.config_file), "max_failures"))
    assert shown(daemon, "wake.timeout")["value"] == "10m"
    assert [each["kind"] for each in daemon.json("status")["troubles"]] == ["reload_failed"]

    daemon.configure(base('timeout = "20m"'))
    condor_config = pool.config_file.read_text()
    pool.config_file.write_text(condor_config + "this is no assignment\n")
    assert str(pool.config_file) in daemon.cli("reload", check=False).stderr
    assert shown(daemon, "wake.timeout")["value"] == "10m"

    pool.config_file.write_text(condor_config + "ROOSTER_MAX_UNHIBERNATE = 7\n")
    daemon.reload()
    changes = {line["key"]: line["new"] for line in await_logged(daemon, "configured", 2)}
    assert changes == {"wake.timeout": "20m", "rooster.max_unhibernate": "7"}
    assert "ROOSTER_MAX_UNHIBERNATE" in shown(daemon, "rooster.max_unhibernate")["source"]
    await_plans(daemon, 1)
    after = machine(daemon, node)["wake"]
    assert (after["id"], after["deadline"]) == (before["id"], before["deadline"])
    # A poll that met the broken configuration is a trouble until the next poll.
    pool.wait_until(lambda: daemon.json("status")["troubles"] == [], what="no trouble is left")


def test_a_pause_and_a_set_value_survive_a_restart(pool):
    first, second = pool.add_sleepers("n1 n2")
    daemon = pool.roosterd(base())
    daemon.cli("pause")
    daemon.cli("config set", "rooster.max_powered", "1")
    assert daemon.cli("config set", "rooster.max_powered", "many", check=False).returncode == 2
    daemon.kill()
    daemon.start()
    row = shown(daemon, "rooster.max_powered")
    assert (row["value"], row["set_by"]) == ("1", "root")

    pool.submit(2)
    assert await_state(daemon, first, "queued")["wake"]["waits_for"] == "paused"
    assert not first.packets + second.packets
    daemon.cli("resume")
    await_starts(pool, 1)
    # Until the collector shows the first claim, a plan may see room for the second job there.
    assert await_state(daemon, second, "queued")["wake"]["waits_for"] == "max_powered"
    daemon.cli("config unset", "rooster.max_powered")
    await_starts(pool, 2)


def test_a_dry_run_beside_condor_rooster_touches_nothing(pool):
    large = pool.add_node("large", cpus=4, dead=True)
    pool.add_sleepers("small", memory=512, dead=True)
    pool.put_to_sleep(large)
    sent = pool.dir / "sent"
    command = pool.sandbox.write("record", f"#!/bin/sh\necho $PPID >> {sent}\n", 0o755)
    pool.sandbox.write(sent, "", 0o666)
    pool.start_condor_rooster(f'ROOSTER_INTERVAL = 2\nROOSTER_WAKEUP_CMD = "{command}"')
    daemon = pool.roosterd(base('methods = ["wol"]'), start=False)
    words = ["roosterd", "run", "--dry-run", "--config", daemon.config_file]
    daemon.program = pool.spawn(words, log_path=daemon.log_path)
    pool.submit(4)

    assert await_logged(daemon, "queued")[0]["machine"] == large.name
    pool.wait_until(sent.read_text, what="condor_rooster goes on with its work")
    await_plans(daemon, 2)
    assert machine(daemon, large)["wake"]["waits_for"] == "dry_run"
    assert "--dry-run" in daemon.cli("wake", "small", check=False).stderr
    assert not any(node.packets for node in pool.nodes)
    assert not pool.ads("RoosterdMark =!= undefined")
    assert daemon.stop() == 0
    assert not list(daemon.state_dir.glob("*.db*"))


def test_an_idle_pool_is_quiet(pool):
    pool.add_node("n1")
    pool.add_sleepers("n2")
    daemon = pool.roosterd(base())
    await_plans(daemon, 3)
    assert len(daemon.log().splitlines()) == len(logged(daemon, "started")) == 1
