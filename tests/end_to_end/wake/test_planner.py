"""The planner beside the real negotiator, on the ads that the real daemons write."""

import random
import time

from tests.end_to_end import helpers
from tests.realpool import cloned_sleepers, rooster_cases

START_EXPRESSIONS = [
    "true",
    "true",
    'TARGET.Owner == "alice"',
    "TARGET.Project =!= 2",
    "RequestCpus < 2",
    "TARGET.RequestMemory <= 500 * Rack",
    "Project == Rack || Rack == 3",
]
JOB_REQUIREMENTS = [
    "true",
    "HasFoo",
    "TARGET.HasFoo =!= true",
    "Rack >= Project",
    "Rack == 1 || Memory > 2000",
    'regexp("[1-5][.]", Machine)',
    "TARGET.Memory / TARGET.Cpus >= 500",
    "time() > QDate - 60 && TARGET.Rack != 2",
]
GPUS = """#!/bin/sh
echo 'DetectedGPUs = "GPU-a, GPU-b"'
echo 'GPU_a = [ Id = "GPU-a"; Capability = {0} ]'
echo 'GPU_b = [ Id = "GPU-b"; Capability = {1} ]'
"""


def random_machine(rng, trial):
    amounts = {
        "Cpus": rng.choice([1, 2, 4]),
        "Memory": rng.choice([500, 1000, 2048, 4096]),
        "Disk": rng.randint(10**5, 10**6),
    }
    optional = {"HasFoo": "true", "Rack": rng.randint(1, 3), "PartitionableSlot": "false"}
    return {
        **amounts,
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
        **{name: value for name, value in optional.items() if rng.random() < 0.6},
        "Start": rng.choice(START_EXPRESSIONS),
        "Trial": trial,
    }


def random_jobs(rng, trial):
    return (
        f"request_cpus = {rng.choice([1, 1, 2, 'TARGET.Cpus'])}\n"
        f"request_memory = {rng.choice([100, 500, 1000, 'TARGET.TotalSlotMemory / 2'])}\n"
        f"request_disk = {rng.choice([1000, 400_000])}\n"
        f"+Project = {rng.randint(1, 3)}\n"
        f"requirements = TARGET.Trial == {trial} && ({rng.choice(JOB_REQUIREMENTS)})\n"
    )


def woken(plan):
    return {wake["name"] for wake in plan["wake"]}


def test_the_planner_wakes_just_the_sleepers_that_the_negotiator_matches(pool):
    """Each trial has machines of its own, and more jobs than those can hold."""
    (donor,) = pool.add_sleepers("donor", config="START = false")
    pool.negotiator.kill()
    machines, submits = {}, []
    for trial in range(40):
        rng = random.Random(trial)
        machines |= {f"t{trial}-{n}": random_machine(rng, trial) for n in range(8)}
        submits.append(random_jobs(rng, trial))
    cloned_sleepers.advertise(pool, donor, machines)
    for submit in submits:
        pool.submit(33, extra=submit)
    pool.wait_until(lambda: len(pool.ads("Trial >= 0")) == len(machines), what="all are advertised")
    plan = pool.roosterd(start=False).json("plan")
    assert plan["complete"]
    assert 0.2 < len(woken(plan)) / len(machines) < 0.8

    pool.negotiator.start()
    pool.wait_until(
        lambda: pool.ads("LastNegotiationCycleMatches1 > 0", "negotiator"), what="two cycles"
    )
    assert woken(plan) == {ad["Machine"] for ad in pool.ads("MachineLastMatchTime > 0")}


def test_jobs_yet_to_be_made_and_jobs_yet_to_be_due(pool):
    (donor,) = pool.add_sleepers("donor", config="START = false")
    cloned_sleepers.advertise(pool, donor, {f"n{number}": {} for number in range(20)})
    planner = pool.roosterd(start=False)
    pool.submit(7, extra="max_idle = 2")
    pool.submit(9, extra="max_materialize = 3", user="bob")
    pool.submit(1, extra=f"deferral_time = {int(time.time()) + 60}", user="carol")
    pool.submit(4, extra=f"deferral_time = {int(time.time()) + 86400}", user="carol")
    pool.submit(5, extra="universe = local\nrequirements = false")
    pool.submit(5, extra="hold = true")
    pool.wait_until(lambda: len(pool.jobs()) == 2 + 3 + 1 + 4 + 5 + 5, what="jobs materialize")
    plan = planner.json("plan")
    assert plan["idle_jobs"] == {"queued": 7 + 3 + 1, "deferred": 4}
    assert len(plan["wake"]) == 11


