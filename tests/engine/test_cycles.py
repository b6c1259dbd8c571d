"""The pace of the two cycles, and the executor beside them."""

from dataclasses import replace

import pytest

from roosterd.core.enums.power import Method
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from roosterd.core.policy import MachineRules, Policy
from roosterd.errors import StoreError
from roosterd.telemetry.readings import CycleName
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool

WITH_BMC = {"methods": (Method.IPMI,), "status_method": Method.IPMI}


@pytest.fixture
def world():
    return FaultyPool(negotiator_interval=10)


def without_skipping(world, settings):
    sim = ControlledDaemon(world, settings)
    sim.cycles.has_work = lambda cycle: True
    return sim


@pytest.mark.parametrize("reload_at", [1, 30], ids=["during a pass", "between passes"])
def test_a_reload_puts_shorter_periods_in_force_at_once(world, reload_at):
    world.query_time = 3
    sim = without_skipping(world, Policy(negotiation_interval=3600, tick=60))
    sim.run(reload_at)
    sim.reload(Policy(negotiation_interval=15, tick=2))
    sim.run(50)
    cycles = sim.cycles.check_health().cycles
    assert cycles[CycleName.NEGOTIATION].passes >= 4
    assert cycles[CycleName.ROOSTER].passes >= 25


@pytest.mark.parametrize(("query_time", "expected"), [(0, 100), (0.5, 100), (1.9, 50), (5, 25)])
def test_a_slow_collector_is_polled_less_often(world, query_time, expected):
    world.query_time, polls, poll = query_time, [], world.poll_machines
    world.poll_machines = lambda names: polls.append(names) or poll(names)
    without_skipping(world, Policy(tick=2)).run(200)
    assert len(polls) == expected


def test_a_failed_commit_does_not_take_a_shared_mac_from_its_owner(world):
    [donor] = world.add("donor")
    world.add("clone", nic=donor.nic)
    sim = ControlledDaemon(world)
    view = world.collector.view()
    clone = view.machines["clone"]._replace(alias="donor")
    sim.engine.observe(replace(view, machines={**view.machines, "clone": clone}))
    world.collector.down = True
    with pytest.raises(StoreError), sim.engine.deciding():
        raise StoreError("the disk is full")
    assert sim.command(commands.wake, "donor") == "queued"
    sim.run(1)
    assert donor.power


def test_a_slow_device_delays_neither_the_cycles_nor_another_machine(world):
    world.add("slow")
    world.add("quick")
    world.delays.device = 100
    world.submit(2)
    world.negotiate()
    sim = ControlledDaemon(world, Policy(rules={"slow": MachineRules(**WITH_BMC)}))
    sim.run(120)
    assert [world[name].boots[0].on for name in ("quick", "slow")] == [0, 50]
    # The executor drops the repeats of a request that is still under way.
    assert [sent.at for sent in world.requests if (sent.machine, sent.op) == ("slow", "on")] == [50]


def test_a_hold_that_comes_while_a_gate_is_being_opened_is_not_overtaken(world):
    world.add("n1", up=True)
    sim = ControlledDaemon(world)
    sim.run(1)
    sim.command(commands.drain, "n1", Hold("fan", "admin"))
    sim.run(10)
    world.delays.startd = 8
    sim.command(commands.release, "n1")
    sim.run(1)
    world.delays.startd = 1
    sim.command(commands.drain, "n1", Hold("disk", "admin"))
    sim.run(30)
    assert world["n1"].hold_note == "admin: disk"
