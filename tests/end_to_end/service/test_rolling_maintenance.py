"""`roosterd maintain` on a real pool."""

import json
import signal
from pathlib import Path

import pytest

from tests.end_to_end.helpers import (
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    logged,
    machine,
    settings,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN

# With this policy, a node that nothing keeps awake sleeps as soon as it is idle.
EAGER = """
HIBERNATE_CHECK_INTERVAL = 2
HIBERNATE = ifThenElse(State == "Unclaimed" && Activity == "Idle", "S5", "NONE")
"""


@pytest.fixture
def notes(pool):
    """The commands write into this folder."""
    (pool.dir / "notes").mkdir()
    return pool.dir / "notes"


def script(text):
    return f"sh -c '{text}' - {{short}}"


def spawn_maintain(daemon, *words):
    command = [daemon.executable, "maintain", *words, "--config", daemon.config_file]
    return daemon.pool.spawn(command, env=daemon.env)


def stages(daemon):
    machines = daemon.status()["machines"]
    return {m["name"].partition(".")[0]: r["stage"] for m in machines for r in m["maintenance"]}


def test_a_rack_is_patched_and_rebooted_in_turn_and_no_job_is_lost(pool, notes):
    busy = pool.add_node("r1", config=DROP_IN)
    pool.wait_until_up(busy)
    pool.submit(1, seconds=45)
    await_starts(pool, 1)
    idle, sleeper, other = (pool.add_node(f"r{n}", boot=1, config=DROP_IN) for n in (2, 3, 4))
    daemon = pool.roosterd(settings(more='[[group]]\nname = "rack"\nhosts = "r*"'))
    for node in pool.nodes:
        await_gate(daemon, node, "open")
    pool.put_to_sleep(sleeper)
    await_state(daemon, sleeper, "asleep")
    daemon.cli("drain", "r4", "--reason", "bad fan")

    run = spawn_maintain(
        daemon,
        *("@rack", "--reason", "kernel", "--max", "2"),
        *("--run", script(f"echo $1 >> {notes}/order")),
        *("--reboot", script(f"touch {notes}/$1; exit 255")),
        *("--check", script(f"test -e {notes}/$1.rebooted")),
    )
    most_held, restarted = [], []

    def has_ended():
        for node in (busy, idle, sleeper):
            if (notes / node.short_name).exists():
                node.reboot()
                (notes / node.short_name).rename(notes / f"{node.short_name}.rebooted")
                if not restarted:
                    daemon.kill()
                    restarted.append(daemon.start())
        machines = daemon.status()["machines"]
        assert "missing" not in [m["state"] for m in machines]
        most_held.append(sum(h["reason"] == "kernel" for m in machines for h in m["holds"]))
        return run.returncode is not None

    pool.wait_until(has_ended, 400, "the maintenance has ended")
    assert run.returncode == 1, run.log()
    assert "r4" not in stages(daemon)
    assert f"Skipped {other.name}: it is held for another reason: bad fan" in run.log()
    assert (notes / "order").read_text().split() == ["r2", "r3", "r1"]
    assert max(most_held) == 2
    assert (len(pool.starts()), len(pool.completions()), pool.evictions()) == (1, 1, [])
    assert daemon.cli("status", "--held", "--names").stdout == f"{other.name}\n"
    assert not logged(daemon, "missing")

    daemon.cli("release", "r4")
    again = daemon.json(
        "maintain", "@rack", "--reason", "kernel", "--run", f"touch {notes}/{{short}}.2"
    )
    assert {each["stage"] for each in again["machines"].values()} == {"done"}
    assert [file.name for file in notes.glob("*.2")] == ["r4.2"]
    assert stages(daemon) == {}


def test_a_failure_stays_held_with_its_output_and_a_second_run_goes_on(pool, notes):
    nodes = [pool.add_node(f"n{n}", config=DROP_IN) for n in (1, 2, 3)]
    daemon = pool.roosterd(settings(more='[[host]]\nname = "printer"'))
    for node in nodes:
        await_gate(daemon, node, "open")
    named = daemon.cli("maintain", "printer", "--reason", "x", "--run", "true", check=False)
    assert (named.returncode, "skipped: never seen" in named.stderr) == (1, True)
    patch = script(f"echo $1 >> {notes}/ran; test $1 = n1 || cat {notes}/mirror")
    words = ["--all", "--reason", "libc", "--run", patch, "--stop-after", "1"]

    first = daemon.cli("maintain", *words, "--json", check=False)
    ended = json.loads(first.stdout)["machines"]
    assert first.returncode == 1
    assert [each["stage"] for each in ended.values()] == ["done", "failed", "waiting"]
    assert "mirror: No such file" in first.stderr
    daemon.stop()
    daemon.start()
    (record,) = machine(daemon, nodes[1])["maintenance"]
    assert record["output"].startswith("--run exited with status 1\ncat: ")
    assert machine(daemon, nodes[1])["hold"]["reason"] == "libc"
    for report in (daemon.cli("status", "n2"), daemon.cli("why", "n2", check=False)):
        assert "for libc: FAILED: --run exited with status 1" in report.stdout

    (notes / "mirror").touch()
    daemon.cli("maintain", *words)
    assert (notes / "ran").read_text().split() == ["n1", "n2", "n2", "n3"]
    assert daemon.cli("status", "--held", "--names").stdout == ""


def test_a_node_is_kept_awake_against_its_own_policy_and_a_killed_run_is_resumed(pool, notes):
    node = pool.add_node("n1", config=EAGER + DROP_IN + "\nROOSTERD_BOOT_DELAY = 20")
    daemon = pool.roosterd(settings())
    await_state(daemon, node, "asleep")
    slow = script(f"echo began >> {notes}/ran; sleep 30; echo ended >> {notes}/ran")
    words = ["--state", "asleep", "--reason", "firmware", "--run", slow]

    run = spawn_maintain(daemon, *words)
    pool.wait_until((notes / "ran").exists, what="the command has begun")
    twin = daemon.cli("maintain", *words, check=False)
    assert (twin.returncode, "another `roosterd maintain`" in twin.stderr) == (1, True)
    run.signal(signal.SIGKILL)
    run.wait()
    assert stages(daemon) == {"n1": "running"}
    daemon.cli("maintain", *words)
    assert (notes / "ran").read_text().split() == ["began", "began", "ended"]
    ended = (notes / "ran").stat().st_mtime
    assert (sum(at < ended for at in node.sleeps), len(node.packets) > 0) == (1, True)
    await_state(daemon, node, "asleep")


def test_no_order_stops_a_machine_in_the_middle_of_a_command(pool, notes):
    nodes = [pool.add_node(f"n{n}", bmc=True, config=DROP_IN) for n in (1, 2, 3)]
    groups = "".join(bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"') for node in nodes)
    daemon = pool.roosterd(settings(more=groups))
    for node in nodes:
        await_gate(daemon, node, "open")
    patch = script(f"touch {notes}/$1; until test -e {notes}/end; do sleep 1; done")
    run = spawn_maintain(daemon, "--all", "--reason", "libc", "--max", "3", "--run", patch)
    pool.wait_until(lambda: len(list(notes.iterdir())) == 3, what="the commands have begun")

    daemon.cli("sleep", "n1", "--no-wait")
    daemon.cli("drain", "n2", "--reason", "PSU", "--then", "off")
    daemon.cli("outage", "n3", "--from", "now", "--to", "2099-01-01 00:00")
    await_plans(daemon, 4)
    assert [machine(daemon, node)["intent"]["why"] for node in nodes] == ["maintenance_command"] * 3
    assert [node.bmc.actions for node in nodes] == [[]] * 3

    (notes / "end").touch()
    assert run.wait() == 0, run.log()
    for node in nodes:
        await_state(daemon, node, "asleep")


def test_a_machine_that_is_retired_before_its_turn_is_skipped(pool, notes):
    first, second, gone = (pool.add_node(f"n{n}", config=DROP_IN) for n in (1, 2, 3))
    daemon = pool.roosterd(settings())
    for node in pool.nodes:
        await_gate(daemon, node, "open")
    pool.put_to_sleep(gone)
    await_state(daemon, gone, "asleep")
    waits = f"cd {notes}; touch $1; until test -e $1.go; do sleep 1; done; touch $1.end"
    run = spawn_maintain(daemon, "--all", "--reason", "libc", "--max", "2", "--run", script(waits))
    pool.wait_until(lambda: len(list(notes.iterdir())) == 2, what="the commands have begun")

    daemon.cli("retire", "n3")
    (notes / "n1.go").touch()
    pool.wait_until(lambda: "retired" in run.log() or run.returncode, what="its turn has come")
    (notes / "n2.go").touch()

    assert run.wait() == 1, run.log()
    assert f"Skipped {gone.name}: it was retired" in run.log()
    assert sorted(file.stem for file in notes.glob("*.end")) == [
        first.short_name,
        second.short_name,
    ]


def test_a_run_that_was_killed_before_its_reboot_acted_orders_it_again(pool, notes):
    node = pool.add_node("n1", boot=1, config=DROP_IN)
    daemon = pool.roosterd(settings())
    await_gate(daemon, node, "open")
    words = ["n1", "--reason", "kernel", "--reboot"]
    run = spawn_maintain(daemon, *words, script(f"touch {notes}/first; sleep 600"))
    pool.wait_until((notes / "first").exists, what="the command has begun")
    run.kill()

    run = spawn_maintain(daemon, *words, f"touch {notes}/second")
    pool.wait_until((notes / "second").exists, what="the reboot is ordered again")
    node.reboot()
    assert run.wait(120) == 0, run.log()


def test_a_node_whose_drop_in_cannot_keep_it_awake_is_drained_instead(pool, notes):
    drop_ins = Path(__file__).parents[2] / "release/drop-ins"
    old, newer = (
        pool.add_node(name, config=(drop_ins / f"execute-node-{release}.conf").read_text())
        for name, release in (("old", "1.0.0"), ("newer", "1.1.0"))
    )
    daemon = pool.roosterd(settings())
    for node in (old, newer):
        await_gate(daemon, node, "open")
    state = f"condor_status -direct $1.pool.test -af State > {notes}/$1"

    daemon.cli("maintain", "--all", "--reason", "libc", "--run", script(state))

    assert (notes / "old").read_text().split() == ["Drained"]
    assert (notes / "newer").read_text().split() != ["Drained"]


def test_nodes_without_the_drop_in_get_it_with_no_eviction_at_the_default_intervals(pool, notes):
    busy = pool.add_node("n1", boot=1)
    pool.wait_until_up(busy)
    pool.submit(1, seconds=50, extra="nice_user = true")
    await_starts(pool, 1)
    sleeper, stays_bare = (
        pool.add_node(name, boot=1, static=True, cpus=2) for name in ("n2", "n3")
    )
    pool.put_to_sleep(sleeper)
    daemon = pool.roosterd()
    await_state(daemon, sleeper, "asleep")
    await_state(daemon, stays_bare, "up")
    words = ["--all", "--reason", "drop-in", "--run", script(f"echo $1 >> {notes}/order")]
    words += ["--reboot", script(f"touch {notes}/$1")]
    assert daemon.cli("maintain", *words, "--dry-run").stdout.count("would run") == 3

    run = spawn_maintain(daemon, *words)

    def has_ended():
        for node in pool.nodes:
            if (notes / node.short_name).exists():
                (notes / node.short_name).unlink()
                assert {slot["State"] for slot in node.slots()} == {"Drained"}
                node.config = "" if node is stays_bare else DROP_IN
                node.reboot()
        return run.returncode is not None

    pool.wait_until(has_ended, 500, "the maintenance has ended")
    assert run.returncode == 0, run.log()
    assert sorted((notes / "order").read_text().split()) == ["n1", "n2", "n3"]
    assert (len(pool.completions()), pool.evictions(), stages(daemon)) == (1, [], {})
    assert not logged(daemon, "gate_failed")
    await_gate(daemon, busy, "open")
    pool.submit(1, extra=f'requirements = Machine == "{stays_bare.name}"')
    await_starts(pool, 2)
