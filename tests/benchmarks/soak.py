"""Does a long run with churn leak? python -m tests.benchmarks.soak [CYCLES]

The daemon's own cycles and an on-disk database run against a simulated pool, in which a minute
passes with each negotiation cycle, and machines, job classes and users come and go.

Each sample empties the `lru_cache`s and counts Python's memory blocks before and after. Those
caches have a maxsize, but take so long to fill that they would hide a leak.
"""

import argparse
import functools
import gc
import itertools
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.lifecycle import commands
from roosterd.core.model.machine import Nic
from roosterd.core.model.service import Hold
from roosterd.engine.cycles import Cycles
from roosterd.simulation.pool.negotiator import SimNegotiator
from roosterd.simulation.settings import configured
from roosterd.telemetry import logs
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool

MACHINES = 20
MINUTE = 60
SETTINGS = """
rooster.tick = "15s"
negotiation.interval = "1m"
pool.forget_after = "30m"
history.max_events = 500
sleep.min_awake = "2m"
wake.timeout = "3m"
wake.backoff = "2m"
wake.max_failures = 2
"""


class Churn:
    def __init__(self):
        self.pool, self.cycle, self.events = FaultyPool(), 0, Counter()
        self._dice, self._numbers, self.racked = random.Random(1), itertools.count(1), deque()
        for _ in range(MACHINES):
            self._install_a_machine()

    def next_minute(self):
        pool, self.cycle = self.pool, self.cycle + 1
        if self.cycle % 3 == 0:
            self._scrap_a_machine()
            self._install_a_machine()
        if self.cycle % 20 == 0:
            pool.remove_idle_jobs()
        if self.cycle % 20 < 12:
            count = self._dice.randint(1, 6)
            unlike_any_before = {
                "user": f"user{self.cycle}",
                "requirements": f"TARGET.Disk > {self.cycle}",
            }
            pool.submit(count, (60, 400), **unlike_any_before)
        pool.silent_schedds = {f"schedd{self.cycle}"} if self.cycle % 25 == 0 else set()
        self._drop_the_simulators_records()

    def _install_a_machine(self):
        number = next(self._numbers)
        mac = "02:" + number.to_bytes(5, "big").hex(":")
        traits = {"dead": number % 7 == 0, "hibernate_after": 100 * (number % 2), "boot": 50}
        self.racked += self.pool.add(f"node{number}", cpus=2, nic=Nic(mac), **traits)

    def _scrap_a_machine(self):
        node = self.racked.popleft()
        self.pool.cut(node)
        self.pool.collector.drop(node)
        node.dead, node.generation = True, node.generation + 1
        # The ad is dropped again later, as roosterd restores it after a power-down.
        self.pool.clock.after(5 * MINUTE, lambda: self.pool.collector.drop(node))

    def hear(self, events):
        for event in events:
            self.events[event.kind] += 1
            if event.kind is EventKind.FORGOTTEN:
                self.pool.clock.after(10 * MINUTE, lambda e=event: self.pool.nodes.pop(e.machine))

    def _drop_the_simulators_records(self):
        pool = self.pool
        pool.jobs, pool.requests, pool.evictions = [], [], []
        pool.autoclusters = {
            key: autocluster
            for key, autocluster in pool.autoclusters.items()
            if autocluster.idle or autocluster.running
        }
        pool.negotiator = SimNegotiator()


def collections_of(root, path, sizes, seen):
    """Notes the length of each collection that roosterd's objects hold, by its path."""
    if isinstance(root, dict | set | frozenset | list | tuple | deque):
        sizes[path] = len(root)
    elif id(root) not in seen and _is_ours(root):
        seen.add(id(root))
        for name in getattr(root, "__dict__", None) or getattr(root, "__slots__", ()):
            collections_of(getattr(root, name), f"{path}.{name}", sizes, seen)
    elif hasattr(root, "__len__") and not isinstance(root, str | bytes):
        sizes[path] = len(root)


def _is_ours(thing):
    module = type(thing).__module__
    simulated = module.startswith("roosterd.simulation") and not isinstance(thing, Cycles)
    return module.startswith("roosterd.") and not simulated


def measure(engine, cycles, planner):
    sizes, seen, path = {}, set(), engine.store.path
    for name, root in (("engine", engine), ("cycles", cycles), ("planner", planner)):
        collections_of(root, name, sizes, seen)
    with closing(sqlite3.connect(path)) as db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            sizes[f"table {table}"] = db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    sizes["descriptors"] = len(list(Path("/proc/self/fd").iterdir()))
    return sizes


def _with_power_down(config):
    def policy_for(names):
        policy = config.policy(names)
        rules = replace(
            policy.default_rules,
            methods=(Method.WOL, Method.IPMI),
            status_method=Method.IPMI,
            sleep_method=SleepMethod.IPMI,
            sleep_after=2 * MINUTE,
        )
        strict = {name: replace(rules, max_failures=1) for name in names if name[-1] in "01234"}
        return replace(policy, default_rules=rules, rules=strict)

    return policy_for


def soak(directory, length, every, sample):
    """Calls `sample(cycle, sizes)` every so many cycles. Returns a count of the events."""
    churn = Churn()
    with closing(
        ControlledDaemon(churn.pool, _with_power_down(configured(SETTINGS)), directory)
    ) as daemon:
        while churn.cycle < length:
            churn.next_minute()
            daemon.run(MINUTE)
            churn.hear(daemon.events)
            daemon.events.clear()
            failed = [
                c for c in daemon.cycles.conditions.current() if c["kind"].endswith("_failed")
            ]
            assert not failed, failed
            if churn.cycle % 10 == 5:
                for name in [
                    machine.name for machine in daemon.pool_state.pending() if machine.hold
                ]:
                    daemon.command(commands.release, name)
                hold = Hold(f"repair {churn.cycle}", "admin")
                daemon.command(commands.drain, churn.racked[MACHINES // 2].name, hold)
            if churn.cycle % every == 0:
                sample(churn.cycle, measure(daemon.engine, daemon.cycles, churn.pool.planner))
    return churn.events


def _blocks_without_caches():
    kind = type(functools.lru_cache(maxsize=1)(len))
    for each in gc.get_objects():
        if type(each) is kind and each.__module__.startswith("roosterd."):
            each.cache_clear()
    gc.collect()
    return sys.getallocatedblocks()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cycles", type=int, nargs="?", default=10_000)
    length = parser.parse_args().cycles
    logs.configure("critical", "json")
    print(" cycle  memory MB   blocks uncached  descriptors  database KB  with WAL  rows  items")

    def sample(cycle, sizes):
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        files = [path.stat().st_size // 1024 for path in sorted(directory.glob("*.db*"))]
        rows = sum(size for name, size in sizes.items() if name.startswith("table "))
        items = sum(size for name, size in sizes.items() if "." in name)
        print(
            f"{cycle:6} {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:10.1f} "
            f"{sys.getallocatedblocks():8} {_blocks_without_caches():8} "
            f"{sizes['descriptors']:12} {files[0]:12} {sum(files):9} {rows:5} {items:6}",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        events = soak(directory, length, max(1, length // 10), sample)
    print(", ".join(f"{count} {kind}" for kind, count in events.most_common()))
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
