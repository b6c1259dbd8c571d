from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.machines import Mark, Why
from roosterd.core.lifecycle import emptiness, intent
from roosterd.core.lifecycle.service import gates, holds, power_down
from roosterd.power.bmc_owners import BmcOwners
from roosterd.simulation.pool import pool_adapter
from tests.core.lifecycle.simulated import only
from tests.invariants.harness import CheckedPool
from tests.invariants.histories import History, breach, play, random_history
from tests.invariants.site import DELAYS, LIMITS

SITUATIONS = {
    "1: commands of maintain",
    "1: cut",
    "1: shutdown",
    "1: evictions at a deadline",
    "2: drains over a manual wake",
    "2: orders beside a held or quarantined machine",
    "3: boots that reach max_booting",
    "3: starts that reach the rate",
    "3: wakes under a cap",
    "4: jobs for one healthy sleeper among dead ones",
    "5: blames",
    "5: blames for a warm-up",
    "6: holds on top of another",
    "6: marks, gates and drains to undo",
    "6: restarts with something to lose",
    "6: take-overs",
    "7: machines that must go off",
    "7: machines that were out of use",
    "8: devices barred",
    "8: namesakes",
    "8: orders to BMCs",
    "8: settings with another machine's BMC",
    "9: machines that are up after an outage",
}


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [0, 100])
def test_the_invariants_hold_and_each_was_put_to_the_test(first_seed):
    met = Counter()
    for seed in range(first_seed, first_seed + 100):
        print("seed", seed)
        met += play(*random_history(seed))

    assert {situation for situation in SITUATIONS if met[situation] < 3} == set()


def old_holds_return_with_restored_ads(patch):
    pack, unpack, notes = pool_adapter._pack, pool_adapter._unpack, {}

    def pack_with_hold(ads):
        packed = pack(ads)
        notes[packed] = notes.get(packed) or ads.hold_note
        return packed

    def believes_any_ad(pool, machine):
        seen = pool.statuses.get(machine.name)
        return seen and (seen.mark is Mark.HELD or seen.gate in gates.SHUT)

    patch.setattr(pool_adapter, "_pack", pack_with_hold)
    patch.setattr(pool_adapter, "_unpack", lambda p: unpack(p)._replace(hold_note=notes.get(p)))
    patch.setattr(holds, "is_held_in_the_pool", believes_any_ad)


def restored_ads_date_from_the_startds_start(patch):
    async def keep_the_old_copy(executor, machine):
        pass

    patch.setattr("roosterd.engine.executor.ActionExecutor._cache_ads", keep_the_old_copy)


def a_manual_wake_survives_a_drain(patch):
    call_off = holds.call_off

    def spare_manual_wakes(pool, machine, reason):
        manual = machine.wake and machine.wake.cause == "manual"
        return machine if manual else call_off(pool, machine, reason)

    patch.setattr(holds, "call_off", spare_manual_wakes)


def a_waking_machine_loses_its_then_off(patch):
    place = holds.place

    def drop_then_off(pool, machine, hold):
        return place(pool, machine, replace(hold, then_off=hold.then_off and not machine.wake))

    patch.setattr(holds, "place", drop_then_off)


def an_error_after_a_shutdown_lifts_the_drain(patch):
    on_result = power_down._on_shutdown_result

    def take_as_not_sent(pool, machine, request, result):
        on_result(pool, machine, request, replace(result, not_sent=True))

    patch.setattr(power_down, "_on_shutdown_result", take_as_not_sent)


def bmcs_are_not_compared(patch):
    async def never_shared(*_):
        return ""

    patch.setattr(BmcOwners, "why_shared", never_shared)


def the_collector_is_believed(patch):
    inspect = CheckedPool.inspect

    async def ask_the_collector(pool, machine, known, ask_all=False):
        found = await inspect(pool, machine, known, ask_all)
        seen = pool.collector.statuses().get(machine, MachineStatus())
        answers = [answer._replace(claims=seen.jobs_running) for answer in found.answers]
        return replace(found, answers=answers, busy_schedds=())

    patch.setattr(CheckedPool, "inspect", ask_the_collector)


def owners_do_not_count(patch):
    patch.setattr(emptiness, "user_of", lambda *_: "")
    patch.setattr(emptiness, "OWNER", "")


