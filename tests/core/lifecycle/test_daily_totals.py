"""The hours and the energy that the daemon counts, read back through the report."""

import time
from datetime import date, timedelta

import pytest

from roosterd.control.replies.totals import IdleReason
from roosterd.control.requests import StatusRequest, TotalsRequest
from roosterd.core.enums.machines import State, Why
from roosterd.core.lifecycle import commands
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.simulation.results import results
from roosterd.store.daily import midnight
from tests.core.lifecycle.simulated import nodes
from tests.report.steady_pool import (
    MIDNIGHT,
    SETTINGS,
    count_to,
    dry_run_site,
    report_from,
    steady_pool,
    steady_site,
    two_hours,
    upgraded_site,
)
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite
from tests.store.released_databases import END_1_1


def hours(figures):
    """Returns the hours asleep, busy, idle and unknown, which must add up."""
    parts = (
        figures.machine_hours_asleep,
        figures.machine_hours_busy,
        figures.machine_hours_idle,
        figures.machine_hours_unknown,
    )
    assert sum(parts) == pytest.approx(figures.machine_hours_observed, abs=0.003)
    assert sum(idle_hours(figures).values()) == pytest.approx(parts[2], abs=0.005)
    return parts


def idle_hours(figures):
    return {reason.why: reason.machine_hours_idle for reason in figures.idle_reasons}


def test_a_steady_pool_has_exact_figures():
    report = two_hours()
    assert hours(report) == hours(report.days[0]) == (8, 2, 6, 0)
    assert (report.kwh_saved, report.kwh_used, report.kwh_if_left_on) == (0.8, 1.2, 2.0)
    assert (report.share_saved, report.money_used, report.co2_kg_used) == (0.4, 0.6, 0.3)
    assert (report.kwh_idle, report.money_idle) == (0.6, 0.3)
    assert report.idle_reasons == [
        IdleReason(Why.NO_SLEEP_METHOD, machine_hours_idle=4, kwh_idle=0.2, money_idle=0.1),
        IdleReason(Why.WARM_SPARE, machine_hours_idle=2, kwh_idle=0.4, money_idle=0.2),
    ]
    assert {m.name: m.machine_hours_idle for m in report.most_idle} == {
        "old": 2,
        "r2": 2,
        "spare": 2,
    }
    old, rack, spare = report.groups
    assert (hours(rack), rack.share_saved) == ((8, 2, 2, 0), 0.5)
    assert (spare.kwh_used, spare.share_saved) == (0.4, 0)
    assert (old.kwh_used, old.share_saved, old.machine_hours_on_without_watts) == (None, None, 2)
    assert report.machines_without_watts == ["old"]


@pytest.mark.parametrize(
    ("watts", "kwh_used", "share", "at_idle_watts"),
    [
        ("watts = 100", 0.4, 0.6667, 2),
        ("watts = 100\nbusy_watts = 50", 0.4, 0.6667, 0),
        ("busy_watts = 300", None, None, 0),
    ],
)
def test_a_rack_that_lacks_one_of_its_watts(watts, kwh_used, share, at_idle_watts):
    _, rack, _ = two_hours(SETTINGS.replace("watts = 100\nbusy_watts = 300", watts)).groups
    assert (rack.kwh_used, rack.share_saved) == (kwh_used, share)
    assert rack.machine_hours_without_busy_watts == at_idle_watts


def test_idle_time_follows_the_intent():
    site = steady_site(SETTINGS.replace("spares = 1\n", "").replace('"5m"', '"12h"'))
    count_to(site, MIDNIGHT + HOUR)
    site.command(commands.pause)
    count_to(site, MIDNIGHT + 3 * HOUR)
    spare = report_from(site).groups[2]
    assert idle_hours(spare) == pytest.approx({Why.PAUSED: 2, Why.NOT_YET: 1}, abs=30 / HOUR)


@pytest.mark.slow
@pytest.mark.parametrize(("day", "length"), [(date(2027, 3, 28), 23), (date(2027, 10, 31), 25)])
def test_each_day_gets_its_own_seconds_also_when_the_clocks_change(monkeypatch, day, length):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Europe/Berlin")
            time.tzset()
            # No query falls on a midnight, so the time between two of them must be split.
            site = SimulatedSite(steady_pool(midnight(day) - 1013), SETTINGS)
            site.run(DAY + 2 * HOUR)
            report = site.client.ask(TotalsRequest(midnight(day), midnight(day + timedelta(1))))
    finally:
        time.tzset()
    assert hours(report) == (4 * length, length, 3 * length, 0)
    assert [machine.machine_hours_idle for machine in report.most_idle] == [length] * 3


def test_a_restart_keeps_the_counts_and_adds_none_for_the_time_between(tmp_path):
    site = steady_site(state_dir=tmp_path)
    count_to(site, MIDNIGHT + HOUR)
    site.stop()
    site.run(120)
    site.restart()
    count_to(site, MIDNIGHT + 2 * HOUR + 120)
    report = report_from(site)
    assert hours(report) == (8, 2, 6, 0)
    assert set(idle_hours(report)) == {Why.NO_SLEEP_METHOD, Why.WARM_SPARE}


