import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from roosterd.condor.sleeper_ad import SLEEPER_ATTRIBUTES, as_sleeper
from roosterd.condor.worker.startd.idle_drain import DRAIN_ATTRIBUTES, is_drained
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.enums.service import Gate
from tests.condor.worker.startd.test_hold_gate import (
    add_both_kinds,
    address_of,
    call,
    drop_in,
    slots_of,
    wait_for_gate,
)
from tests.end_to_end.helpers import await_cycles, await_starts

RACER = """
import json, sys, time
from roosterd.condor.worker.startd.idle_drain import drain_if_idle
drained = {}
for moment, address in json.load(sys.stdin):
    time.sleep(max(0, moment - time.time()))
    drained[address] = drain_if_idle("", address)
print(json.dumps(drained))
"""
CANCEL_DRAIN = """
import sys
from roosterd.condor.worker.startd.idle_drain import cancel_drain
for address in sys.argv[1:]:
    cancel_drain("", address)
"""
NO_BOB = 'START = TARGET.Owner =!= "bob"'


def wait_for_drain(node, drained=True):
    node.pool.wait_until(lambda: is_drained(slots_of(node, DRAIN_ATTRIBUTES)) is drained)


def takes(slot, owner="alice", cpus=1):
    job = Ad.parse(f'[Owner="{owner}"; RequestCpus={cpus}; RequestMemory=128; RequestDisk=1]')
    return evaluate("Requirements", slot, job) is True


def whole_slot(node, names=None):
    return next(slot for slot in slots_of(node, names) if not slot.flag("dynamicslot"))


def test_an_idle_drain_stops_only_an_idle_machine_and_leaves_other_drains_alone(pool):
    nodes = add_both_kinds(pool, f"{NO_BOB}\nDEFAULT_DRAINING_START_EXPR = true", cpus=2)
    for node in nodes:
        assert call(node, "drain_if_idle") is True
        assert call(node, "drain_if_idle") is True
        wait_for_drain(node)
        sleeper = as_sleeper(whole_slot(node))
        assert (takes(sleeper), takes(sleeper, "bob")) == (True, False)
        assert is_drained([sleeper]) is False
        pool.submit(1, extra=f'requirements = Machine == "{node.name}"')
    await_cycles(pool, 2)
    assert not pool.starts()

    for node in nodes:
        call(node, "cancel_drain")
        call(node, "cancel_drain")
    await_starts(pool, 2)
    assert [call(node, "drain_if_idle") for node in nodes] == [False, False]
    assert not pool.evictions()

    other = pool.add_node("other")
    pool.wait_until_up(other)
    with pytest.raises(NodeError, match="cannot be asked to hibernate; install"):
        call(other, "hibernate")
    with pytest.raises(NodeError, match="ADMINISTRATOR"):
        call(other, "drain_if_idle", rights=["READ", "WRITE"])
    pool.condor("condor_drain", "-reason", "firmware", other.name)
    assert call(other, "drain_if_idle") is False
    call(other, "cancel_drain")
    await_cycles(pool, 2)
    assert [(ad["State"], ad["DrainReason"]) for ad in other.slots()] == [("Drained", "firmware")]


def test_a_full_machine_is_converted_to_what_it_really_advertises_asleep(pool):
    extras = "MACHINE_RESOURCE_GPUs = GPU-a GPU-b\nMACHINE_RESOURCE_Cogs = 3\n"
    node = pool.add_node("n1", cpus=2, config=drop_in(extras + NO_BOB))
    pool.submit(2, extra="request_gpus = 1\nrequest_cogs = 1")
    await_starts(pool, 2)
    call(node, "close_gate", "repair")
    wait_for_gate([node], Gate.CLOSED)
    full = whole_slot(node)
    projected = whole_slot(node, SLEEPER_ATTRIBUTES | {"dynamicslot"})
    assert full.number("cpus") == 0

    pool.remove_jobs()
    pool.wait_until(lambda: len(node.slots()) == 1)
    pool.put_to_sleep(node)
    real, converted = whole_slot(node), as_sleeper(full)
    for name in ("cpus", "memory", "gpus", "cogs", "state", "offline", "start", "requirements"):
        assert converted.attrs[name] == real.attrs[name]
    assert converted.attrs.get("availablegpus") == real.attrs.get("availablegpus")
    assert as_sleeper(projected).number("cpus") == 2
    for sleeper in (real, converted):
        assert (takes(sleeper, cpus=2), takes(sleeper, "bob")) == (True, False)


