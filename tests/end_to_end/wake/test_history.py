"""The schedd's history gives run times from the first plan on, and jobs for a replay."""

import json

from tests.end_to_end.helpers import await_plans, await_state, bmc_group, machine, settings

FARM = '[[machines]]\nnames = "n[1-2]"\ncpus = 2\n'


def test_run_times_come_from_the_history_and_outlast_it_and_it_can_be_replayed(make_pool):
    pool = make_pool("PER_JOB_HISTORY_DIR = $(SPOOL)")
    nodes = [pool.add_node(f"n{number}", cpus=2) for number in range(1, 5)]
    pool.submit(4, seconds=2)
    history = pool.manager.disk / "spool/history"
    pool.wait_until(lambda: not pool.jobs(), what="the jobs are in the history")
    pool.put_to_sleep(nodes)
    daemon = pool.roosterd('[negotiation]\ninterval = "2s"\npatience = "10m"', start=False)

    farm = pool.sandbox.write("farm.toml", FARM)
    columns = ["QDate", "RemoteWallClockTime"]
    for options in ([], ["-long"], ["-json"], ["-af:h", *columns], ["-af:h,", *columns]):
        log = pool.sandbox.write("log", pool.condor("condor_history", *options).stdout)
        assert daemon.json("simulate", farm, "--trace", log)["jobs_finished"] == 4
    assert daemon.json("simulate", farm, "--trace", history)["jobs_finished"] == 4
    per_job = "".join(file.read_text() for file in history.parent.glob("history.*.*"))
    joined = daemon.json("simulate", farm, "--trace", pool.sandbox.write("log", per_job))
    assert (joined["jobs_finished"], joined["notes"]) == (4, [])
    replayed = daemon.json("simulate", "--live", "--history", "30d")
    assert (replayed["machines"], replayed["jobs_finished"], replayed["boots"]) == (4, 4, 2)
    assert "reach back only" in json.dumps(replayed["notes"])

    pool.submit(8, seconds=2)
    pool.submit(2, user="bob")
    assert daemon.json("plan")["idle_jobs"] == {"queued": 3, "draining": 7}
    daemon.cli("pause")
    await_plans(daemon.start(), 1)
    daemon.stop()
    history.unlink()
    await_plans(daemon.start(), 1)
    assert daemon.status()["idle_jobs"] == {"queued": 3, "draining": 7}


def test_a_check_ends_with_a_table_and_lets_the_machines_sleep_again(pool):
    good, dead = pool.add_node("good", bmc=True, boot=1), pool.add_node("dead", dead=True)
    pool.put_to_sleep()
    group = bmc_group(good, ["wol"], 'sleep_method = "ipmi"\nsleep_after = "auto"\ntimeout = "60s"')
    daemon = pool.roosterd(settings('timeout = "5s"', group))
    await_state(daemon, dead, "asleep")

    done = daemon.cli("wake", "--check", "good", "dead", check=False, timeout=120)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()[-2:]}
    assert (done.returncode, rows[good.name][0], rows[dead.name][0]) == (1, "ok", "FAILED")
    pool.wait_until(lambda: good.state == "off" and good.boots, what="it sleeps again")
    assert machine(daemon, dead)["diagnosis"] == "no_answer"


def test_why_says_that_a_machine_is_up_for_expected_demand(pool):
    node = pool.add_node("n1", bmc=True)
    group = bmc_group(node, ["wol"], 'sleep_method = "ipmi"\nsleep_after = "auto"')
    daemon = pool.roosterd(settings(more=group))
    pool.submit(seconds=6)
    pool.wait_until(pool.completions, what="the job has run")
    pool.wait_until(lambda: machine(daemon, node)["expected_demand"], what="it is kept up")
    assert "it is up for expected demand" in daemon.cli("why", "n1").stdout
