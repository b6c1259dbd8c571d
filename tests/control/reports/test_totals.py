"""The report, from a simulated pool whose true figures are known, and from release 1.0.0's data."""

import csv
import io
import time
from contextlib import closing
from datetime import date

import pytest

from roosterd.control.replies.totals import UserFigures
from roosterd.control.reports.totals import totals_report
from roosterd.control.requests import (
    StatusRequest,
    TotalsRequest,
)
from roosterd.core.enums.events import EventKind, Total
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.report import report_csv, report_page, report_text
from roosterd.simulation.clock import EPOCH
from roosterd.simulation.settings import configured
from roosterd.store import daily
from roosterd.store.daily import midnight
from roosterd.store.database import Store
from tests.core.lifecycle.simulated import nodes, only
from tests.simulation.simulated_site import SimulatedSite
from tests.store.released_databases import restore

SETTINGS = """
[report]\nprice_per_kwh = 0.3\ncurrency = "EUR"\nco2_kg_per_kwh = 0.5
[wake]\ntimeout = "5m"
[[group]]\nname = "rack"\nhosts = "r*"\nwatts = 200
"""


@pytest.fixture(autouse=True)
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def site():
    pool = nodes("r[1-2]", cpus=4)
    pool.add("slow", boot=200)
    site = SimulatedSite(pool, SETTINGS)
    pool.submit(4, 60, requirements=only("r1"))
    pool.submit(1, 60, requirements=only("slow"), user="=cmd|'/c calc'")
    site.run(600)
    pool.submit(1, requirements=only("r2"))
    site.run_until(lambda: site.seen(EventKind.STARTED, "r2"))
    pool.remove_idle_jobs()
    site.run(600)
    return site


def test_the_totals_agree_with_the_pool_and_outlast_the_events(site):
    site.engine.store.prune(100, site.clock.now() + 1)
    report = site.client.ask(TotalsRequest(0, 0))
    assert (report.boots, report.wasted_boots, report.failed_wakes) == (3, 1, 0)
    assert report.machine_hours_asleep == site.client.ask(StatusRequest()).machine_hours_asleep > 0
    other, rack = report.groups
    assert rack.kwh_saved == pytest.approx(0.2 * rack.machine_hours_asleep, abs=0.001)
    assert report.money_saved == pytest.approx(0.3 * report.kwh_saved, abs=0.001)
    assert other.machine_hours_without_watts == other.machine_hours_asleep
    assert (report.jobs_that_waited, rack.wait_p95) == (5, report.wait_median)
    assert 30 <= report.wait_median <= 41 and 200 <= report.wait_p95 <= 210
    assert report.slowest[0].name == "slow"
    assert (report.users[0].boots, report.users[0].wasted_boots) == (2, 1)


def test_a_time_without_the_daemon_is_named_and_counts_nothing():
    site = SimulatedSite(nodes("r1"), SETTINGS)
    site.pool.submit(requirements="false")  # The simulator skips the cycles of an empty queue.
    site.run(60)
    site.stop()
    site.run(7200)
    site.restart()
    site.run(60)
    report = site.client.ask(TotalsRequest(EPOCH, 0))
    before, gap = report.not_seen
    assert (before.start, before.end) == (midnight(date.fromtimestamp(EPOCH)), EPOCH)
    assert 7200 <= gap.end - gap.start <= 7260
    assert report.machine_hours_asleep < 0.06


def test_text_stays_text_on_the_page_and_in_a_spreadsheet(site):
    report, file = site.client.ask(TotalsRequest(0, 0)), io.StringIO()
    names = ["=1+1", "+x", "-x", "@x", " =x", "007", "1e5", "a;=x", "\t=x", "<b>x"]
    report.users = [UserFigures(name, boots=1, wasted_boots=0) for name in names]
    report_csv.write(report, file)
    rows = list(csv.DictReader(io.StringIO(file.getvalue())))
    cells = [row["name"] for row in rows if row["scope"] == "user"]
    assert cells == [*(f"'{name}" for name in names[:7]), "a;'=x", "\\t=x", "<b>x"]
    assert [row["name"] for row in rows if row["scope"] == "day"] == ["2027-01-15"]
    assert "&lt;b&gt;x" in report_page.draw(report) and "<b>" not in report_page.draw(report)


def test_months_are_local_and_old_ones_keep_their_machines_whole():
    config, now = configured(SETTINGS), midnight(date(2027, 12, 1))

    class Clock(SystemClock):
        def now(self):
            return now

    with closing(Store(None)) as store:
        engine, april = Engine(store, config.policy, Clock()), midnight(date(2027, 4, 1))
        days = [daily.day_of(at) for at in (april - 1, april, april + 20 * 86400)]
        keys = [(Total.BOOTS, "rack", ""), (Total.MACHINE_FAILURES, "rack", "r1")]
        store.add_rebuilt_totals([(day, key, 1) for day in days for key in keys], april, april)
        for _ in range(2):
            engine.prune()
        whole = totals_report(engine, config, april, midnight(date(2027, 5, 1)))
        part = totals_report(engine, config, april + 86400, 0)
    assert (whole.boots, whole.least_reliable[0].failed_wakes) == (2, 2)
    assert report_text.period(whole) == "2027-04-01 to 2027-04-30"
    assert (part.boots, part.least_reliable) == (1, [])
    assert "listed from 2027-05-01" in list(report_text.notes(part))[-1]


def test_the_events_of_the_first_release_become_totals_once(tmp_path):
    restore(tmp_path, "1.0.0/pool")
    config, reports = configured("[wake]\nwatts = 100"), []
    for _ in range(2):
        with closing(Store(tmp_path)) as store:
            events = [event for _, event in store.events(None, 0, 0, 1000)]
            engine = Engine(store, config.policy, SystemClock())
            reports.append(totals_report(engine, config, 0, events[-1].at + 1))
    kinds = [(event.kind, event.reason) for event in events]
    first, second = reports
    assert first == second and first.rebuilt
    assert first.boots == kinds.count(("up", "woken")) > 0
    assert first.failed_wakes == sum(kind == "failed" for kind, _ in kinds) > 0
    assert first.kwh_saved == pytest.approx(first.machine_hours_asleep / 10, abs=0.001)