def test_a_few_minutes_without_the_collector_count_nothing():
    site = steady_site()
    count_to(site, MIDNIGHT + HOUR)
    site.pool.collector.down = True
    site.run(300)
    site.pool.collector.down = False
    count_to(site, MIDNIGHT + 2 * HOUR)
    report = report_from(site)
    [gap] = report.not_seen
    assert 300 <= gap.end - gap.start <= 360
    seen = 2 - (gap.end - gap.start) / HOUR
    assert hours(report) == pytest.approx((4 * seen, seen, 3 * seen, 0), abs=0.002)


def test_a_missing_machine_is_unknown_and_neither_uses_nor_saves():
    site = steady_site()
    site.pool.crash(site.pool["r2"])
    site.command(commands.release, "never-seen")
    count_to(site, MIDNIGHT + 2 * HOUR)
    report = report_from(site)
    assert site["r2"].state is State.MISSING
    assert hours(report) == (8, 2, 4, 2)
    assert (report.kwh_saved, report.kwh_used, report.kwh_if_left_on) == (0.8, 1.0, 1.8)


def test_a_standby_has_idle_hours_and_no_reason_for_them():
    site = steady_site()
    site.cycles.may_act = lambda: False
    site.pool.submit(requirements="false")  # The simulator skips the cycles of an empty queue.
    site.run_to(MIDNIGHT + 2 * HOUR)
    assert idle_hours(report_from(site)) == pytest.approx({None: 6}, abs=0.03)


@pytest.mark.slow
def test_a_dry_run_counts_what_is_used_and_claims_no_saving():
    site = dry_run_site()
    count_to(site, MIDNIGHT + 2 * HOUR)
    report = report_from(site)
    assert (report.dry_run, report.kwh_used) == (True, 1.2)
    assert hours(report) == pytest.approx((8, 2, 6, 0), abs=0.004)
    for figures in (report, *report.groups, *report.days):
        assert (figures.kwh_saved, figures.share_saved, figures.kwh_if_left_on) == (0, None, None)
    assert site.client.ask(StatusRequest()).kwh_saved == 0


def test_the_counts_agree_with_what_a_changing_pool_really_did():
    pool = nodes("n[1-6]", boot=90)
    site = SimulatedSite(
        pool,
        f'[wake]\nwatts = 1000\n[[group]]\nname = "g"\nhosts = "n*"\n'
        f'{POWER_DOWN}sleep_after = "15m"',
    )
    for count in (2, 6, 1, 4):
        pool.submit(count, HOUR)
        site.run(2 * HOUR)
    site.negotiate()
    report = report_from(site, 0)
    truth = results(pool, site.events, site.pool_state.policy)
    asleep, busy, idle, unknown = hours(report)
    # The end of each of the 13 jobs is seen up to one interval of 30 s late.
    assert 13 <= busy <= 13 + 13 * 30 / HOUR and unknown == 0
    assert busy + idle == pytest.approx(truth.machine_hours, rel=0.01)
    assert report.kwh_used == pytest.approx(truth.kwh, rel=0.01)
    assert report.kwh_if_left_on == pytest.approx(truth.machine_hours_always_on, abs=0.003)
    assert report.kwh_saved == asleep
    by_reason = idle_hours(report)
    assert by_reason[Why.PLANNED] == pytest.approx(13 * 90 / HOUR, rel=0.35)
    assert by_reason[Why.NOT_YET] + by_reason.get(Why.SURPLUS, 0) == pytest.approx(13 / 4, rel=0.05)
    assert not {None, Why.NOT_IDLE, Why.NOT_NEEDED} & set(by_reason)


@pytest.mark.slow
def test_a_period_with_days_of_an_earlier_release_is_known_only_in_part(tmp_path):
    site = upgraded_site(tmp_path)
    next_day = midnight(date.fromtimestamp(END_1_1) + timedelta(1))
    count_to(site, next_day + 2 * HOUR)

    mixed = report_from(site, 0)
    upgrade_day, later_day = mixed.days[-2:]
    for figures in (mixed, *mixed.groups, upgrade_day):
        assert (figures.kwh_used, figures.share_saved, figures.idle_reasons) == (None, None, None)
    assert mixed.most_idle is None
    assert {machine.machine_hours_idle for machine in mixed.least_reliable} == {None}
    known = mixed.known_part
    assert mixed.not_known.end <= END_1_1 < known.start
    seen = (site.clock.now() - known.start) / HOUR
    assert hours(known)[1] == pytest.approx(seen, abs=0.5)
    assert known.machine_hours_asleep < mixed.machine_hours_asleep
    # The 1.69 kWh that the earlier release saved have no use to be compared with.
    saved_since = known.kwh_if_left_on - known.kwh_used
    assert saved_since == pytest.approx(mixed.kwh_saved - 1.69, abs=0.003)

    later = report_from(site, next_day)
    assert (later.not_known, later.known_part) == (None, None)
    assert later.share_saved == later_day.share_saved == 0.4
