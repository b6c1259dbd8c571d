"""Kills the real daemon at random moments, and checks what it had stored after each.

python -m tests.benchmarks.kills [KILLS] [SEED]
"""

import sys
import time
from collections import Counter

from tests.end_to_end.faults.kill_at_random import kill_at_random
from tests.realpool import Pool


def main(kills=200, seed=1):
    began = time.monotonic()
    with Pool() as pool:
        kinds = Counter(event.kind for event in kill_at_random(pool, kills, seed))
    print(f"{kills} kills in {time.monotonic() - began:.0f} s with seed {seed}: every check held")
    print(f"{kinds['started']} wakes started, {kinds['failed']} failed, {kinds['up']} came up")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
