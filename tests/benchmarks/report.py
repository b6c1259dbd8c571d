"""Times the counting behind the report at 10,000 machines, and the report of such a month.

python -m tests.benchmarks.report
"""

import statistics
import tempfile
import time
from contextlib import closing
from datetime import date
from pathlib import Path

from roosterd.control.reports.totals import totals_report
from roosterd.core.enums.machines import State, Why
from roosterd.core.lifecycle import daily_totals
from roosterd.core.model.machine import Machine
from roosterd.core.setting_declaration import DAY
from roosterd.engine.engine import Engine
from roosterd.simulation.clock import VirtualClock
from roosterd.simulation.settings import configured
from roosterd.store.daily import midnight
from roosterd.store.database import FILE_NAME, Store

MACHINES, GROUPS, DAYS, CYCLES_A_DAY = 10_000, 10, 31, 3
SETTINGS = "".join(
    f'[[group]]\nname = "g{n}"\nhosts = "g{n}-*"\nwatts = 140\nbusy_watts = 320\n'
    for n in range(GROUPS)
)
REASONS = (Why.NOT_YET, Why.WARM_SPARE, Why.HELD)


def add_machines(engine, idle_of_ten):
    """Of the machines that are not idle, about half are busy and the others asleep."""
    with engine.deciding() as pool:
        for number in range(MACHINES):
            is_idle = number % 10 < idle_of_ten
            is_busy = not is_idle and number % 20 < 10
            state = State.UP if is_idle or is_busy else State.ASLEEP
            name = f"g{number * GROUPS // MACHINES}-{number:05}"
            pool.put(Machine(name, state, pool.now, joined=True, jobs_running=int(is_busy)))


def count_once(engine):
    """Returns the seconds that one count takes, with its commit."""
    pool = engine.pool_state
    pool.decided = {name: REASONS[n % len(REASONS)] for n, name in enumerate(pool.machines)}
    pool.counted_at = engine.clock.now() - 30
    began = time.perf_counter()
    with engine.deciding():
        daily_totals.count_time(pool, pool.now)
    return time.perf_counter() - began


def measure(state_dir, idle_of_ten):
    config, start = configured(SETTINGS), midnight(date(2027, 1, 1))
    clock = VirtualClock(start)
    with closing(Store(state_dir)) as store:
        engine = Engine(store, config.policy, clock)
        add_machines(engine, idle_of_ten)
        counts = []
        for cycle in range(DAYS * CYCLES_A_DAY):
            clock.run_to((cycle + 0.5) * DAY / CYCLES_A_DAY)
            counts.append(count_once(engine))
        began = time.perf_counter()
        totals_report(engine, config, start, 0)
        reporting = time.perf_counter() - began
    print(
        f"{idle_of_ten / 10:.0%} idle: a count takes {statistics.median(counts) * 1000:.0f} ms, "
        f"and at worst {max(counts) * 1000:.0f}; the month's report takes {reporting:.2f} s; "
        f"the database has {(state_dir / FILE_NAME).stat().st_size / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    for idle_of_ten in (0, 1, 10):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), idle_of_ten)
