"""Speed on a real collector and schedd: python -m tests.benchmarks.scale [MACHINES]

There are ten idle jobs for each machine, and one job class for each twenty machines.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from statistics import median

from tests.benchmarks import large_pool
from tests.realpool import Pool, cloned_sleepers
from tests.realpool.sandbox import descendants

# The negotiator runs one cycle when it starts, and then leaves the cores to what is measured.
CONFIG = """
NEGOTIATOR_INTERVAL = 3600
NEGOTIATOR_CYCLE_DELAY = 3600
NEGOTIATOR_MIN_INTERVAL = 3600
SCHEDD_INTERVAL = 60
MAX_JOBS_RUNNING = 1000000
EVENT_LOG =
"""
SETTINGS = '[negotiation]\ninterval = "5s"\n'

# This runs the real daemon, notes how late its event loop is, and times its plans.
WATCHED_DAEMON = """
import asyncio, json, pathlib, sys, time
from roosterd.daemon.run import run as run_daemon
from roosterd.condor.client import CondorPool

figures, plan = {"stall": 0.0, "plans": []}, CondorPool.plan

async def timed_plan(*arguments):
    began = time.monotonic()
    result = await plan(*arguments)
    figures["plans"].append(time.monotonic() - began)
    print("figures", json.dumps(figures), flush=True)
    return result

async def main():
    CondorPool.plan = timed_plan
    config, state = map(pathlib.Path, sys.argv[1:])
    daemon = asyncio.create_task(run_daemon(config, False))
    await asyncio.sleep(0)
    while not daemon.done():
        began = time.monotonic()
        await asyncio.sleep(0.005)
        figures["stall"] = max(figures["stall"], time.monotonic() - began - 0.005)
    await daemon

