"""Gathers the machines, jobs and settings of one `roosterd simulate`, which may be run again."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from roosterd.settings.condor_knobs import Given
from roosterd.simulation import live, replay, report, scenario_runner, settings, trace
from roosterd.simulation.results import Results
from roosterd.simulation.scenario import Scenario
from roosterd.simulation.scenario_runner import FinishedRun, Pace


class Experiment:
    """A simulated pool that is ready to run. Making one reads the trace and the live pool."""

    def __init__(
        self,
        scenario: Scenario,
        config_file: Path | None,
        tried: Mapping[str, Given],
        *,
        from_live_pool: bool,
        trace_file: Path | None,
        history: float,
        exact: bool,
    ) -> None:
        self.config = settings.load_with(config_file, tried, {})
        self.is_replay = bool(trace_file or history)
        self.about = [scenario.description] if scenario.description else []
        self.notes: list[str] = []
        self._pool = scenario_runner.build_pool(scenario)
        self._duration = scenario.duration

        log = trace.read(trace_file) if trace_file else None
        if from_live_pool:
            taken = asyncio.run(live.capture(config_file, history))
            self.notes += live.populate(self._pool, taken, scenario.live, self.is_replay)
            self.about.append(_about_live_pool(scenario, trace_file, history))
            if taken.overrides:
                self.config = settings.load_with(config_file, tried, taken.overrides)
            if history:
                log = trace.Trace(taken.past_jobs)
        if log:
            self._schedule_replay(log, scenario)
        self._pace = Pace() if exact else self._choose_quick_pace()

    def _schedule_replay(self, log: trace.Trace, scenario: Scenario) -> None:
        """Has the log's jobs arrive. The log sets the duration, unless the scenario names one."""
        duration = scenario.duration if "duration" in scenario.model_fields_set else None
        knows_disks = all(machines.disk for machines in scenario.machines)
        replayed = replay.replay(self._pool, log, scenario.trace_skip, duration, knows_disks)
        self._duration = replayed.duration
        self.notes += replayed.notes

    def _choose_quick_pace(self) -> Pace:
        step = scenario_runner.coarse_step(len(self._pool.nodes), self._duration, self.config)
        if step:
            self.notes.append(
                f"For speed, roosterd acts only every {step:g}s here; --exact runs every cycle."
            )
        return Pace(step, self.is_replay)

    def run(self, progress: Callable[[float], None]) -> FinishedRun:
        """Runs the chosen settings. That uses the pool up, so other runs need earlier forks."""
        return scenario_runner.run(self._pool, self.config, self._duration, self._pace, progress)

    def run_with_idle_time(self, idle_time: float) -> Results:
        """Runs with machines that sleep after this time, or with 0 never. It uses the pool up."""
        pool = self._pool
        config = self.config
        duration = self._duration
        return scenario_runner.run(pool, config, duration, self._pace, idle_time=idle_time).results


def _about_live_pool(scenario: Scenario, trace_file: Path | None, history: float) -> str:
    if trace_file:
        return "From the live pool."
    if history:
        return "From the live pool, with its past jobs."
    times = " to ".join(dict.fromkeys(map(report.rounded_duration, scenario.live.run_time)))
    return f"From the live pool, with its jobs taken to run for {times}."
