"""Random orders of `roosterd power` without force, among jobs, faults and other orders."""

import random

import pytest

from roosterd.control import requests
from roosterd.core.enums.events import EventKind
from tests.core.lifecycle.simulated import nodes, only
from tests.simulation.simulated_site import SimulatedSite

NAMES = ("n1", "n2", "n3")
SETTINGS = """
[wake]
timeout = "3m"
backoff = "1m"
[sleep]
min_awake = "1m"
[[group]]
name = "g"
hosts = "n[1-3]"
methods = ["wol", "ipmi"]
bmc = "{host}-ipmi"
bmc_user = "admin"
bmc_password_file = "pw"
sleep_method = "ipmi"
sleep_after = "2m"
"""
ORDERS = (
    requests.PowerOffRequest,
    requests.PowerOffRequest,
    lambda hosts: requests.PowerOffRequest(hosts, cycle=True),
    requests.PowerOnRequest,
    lambda hosts: requests.KeepOnRequest(hosts, 200),
    requests.CancelWakeRequest,
    requests.WakeRequest,
    requests.SleepRequest,
    requests.ReleaseRequest,
    lambda hosts: requests.HoldRequest(hosts, "fan"),
)


def take_a_step(site, choose):
    pool, name = site.pool, choose(NAMES)
    step = choose(("order",) * 5 + ("job", "job", "restart", "lag", "bmc", "link", "collector"))
    if step == "order":
        site.client.ask(choose(ORDERS)([name]))
    elif step == "job":
        pool.submit(1, choose((5, 100)), requirements=only(name))
    elif step == "restart":
        site.restart()
    elif step == "lag":
        pool.collector.lag = choose((0, 0, 20))
    elif step == "bmc":
        pool[name].bmc = choose(("ok", "ok", "loses_replies", "unreachable"))
    elif step == "link":
        pool[name].link = choose(("ok", "ok", "loses_replies", "loses_everything"))
    else:
        pool.restart_collector()


def play(seed):
    """Returns how often the power was cut."""
    choose = random.Random(seed).choice
    site = SimulatedSite(nodes("n[1-3]", up=True, gate=choose((True, False))), SETTINGS)
    pool = site.pool
    for _ in range(60):
        take_a_step(site, choose)
        site.run(choose((0, 1, 3, 10, 60)))
    pool.collector.lag = 0
    for node in pool.nodes.values():
        node.bmc = node.link = "ok"
    site.run(700)
    site.client.ask(requests.ReleaseRequest(list(NAMES)))
    jobs = [pool.submit(1, 5, requirements=only(name), user=name)[0] for name in NAMES]
    site.run_until(lambda: all(job.finished for job in jobs))
    assert pool.evictions == []
    return len(site.seen(EventKind.POWER_CUT))


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 100, 25))
def test_no_job_is_lost_and_every_machine_serves_again(first_seed):
    assert sum(play(seed) for seed in range(first_seed, first_seed + 25)) > 25
