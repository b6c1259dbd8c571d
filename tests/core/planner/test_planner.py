"""Which machines the planner wakes, and what it says of the jobs that get none."""

import pytest

from roosterd.core.enums.jobs import WITHHELD, Reason
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.wake import kind_of
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.core.policy import PlannerSettings
from tests.core.planner.pools import SCHEDD, gpus, names, slot

DEDICATED = {"DedicatedScheduler": f'"DedicatedScheduler@{SCHEDD}"'}


def loads(plan):
    return {wake.machine: sum(share.count for share in wake.jobs) for wake in plan.wakes}


# These tests are about packing.


def test_nothing_wakes_without_jobs(site):
    site.add("a b")
    assert site.woken() == []


def test_jobs_without_machines_fit_nowhere(site):
    site.submit(3)
    assert site.plan().idle_jobs() == {Reason.NO_FIT: 3}


def test_sixteen_jobs_wake_two_of_eight_eight_core_machines(site):
    site.add(names(8), cpus=8)
    site.submit(16)
    assert loads(site.plan()) == {"n00": 8, "n01": 8}


def test_a_static_slot_takes_one_job_however_large_it_is(site):
    site.add(names(4), static=2, cpus=4)
    site.submit(5)
    assert loads(site.plan()) == {"n00": 2, "n01": 2, "n02": 1}


