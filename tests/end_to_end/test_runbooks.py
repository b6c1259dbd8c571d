"""Every runbook, on a real pool."""

from pathlib import Path

from tests.end_to_end.helpers import await_plans, await_starts, await_state, settings
from tests.end_to_end.runbook import FOLDER, Runbook
from tests.end_to_end.service.test_maintenance import DROP_IN, await_gate

RACK = '[[group]]\nname = "rack7"\nhosts = "node*"\n'


def test_each_runbook_is_run_here():
    source = Path(__file__).read_text()
    assert [page.stem for page in FOLDER.iterdir() if f'"{page.stem}"' not in source] == []


def test_the_first_trial(make_pool):
    pool = make_pool("ROOSTER_INTERVAL = 5")
    nodes = pool.add_sleepers(["node1", "node2", "node3"], cpus=4, boot=8)
    daemon = pool.roosterd("dry_run = true")
    pool.submit(3)
    pool.wait_until(lambda: len(pool.ads("MachineLastMatchTime > 0")) == 3, what="all are matched")
    pool.start_condor_rooster()
    await_starts(pool, 3)
    for node in nodes:
        await_state(daemon, node, "up")
    Runbook("first-trial", daemon).finish()


def test_a_dead_machine_a_new_board_the_lab_and_the_report(pool):
    dead, good, _ = (pool.add_node(name, config=DROP_IN) for name in ("node1", "node2", "lab1"))
    usual = settings('timeout = "15s"\nmax_failures = 1\nwatts = 140', RACK)
    daemon = pool.roosterd(usual)
    pool.put_to_sleep()
    dead.dead = True
    pool.submit(seconds=1, extra='requirements = Machine != "lab1.pool.test"')
    await_state(daemon, dead, "quarantined")
    runbook = Runbook("dead-machine", daemon)
    runbook.run(3)
    dead.dead = False
    runbook.finish()

    pool.wait_until(pool.completions, what="the job has run")
    pool.put_to_sleep(good)
    await_state(daemon, good, "asleep")
    Runbook("new-motherboard", daemon).finish()

    lab, report = Runbook("desktop-labs", daemon), Runbook("monthly-report", daemon)
    daemon.configure(usual + report.settings())
    daemon.reload()
    report.finish()
    daemon.configure(usual + report.settings() + lab.settings())
    lab.finish()


def test_patch_day_a_power_cut_a_heat_wave_and_a_retirement(pool):
    nodes = [pool.add_node(name, bmc=True, config=DROP_IN) for name in ("node1", "node2")]
    ssh = f'[ "$2" != reboot ] || echo bmc reset > {pool.dir}/${{1%%.*}}/wire'
    pool.sandbox.write("bin/ssh", f"#!/bin/sh\n{ssh}\n", 0o755)
    daemon = pool.roosterd(start=False)
    heat, bmc = Runbook("heat-wave", daemon), nodes[0].bmc
    daemon.config_file.with_name("bmc.secret").write_text(Path(bmc.password_file).read_text())
    daemon.configure(settings(more=heat.settings().replace("admin", bmc.user)))
    daemon.start()
    for node in nodes:
        await_gate(daemon, node, "open")
    Runbook("patch-day", daemon).finish()
    assert [len(node.boots) for node in nodes] == [1, 1]
    daemon.cli("pause")  # On a Saturday morning, the outage would begin at once.
    Runbook("power-cut", daemon).finish()
    heat.finish()
    daemon.cli("resume")
    Runbook("retiring-a-node", daemon).finish()
    await_plans(daemon, 2)
    assert [machine["name"] for machine in daemon.status()["machines"]] == [nodes[0].name]
