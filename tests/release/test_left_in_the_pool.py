"""What release 1.1.0 left outside its database is still understood.

The files in samples/1.1.0 are from a real pool.
"""

import json
import shutil
from pathlib import Path

from roosterd.install import journal
from tests.end_to_end.edited_ads import advertise
from tests.end_to_end.helpers import settings
from tests.release.surface import PROJECT
from tests.store.comparison import losses
from tests.store.released_databases import NOTE

SAMPLES = Path(__file__).parent / "samples/1.1.0"
SLEEPERS = ("held.ad", "quarantined.ad", "restored.ad")


def released_ad(name):
    """The collector stamps the ad with a new time, as when it was first sent."""
    lines = (SAMPLES / name).read_text(encoding="utf-8").splitlines()
    return dict(line.split(" = ", 1) for line in lines if not line.startswith("LastHeardFrom "))


def machines_of(report):
    return {machine["name"].partition(".")[0]: machine for machine in report["machines"]}


def reasons(machine):
    return [hold["reason"] for hold in machine["holds"]]


def test_the_ads_of_the_release_are_taken_over(pool):
    advertise(pool, "UPDATE_STARTD_AD", [released_ad(name) for name in SLEEPERS])
    pool.wait_until(lambda: len(pool.ads()) == len(SLEEPERS), what="the slot ads have arrived")

    # This daemon has no database, so it knows only what the marks say.
    daemon = pool.roosterd(settings())
    pool.wait_until(lambda: daemon.json("status")["planned_at"], what="roosterd has planned")
    machines = machines_of(daemon.json("status"))
    assert (machines["held"]["state"], reasons(machines["held"])) == ("asleep", [NOTE])
    assert (machines["dead"]["state"], machines["dead"]["failures"]) == ("quarantined", 1)
    assert (machines["stopped"]["state"], machines["stopped"]["holds"]) == ("asleep", [])

    daemon.cli("release", "held", "dead")
    unmarked = "RoosterdMark =?= undefined && Start =?= true"
    pool.wait_until(lambda: len(pool.ads(unmarked)) == len(SLEEPERS), what="START is as it was")


def test_a_node_that_gets_todays_drop_in_keeps_the_holds_in_its_file(pool):
    drop_in = (PROJECT / "config/condor/execute-node.conf").read_text()
    node = pool.add_node("n1", config=drop_in, on=False, boot=0)
    (node.disk / "spool").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(SAMPLES / "roosterd-hold", node.disk / "spool/roosterd-hold")
    node.power_on()
    daemon = pool.roosterd(settings())

    def held():
        machine = machines_of(daemon.json("status")).get("n1")
        return machine if machine and machine["holds"] and machine["gate"] == "closed" else None

    machine = pool.wait_until(held, what="roosterd finds the holds on the node")
    assert reasons(machine) == [f"root: {NOTE}", "root: new disk"]


def test_the_journal_of_init_loses_nothing(tmp_path):
    journal.save(tmp_path, journal.read(SAMPLES / "init"))
    released, today = (
        json.loads((f / "init.json").read_text()) for f in (SAMPLES / "init", tmp_path)
    )
    assert losses(released, today) == []


def test_init_undoes_what_the_release_set_up(pool):
    site = pool.dir / "site"
    (site / "config.d").mkdir(parents=True)
    text = (SAMPLES / "init/init.json").read_text().replace("/run/site", str(site))
    (site / "init.json").write_text(text)
    drop_in = shutil.copy(SAMPLES / "init/99-roosterd-manager.conf", site / "config.d")
    file = site / "roosterd.toml"
    file.write_text(json.loads(text)["appended"][str(file)])

    steps = pool.run(["roosterd", "init", "--undo", "--dry-run", "--config", file]).stdout

    assert f"Remove {drop_in}" in " ".join(steps.split())
    assert f"Take the added groups out of {file}" in " ".join(steps.split())
