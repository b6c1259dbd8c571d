"""Which machines the planner wakes, and what it says of the jobs that get none."""

import time

import pytest

from roosterd.core.enums import Cause, Reason
from roosterd.core.planner.snapshot import NegotiatorState
from roosterd.core.policy import Planning
from tests.core.planner.pools import SCHEDD, Pool, gpus, names

DEFAULT_PRE_JOB_RANK = (
    "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED)) - (100000 * Cpus) - Memory"
)
DEDICATED = {"DedicatedScheduler": f'"DedicatedScheduler@{SCHEDD}"'}


@pytest.fixture
def farm():
    return Pool()


def loads(plan):
    return {wake.machine: sum(share.count for share in wake.jobs) for wake in plan.wakes}


# Packing


def test_nothing_wakes_without_jobs(farm):
    farm.add("a b")
    assert farm.woken() == []


def test_jobs_without_machines_fit_nowhere(farm):
    farm.submit(3)
    assert farm.plan().idle_jobs() == {Reason.NO_FIT: 3}


def test_sixteen_jobs_wake_two_of_eight_eight_core_machines(farm):
    farm.add(names(8), cpus=8)
    farm.submit(16)
    assert loads(farm.plan()) == {"n00": 8, "n01": 8}


def test_a_static_slot_takes_one_job_however_large_it_is(farm):
    farm.add(names(4), static=2, cpus=4)
    farm.submit(5)
    assert loads(farm.plan()) == {"n00": 2, "n01": 2, "n02": 1}


def test_room_that_is_up_then_room_that_is_waking_is_used_first(farm):
    farm.add("up", Reason.ROOM, cpus=2)
    farm.add("waking", Reason.WAKING, cpus=3)
    farm.add("a b", cpus=4)
    farm.submit(6)
    assert farm.plan().idle_jobs() == {Reason.ROOM: 2, Reason.WAKING: 3, Reason.QUEUED: 1}


