"""No machine is stopped on the collector's word, nor under its owner."""

import signal
import time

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
from tests.end_to_end.service.test_calendars import ZONE, wall
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN
from tests.realpool.sandbox import send

SLEEPS_SOON = 'sleep_method = "ipmi"\nsleep_after = "4s"'
NO_LEAST_TIME = '[sleep]\nmin_awake = "4s"\n'
DESKTOP = "use POLICY : Desktop\n"
SECOND_STARTD = """
SECOND = $(STARTD)
SECOND_ARGS = -local-name SECOND
SECOND.STARTD_NAME = second
SECOND.STARTD_LOG = $(LOG)/SecondLog
SECOND.STARTD_ADDRESS_FILE = $(LOG)/.second_address
SECOND.EXECUTE = $(SPOOL)
SECOND.HIBERNATE_CHECK_INTERVAL = 0
DAEMON_LIST = $(DAEMON_LIST) SECOND
DC_DAEMON_LIST = + SECOND
"""
# The job needs five seconds to write its checkpoint.
CHECKPOINTS = """#!/bin/sh
trap 'sleep 5; echo saved >> {file}; exit 85' TERM
while :; do sleep 1; done
"""


def spawn(daemon, *words):
    command = [daemon.executable, *words, "--config", daemon.config_file]
    return daemon.pool.spawn(command, env=daemon.env)


def await_why(daemon, node, why):
    def reached():
        entry = machine(daemon, node)
        return entry if (entry.get("intent") or {}).get("why") == why else None

    return daemon.pool.wait_until(reached, what=f"the intent for {node.name} is {why}")


def have_report(pool, node):
    """Has the node's first startd report. A restarted collector refuses its first update."""

    def has_reported():
        send([node.pid("startd")], signal.SIGHUP)
        time.sleep(2)
        return pool.ads()

    pool.wait_until(has_reported, what=f"{node} has reported")


def on(node):
    return f'requirements = Machine == "{node.name}"'