def test_a_node_asked_to_hibernate_stays_matchable_and_runs_jobs_again_unaided(pool):
    # The nodes report often, so that a stale ad after a resume cannot outlast the wait below.
    updates = "UPDATE_INTERVAL = 30\n"
    suspends = pool.add_node(
        "suspends", config=drop_in(f"{updates}ROOSTERD_HIBERNATE_STATE = S3"), boot=4
    )
    stops = pool.add_node("stops", config=drop_in(updates), static=True, cpus=2)
    nodes = [suspends, stops]
    pool.wait_until_up()
    wait_for_gate(nodes, Gate.OPEN)
    for node in nodes:
        assert call(node, "drain_if_idle") is True
        call(node, "hibernate")
    pool.wait_until(lambda: [node.state for node in nodes] == ["suspended", "off"])
    assert all(takes(slot) for node in nodes for slot in slots_of(node))

    pool.submit(3)
    pool.wait_until(lambda: all("MachineLastMatchTime" in ad for ad in pool.ads()))
    for node in nodes:
        node.power_on()
    await_starts(pool, 3)
    assert [call(node, "drain_if_idle") for node in nodes] == [False, False]
    assert [len(node.sleeps) for node in nodes] == [1, 1]
    assert not pool.evictions()


def test_a_request_to_hibernate_that_comes_to_nothing_can_be_undone(pool):
    node = pool.add_node("n1", config=drop_in("HIBERNATE_CHECK_INTERVAL = 3600"))
    stock = pool.add_node("stock", config=drop_in("HIBERNATE =\nHIBERNATE_CHECK_INTERVAL ="))
    pool.wait_until_up()
    with pytest.raises(NodeError, match="set HIBERNATE_CHECK_INTERVAL"):
        call(stock, "hibernate")
    assert "Hibernation is enabled" not in stock.log("StartLog")
    stock.shut_down()

    for _ in range(2):
        assert call(node, "drain_if_idle") is True
        call(node, "hibernate")
    wait_for_drain(node)
    pool.submit(1)
    await_cycles(pool, 2)
    assert not pool.starts()
    call(node, "cancel_drain")
    await_starts(pool, 1)
    wait_for_drain(node, False)


def race(pool, delays):
    """Submits a job for each node, drains the node after its delay, and tells which drains won."""
    moment = time.time() + 1
    plan = sorted((moment + delay, address_of(node)) for node, delay in delays.items())
    with ThreadPoolExecutor() as threads:
        racer = threads.submit(pool.run, [sys.executable, "-c", RACER], input=json.dumps(plan))
        time.sleep(1)
        pool.submit(len(delays), seconds=1, extra='requirements = Machine == "n$(Step).pool.test"')
    outcomes = json.loads(racer.result().stdout)
    return {node: outcomes[address_of(node)] for node in delays}


def test_an_idle_drain_racing_a_new_job_never_evicts_it(pool):
    config = "MAXJOBRETIREMENTTIME = 0"
    nodes = [pool.add_node(f"n{n}", static=n % 2 == 0, config=config) for n in range(6)]
    pool.wait_until_up()
    delays = {node: 0.2 * n for n, node in enumerate(nodes)}
    outcomes = []
    for number in range(1, 10):
        pool.wait_until(lambda: all(ad["State"] == "Unclaimed" for ad in pool.ads()))
        drains = race(pool, delays)
        for node, drained in drains.items():
            # Each node's delay homes in on the instant of the claim, however busy this host is.
            delays[node] = delays[node] * 1.3 + 0.05 if drained else delays[node] * 0.6
            outcomes.append(drained)
        pool.run([sys.executable, "-c", CANCEL_DRAIN, *map(address_of, nodes)])
        pool.wait_until(lambda n=number: len(pool.completions()) == n * len(nodes))

    print(f"{len(outcomes)} races: the drain won {sum(outcomes)}")
    assert len(pool.starts()) == len(outcomes) >= 50
    assert set(outcomes) == {True, False}
    assert not pool.evictions()
