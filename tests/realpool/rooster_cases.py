"""The cases in which condor_rooster fails its users, for any rooster.

Tests assert their counts and outcomes; `tests.benchmarks.roosters` reports their times.
"""

import time
from dataclasses import dataclass

BOOT = 15
SETTINGS = '[negotiation]\ninterval = "3s"\n[wake]\ntimeout = "30s"\n'
# An expert can do this with configuration alone. A match is forgotten after two negotiator cycles.
EXPERT = """
NEGOTIATOR_DEPTH_FIRST = true
NEGOTIATOR_PRE_JOB_RANK = $(NEGOTIATOR_PRE_JOB_RANK) - 1e9 * (Offline =?= true)
ROOSTER_UNHIBERNATE = Offline && Unhibernate \\
    && time() - MachineLastMatchTime <= 2 * $(NEGOTIATOR_INTERVAL)
"""


@dataclass
class Result:
    boots: int
    seconds: float | None  # The time runs from the submit to the goal, if that is reached.
    first_packet: float | None


def start_roosterd(pool, knobs):
    pool.reconfigure(knobs)
    daemon = pool.roosterd(SETTINGS)
    pool.wait_until(lambda: daemon.status()["planned_at"], what="roosterd has planned")


def knobs(per_interval=0):
    return f"ROOSTER_INTERVAL = 15\nROOSTER_MAX_UNHIBERNATE = {per_interval}"


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _run(pool, patience, count, seconds=600, extra="", goal=None, needed=None, linger=0):
    goal, needed = goal or pool.starts, needed or count
    submitted = time.time()
    pool.submit(count, seconds, extra)
    while len(goal()) < needed and time.time() < submitted + patience:
        time.sleep(0.5)
    reached = goal()[needed - 1].time - submitted if len(goal()) >= needed else None
    time.sleep(linger)  # Boots for work that is gone come after this.
    packets = [at for node in pool.nodes for at in node.packets]
    boots = sum(len(node.boots) for node in pool.nodes if not node.dead)
    return Result(boots, reached, min(packets) - submitted if packets else None)


def dead_machines_first(pool, start, patience):
    """3 jobs of 4 cores; 3 dead machines of 4 cores, 3 good ones of 8"""
    for name in names("small", 3):
        pool.add_node(name, cpus=4, dead=True, boot=BOOT)
    for name in names("tall", 3):
        pool.add_node(name, cpus=8, boot=BOOT)
    pool.put_to_sleep()
    start(pool, knobs())
    return _run(pool, patience, 3, extra="request_cpus = 4")


def mostly_dead(pool, start, patience):
    """1 job; 8 like machines, the first 5 of them dead"""
    for number, name in enumerate(names("n", 8)):
        pool.add_node(name, dead=number < 5, boot=BOOT)
    pool.put_to_sleep()
    start(pool, knobs())
    return _run(pool, patience, 1)


def packing(pool, start, patience):
    """16 one-core jobs; 8 sleepers of 8 cores"""
    pool.add_sleepers(names("n", 8), cpus=8, memory=4096, boot=BOOT)
    start(pool, knobs())
    return _run(pool, patience, 16, linger=6)


def jobs_removed(pool, start, patience):
    """6 jobs removed during a power-up of 1 per 15 s (boots after the removal)"""
    pool.add_sleepers(names("n", 6), boot=BOOT)
    start(pool, knobs(1))
    pool.submit(6)
    pool.wait_until(lambda: any(node.boots for node in pool.nodes), what="the power-up begins")
    time.sleep(4)
    pool.remove_jobs()
    removed = time.time()
    time.sleep(patience)
    return Result(sum(at > removed for node in pool.nodes for at in node.boots), None, None)


def stagger(pool, start, patience):
    """8 machines, 2 per 15 s, boots of 21 s"""
    pool.add_sleepers(names("n", 8), boot=21)
    start(pool, knobs(2))
    return _run(pool, patience, 8)


def shadowed(pool, start, patience):
    """An idle machine is up; a smaller sleeper is dead"""
    pool.add_node("large", cpus=8, memory=4096)
    pool.add_sleepers("small", dead=True, boot=BOOT)
    pool.wait_until_up(pool.nodes[0])
    start(pool, knobs())
    return _run(pool, patience, 1)


def ad_gone(pool, start, patience):
    """The node shut down cleanly and its ad is gone"""
    node = pool.add_node("n1", slow_shutdown=True, boot=BOOT)
    pool.wait_until_up()
    start(pool, knobs())
    pool.put_to_sleep()
    pool.wait_until(lambda: not node.slots(), what="the shutdown has withdrawn its ads")
    return _run(pool, patience, 1)


def short_jobs(pool, start, patience):
    """Twelve 3 s jobs on twelve one-core sleepers, 2 per 15 s (until all have finished)"""
    pool.add_sleepers(names("n", 12), boot=BOOT)
    start(pool, knobs(2))
    return _run(pool, patience, 12, seconds=3, goal=pool.completions, linger=patience / 2)


def concurrency_limit(pool, start, patience):
    """8 jobs under a concurrency limit of 2 (until two run)"""
    pool.reconfigure("LICENSE_LIMIT = 2")
    pool.add_sleepers(names("n", 8), boot=BOOT)
    start(pool, knobs())
    return _run(pool, patience, 8, extra="concurrency_limits = license", needed=2, linger=20)