def commands_of_maintain_do_not_count(patch):
    orders = (Why.SLEEP_COMMAND, Why.THEN_OFF)
    patch.setattr(intent, "RULES", sorted(intent.RULES, key=lambda rule: rule.why not in orders))
    patch.setattr(emptiness, "runs_command", lambda *_: False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("put_back", "first_seed", "said"),
    [
        (old_holds_return_with_restored_ads, 1, "never served a job again"),
        (restored_ads_date_from_the_startds_start, 385, "never served a job again"),
        (a_manual_wake_survives_a_drain, 6, "is held"),
        (a_waking_machine_loses_its_then_off, 17, "stay on"),
        (an_error_after_a_shutdown_lifts_the_drain, 75, "lost a job"),
        (bmcs_are_not_compared, 0, "invariant 8"),
        (the_collector_is_believed, 213, "a command ran on n1, which runs a job"),
        (owners_do_not_count, 6, "under its owner"),
        (commands_of_maintain_do_not_count, 25, "under a command"),
    ],
)
def test_the_checker_catches_a_fault_that_is_put_back(monkeypatch, put_back, first_seed, said):
    """The first seed is known to show the fault. If the histories change, the search goes on."""
    with monkeypatch.context() as patch:
        put_back(patch)
        histories = (random_history(seed) for seed in range(first_seed, first_seed + 500))
        caught = next((history for history in histories if said in breach(*history)), None)

    assert caught
    assert breach(*caught) == ""


def test_an_order_may_stop_a_machine_under_its_owner():
    steps = [
        ("wake", {"name": "n1"}, 30),
        ("an_owner_comes_or_goes", {"name": "n1", "comes": True}, 3),
        ("sleep", {"name": "n1"}, 90),
    ]
    met = play((DELAYS[0], LIMITS[-1], [{}] * 4, 0), steps)
    assert met["1: ordered stops under an owner"] == 1


@pytest.mark.parametrize(("boot", "cuts"), [(75, 0), (81, 0), (95, 1), (120, 1)])
def test_a_slow_machine_is_cut_only_if_it_has_not_joined_by_the_last_check(boot, cuts):
    faults = ({"boot": boot}, {"deaf": True}, {"boot": 85}, {})
    with closing(History(DELAYS[1], LIMITS[1], faults, jobs=4)) as history:
        history.time_passes(150)

    assert history.checker.met["1: cut"] == cuts


def test_a_machine_that_joins_while_its_cut_is_on_its_way_takes_no_job():
    faults = ({"boot": 95}, {"dead": True}, {"dead": True}, {"dead": True})
    with closing(History((0, 40, 0, 0, 0), LIMITS[4], faults, jobs=0)) as history:
        pool, node = history.pool, history.pool["n1"]
        node.hung, node.gate_delay = True, 60
        history.wake("n1")
        history.sim.run_until(lambda: "n1" in history.sim.pool_state.cut_until)
        history.then(1)
        pool._join(node)
        pool.submit(requirements=only("n1"))
        for _ in range(25):
            history.then(1)
            pool.negotiate()

    assert (history.checker.met["1: cut"], pool.evictions) == (1, [])


def test_no_cut_leaves_once_its_wake_was_released():
    faults = [{"hung": True}, {"bmc": "loses_replies", "stop_lag": 35}, {}, {"deaf": True}]
    with closing(History(DELAYS[1], LIMITS[4], faults, jobs=2, bmcs_have_ids=False)) as history:
        history.then(60)
        while not history.sim["n1"].wake.cycled:
            history.then(1)
        history.release("n1")
        history.then(20)
        assert (history.checker.met["1: cut"], history.pool["n1"].power) == (0, True)


def test_no_cut_goes_to_the_second_port_of_a_bmc_that_had_refused_its_password():
    faults = [{"bmc": "refusing"}, {"dead": True}, {"link": "loses_requests"}, {}]
    steps = [
        ("wake", {"name": "n4"}, 30),
        ("a_reload_with_another_machines_bmc", {"names": ("n2", "n1"), "port": 2}, 180),
        ("a_machine_breaks_or_is_mended", {"name": "n1", "fault": {}}, 10),
        ("jobs_arrive", {"count": 4, "length": 25}, 93),
        ("the_collector_is_silent", {"spell": 20, "lasts": False}, 90),
    ]
    assert breach(((0, 1, 2, 0.2, 0), LIMITS[2], faults, 2), steps) == ""
