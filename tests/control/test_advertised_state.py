"""roosterd's own ad stays small, and loses details before it loses machines."""

import random
from contextlib import closing

import pytest

from roosterd.control import advertised_state
from roosterd.core.enums import Cause, Limit, MaintenanceStage, State
from roosterd.core.model import Hold, JobShare, Machine, Maintenance, Wake
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.simulation.settings import configured
from roosterd.store.database import UnsavedStore


def advertised(machines, toml=""):
    with closing(UnsavedStore(None)) as store:
        engine = Engine(store, configured(toml).policy, SystemClock())
        with engine.deciding() as pool:
            for machine in machines:
                pool.put(machine)
        pool.waits = {machine.name: Limit.MAX_BOOTING for machine in machines if machine.wake}
        packed = advertised_state.pack(advertised_state.of(engine, []))
    assert len(packed) <= advertised_state.MAX_PACKED
    return advertised_state.unpack(packed)


def farm(name_of):
    rng, hold = random.Random(1), Hold("rack move", "root", 5.0)
    for n in range(10_000):
        jobs = (JobShare(f"{rng.getrandbits(96):x}", 1, "ap", "bob", f"{n}.0"),)
        wake = Wake(n, Cause.DEMAND, State.ASLEEP, rng.random(), jobs) if n % 2 else None
        state = State.QUEUED if wake else State.ASLEEP
        yield Machine(
            name_of(n, rng), state, rng.random(), wake, () if wake else (hold,), slept_at=9
        )


@pytest.mark.slow
def test_ten_thousand_held_and_queued_machines_all_have_their_record():
    group = '[[group]]\nname = "g"\nhosts = "node[00000-04999]"'
    state = advertised(list(farm(lambda n, _: f"node{n:05}.example.org")), group)
    machines, waits = advertised_state.records(state)
    assert (len(machines), len(waits), state.is_partial) == (10_000, 5000, False)
    assert (
        sum(machine.hold is not None and machine.hold.by == "root" for machine in machines) == 5000
    )
    assert sum(len(names) for rules, names in state.rules if rules.group == "g") == 5000


@pytest.mark.slow
def test_names_that_cannot_be_compressed_are_left_out_and_the_ad_says_so():
    assert advertised(list(farm(lambda _, rng: f"{rng.getrandbits(128):x}"))).is_partial


def test_the_output_of_a_command_is_not_for_the_whole_pool():
    record = Maintenance("kernel", "root", MaintenanceStage.FAILED, 1, "--run failed\npassword=x")
    (machine,) = advertised([Machine("n1", State.UP, 1, maintenance=(record,))]).machines
    assert machine.maintenance[0].output == "--run failed"


@pytest.mark.parametrize("packed", ["", "!", "AAAA", "é"])
def test_a_damaged_ad_is_no_state(packed):
    assert advertised_state.unpack(packed) is None
