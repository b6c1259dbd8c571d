"""Draws a simulated month as a report and a timeline, and times the timeline of 200,000 events.

    python -m tests.benchmarks.pages DIR

The README's picture is the top of DIR/report.html, 1100 pixels wide and 1000 high.
"""

import random
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from roosterd.control.requests import (
    TotalsRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.model.event import Event
from roosterd.report import report_page
from tests.core.lifecycle.simulated import nodes
from tests.realpool.daemon import PROGRAM
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite

SETTINGS = f"""
[report]\nprice_per_kwh = 0.28\ncurrency = "EUR"\nco2_kg_per_kwh = 0.35
[[group]]\nname = "rack7"\nhosts = "node*"\nwatts = 140\nbusy_watts = 320
{POWER_DOWN}sleep_after = "30m"\nspares = 1
[[group]]\nname = "gpu"\nhosts = "gpu*"\nwatts = 310\nbusy_watts = 900
"""
DAYS, EVENTS = 28, 200_000


def a_month(state_dir):
    rng, pool = random.Random(1), nodes("node[01-36]", cpus=16, boot=90)
    pool.add("gpu[1-4]", cpus=32, boot=210, hibernate_after=1800)
    site = SimulatedSite(pool, SETTINGS, state_dir=state_dir)
    site.run_to(start := datetime(2027, 2, 1).timestamp())
    for hour in range(DAYS * 24):
        pool["node07"].dead = 100 < hour < 200
        if rng.random() < (0.6 if hour // 24 % 7 < 5 and 8 <= hour % 24 < 19 else 0.04):
            user = rng.choice(["alice", "bob", "carol"])
            pool.submit(rng.randint(1, 60), rng.uniform(1800, 30000), user=user, cpus=8)
        site.run_to(start + 3600 * (hour + 1))
    return site, site.client.ask(TotalsRequest(start, start + DAYS * 86400))


def main(folder):
    (state_dir := folder / "state").mkdir(parents=True)
    site, totals = a_month(state_dir)
    (folder / "report.html").write_text(report_page.draw(totals))
    now, steps = time.time(), [(EventKind.BUSY, State.UP), (EventKind.IDLE, State.UP)]
    site.pool_state.transaction.events += (
        Event(now - (EVENTS - n) / 4, kind, f"n{n // 2 % 3000}", "", None, state, {"jobs": 1})
        for n in range(EVENTS)
        for kind, state in [steps[n % 2]]
    )
    site.engine.store.commit(site.pool_state, {})
    site.close()
    env, page = (
        {"ROOSTERD_STATE_DIR": state_dir, "CONDOR_CONFIG": "/dev/null"},
        folder / "timeline.html",
    )
    began = time.monotonic()
    subprocess.run([PROGRAM, "timeline", "--html", page], env=env, check=True)
    print(f"timeline: {time.monotonic() - began:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