def test_a_job_too_costly_to_evaluate_is_skipped_and_others_are_planned(pool):
    pool.add_sleepers("n1")
    pool.negotiator.kill()
    doubling = "".join(f"+A{n} = A{n + 1} + A{n + 1}\n" for n in range(14))
    pool.submit(1, extra=f"{doubling}+A14 = 1\nrequirements = A0 > 0")
    pool.submit(1, user="bob")
    plan = pool.roosterd(start=False).json("plan")
    assert plan["idle_jobs"] == {"queued": 1}
    assert any("refer to each other too often" in note for note in plan["notes"])


def test_gpu_and_parallel_jobs_wake_the_machines_that_then_run_them(pool):
    def with_gpus(name, *capabilities):
        script = pool.sandbox.write(f"bin/{name}-gpus", GPUS.format(*capabilities), 0o755)
        return pool.add_node(name, cpus=2, config=f"MACHINE_RESOURCE_INVENTORY_GPUs = {script}")

    dedicated = (
        f'DedicatedScheduler = "DedicatedScheduler@{pool.schedds[0].name}"\n'
        "STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler"
    )
    old, mixed = with_gpus("a-old", 7.0, 7.5), with_gpus("b-mixed", 7.5, 8.0)
    mpi = [pool.add_node(name, static=True, config=dedicated) for name in ("p1", "p2", "p3")]
    pool.put_to_sleep()
    pool.submit(2, extra="request_gpus = 1\nrequire_gpus = Capability >= 8.0")
    pool.submit(1, extra="universe = parallel\nmachine_count = 2", user="bob")
    pool.submit(1, extra="universe = parallel\nmachine_count = 4", user="bob")
    daemon = pool.roosterd(helpers.settings(), start=False)
    assert daemon.json("plan")["idle_jobs"] == {"queued": 2, "busy": 1, "too_wide": 1}

    daemon.start()
    pool.wait_until(lambda: len(pool.jobs("JobStatus == 2")) == 2, what="one of each sort runs")
    helpers.await_plans(daemon, 2)
    assert (len(old.boots), len(mixed.boots), sum(len(node.boots) for node in mpi)) == (0, 1, 2)


def test_the_planner_stops_at_the_quota_and_the_ceiling_where_the_negotiator_does(make_pool):
    pool = make_pool(
        "GROUP_NAMES = physics, biology\n"
        "GROUP_QUOTA_physics = 2\nGROUP_QUOTA_DYNAMIC_biology = 0.25"
    )
    node = pool.add_sleepers("n1", cpus=10, memory=4096, static=True)[0]
    pool.condor("condor_userprio", "-setceiling", "carol@pool.test", "1")
    pool.submit(5, extra="accounting_group = physics")
    pool.submit(5, extra="accounting_group = biology", user="bob")
    pool.submit(5, user="carol")
    pool.wait_until(lambda: pool.ads("Ceiling == 1", "any"), what="the ceiling is published")
    planner = pool.roosterd(start=False)
    assert planner.json("plan")["idle_jobs"] == {"queued": 5, "group_quota": 6, "ceiling": 4}

    pool.send_magic_packet(node)
    pool.wait_until(lambda: len(pool.ads('Activity == "Busy"')) >= 5, what="five jobs run")
    since = int(time.time())
    later = f"LastNegotiationCycleTime1 > {since}"
    pool.wait_until(lambda: pool.ads(later, "negotiator"), what="two more cycles have passed")
    assert len(pool.starts()) == 5
    assert planner.json("plan")["idle_jobs"] == {"group_quota": 6, "ceiling": 4}


def test_eight_jobs_under_a_limit_of_two_boot_two_machines(pool):
    result = rooster_cases.concurrency_limit(pool, rooster_cases.start_roosterd, patience=240)
    assert result.seconds is not None
    assert result.boots == 2


def test_twelve_short_jobs_boot_at_most_four_machines(pool):
    def started():
        return sum(bool(node.packets) for node in pool.nodes)

    pool.add_sleepers(rooster_cases.names("n", 12), boot=rooster_cases.BOOT)
    pool.reconfigure(rooster_cases.knobs(2))
    daemon = pool.roosterd(rooster_cases.SETTINGS)
    pool.submit(12, seconds=3)

    def is_learned():
        status = daemon.status()
        return status["idle_jobs"].get("draining") and not status["states"]["queued"]

    # A quick host learns the run time before the fourth start. On a busy one, no job may have run
    # by the time the third pair is due.
    pool.wait_until(lambda: started() == 4 or is_learned(), what="four machines have been started")
    if started() == 4:
        daemon.cli("pause")
        pool.wait_until(is_learned, what="roosterd leaves the rest of the queue to drain")
        daemon.cli("resume")
    pool.wait_until(lambda: len(pool.completions()) == 12, what="all jobs have finished")
    assert started() <= 4