@pytest.mark.parametrize(
    ("machine", "job", "each"),
    [
        ({"memory": 4096}, {"memory": 2048}, 2),
        ({"disk": 3 * 2**20}, {"RequestDisk": 2**20}, 3),
        ({"custom": {"Widgets": 4}}, {"RequestWidgets": 2}, 2),
        pytest.param({"memory": 1024}, {"memory": 129}, 4, id="memory is rounded up to 128"),
        pytest.param({"disk": 4096}, {"RequestDisk": 1025}, 2, id="disk is rounded up to 1024"),
        pytest.param({"memory": 1000}, {"memory": 1000}, 1, id="only the exact request fits"),
        pytest.param({}, {"cpus": "TARGET.Cpus"}, 1, id="the whole machine"),
        pytest.param({}, {"memory": "TARGET.TotalSlotMemory / 4"}, 4, id="a quarter of it"),
        pytest.param({"ConsumptionCpus": "quantize(TARGET.RequestCpus, {4})"}, {}, 4, id="policy"),
        pytest.param({"Start": "Cpus > 13"}, {}, 3, id="START keeps cores free"),
    ],
)
def test_a_partitionable_slot_takes_what_its_scarcest_resource_allows(farm, machine, job, each):
    farm.add(names(20), cpus=16, **machine)
    farm.submit(12, **job)
    assert list(loads(farm.plan()).values()) == [each] * (12 // each)


def test_classes_that_complement_each_other_share_machines(farm):
    farm.add(names(8), cpus=8, memory=32768)
    farm.submit(4, cpus=1, memory=28672)
    farm.submit(4, cpus=7, memory=4096)
    assert len(farm.woken()) == 4


def test_a_job_gets_only_gpus_with_the_properties_it_requires(farm):
    farm.add("old", cpus=8, **gpus(7.5, 7.5))
    farm.add("mixed1 mixed2 mixed3", cpus=8, **gpus(7.5, 8.0))
    needs = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"
    farm.submit(2, RequestGPUs=1, RequireGPUs="Capability >= 8.0", needs=needs)
    assert loads(farm.plan()) == {"mixed1": 1, "mixed2": 1}


def test_a_gpu_machine_is_the_last_choice_for_jobs_that_need_no_gpu(farm):
    farm.add("a-gpu", cpus=8, **gpus(8.0))
    farm.add("plain1 plain2", cpus=4)
    farm.submit(8)
    assert farm.woken() == ["plain1", "plain2"]


def test_jobs_that_need_no_gpu_leave_the_cores_beside_a_gpu_to_those_that_do(farm):
    farm.add("gpu", cpus=16, custom={"GPUs": 4})
    farm.add("plain1 plain2", cpus=16)
    farm.submit(4, cpus=2, RequestGPUs=1, needs="TARGET.GPUs >= RequestGPUs")
    farm.submit(3, cpus=12, memory=40000)
    assert farm.plan().idle_jobs() == {Reason.QUEUED: 6, Reason.BUSY: 1}
    assert loads(farm.plan())["gpu"] == 4


def test_the_only_machine_for_a_choosy_job_is_not_filled_with_others(farm):
    farm.add("a", cpus=2, HasFoo=True)
    farm.add("b", cpus=2)
    farm.submit(2)
    farm.submit(2, needs="HasFoo")
    assert farm.plan().idle_jobs() == {Reason.QUEUED: 4}


@pytest.mark.parametrize("needs", ['TARGET.Machine == "N07"', 'Machine == "n07"'])
def test_a_job_that_names_its_machine_wakes_that_one(farm, needs):
    farm.add(names(50))
    farm.submit(2, needs=needs)
    assert loads(farm.plan()) == {"n07": 1}


def test_a_machine_that_refuses_the_user_stays_asleep(farm):
    farm.add("a", Start='User == "bob@test"')
    farm.add("b")
    farm.submit(2)
    assert farm.woken() == ["b"]


def test_a_parallel_job_wakes_all_its_machines_or_none(farm):
    farm.add("a b c d e", **DEDICATED)
    farm.add("other")
    farm.submit(2, JobUniverse=11, MinHosts=3)
    plan = farm.plan()
    assert list(loads(plan)) == ["a", "b", "c"]
    assert plan.idle_jobs() == {Reason.QUEUED: 1, Reason.TOO_WIDE: 1}


def test_two_parallel_jobs_do_not_count_on_the_same_machines(farm):
    farm.add("a b c d e", **DEDICATED)
    farm.submit(1, JobUniverse=11, MinHosts=3)
    farm.submit(1, JobUniverse=11, MinHosts=3, user="bob")
    assert len(farm.woken()) == 3


def test_a_limit_below_a_parallel_jobs_width_wakes_nothing(farm):
    farm.add("a b c", **DEDICATED)
    farm.negotiator = NegotiatorState({"LICENCE_LIMIT": 2})
    farm.submit(1, JobUniverse=11, MinHosts=3, ConcurrencyLimits='"licence"')
    plan = farm.plan()
    assert (plan.wakes, plan.idle_jobs()) == ([], {Reason.CONCURRENCY_LIMIT: 1})


@pytest.mark.slow
def test_a_deferred_job_wakes_a_machine_once_its_time_is_near(farm):
    farm.add("a")
    due = int(time.time()) + 2
    needs = "(time() + ScheddInterval) >= (DeferralTime - DeferralPrepTime)"
    farm.submit(1, needs=needs, DeferralTime=due + 305, DeferralPrepTime=300, ScheddInterval=5)
    assert farm.woken() == [] or time.time() >= due
    time.sleep(max(0, due - time.time()) + 0.05)
    assert farm.woken() == ["a"]


def test_planning_again_while_machines_wake_wakes_nothing_more(farm):
    farm.add(names(30, "big"), cpus=16, memory=32768)
    farm.add(names(30, "small"), cpus=6, memory=49152)
    for cpus, memory in ((1, 7000), (3, 1000), (5, 9000), (7, 20000), (2, 2000)):
        farm.submit(13, cpus=cpus, memory=memory)
    first = farm.plan()
    farm.start(first.wakes[:5])
    second = farm.plan()
    assert len(second.wakes) <= len(first.wakes) - 5
    farm.start(second.wakes)
    assert farm.plan().idle_jobs() == {Reason.WAKING: 65}


@pytest.mark.parametrize(
    "why", [Reason.BACKOFF, Reason.QUARANTINED, Reason.HELD, Reason.MISSING, Reason.UNWAKEABLE]
)
def test_jobs_are_told_what_is_wrong_with_the_machines_that_fit(farm, why):
    farm.add("large", why, cpus=8)
    farm.add("small")
    farm.submit(1, cpus=8)
    farm.submit(2, cpus=9)
    assert farm.plan().idle_jobs() == {why: 1, Reason.NO_FIT: 2}


def test_jobs_wait_for_a_full_machine(farm):
    farm.add_busy("a")
    farm.submit(2)
    assert farm.plan().idle_jobs() == {Reason.BUSY: 2}


def test_a_fresh_claim_is_room_for_its_own_user_only(farm):
    farm.add("a", Reason.ROOM, static=1, State='"Claimed"', RemoteUser='"alice@test"')
    farm.add("b c")
    alice, bob = farm.submit(1), farm.submit(1, user="bob")
    results = farm.plan().results
    assert results[alice.key].jobs == {Reason.ROOM: 1}
    assert results[bob.key].jobs == {Reason.QUEUED: 1}


# Order of preference


def test_a_machine_that_failed_is_the_last_choice(farm):
    farm.add("perfect", cpus=2, standing={"unused_count": 1})
    farm.add("b c")
    farm.submit(2)
    assert farm.woken() == ["b", "c"]


def test_fewest_machines_come_before_least_waste(farm):
    farm.add(names(8), cpus=1)
    farm.add("large", cpus=8)
    farm.add("huge", cpus=64)
    farm.submit(6)
    assert farm.woken() == ["large"]


def test_the_rest_of_a_burst_goes_on_a_small_machine(farm):
    farm.add("large1 large2", cpus=8)
    farm.add("small", cpus=2)
    farm.submit(10)
    assert farm.woken() == ["large1", "small"]


def test_like_machines_wear_evenly(farm):
    farm.add("a", memory=64000, standing={"boots": 9})
    farm.add("b", memory=64100, standing={"boots": 2})
    farm.add("c", memory=63000, standing={"boots": 5})
    farm.submit(2)
    assert farm.woken() == ["b", "c"]


def test_a_queued_wake_is_not_swapped_for_its_twin(farm):
    farm.add("a")
    farm.add("b", standing={"queued": True, "boots": 3})
    farm.submit(1)
    assert farm.woken() == ["b"]


def test_the_sites_rank_comes_before_packing(farm):
    farm.add("a", cpus=2, Thrift=1)
    farm.add("b", Thrift=5)
    farm.add("c", Thrift=9)
    farm.submit(2)
    assert farm.woken(planning=Planning(rank="TARGET.Thrift")) == ["c", "b"]
    assert farm.woken(planning=Planning(rank="-Thrift")) == ["a"]


def test_a_random_rank_spreads_the_choice(farm):
    farm.add(names(10))
    farm.submit(1)
    chosen = {name for _ in range(30) for name in farm.woken(planning=Planning(rank="random()"))}
    assert len(chosen) > 3


def test_a_random_rank_does_not_reshuffle_wakes_that_are_queued(farm):
    farm.add(names(10))
    farm.add("queued", standing={"queued": True})
    farm.submit(1)
    for _ in range(10):
        assert farm.woken(planning=Planning(rank="random()")) == ["queued"]


def test_a_group_that_may_start_no_more_gives_way(farm):
    farm.add("a1 a2 a3", standing={"group": "a"})
    farm.add("b1 b2", standing={"group": "b"})
    farm.submit(3)
    assert sorted(farm.woken(starts_left={"a": 1})) == ["a1", "b1", "b2"]


def test_the_user_with_the_better_priority_is_woken_for_first(farm):
    farm.add(names(4))
    farm.negotiator = NegotiatorState(priorities={"alice@test": 9000.0, "bob@test": 600.0})
    farm.submit(2)
    farm.submit(2, user="bob")
    users = [wake.jobs[0].user for wake in farm.plan().wakes]
    assert users == ["bob@test", "bob@test", "alice@test", "alice@test"]


# The site's own wishes


def test_spares_are_kept_beyond_what_jobs_use(farm):
    farm.add("idle", Reason.ROOM, standing={"group": "g"}, Start=False)
    farm.add("a b c d", standing={"group": "g"})
    farm.add("elsewhere", Start=False)
    farm.submit(1)
    wakes = farm.plan(spares={"g": 2}).wakes
    assert [(w.machine, w.cause) for w in wakes] == [("a", Cause.DEMAND), ("b", Cause.SPARE)]


def test_an_old_match_wakes_nothing(farm):
    farm.add("a", MachineLastMatchTime=5)
    assert farm.woken() == []


def test_an_unhibernate_that_is_true_without_a_match_wakes_the_machine(farm):
    farm.add("a", Unhibernate="time() > 0 || MachineLastMatchTime =!= undefined")
    farm.add("b")
    farm.add("up", Reason.ROOM, Unhibernate=True)
    plan = farm.plan()
    assert [(w.machine, w.cause) for w in plan.wakes] == [("a", Cause.UNHIBERNATE)]
    assert plan.kept_awake == {"up"}


def test_a_machine_that_must_wake_anyway_takes_the_jobs(farm):
    farm.add("a")
    farm.add("z", Unhibernate=True)
    farm.submit(1)
    assert loads(farm.plan()) == {"z": 1}


def test_an_unhibernate_that_expires_still_lets_a_machine_wake(farm):
    farm.add("a", Unhibernate="time() - MachineLastMatchTime < 60", MachineLastMatchTime=5)
    farm.submit(1)
    assert farm.woken() == ["a"]


def test_machines_that_either_expression_excludes_stay_asleep(farm):
    farm.add("refuses", Unhibernate=False, Rack=1)
    farm.add("theirs", Rack=2)
    farm.add("ours", Rack=1)
    farm.submit(3)
    plan = farm.plan(planning=Planning(unhibernate="Offline && Unhibernate && Rack == 1"))
    assert plan.idle_jobs() == {Reason.QUEUED: 1, Reason.EXCLUDED: 2}
    assert plan.excluded == {"refuses", "theirs"}


# Shadows


@pytest.fixture
def shadowed(farm):
    farm.negotiator = NegotiatorState(pre_job_rank=DEFAULT_PRE_JOB_RANK)
    farm.add("up", Reason.ROOM, cpus=8)
    farm.add("small", cpus=2, MachineLastMatchTime=int(farm.now) - 5)
    farm.add("large", cpus=16)
    farm.add("unfit", cpus=1, Start=False)
    return farm


@pytest.mark.parametrize("needs", ["", 'TARGET.Machine == "up" || TARGET.Machine == "small"'])
def test_a_sleeper_that_outranks_a_machine_with_room_is_hidden(shadowed, needs):
    shadowed.submit(1, needs=needs)
    plan = shadowed.plan()
    assert (plan.wakes, plan.shadowing) == ([], {"small"})


def test_a_sleeper_that_may_not_be_woken_shadows_all_the_same(shadowed):
    shadowed.add("small", Reason.UNWAKEABLE, cpus=2)
    shadowed.submit(1)
    assert shadowed.plan().shadowing == {"small"}


def test_nothing_is_hidden_where_the_negotiator_ranks_sleepers_last(shadowed):
    rank = f"{DEFAULT_PRE_JOB_RANK} - 1e9 * (Offline =?= true)"
    shadowed.negotiator = NegotiatorState(pre_job_rank=rank)
    shadowed.submit(1)
    assert shadowed.plan().shadowing == set()


def test_without_the_right_to_hide_it_the_shadowing_sleeper_is_woken(shadowed):
    shadowed.submit(1)
    wakes = shadowed.plan(may_hide=False).wakes
    assert [(w.machine, w.cause) for w in wakes] == [("small", Cause.SHADOWING)]