def test_one_idle_slot_in_a_restarted_collector_is_no_proof(pool):
    node = pool.add_node("n1", cpus=4, static=True, bmc=True, config=DROP_IN)
    daemon = pool.roosterd(settings(more=bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"')))
    await_gate(daemon, node, "open")
    pool.submit(2)
    pool.submit(2, user="bob")
    await_starts(pool, 4)
    rebooted = pool.dir / "rebooted"
    spawn(daemon, "maintain", "n1", "--reason", "kernel", "--reboot", f"touch {rebooted}")
    await_gate(daemon, node, "closed")
    pool.wait_until(lambda: machine(daemon, node)["stays_awake"], what="it has every order")
    await_plans(daemon, 3)
    waiting = spawn(daemon, "drain", "n1", "--reason", "kernel", "--wait")
    pool.wait_until(lambda: "4 jobs still running" in waiting.log(), what="`drain` waits")
    await_plans(daemon, 3)

    pool.collectors[0].restart()
    pool.schedds[0].wait_until_serving()
    for process in (0, 1):  # The collector refuses the first of these updates.
        pool.remove_jobs(f'Owner == "bob" && ProcId == {process}')
        await_plans(daemon, 3)

    def doubt():
        entry = machine(daemon, node)
        return not entry["jobs_running"] and entry["doubt"]

    assert pool.wait_until(doubt, what="the collector shows no job")["kind"] == "not_idle"
    assert {ad["State"] for ad in node.slots()} == {"Unclaimed"}
    assert "running a job" in daemon.cli("sleep", "n1", check=False).stderr
    await_plans(daemon, 3)
    assert (rebooted.exists(), waiting.returncode) == (False, None)
    assert "not proven empty: its startd has claims: 2" in waiting.log()

    pool.remove_jobs()
    pool.wait_until(rebooted.exists, what="the empty machine is rebooted")
    assert waiting.wait() == 0


@pytest.mark.parametrize("drop_in", ["", DROP_IN], ids=["bare", "drop-in"])
def test_an_owner_or_a_load_keeps_a_machine_on_unless_the_stop_is_ordered(pool, drop_in):
    policies = {"desktop": DESKTOP, "ordered": DESKTOP, "typed": "", "loaded": ""}
    nodes = [pool.add_node(n, bmc=True, config=own + drop_in) for n, own in policies.items()]
    desktop, ordered, typed, loaded = nodes
    for node in (desktop, ordered, typed):
        node.owner_arrives()
    loaded.set_load(1.0)
    pool.wait_until_up()
    groups = "".join(bmc_group(node, ["ipmi"], SLEEPS_SOON) for node in nodes)
    daemon = pool.roosterd(settings(more=NO_LEAST_TIME + groups))

    entries = [await_why(daemon, node, "in_use") for node in nodes]
    await_plans(daemon, 3)
    assert [entry["condition"] for entry in entries] == ["in_use"] * 4
    assert [node.bmc.actions for node in nodes] == [[]] * 4
    assert "a load of 1.0" in daemon.cli("status", "loaded").stdout
    answer = daemon.cli("why", "typed", check=False).stdout
    assert "stays on, because it is in use outside HTCondor (someone is at its keyboard)" in answer

    assert "was in use: someone is at its keyboard" in daemon.cli("sleep", "ordered").stdout
    typed.owner_leaves()
    loaded.set_load(0.1)
    for node in (typed, loaded):
        await_state(daemon, node, "asleep")
    assert [node.bmc.actions for node in nodes] == [[], *[["shutdown"]] * 3]


def test_an_owner_whom_the_collector_has_not_heard_of_is_seen_behind_a_closed_gate(pool):
    """The site's IS_OWNER has its own limit of load, which is below roosterd's."""
    site = "IS_OWNER = START =?= false\nSTART = TotalLoadAvg < 0.2\n"
    node = pool.add_node("n1", bmc=True, config=site + DROP_IN)
    now = time.time()
    times = f'start = "{wall(now - 60, "%F %T")}"\nend = "{wall(now + 86400, "%F %T")}"'
    window = f'[[window]]\nname = "class"\n{times}\ntimezone = "{ZONE}"\nno_jobs = true\n'
    daemon = pool.roosterd(settings(more=window))
    await_gate(daemon, node, "closed")

    node.set_load(0.3)
    daemon.configure(settings(more=NO_LEAST_TIME + window + bmc_group(node, ["ipmi"], SLEEPS_SOON)))
    daemon.cli("reload")
    assert "IS_OWNER" in await_why(daemon, node, "in_use")["in_use_by"]
    await_plans(daemon, 3)
    assert node.bmc.actions == []


def test_a_namesake_is_a_conflict_and_neither_host_is_stopped(pool):
    real = pool.add_node("n1", bmc=True)
    pool.submit()
    await_starts(pool, 1)
    daemon = pool.roosterd(settings(more=NO_LEAST_TIME + bmc_group(real, ["ipmi"], SLEEPS_SOON)))
    await_state(daemon, real, "up")
    clone = pool.add_node("clone", config=f"NETWORK_HOSTNAME = {real.name}")

    assert await_why(daemon, real, "conflict")["condition"] == "conflict"
    assert logged(daemon, "conflict")[0]["message"] == f"{real.address} and {clone.address}"
    assert "two hosts claim its name" in daemon.cli("sleep", "n1", check=False).stderr
    assert clone.address in daemon.cli("status").stdout
    assert "both claim to be n1.pool.test" in daemon.cli("doctor", check=False).stdout
    fetch = (
        "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:9400/metrics').read())"
    )
    metrics = pool.run(["python", "-c", fetch]).stdout
    assert 'roosterd_machine_conditions{condition="conflict"} 1' in metrics

    pool.collectors[0].restart()
    have_report(pool, clone)
    await_plans(daemon, 5)
    assert (real.bmc.actions, pool.evictions()) == ([], [])

    clone.shut_down()
    pool.remove_jobs()
    await_state(daemon, real, "asleep")


def test_every_startd_of_a_host_must_be_empty(pool):
    node = pool.add_node("n1", bmc=True, config=SECOND_STARTD)
    pool.wait_until(lambda: len(node.slots()) == 2, what="both startds have reported")
    pool.submit(extra='requirements = regexp("second", Name)')
    await_starts(pool, 1)
    daemon = pool.roosterd(settings(more=NO_LEAST_TIME + bmc_group(node, ["ipmi"], SLEEPS_SOON)))
    assert await_why(daemon, node, "not_idle")["condition"] == "ready"

    pool.collectors[0].restart()
    have_report(pool, node)
    assert await_logged(daemon, "stop_undone")[0]["reason"] == "not_idle"
    assert (len(node.slots()), node.bmc.actions) == (1, [])

    pool.remove_jobs()
    await_state(daemon, node, "asleep")


def test_whoever_does_not_answer_has_proven_nothing(pool):
    node = pool.add_node("n1", bmc=True, config=DROP_IN)
    more = '[pool]\ntimeout = "4s"\n' + bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"')
    daemon = pool.roosterd(settings(more=more))
    await_gate(daemon, node, "open")
    daemon.cli("drain", "n1", "--reason", "fan", "--wait")

    startd = node.pid("startd")
    send([startd], signal.SIGSTOP)
    assert "its startd does not answer" in daemon.cli("sleep", "n1", check=False).stdout
    assert machine(daemon, node)["condition"] == "unreachable"
    pool.schedds[0].freeze()
    send([startd], signal.SIGCONT)
    assert "a schedd does not answer" in daemon.cli("sleep", "n1", check=False).stdout
    assert node.bmc.actions == []

    pool.schedds[0].thaw()
    daemon.cli("drain", "n1", "--reason", "fan", "--then", "off", "--wait")
    assert node.bmc.actions == ["shutdown"]


def test_no_power_is_cut_under_a_startd_that_the_collector_does_not_hear(pool):
    (node,) = pool.add_sleepers("n1", bmc=True, boot=0)
    node.reconfigure("COLLECTOR_HOST = 127.0.0.1:1")
    group = bmc_group(node, ["ipmi"], "power_cycle = true\noff_on_quarantine = true")
    daemon = pool.roosterd(settings('timeout = "40s"\nmax_failures = 1', group))
    pool.submit()

    await_state(daemon, node, "quarantined")
    await_plans(daemon, 5)
    assert node.pid("startd")
    assert node.bmc.actions == ["on"]


def test_every_ordered_eviction_leaves_time_to_checkpoint_whatever_the_retirement(pool):
    retires = "MAXJOBRETIREMENTTIME = 36000\n"
    held = pool.add_node("held", config=retires + DROP_IN)
    gated = pool.add_node("gated", bmc=True, static=True, config=retires + DROP_IN)
    bare = pool.add_node("bare", bmc=True, config=retires)
    groups = bmc_group(gated, ["ipmi"]) + bmc_group(bare, ["ipmi"])
    daemon = pool.roosterd(settings(more=groups))
    saved = pool.sandbox.write("saved", "", 0o666)
    job = pool.sandbox.write("job", CHECKPOINTS.format(file=saved), 0o755)
    for node in pool.nodes:
        pool.submit(2, extra=f"executable = {job}\n{on(node)}")
    await_starts(pool, 3)
    await_gate(daemon, held, "open")

    start = time.time() + 120
    times = ["--from", wall(start, "%F %T"), "--to", wall(start + 60, "%F %T"), "--timezone", ZONE]
    daemon.cli("outage", "gated", "bare", *times)
    daemon.cli("drain", "held", "--reason", "CVE", "--deadline", "0", "--wait")
    for node in (gated, bare):
        await_state(daemon, node, "asleep")

    assert saved.read_text().split() == ["saved"] * 3
    assert (len(pool.starts()), gated.bmc.actions, bare.bmc.actions) == (3, *[["shutdown"]] * 2)
    daemon.cli("release", "held")
    await_starts(pool, 4)
