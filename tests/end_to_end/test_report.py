"""The report's hours and energy on a real pool."""

import csv
import time

import pytest

from tests.end_to_end.helpers import await_plans, await_starts, await_state, bmc_group, settings

WATTS = "watts = 360000\nbusy_watts = 720000"  # A second is 0.1 kWh when idle, and 0.2 when busy.


def test_the_report_shows_what_was_used_and_what_kept_machines_on(pool):
    (sleeper,) = pool.add_sleepers("sleeper")
    worker = pool.add_node("worker")
    spare = pool.add_node("spare", bmc=True)
    pool.wait_until_up([worker, spare])
    pool.submit(extra=f'requirements = Machine == "{worker.name}"')
    await_starts(pool, 1)
    pool.wait_until(lambda: pool.ads('State == "Claimed"'), what="the collector shows the job")
    group = bmc_group(spare, ["wol"], 'sleep_method = "ipmi"\nsleep_after = "1s"\nspares = 1')
    began = time.time()
    daemon = pool.roosterd(settings(WATTS, group))
    await_state(daemon, sleeper, "asleep")
    await_plans(daemon, 5)
    before = daemon.json("report", "--since", "1d")
    daemon.kill()
    killed = time.time()
    time.sleep(5)
    pause = time.time() - killed
    daemon.start()
    await_plans(daemon, 5)
    daemon.stop()
    ran = time.time() - began - pause

    report = daemon.json("report", "--since", "1d")
    seconds = report["kwh_saved"] / 0.1
    assert before["kwh_saved"] / 0.1 + 6 < seconds < ran
    assert report["kwh_used"] == pytest.approx(0.3 * seconds, abs=0.01)
    assert (report["share_saved"], report["machine_hours_unknown"]) == (0.25, 0)
    assert report["machine_hours_observed"] == pytest.approx(3 * seconds / 3600, abs=0.001)
    main_reason = report["idle_reasons"][0]
    assert main_reason["why"] == "warm_spare"
    assert main_reason["kwh_idle"] > 0.7 * report["kwh_idle"]
    assert "spares" in report["reason_words"]["warm_spare"]["advice"]
    assert [machine["name"] for machine in report["most_idle"]] == [spare.name]

    assert "so 25.0% was saved" in daemon.cli("report", "--since", "1d").stdout
    table = daemon.cli("report", "--since", "1d", "--csv").stdout
    assert next(csv.DictReader(table.splitlines()))["share_saved"] == "0.25"
    daemon.cli("report", "--since", "1d", "--html", str(page := pool.dir / "report.html"))
    assert "it is a warm spare" in page.read_text()
