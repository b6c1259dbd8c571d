"""Gathers the machines, jobs and settings of one `roosterd simulate`, which may be run again."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from roosterd.settings.condor_knobs import Given
from roosterd.simulation import live, report, scenario_runner, settings, trace
from roosterd.simulation.results import Results
from roosterd.simulation.scenario import Scenario
from roosterd.simulation.scenario_runner import FinishedRun, Pace


class Experiment:
    def __init__(
        self,
        scenario: Scenario,
        config_file: Path | None,
        tried: Mapping[str, Given],
        from_live_pool: bool,
        trace_file: Path | None,
        history: float,
        exact: bool,
    ) -> None:
        self.config = settings.load_with(config_file, tried, {})
        self.is_replay = bool(trace_file or history)
        self.about = [scenario.description] * bool(scenario.description)
        self.notes: list[str] = []
        self._pool, self._duration = scenario_runner.build_pool(scenario), scenario.duration
        log = trace.read(trace_file) if trace_file else None
        if from_live_pool:
            taken = asyncio.run(live.capture(config_file, history))
            self.notes += live.populate(self._pool, taken, scenario.live, self.is_replay)
            if taken.overrides:
                self.config = settings.load_with(config_file, tried, taken.overrides)
            log = trace.Trace(taken.past_jobs) if history else log
            times = " to ".join(dict.fromkeys(map(report.span, scenario.live.run_time)))
            jobs = "its past jobs" if history else f"its jobs taken to run for {times}"
            self.about.append(f"From the live pool{'' if trace_file else f', with {jobs}'}.")
        if log:
            given = scenario.duration if "duration" in scenario.model_fields_set else None
            self._duration, notes = trace.replay(self._pool, log, scenario.trace_skip, given)
            self.notes += notes
        self._pace = Pace() if exact else self._quick_pace()

    def _quick_pace(self) -> Pace:
        step = scenario_runner.coarse_step(len(self._pool.nodes), self._duration, self.config)
        if step:
            self.notes.append(
                f"For speed, roosterd acts only every {step:g}s here; --exact runs every cycle."
            )
        return Pace(step, self.is_replay)

    def run(self, progress: Callable[[float], None]) -> FinishedRun:
        """A run uses the pool up, so each one after the first needs a fork made before it."""
        return scenario_runner.run(self._pool, self.config, self._duration, self._pace, progress)

    def run_with_idle_time(self, idle_time: float) -> Results:
        pool, config, duration = self._pool, self.config, self._duration
        return scenario_runner.run(pool, config, duration, self._pace, idle_time=idle_time).results
