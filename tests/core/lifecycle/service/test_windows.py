"""Windows, outages and power caps, with the daemon's own cycles on a simulated pool."""

from datetime import UTC, datetime
from itertools import pairwise

from roosterd.control.requests import (
    CapRequest,
    HoldRequest,
    OutageRequest,
    StatusRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.service import windows
from roosterd.simulation.clock import EPOCH
from tests.core.lifecycle.simulated import boots, nodes, only, starts
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite

WATTS = '[sleep]\nmin_awake = "1s"\n[wake]\nwatts = 100\nbusy_watts = 200\n'


def group(name, hosts, more=""):
    return f'[[group]]\nname = "{name}"\nhosts = "{hosts}"\n{POWER_DOWN}{more}\n'


def window(start, end, keys):
    start, end = (datetime.fromtimestamp(EPOCH + at, UTC).isoformat() for at in (start, end))
    return f'[[window]]\nname = "w"\nstart = "{start}"\nend = "{end}"\n{keys}\n'


def switched_on(names):
    pool = nodes(names)
    for node in pool.nodes.values():
        pool.power_on(node)
    return pool


def test_a_staggered_lab_is_up_by_the_start_and_boots_only_once():
    pool = nodes("lab[1-9],other", hibernate_after=100)
    keys = 'hosts = "lab*"\nkeep_on = true\nno_jobs = true'
    site = SimulatedSite(pool, window(1800, 2700, keys), "max_booting = 2")
    site.client.ask(HoldRequest(["lab9"], "broken"))
    site.run_to(EPOCH + 1800)
    assert site.names(State.UP) == [f"lab{n}" for n in range(1, 9)]
    pool.submit(1, 60, requirements=only("lab1"))
    site.run_to(EPOCH + 2690)
    assert (boots(pool), pool["lab1"].job_starts) == (8, 0)
    site.run(400)
    assert (pool["lab1"].job_starts, site.powered()) == (1, [])


def test_asking_when_a_window_wakes_changes_nothing_and_its_lead_never_shrinks():
    lab = window(7200, 9000, 'hosts = "lab*"\nkeep_on = true')
    site = SimulatedSite(nodes("lab[1-4]"), '[wake]\ntimeout = "20m"\n' + lab)
    site.run(120)
    [coming] = windows.not_over(site.pool_state)
    before_any_pass = site.pool_state.copy()
    assert (windows.wakes_from(before_any_pass, coming), before_any_pass.leads) == (
        EPOCH + 6000,
        {},
    )

    site.reload('[wake]\ntimeout = "5m"\n' + lab)
    site.run(120)
    assert windows.wakes_from(site.pool_state, coming) == EPOCH + 6000


def test_a_window_changes_the_number_of_spares_for_its_time():
    usual = group("g", "n*", 'sleep_after = "1m"\nspares = 1')
    toml = WATTS + usual + window(600, 1200, 'hosts = "@g"\nspares = 3')
    site, counts = SimulatedSite(nodes("n[1-5]"), toml), []
    for at in (550, 1150, 1700):
        site.run_to(EPOCH + at)
        counts.append(len(site.powered()))
    assert counts == [1, 3, 1]


def test_an_outage_outlasts_the_manager_and_a_machine_that_lost_its_power(tmp_path):
    pool = switched_on("n[1-4]")
    pool.add("sleeper")
    site = SimulatedSite(pool, group("g", "*"), "max_booting = 1", tmp_path)
    pool.submit(1, 10**5, requirements=only("n4"))
    times = {"start": EPOCH + 2400, "end": EPOCH + 3600, "drain_before": 600}
    site.client.ask(OutageRequest(**times))
    site.run_to(EPOCH + 2400)
    assert (site.powered(), pool.evictions) == (["n4"], [])
    pool.cut(pool["n4"])
    pool.remove_idle_jobs()
    site.restart()
    site.run_to(EPOCH + 5400)
    assert site.powered() == ["n1", "n2", "n3", "n4"]
    times = starts(site)
    assert times[0] >= 3600 and all(b - a >= 30 for a, b in pairwise(times))
    assert not site.pool_state.global_state.windows


def test_a_group_at_its_cap_sends_jobs_to_other_groups():
    capped = group("g", "a*", "max_watts = 450\npriority = 5")
    site = SimulatedSite(nodes("a[1-4],b[1-4]"), WATTS + capped)
    site.pool.submit(5)
    site.run(600)
    assert site.powered() == ["a1", "a2", "b1", "b2", "b3"]


def test_over_a_cap_the_idle_machine_of_the_lowest_priority_goes_and_is_not_woken_again():
    groups = group("desktops", "b", "priority = -1") + group("servers", "*!b")
    pool = switched_on("a,b,c")
    pool.submit(1, requirements=only("c"))
    site = SimulatedSite(pool, WATTS + groups, "max_watts = 350")
    site.run(300)
    assert site.powered() == ["a", "c"]
    pool.submit(1, requirements=only("b"))
    site.run(600)
    assert (site.powered(), site.seen(EventKind.STARTED, "b")) == (["a", "c"], [])


def test_a_reading_takes_the_place_of_the_settings():
    pool = switched_on("a,b")
    pool["a"].watts = 42
    plugs = '[[group]]\nname = "g"\nhosts = "a,b"\nplug = "{host}"\nplug_preset = "tasmota"\n'
    plugs += 'methods = ["wol", "mqtt"]\n'
    site = SimulatedSite(pool, f'{WATTS}{plugs}[mqtt]\nhost = "localhost"', "max_watts = 500")
    site.run(120)
    (cap,) = site.client.ask(StatusRequest()).caps
    assert (cap.watts, cap.watts_read) == (142, 42)


def test_a_cap_holds_busy_machines_only_on_request_and_its_holds_end_with_it():
    pool = switched_on("n[1-3]")
    pool.submit(3, 10**5)
    site = SimulatedSite(pool, WATTS + group("g", "*"))
    for drains, held in ((False, 0), (True, 2)):
        site.client.ask(CapRequest(watts=250, drain_to_cap=drains, end=EPOCH + 900))
        site.run(120)
        assert sum(node.hold_note is not None for node in pool.nodes.values()) == held
    site.run_to(EPOCH + 1000)
    assert [node.hold_note for node in pool.nodes.values()] == [None] * 3
    assert pool.evictions == []
