"""Windows, outages and power caps on a real pool."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

from tests.end_to_end.helpers import (
    await_cycles,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    machine,
    settings,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.end_to_end.service.test_rolling_maintenance import EAGER
from tests.realpool.config import DROP_IN

ZONE = "Asia/Kathmandu"


def wall(at, form="%H:%M:%S"):
    return datetime.fromtimestamp(at, ZoneInfo(ZONE)).strftime(form)


def test_a_lab_is_up_by_the_start_stays_up_and_takes_no_job_until_the_end(pool):
    node = pool.add_node("lab1", config=EAGER + DROP_IN + "\nROOSTERD_BOOT_DELAY = 20")
    daemon = pool.roosterd(settings())
    await_state(daemon, node, "asleep")
    start = int(time.time()) + 60
    window = (
        f'[[window]]\nname = "teaching"\nhosts = "lab*"\ntimezone = "{ZONE}"\n'
        f'start = "{wall(start)}"\nend = "{wall(start + 30)}"\nkeep_on = true\nno_jobs = true\n'
    )
    daemon.configure(settings('timeout = "50s"', window))
    daemon.reload()
    (coming,) = daemon.json("status")["windows"]
    assert (coming["start"], coming["end"], coming["machines"]) == (start, start + 30, 1)
    assert 'window "teaching" on lab*' in daemon.cli("status").stdout
    assert "teaching" in daemon.cli("why", "lab1", check=False).stdout

    await_gate(daemon, node, "closed")
    assert time.time() < start
    pool.submit()
    daemon.kill()
    daemon.start()
    assert machine(daemon, node)["kept_on_by"] == "teaching"
    pool.wait_until(lambda: time.time() > start + 25, what="the window is nearly over")
    assert (len(node.sleeps), pool.starts()) == (1, [])
    # With its own eager policy, the node may sleep again before the negotiator gives it the job.
    pool.wait_until(lambda: pool.starts() or node.sleeps[1:], what="the window has let it go")
    pool.wait_until(lambda: not machine(daemon, node)["holds"], what="the hold has ended")
    assert daemon.json("status")["windows"][0]["start"] == start + 86400


def test_an_outage_names_the_jobs_has_all_off_by_its_start_and_brings_back_what_was_up(pool):
    hibernates = "HIBERNATE_CHECK_INTERVAL = 2\n" + DROP_IN
    server = pool.add_node("server", bmc=True, config=DROP_IN)
    pool.wait_until_up(server)
    pool.submit(1)
    await_starts(pool, 1)
    desktop, sleeper = (pool.add_node(name, config=hibernates) for name in ("desktop", "sleeper"))
    more = '[sleep]\ntimeout = "30s"\n[rooster]\nmax_booting = 1\n' + bmc_group(server, ["ipmi"])
    daemon = pool.roosterd(settings(more=more))
    for node in pool.nodes:
        await_gate(daemon, node, "open")
    pool.put_to_sleep(sleeper)
    await_state(daemon, sleeper, "asleep")
    start = int(time.time()) + 80
    times = ["--from", wall(start, "%a %H:%M:%S"), "--to", wall(start + 10), "--timezone", ZONE]

    tried = daemon.json("outage", "--all", *times, "--dry-run")
    assert [(job["user"], job["machine"]) for job in tried["jobs"]] == [
        ("alice@pool.test", server.name)
    ]
    assert not daemon.status()["windows"]
    assert "EVICTED" in daemon.cli("outage", "--all", *times).stdout
    assert 'outage "power cut" on the pool' in daemon.cli("status").stdout
    await_gate(daemon, desktop, "closed")
    assert not pool.evictions()

    for node in (server, desktop):
        await_state(daemon, node, "asleep")
    assert time.time() < start
    assert (len(pool.evictions()), server.bmc.actions) == (1, ["shutdown"])
    pool.remove_jobs()
    daemon.kill()
    daemon.start()
    for node in (server, desktop):
        await_gate(daemon, node, "open")
    first, second = sorted(node.boots[-1] for node in (server, desktop))
    assert start + 10 <= first < second - server.boot
    assert not sleeper.packets


def test_an_outage_leaves_a_machine_with_its_own_supply_to_its_job_and_can_be_cancelled(pool):
    node = pool.add_node("n1", bmc=True, config=DROP_IN)
    daemon = pool.roosterd(settings(more=bmc_group(node, ["ipmi"])))
    await_gate(daemon, node, "open")
    pool.submit(1, seconds=30)
    await_starts(pool, 1)
    pool.submit(1)
    times = ["--from", "now", "--to", wall(time.time() + 86400, "%F %T")]
    said = daemon.cli("outage", "n1", *times, "--no-evict")
    assert "1 running job may not finish" in said.stdout
    await_state(daemon, node, "asleep")
    assert (len(pool.starts()), len(pool.completions()), pool.evictions()) == (1, 1, [])
    assert "outage --cancel" in daemon.cli("release", "n1", check=False).stderr
    assert len(daemon.json("outage", "--cancel")["removed"]) == 1
    await_starts(pool, 2)


def test_a_cap_powers_down_the_idle_drains_on_request_and_expires(pool):
    nodes = [pool.add_node(f"n{n}", bmc=True, config=DROP_IN) for n in (1, 2, 3)]
    own = 'sleep_method = "ipmi"\nwatts = 100\nbusy_watts = 180'
    groups = "".join(bmc_group(node, ["ipmi"], own) for node in nodes)
    daemon = pool.roosterd(settings(more=f'[sleep]\nmin_awake = "1s"\n{groups}'))
    for node in nodes:
        await_gate(daemon, node, "open")
    pool.submit(2, seconds=60)
    await_starts(pool, 2)
    await_plans(daemon, 2)

    assert "460 W of 250 W. OVER THE CAP" in daemon.cli("cap", "250W").stdout
    pool.wait_until(lambda: daemon.status()["states"]["asleep"] == 1, what="the idle one is off")
    assert daemon.json("status")["caps"][0]["watts"] == 360
    assert daemon.cli("status", "--held", "--names").stdout == ""
    daemon.cli("cap", "0.25kW", "--drain", "--for", "120s")
    daemon.kill()
    daemon.start()
    pool.wait_until(lambda: daemon.json("status", "--held")["machines"], what="one is drained")
    await_cycles(pool, 2)
    pool.submit(3)
    pool.wait_until(lambda: len(pool.completions()) == 2)
    await_starts(pool, 3)
    pool.wait_until(lambda: sum(node.on for node in nodes) == 1, what="the drained one is off")
    pool.wait_until(lambda: daemon.status()["caps"][0]["watts"] == 180, what="it counts as off")
    await_plans(daemon, 2)
    assert (len(pool.starts()), pool.evictions()) == (3, [])
    await_starts(pool, 5)
    assert not daemon.status()["caps"]