asyncio.run(main())
"""


def say(name, value):
    print(f"  {name:44} {value}   (load {os.getloadavg()[0]:.1f})", flush=True)


def timed(work):
    began = time.monotonic()
    result = work()
    return time.monotonic() - began, result


def submit(pool, user, queues):
    head = "executable = /bin/sleep\ntransfer_executable = false\nshould_transfer_files = no\n"
    pool.condor(
        "condor_submit", "-terse", "-", user=user, input=head + "".join(queues), timeout=900
    )


def fill(pool, size, long_ads=False):
    (donor,) = pool.add_sleepers("donor", config="START = false")
    pool.negotiator.kill()
    cloned_sleepers.advertise(pool, donor, large_pool.machines(size, long_ads))
    for user in large_pool.USERS:
        queues = [
            f"request_cpus = {cpus}\nrequest_memory = {memory}\nrequest_disk = {disk}\n"
            f"requirements = {requirements}\nqueue 200\n"
            for owner, cpus, memory, disk, requirements in large_pool.job_classes(size // 20)
            if owner == user
        ]
        for start in range(0, len(queues), 90):  # MAX_JOBS_PER_SUBMISSION is 20,000.
            submit(pool, user, queues[start : start + 90])


def read_with_the_tools(pool):
    slots, jobs = ("Name", "Cpus", "Memory"), ("Owner", "RequestCpus", "RequestMemory")
    machines = pool.condor("condor_status", "-af", *slots, timeout=600).stdout
    queue = pool.condor("condor_q", "-allusers", "-af", *jobs, timeout=600).stdout
    return machines.count("\n") - 1, queue.count("\n")


def negotiate(pool):
    pool.condor("condor_reschedule", check=False)
    pool.negotiator.start()
    done = "LastNegotiationCycleEnd0 > 0"
    ads = pool.wait_until(lambda: time.sleep(2) or pool.ads(done, "negotiator"), 1200, "one cycle")
    seconds, matches = (ads[0][f"LastNegotiationCycle{x}0"] for x in ("Duration", "Matches"))
    say("the negotiator's cycle", f"{seconds} s, {matches} matches")
    # The negotiator keeps a core busy for some time after it has reported the cycle.
    ask = ("condor_config_val", "-negotiator", "NEGOTIATOR_INTERVAL")
    pool.wait_until(lambda: not pool.condor(*ask, check=False).returncode, 600, "it is idle")
    return seconds


def cold_plan(daemon, name):
    """Times a plan and watches its memory, which slows it."""
    began, memory = time.monotonic(), 0.0
    program = daemon.pool.spawn(["roosterd", "plan", "--json", "--config", daemon.config_file])
    while program.returncode is None:
        memory = max(memory, megabytes(program.pid))
        time.sleep(0.1)
    seconds, plan = time.monotonic() - began, json.loads(program.log())
    wakes = f"{len(plan['wake'])} to wake"
    say(name, f"{seconds:.2f} s, {memory:.0f} MB, {wakes}, jobs {plan['idle_jobs']}")
    for note in plan["notes"][:3]:
        say("  note", note)
    return seconds


def megabytes(pid):
    """Returns the memory of a process and its descendants. A shared page is counted once."""
    total = 0
    for each in {pid, *descendants(pid)}:
        try:
            total += int(Path(f"/proc/{each}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        except (OSError, IndexError):
            continue  # The process has just ended.
    return total / 1024


def watch_the_daemon(pool, daemon, cycles=5):
    command = ["python", "-c", WATCHED_DAEMON, daemon.config_file, daemon.state_dir]
    program, answers, commands, memory = pool.spawn(command), [], [], [0.0]

    def sample_memory():
        while program.returncode is None:
            memory.append(megabytes(program.pid))
            time.sleep(0.25)

    def figures():
        lines = [line for line in program.log().splitlines() if line.startswith("figures ")]
        return json.loads(lines[-1].partition(" ")[2]) if lines else {"plans": []}

    def enough():
        answers.append(timed(daemon.status)[0])
        commands.append(timed(lambda: daemon.cli("status"))[0])
        time.sleep(2)
        return len(figures()["plans"]) >= cycles

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        pool.wait_until(lambda: figures()["plans"], 600, "the first plan")
        pool.wait_until(enough, 600, f"{cycles} plans")
    finally:
        program.stop()
        sampler.join()
    first, *steady = figures()["plans"]
    say("planning: first, steady median, worst", three(first, median(steady), max(steady)))
    say("memory of all processes, at its peak", f"{max(memory):.0f} MB")
    say("worst stall of the event loop", f"{1000 * figures()['stall']:.0f} ms")
    say("status, on the socket: median, worst", three(median(answers), max(answers)))
    say("status, a whole process: median, worst", three(median(commands), max(commands)))


def three(*seconds):
    return ", ".join(f"{each:.2f} s" for each in seconds)


def plan_beside_the_tools(pool, size, ads):
    machines, jobs = read_with_the_tools(pool)
    print(f"{machines} sleepers of 20 types with {ads}, {jobs} idle jobs of {size // 20} kinds")
    daemon = pool.roosterd(SETTINGS, start=False)
    readings, plans = [], []
    for _ in range(3):  # The two take turns, so that a change of the load falls on both.
        readings.append(timed(lambda: read_with_the_tools(pool))[0])
        say("condor_status and condor_q", f"{readings[-1]:.2f} s")
        plans.append(timed(lambda: daemon.cli("plan", "--json", timeout=600))[0])
        say("roosterd plan, a cold process", f"{plans[-1]:.2f} s")
    say("  the median, as a multiple of the reading", f"{median(plans) / median(readings):.2f}")
    cold_plan(daemon, "once more, while its memory is watched")
    return daemon


def usual_jobs(pool, size):
    fill(pool, size)
    daemon = plan_beside_the_tools(pool, size, "short ads")
    negotiate(pool)
    watch_the_daemon(pool, daemon)


def empty_the_queue(pool):
    pool.schedds[0].kill()
    (pool.manager.disk / "spool/job_queue.log").unlink()
    pool.schedds[0].start()


def unusual_jobs(pool, size):
    daemon = pool.roosterd(SETTINGS, start=False)
    pool.negotiator.kill()
    empty_the_queue(pool)
    for number in range(10):
        sizes = "".join(f"{m} {d}\n" for m, d in large_pool.job_sizes(size, seed=number))
        queue = f"queue request_memory, request_disk from (\n{sizes})\n"
        submit(pool, large_pool.USERS[number % 3], [queue])
    cold_plan(daemon, "every job with its own memory and disk")
    empty_the_queue(pool)
    pinned = f'requirements = TARGET.Machine == "n$INT(Step,%05d).pool.test"\nqueue {size}\n'
    for number in range(10):
        submit(pool, large_pool.USERS[number % 3], ["request_memory = 1000\n", pinned])
    cold_plan(daemon, "every job names its machine")


def main(size=10_000):
    with Pool(CONFIG) as pool:
        usual_jobs(pool, size // 10)
    with Pool(CONFIG) as pool:
        usual_jobs(pool, size)
        unusual_jobs(pool, size)
    with Pool(CONFIG) as pool:
        fill(pool, size, long_ads=True)
        watch_the_daemon(pool, plan_beside_the_tools(pool, size, "long ads"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
