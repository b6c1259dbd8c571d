"""Every runbook, on a real pool that is in the state which the page describes."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path

from roosterd.condor import tokens
from tests.end_to_end.helpers import (
    await_cycles,
    await_plans,
    await_starts,
    await_state,
    machine,
    settings,
)
from tests.end_to_end.runbook import FOLDER, Runbook
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN, MANAGER_DROP_IN, NODE_RIGHTS
from tests.simulation.faults import FaultyPool
from tests.simulation.simulated_site import SimulatedSite

RACK = '[[group]]\nname = "rack7"\nhosts = "node*"\n'
HOUR = 3600


def test_each_runbook_is_run_here():
    source = Path(__file__).read_text()
    assert [page.stem for page in FOLDER.iterdir() if f'"{page.stem}"' not in source] == []


def test_a_dry_run(make_pool):
    pool = make_pool("ROOSTER_INTERVAL = 5")
    nodes = pool.add_sleepers(["node1", "node2", "node3"], cpus=4, boot=8)
    daemon = pool.roosterd("dry_run = true")
    pool.submit(3)
    pool.wait_until(lambda: len(pool.ads("MachineLastMatchTime > 0")) == 3, what="all are matched")
    pool.start_condor_rooster()
    await_starts(pool, 3)
    for node in nodes:
        await_state(daemon, node, "up")
    Runbook("dry-run", daemon).finish()


def test_a_dead_machine_and_a_new_motherboard(pool):
    node = pool.add_node("node1", config=DROP_IN)
    daemon = pool.roosterd(settings('timeout = "5s"\nbackoff = "1s"', RACK))
    await_gate(daemon, node, "open")
    pool.put_to_sleep(node)
    await_state(daemon, node, "asleep")
    node.dead = True
    pool.submit()
    assert await_state(daemon, node, "quarantined")["failures"] == 3
    pool.remove_jobs()
    daemon.configure(settings(more=RACK))
    daemon.cli("reload")
    runbook = Runbook("dead-machine", daemon)
    runbook.run(3)
    node.dead = False
    runbook.finish()

    old_mac = node.mac
    pool.put_to_sleep(node)
    await_state(daemon, node, "asleep")
    node.mac = "02:77:00:00:01:42"
    pool.sandbox.run(["ip", "link", "set", "eth0", "address", node.mac], network=node.network)
    pool.sandbox.run(["ip", "neighbour", "flush", "all"])
    runbook = Runbook("new-motherboard", daemon)
    assert old_mac in runbook.run()
    node.power_on()
    await_gate(daemon, node, "open")
    assert node.mac in runbook.run()
    pool.put_to_sleep(node)
    await_state(daemon, node, "asleep")
    runbook.finish()


def test_desktop_labs(pool):
    desktops = [pool.add_node(name, config=DROP_IN) for name in ("lab1", "lab2")]
    daemon = pool.roosterd(settings())
    for desktop in desktops:
        await_gate(daemon, desktop, "open")
    runbook = Runbook("desktop-labs", daemon)
    daemon.configure(settings(more=runbook.settings()))
    printed = runbook.finish()
    assert "name 2 hosts" in printed
    assert "(2 machines)" in printed


def test_the_monthly_report(pool):
    daemon = pool.roosterd(start=False)
    runbook = Runbook("monthly-report", daemon)
    simulate_last_month(daemon.state_dir, runbook.settings())
    daemon.configure(runbook.settings())
    printed = runbook.finish()
    kwh = re.search(r"Energy saved +([\d,]+) kWh", printed)[1]
    assert int(kwh.replace(",", "")) > 500
    share = re.search(r"Share saved +([\d.]+)%", printed)[1]
    assert 50 < float(share) < 100
    assert re.search(r"idle because .*\nits group has no sleep_method", printed)
    assert "roosterd saw the pool for the whole period." in printed


def simulate_last_month(state_dir, toml):
    """Writes the database of a rack that had jobs on weekdays, and one machine dead for a while."""
    this_month = date.today().replace(day=1)
    last_month = (this_month - timedelta(1)).replace(day=1)
    start = datetime.combine(last_month, time()).timestamp()
    end = datetime.combine(this_month, time()).timestamp()
    pool = FaultyPool(start=start - HOUR)
    pool.add("node[01-20]", cpus=16, boot=90, hibernate_after=1800)
    state_dir.mkdir()
    site = SimulatedSite(pool, toml, state_dir=state_dir)
    chance = random.Random(1)
    for hour, at in enumerate(range(int(start), int(end) + HOUR, HOUR)):
        site.run_to(at)
        pool["node07"].dead = 100 < hour < 200
        now = datetime.fromtimestamp(at)
        if now.weekday() < 5 and now.hour in (9, 14):
            user = chance.choice(["alice", "bob", "carol"])
            pool.submit(chance.randint(4, 20), chance.uniform(HOUR, 8 * HOUR), user=user, cpus=8)
    site.run(HOUR)
    site.close()


def start_rack(pool, *names):
    """Returns a daemon and its nodes, which have BMCs, under the settings of the heat wave."""
    nodes = [pool.add_node(name, bmc=True, config=DROP_IN) for name in names]
    daemon = pool.roosterd(start=False)
    bmc = nodes[0].bmc
    daemon.config_file.with_name("bmc.secret").write_text(Path(bmc.password_file).read_text())
    rack = Runbook("heat-wave", daemon).settings()
    rack = rack.replace("admin", bmc.user).replace("node[1-3]", ",".join(names))
    daemon.configure(settings(more=rack))
    daemon.start()
    for node in nodes:
        await_gate(daemon, node, "open")
    return daemon, nodes


def make_busy(daemon, node, extra=""):
    daemon.pool.submit(extra=f'requirements = Machine == "{node.name}"\n{extra}')
    daemon.pool.wait_until(lambda: machine(daemon, node)["job_ids"], what=f"{node.name} is busy")


@contextmanager
def busy_until_held(daemon, node):
    """Runs a job on the node, which ends only some time after the block has closed its gate."""
    pool = daemon.pool
    finished_before = len(pool.completions())
    may_end = pool.dir / f"may-end-{finished_before}"
    script = f"#!/bin/sh\nuntil [ -e {may_end} ]; do /bin/sleep 1; done\n"
    make_busy(daemon, node, f"executable = {pool.sandbox.write('job', script, 0o755)}")

    def end_the_job():
        pool.wait_until(lambda: machine(daemon, node)["gate"] == "closed", 300, "it is held")
        await_cycles(pool, 2)
        may_end.touch()

    with ThreadPoolExecutor(1) as thread:
        ending = thread.submit(end_the_job)
        yield
        ending.result()
    assert len(pool.completions()) == finished_before + 1
    assert pool.evictions() == []


def test_patch_day_and_a_retirement(pool):
    ssh = f'[ "$2" != reboot ] || echo bmc reset > {pool.dir}/${{1%%.*}}/wire'
    pool.sandbox.write("bin/ssh", f"#!/bin/sh\n{ssh}\n", 0o755)
    daemon, (sleeper, busy) = start_rack(pool, "node1", "node2")
    daemon.cli("sleep", sleeper.name)
    with busy_until_held(daemon, busy):
        Runbook("patch-day", daemon).finish()
    assert (len(sleeper.boots), len(busy.boots)) == (2, 1)
    await_state(daemon, sleeper, "asleep")

    await_gate(daemon, busy, "open")
    runbook = Runbook("retiring-a-node", daemon)
    with busy_until_held(daemon, busy):
        runbook.run()
    runbook.finish()
    await_plans(daemon, 2)
    assert [entry["name"] for entry in daemon.status()["machines"]] == [sleeper.name]


def test_the_nodes_package_on_a_pool_that_does_not_know_roosterd(make_pool):
    pool = make_pool(MANAGER_DROP_IN)
    ssh = f'[ "$2" != systemctl ] || touch {pool.dir}/${{1%%.*}}.restart'
    for tool, script in (("ssh", ssh), ("scp", "")):
        pool.sandbox.write(f"bin/{tool}", f"#!/bin/sh\n{script}\n", 0o755)
    (sleeper,) = pool.add_sleepers("node1", boot=1)
    busy = pool.add_node("node2", boot=1)
    token = pool.token(tokens.FULL.user, tokens.FULL.rights)
    daemon = pool.roosterd(env=pool.without_the_key() | token)
    await_state(daemon, busy, "up")
    make_busy(daemon, busy, "nice_user = true\narguments = 45")
    runbook = Runbook("node-package", daemon)
    runbook.run()

    with ThreadPoolExecutor(1) as thread:
        maintenance = thread.submit(runbook.run)

        def has_ended():
            for node in pool.nodes:
                if (order := pool.dir / f"{node.short_name}.restart").exists():
                    order.unlink()
                    node.config = DROP_IN + NODE_RIGHTS
                    node.reboot()
            return maintenance.done()

        pool.wait_until(has_ended, 400, "the maintenance has ended")
        maintenance.result()
    runbook.finish()
    assert (len(pool.completions()), pool.evictions()) == (1, [])
    await_gate(daemon, sleeper, "open")


def test_a_heat_wave_and_a_power_cut(pool):
    daemon, (*busy, idle) = start_rack(pool, "node1", "node2", "node3")
    for node in busy:
        make_busy(daemon, node)
    runbook = Runbook("heat-wave", daemon)
    runbook.run()
    await_state(daemon, idle, "asleep")
    assert runbook.run().count("over the power cap") == 1
    runbook.finish()
    assert pool.evictions() == []

    # This comes last, because early on a Saturday the outage would evict the jobs at once.
    assert "2 running jobs" in Runbook("power-cut", daemon).finish()
