"""Replays four weeks of a log on 48 machines: python -m tests.benchmarks.replay FILE [SKIP] [CASE]

The figures in the manual are for NASA-iPSC-1993-3.1-cln.swf.gz from the Parallel Workloads Archive.
"""

import sys
import time
from pathlib import Path

from roosterd.core.setting_declaration import DAY
from roosterd.settings.value_types import seconds
from roosterd.simulation import scenario_runner, settings, trace
from roosterd.simulation.replay import replay
from roosterd.simulation.scenario import Scenario
from roosterd.telemetry import logs

AUTO = '[[group]]\nname = "g"\nhosts = "n[01-48]"\nsleep_method = "hibernate"\nsleep_after = "auto"'
CASES = {
    "never": (0, ""),
    "10m": (600, ""),
    "10m, no history": (600, "negotiation.read_history = false"),
    "10m, patience 1m": (600, 'negotiation.patience = "1m"'),
    "10m, patience 3m": (600, 'negotiation.patience = "3m"'),
    "30m": (1800, ""),
    "60m": (3600, ""),
    "auto": (None, AUTO),
    "auto, budget 10m": (None, f'sleep.auto_budget = "10m"\n{AUTO}'),
    "auto, budget 60m": (None, f'sleep.auto_budget = "60m"\n{AUTO}'),
}


def main(file, skip="2d", *chosen):
    logs.configure("critical", "console")
    log = trace.read(Path(file))
    begin = min(job.submitted for job in log.jobs) + seconds(skip)
    log = log._replace(jobs=[job for job in log.jobs if 0 <= job.submitted - begin < 28 * DAY])
    machines = {"names": "n[01-48]", "cpus": 4, "boot": ["4m", "7m"], "hibernate_after": 0}
    for name in chosen or CASES:
        began, (idle_time, toml) = time.process_time(), CASES[name]
        pool = scenario_runner.build_pool(Scenario.model_validate({"machines": [machines]}))
        replay(pool, log, 0, 29 * DAY)
        config, pace = settings.configured(toml), scenario_runner.Pace(replay=True)
        r = scenario_runner.run(pool, config, 29 * DAY, pace, idle_time=idle_time).results
        print(
            f"| {name} | {r.wait.mean:.1f} s | {r.machine_hours:,.0f} | {r.boots:,} | "
            f"{r.wasted_boots / max(1, r.boots):.1%} | {time.process_time() - began:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
