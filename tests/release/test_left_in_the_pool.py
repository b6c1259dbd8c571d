"""What release 1.1.0 left outside its database is still understood.

Apart from `simulated-pool.packed`, which is the state of the sample database 1.1.0/pool as
roosterd's own ad would carry it, the files in samples/1.1.0 are from a real pool.
"""

import json
import lzma
import shutil
from base64 import b64decode
from pathlib import Path

import pytest

from roosterd.control import advertised_state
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


@pytest.mark.parametrize("pool_kind", ["real", "simulated"])
def test_the_state_in_roosterds_own_ad_loses_no_record(pool_kind):
    """A standby takes over from this state, and may be upgraded before the active roosterd."""
    if pool_kind == "real":
        packed = released_ad("roosterd.ad")["RoosterdState"].strip('"')
    else:
        packed = (SAMPLES / "simulated-pool.packed").read_text().strip()
    packed_again = advertised_state.pack(advertised_state.unpack(packed))
    released, today = (json.loads(lzma.decompress(b64decode(p))) for p in (packed, packed_again))
    # These parts are settings and a plan, whose classes are not stored and may change.
    for part in ("policy", "rules", "last_plan"):
        released.pop(part, None)
    assert losses(released, today) == []


def test_the_ads_of_the_release_are_read_on_another_host_and_taken_over(pool):
    advertise(pool, "UPDATE_STARTD_AD", [released_ad(name) for name in SLEEPERS])
    advertise(pool, "UPDATE_AD_GENERIC", [released_ad("roosterd.ad")])
    pool.wait_until(lambda: len(pool.ads()) == len(SLEEPERS), what="the slot ads have arrived")
    pool.wait_until(lambda: pool.ads('MyType == "Roosterd"', "any"), what="roosterd's ad is there")
    daemon = pool.roosterd(settings(), start=False)

    remote = daemon.json("status")
    assert (remote["remote"]["host"], remote["paused"]["by"]) == ("cm.pool.test", "root")
    assert [window["name"] for window in remote["windows"]] == ["chiller down", "transformer test"]
    assert reasons(machines_of(remote)["draining"]) == [NOTE, "new disk"]

    # This daemon has no database, so it knows only what the marks say.
    daemon.start()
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
