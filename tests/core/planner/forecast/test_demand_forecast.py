"""`sleep_after = "auto"`: what it learns of demand, and what it does with that."""

import random

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.wakes import Cause
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.planner.forecast.demand_forecast import DemandForecast, GroupUse
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.simulation import scenario_runner, settings
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from tests.simulation.controlled_daemon import ControlledDaemon

GROUP = '[[group]]\nname = "g"\nhosts = "n[1-8]"\nsleep_method = "hibernate"\nsleep_after = "{}"\n'


def office_hours(rng, days):
    return [d * DAY + rng.uniform(8, 16) * HOUR for d in range(days) for _ in range(20)]


def no_pattern(rng, days):
    return [rng.uniform(0, days * DAY) for _ in range(20 * days)]


def farm(arrivals, days):
    pool, rng = SimulatedPool(start=100 * DAY), random.Random(1)
    pool.add("n[1-8]", boot=300)
    for at in arrivals(rng, days):
        pool.clock.after(at, lambda count=rng.choice([1, 2, 4]): pool.submit(count, 200))  # noqa: B008
    return pool


def replay(arrivals, days, sleep_after, more=""):
    config = settings.configured(more + GROUP.format(sleep_after))
    pace = scenario_runner.Pace(replay=True)
    return scenario_runner.run(farm(arrivals, days), config, days * DAY, pace).results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arrivals", "days", "most_waiting"),
    [(office_hours, 10, 0.95), (no_pattern, 10, 1), (no_pattern, 1, 1.05)],
)
def test_it_uses_no_more_hours_than_the_fixed_time_and_jobs_wait_less(arrivals, days, most_waiting):
    fixed, auto = (replay(arrivals, days, after) for after in ("30m", "auto"))
    assert auto.machine_hours <= 1.01 * fixed.machine_hours
    assert auto.wait.mean <= most_waiting * fixed.wait.mean


@pytest.mark.slow
def test_one_setting_trades_energy_for_waiting():
    thrifty, lavish = (
        replay(office_hours, 4, "AUTO", f'sleep.auto_budget = "{budget}"\n')
        for budget in ("5m", "2h")
    )
    assert thrifty.machine_hours < lavish.machine_hours
    assert thrifty.wait.mean > lavish.wait.mean


@pytest.mark.slow
def test_the_time_of_week_is_learned():
    forecast, outlooks = DemandForecast(), {}
    for now in range(0, 28 * DAY, 300):
        day, hour = now // DAY % 7, now % DAY / HOUR
        needed = 200 if day < 5 and 9 <= hour < 17 and now % 1200 == 0 else 0
        outlooks[day, hour] = forecast.observe(now, GroupUse(needed, needed, 0, 300), 1800)
    assert 180 < outlooks[0, 8.75].wake <= 200
    assert outlooks[0, 3].wake == 0


@pytest.mark.slow
def test_machines_are_woken_ahead_of_demand_and_what_is_learned_outlasts_a_restart(tmp_path):
    pool = farm(lambda rng, days: office_hours(rng, days) + office_hours(rng, days), 4)
    toml = 'rooster.tick = 30\nnegotiation.interval = 60\nsleep.auto_budget = "90m"\n'
    sim = ControlledDaemon(pool, toml + GROUP.format("auto"), tmp_path)
    sim.run(3 * DAY + 6 * HOUR)
    learned = pool.planner_memory.forecasts
    sim.restart()
    assert pool.planner_memory.forecasts == learned and learned is not pool.planner_memory.forecasts
    sim.run(4 * HOUR)
    today = [e for e in sim.seen(EventKind.STARTED) if e.at > pool.clock.start + 3 * DAY]
    assert Cause.EXPECTED in {event.reason for event in today}
    sim.run_until(lambda: PoolFacts(sim.pool_state).expected)


def test_on_the_first_day_a_machine_that_no_job_needs_stays_up_for_the_budget():
    pool = SimulatedPool(start=100 * DAY)
    pool.add("n[1-8]", up=True)
    sim = ControlledDaemon(pool, 'sleep.min_awake = "1m"\n' + GROUP.format("auto"))
    sim.run(29 * 60)
    assert not sim.seen(EventKind.STOPPING)
    sim.run(3 * 60)
    assert len(sim.seen(EventKind.STOPPING)) == 8


def test_the_forecast_of_a_group_that_is_long_gone_is_dropped():
    pool = SimulatedPool(start=100 * DAY)
    pool.add("n[1-8]")
    sim = ControlledDaemon(pool)
    now = pool.clock.now()
    pool.planner_memory.forecasts |= {
        "renamed": DemandForecast(at=now - 29 * DAY),
        "paused": DemandForecast(at=now - DAY),
    }
    sim.negotiate()
    assert pool.planner_memory.forecasts.keys() == {"paused"}
