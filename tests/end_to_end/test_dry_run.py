"""A dry run beside a real condor_rooster, and the report of a real run."""

import csv
import json
import signal

from tests.end_to_end.helpers import await_logged, await_starts, await_state, logged, settings
from tests.realpool.daemon import PROGRAM


def test_a_dry_run_with_read_rights_is_found_and_ends_with_the_score(make_pool):
    pool = make_pool("ROOSTER_INTERVAL = 5")
    large = pool.add_sleepers(["n1", "n2", "n3"], cpus=4, boot=10)
    (dead,) = pool.add_sleepers(["dead"], cpus=1, memory=9000)
    dead.dead = True
    reader = pool.token("carol", ["READ"])
    own = {"ROOSTERD_STATE_DIR": str(pool.dir / "trial"), "ROOSTERD_METRICS_LISTEN": ""}
    own["ROOSTERD_WAKE__WATTS"] = "90000"
    trial = pool.spawn([PROGRAM, "run", "--dry-run"], env=reader | own)

    def score():
        found = pool.run([PROGRAM, "status", "--json"], env=reader, check=False).stdout
        return json.loads(found or "{}").get("trial")

    pool.wait_until(score, what="plain `roosterd status` finds the trial")
    pool.submit(3, extra='requirements = Machine != "dead.pool.test"')
    starving = pool.submit(extra="request_memory = 8000", user="bob")
    pool.wait_until(lambda: len(pool.ads("MachineLastMatchTime > 0")) == 4, what="all are matched")
    pool.start_condor_rooster()
    doctor = pool.run([PROGRAM, "doctor"], env=reader, check=False)
    assert doctor.returncode == 0, doctor.stdout
    await_starts(pool, 3)
    pool.wait_until(lambda: score()["never_woke"] and score()["boots"] == 3, what="it is clear")
    used = {slot["Machine"] for slot in pool.ads('State == "Claimed"')}

    report = json.loads(pool.run([PROGRAM, "report", "--json"], env=reader | own).stdout)
    assert (report["dry_run"], report["kwh_saved"], report["share_saved"]) == (True, 0, None)
    assert report["machine_hours_asleep"] > 0

    trial.signal(signal.SIGINT)
    assert trial.wait() == 0
    assert all(node.boots for node in large)
    summary = (
        f"booted 3 machines, of which {3 - len(used)} ran nothing. roosterd would have booted 2."
    )
    assert summary in trial.log()
    assert "dead.pool.test never woke" in trial.log()
    assert f"1 job of bob@pool.test waited on it (cm.pool.test#{starving}.0)" in trial.log()
    assert trial.log().count("would_wake") == 2
    assert not pool.ads("isString(RoosterdMark)")


def test_the_report_has_what_happened_and_remembers_a_machine_that_recovered(pool):
    flaky, good = pool.add_sleepers(["flaky", "good"], boot=4)
    flaky.dead = True
    more = "[report]\nprice_per_kwh = 0.5\nco2_kg_per_kwh = 0.25\n"
    more += '[[group]]\nname = "rack"\nhosts = "good"\nwatts = 90000\n'
    daemon = pool.roosterd(settings('timeout = "20s"', more))
    pool.submit()
    await_logged(daemon, "failed")
    await_starts(pool, 1)
    flaky.dead = False
    daemon.cli("wake", "flaky")
    assert await_state(daemon, flaky, "up")["failed_wakes"] == 1
    daemon.stop()

    report = daemon.json("report", "--since", "1h")
    assert [report[key] for key in ("boots", "wasted_boots", "failed_wakes")] == [2, 0, 1]
    assert [each["name"] for each in report["least_reliable"]] == [flaky.name]
    assert report["users"] == [{"name": "alice@pool.test", "boots": 1, "wasted_boots": 0}]
    waited = logged(daemon, "up")[0]["seconds"] + 20
    assert 0.9 * waited < report["wait_median"] < waited + 10
    rack = report["groups"][1]
    assert abs(rack["kwh_saved"] - 90 * rack["machine_hours_asleep"]) < 0.1 < rack["kwh_saved"]
    assert abs(report["money_saved"] - 0.5 * rack["kwh_saved"]) < 0.001
    assert (
        report["kwh_saved"]
        == json.loads(daemon.cli("status", "--json", check=False).stdout)["kwh_saved"]
    )
    rows = list(csv.DictReader(daemon.cli("report", "--since", "1h", "--csv").stdout.splitlines()))
    assert (rows[0]["scope"], rows[0]["boots"], good.name in str(rows)) == ("pool", "2", True)