def test_room_that_is_up_then_room_that_is_waking_is_used_first(site):
    site.add("up", Reason.ROOM, cpus=2)
    site.add("waking", Reason.WAKING, cpus=3)
    site.add("a b", cpus=4)
    site.submit(6)
    assert site.plan().idle_jobs() == {Reason.ROOM: 2, Reason.WAKING: 3, Reason.QUEUED: 1}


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
        pytest.param(
            {"Start": "DynamicSlot is true || Cpus > 13"}, {}, 3, id="START keeps cores free"
        ),
    ],
)
def test_a_partitionable_slot_takes_what_its_scarcest_resource_allows(site, machine, job, each):
    site.add(names(20), cpus=16, **machine)
    site.submit(12, **job)
    assert list(loads(site.plan()).values()) == [each] * (12 // each)


def test_classes_that_complement_each_other_share_machines(site):
    site.add(names(8), cpus=8, memory=32768)
    site.submit(4, cpus=1, memory=28672)
    site.submit(4, cpus=7, memory=4096)
    assert len(site.woken()) == 4


def test_a_job_gets_only_gpus_with_the_properties_it_requires(site):
    site.add("old", cpus=8, **gpus(7.5, 7.5))
    site.add("mixed1 mixed2 mixed3", cpus=8, **gpus(7.5, 8.0))
    needs = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"
    site.submit(2, RequestGPUs=1, RequireGPUs="Capability >= 8.0", needs=needs)
    assert loads(site.plan()) == {"mixed1": 1, "mixed2": 1}


def test_a_gpu_machine_is_the_last_choice_for_jobs_that_need_no_gpu(site):
    site.add("a-gpu", cpus=8, **gpus(8.0))
    site.add("plain1 plain2", cpus=4)
    site.submit(8)
    assert site.woken() == ["plain1", "plain2"]


def test_jobs_that_need_no_gpu_leave_the_cores_beside_a_gpu_to_those_that_do(site):
    site.add("gpu", cpus=16, custom={"GPUs": 4})
    site.add("plain1 plain2", cpus=16)
    site.submit(4, cpus=2, RequestGPUs=1, needs="TARGET.GPUs >= RequestGPUs")
    site.submit(3, cpus=12, memory=40000)
    assert site.plan().idle_jobs() == {Reason.QUEUED: 6, Reason.BUSY: 1}
    assert loads(site.plan())["gpu"] == 4


@pytest.mark.parametrize("limit", [{"over_cap": frozenset(["gpu"])}, {"starts_left": {"g": 0}}])
def test_no_job_is_planned_on_a_machine_that_cannot_start_if_another_can(site, limit):
    site.add("gpu", cpus=8, custom={"GPUs": 1}, records={"group": "g"})
    site.add("small")
    site.submit(1, RequestGPUs=1, needs="TARGET.GPUs >= RequestGPUs")
    site.submit(1, user="bob")
    assert loads(site.plan(**limit)) == {"gpu": 1, "small": 1}


def test_the_only_machine_for_a_choosy_job_is_not_filled_with_others(site):
    site.add("a", cpus=2, HasFoo=True)
    site.add("b", cpus=2)
    site.submit(2)
    site.submit(2, needs="HasFoo")
    assert site.plan().idle_jobs() == {Reason.QUEUED: 4}


@pytest.mark.parametrize("needs", ['TARGET.Machine == "N07"', 'Machine == "n07"'])
def test_a_job_that_names_its_machine_wakes_that_one(site, needs):
    site.add(names(50))
    site.submit(2, needs=needs)
    assert loads(site.plan()) == {"n07": 1}


def test_a_machine_that_refuses_the_user_stays_asleep(site):
    site.add("a", Start='User == "bob@test"')
    site.add("b")
    site.submit(2)
    assert site.woken() == ["b"]


def test_a_parallel_job_wakes_all_its_machines_or_none(site):
    site.add("a b c d e", **DEDICATED)
    site.add("other")
    site.submit(2, JobUniverse=11, MinHosts=3)
    plan = site.plan()
    assert list(loads(plan)) == ["a", "b", "c"]
    assert plan.idle_jobs() == {Reason.QUEUED: 1, Reason.TOO_WIDE: 1}


def test_no_machine_of_a_parallel_job_starts_ahead_of_the_others(site):
    site.add("a b c", **DEDICATED)
    site.submit(1, JobUniverse=11, MinHosts=2)
    assert [wake.awaits for wake in site.plan().wakes] == [Limit.NEGOTIATOR] * 2


def test_two_parallel_jobs_do_not_count_on_the_same_machines(site):
    site.add("a b c d e", **DEDICATED)
    site.submit(1, JobUniverse=11, MinHosts=3)
    site.submit(1, JobUniverse=11, MinHosts=3, user="bob")
    assert len(site.woken()) == 3


@pytest.mark.parametrize("reason", [Reason.WAKING, Reason.QUEUED])
def test_a_parallel_job_gets_the_reason_of_the_last_slot_that_it_needs(site, reason):
    site.add("a b c", Reason.ROOM, **DEDICATED)
    site.add("d", reason, **DEDICATED)
    site.submit(2, JobUniverse=11, MinHosts=2)
    assert site.plan().idle_jobs() == {Reason.ROOM: 1, reason: 1}


def test_a_limit_below_a_parallel_jobs_width_wakes_nothing(site):
    site.add("a b c", **DEDICATED)
    site.negotiator = NegotiatorConfig({"LICENCE_LIMIT": 2})
    site.submit(1, JobUniverse=11, MinHosts=3, ConcurrencyLimits='"licence"')
    plan = site.plan()
    assert (plan.wakes, plan.idle_jobs()) == ([], {Reason.CONCURRENCY_LIMIT: 1})


def test_a_deferred_job_wakes_a_machine_once_its_time_is_near(site):
    site.add("a")
    site.submit(1, DeferralTime=int(site.now) + 400, DeferralPrepTime=300, ScheddInterval=5)
    plan = site.plan()
    assert (plan.wakes, plan.idle_jobs()) == ([], {Reason.DEFERRED: 1})
    site.now += 95
    assert site.woken() == ["a"]


def test_planning_again_while_machines_wake_wakes_nothing_more(site):
    site.add(names(30, "big"), cpus=16, memory=32768)
    site.add(names(30, "small"), cpus=6, memory=49152)
    for cpus, memory in ((1, 7000), (3, 1000), (5, 9000), (7, 20000), (2, 2000)):
        site.submit(13, cpus=cpus, memory=memory)
    first = site.plan()
    site.start(first.wakes[:5])
    second = site.plan()
    assert len(second.wakes) <= len(first.wakes) - 5
    site.start(second.wakes)
    assert site.plan().idle_jobs() == {Reason.WAKING: 65}


# Every other reason can be a machine's, and is then given to the jobs that only such machines fit.
NO_OBSTACLES = {
    *WITHHELD,
    *"room waking queued draining room_unused futile too_wide busy no_fit not_examined".split(),
    *(Reason.SLOT_CONSTRAINT, Reason.BROKEN),  # These two are a slot's.
}


@pytest.mark.parametrize("why", [reason for reason in Reason if reason not in NO_OBSTACLES])
def test_jobs_are_told_what_is_wrong_with_the_machines_that_fit(site, why):
    site.add("large", why, cpus=8)
    site.add("small")
    site.submit(1, cpus=8)
    site.submit(2, cpus=9)
    assert site.plan().idle_jobs() == {why: 1, Reason.NO_FIT: 2}


def test_jobs_wait_for_a_full_machine(site):
    site.add_busy("a")
    site.submit(2)
    assert site.plan().idle_jobs() == {Reason.BUSY: 2}


def test_a_fresh_claim_is_room_for_its_own_user_only(site):
    site.add("a", Reason.ROOM, static=1, State='"Claimed"', RemoteUser='"alice@test"')
    site.add("b c")
    alice, bob = site.submit(1), site.submit(1, user="bob")
    results = site.plan().results
    assert results[alice.key].jobs == {Reason.ROOM: 1}
    assert results[bob.key].jobs == {Reason.QUEUED: 1}


@pytest.mark.parametrize(
    "claim",
    [
        {"RemoteUser": '"DedicatedScheduler@cm.test"'},
        {"RemoteUser": '"alice@test"', "JobUniverse": 11},
    ],
)
def test_a_claim_that_is_kept_for_parallel_jobs_is_no_room_for_others(site, claim):
    site.add("a", Reason.ROOM, static=1, State='"Claimed"', **claim)
    site.add("b")
    site.submit(1)
    assert site.woken() == ["b"]


def test_a_futile_class_wakes_nothing_and_others_go_on(site):
    site.add("a b c")
    futile = site.submit(2)
    site.submit(1, user="bob")
    record = TrackRecord(kind_of(futile.key), futile.user, tries=2, paused_until=site.now + 1)
    plan = site.plan(track_records={record.kind: record})
    assert plan.idle_jobs() == {Reason.FUTILE: 2, Reason.QUEUED: 1}


# These tests are about spares and UNHIBERNATE.


def test_spares_are_kept_beyond_what_jobs_use(site):
    site.add("idle", Reason.ROOM, records={"group": "g"}, Start=False)
    site.add("a b c d", records={"group": "g"})
    site.add("elsewhere", Start=False)
    site.submit(1)
    wakes = site.plan(spares={"g": 2}).wakes
    assert [(w.machine, w.cause) for w in wakes] == [("a", Cause.DEMAND), ("b", Cause.SPARE)]


def test_an_old_match_wakes_nothing(site):
    site.add("a", MachineLastMatchTime=5)
    assert site.woken() == []


def test_an_unhibernate_that_is_true_without_a_match_wakes_the_machine(site):
    site.add("a", Unhibernate="time() > 0 || MachineLastMatchTime =!= undefined")
    site.add("b")
    site.add("up", Reason.ROOM, Unhibernate=True)
    plan = site.plan()
    assert [(w.machine, w.cause) for w in plan.wakes] == [("a", Cause.UNHIBERNATE)]
    assert plan.kept_awake == {"up"}


def test_a_machine_that_must_wake_anyway_takes_the_jobs(site):
    site.add("a")
    site.add("z", Unhibernate=True)
    site.submit(1)
    assert loads(site.plan()) == {"z": 1}


def test_an_unhibernate_that_expires_still_lets_a_machine_wake(site):
    site.add("a", Unhibernate="time() - MachineLastMatchTime < 60", MachineLastMatchTime=5)
    site.submit(1)
    assert site.woken() == ["a"]


def test_machines_that_either_expression_excludes_stay_asleep(site):
    site.add("refuses", Unhibernate=False, Rack=1)
    site.add("theirs", Rack=2)
    site.add("ours", Rack=1)
    site.submit(3)
    plan = site.plan(planning=PlannerSettings(unhibernate="Offline && Unhibernate && Rack == 1"))
    assert plan.idle_jobs() == {Reason.QUEUED: 1, Reason.EXCLUDED: 2}
    assert plan.excluded == {"refuses", "theirs"}


@pytest.mark.parametrize(
    ("start", "cpus", "fit"),
    [
        ("TARGET.RequestCpus < MY.Cpus", 1, 0),
        ("MY.Cpus >= 2", 1, 0),
        ("MY.Cpus >= 2", 2, 2),
        ("PartitionableSlot is true", 1, 0),
        ("DynamicSlot is true || MY.Cpus > 2", 1, 2),
    ],
)
def test_start_must_also_hold_on_the_dynamic_slot(site, start, cpus, fit):
    site.add("n1", cpus=4, Start=start)
    job = site.submit(4, cpus=cpus)
    assert site.plan().results[job.key].jobs.get(Reason.QUEUED, 0) == fit


@pytest.mark.parametrize("attributes", [{}, {"BackfillJob": True}])
def test_a_backfill_slot_adds_no_cores_to_its_machine(site, attributes):
    site.add("n1 n2 n3", cpus=4, Start="TARGET.BackfillJob isnt true")
    for name, slots in site.machines.items():
        slots.append(slot(name, cpus=4, number=2, BackfillSlot=True))
    site.submit(8, **attributes)
    assert len(site.woken()) == 2


def test_a_machine_takes_any_number_of_classes(site):
    site.add(names(40), cpus=32)
    for number in range(320):
        site.submit(RequestDisk=10000 + number)
    assert len(site.woken()) == 10
