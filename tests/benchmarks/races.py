"""`roosterd sleep` races new jobs on the real pool, through the daemon and ipmi_sim.

python -m tests.benchmarks.races [RACES]
"""

import sys

from tests.end_to_end.service.test_maintenance import race_power_down_against_jobs
from tests.realpool import Pool

if __name__ == "__main__":
    with Pool() as pool:
        races = int(sys.argv[1]) if sys.argv[1:] else 60
        stayed_up, went_down = race_power_down_against_jobs(pool, races, seed=2)
        print(f"stayed up {stayed_up}, went down {went_down}, evictions {len(pool.evictions())}")
