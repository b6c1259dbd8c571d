"""Surplus machines, on a real pool at every default interval: python -m tests.benchmarks.trickle

Three machines have six static slots each. A job of 100 s comes every 30 s. Soon after the start, a
burst comes that needs more than one machine. The same jobs run with roosterd, and with none.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from tests.realpool import Pool, config

SETTINGS = """
[sleep]
min_awake = 0
[[group]]
name = "farm"
hosts = "n*"
sleep_method = "hibernate"
sleep_after = "2m"
"""
BOOT_DELAY = 60
EVERY = 30
TRICKLE = 32  # So many jobs come one by one.
BURST = 10
BURST_AFTER = 4


def measure(with_roosterd):
    with Pool(config.DEFAULT_INTERVALS + config.MANAGER_DROP_IN) as pool:
        options = {"config": config.DROP_IN, "cpus": 6, "static": True}
        nodes = [pool.add_node(f"n{number}", **options) for number in range(3)]
        pool.wait_until_up()
        time.sleep(BOOT_DELAY)
        if with_roosterd:
            pool.roosterd(SETTINGS)
        began = time.time()
        for number in range(TRICKLE):
            time.sleep(max(0.0, began + number * EVERY - time.time()))
            pool.submit(BURST if number == BURST_AFTER else 1, seconds=100)
        left_on = sum(node.state == "running" for node in nodes)
        submitted = {event.job: event.time for event in pool.job_events("submit")}
        pool.wait_until(lambda: len(pool.starts()) == len(submitted), 300, "every job has started")
        starts = pool.starts()
        in_use = len({start.machine for start in starts[-8:]})
        waits = [start.time - submitted[start.job] for start in starts]
        return (
            left_on,
            in_use,
            f"{fmean(waits):.0f} s",
            f"{max(waits):.0f} s",
            len(pool.evictions()),
        )


def main():
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(measure, (False, True)))
    print("| | Left on | Ran the last 8 jobs | Mean wait | Longest | Evictions |")
    for name, figures in zip(("No roosterd", "roosterd"), results, strict=True):
        print(f"| {name} | {' | '.join(map(str, figures))} |")


if __name__ == "__main__":
    main()
