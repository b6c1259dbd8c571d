"""Two managers under a real condor_had and an access point, on a pool as get_htcondor makes it."""

import signal

import pytest

from tests.end_to_end.helpers import (
    await_plans,
    await_starts,
    await_state,
    logged,
    settings,
    start_broker,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN
from tests.realpool.sandbox import send
from tests.realpool.secured_pool import CONDOR, Installed, SecuredPool

SENT = ("started", "sent")
GPU = f"{DROP_IN}\nMACHINE_RESOURCE_GPUs = GPU-1\n"
# The forger is an active roosterd of a later term, whose outage evicts every job at once.
FORGE = """
import sys, time, classad2, htcondor2
from dataclasses import replace
from roosterd.core.enums.service import WindowKind
from roosterd.core.model.service import Window
from roosterd.state import collector_ad

command, hosts = sys.argv[1], ("cm.pool.test", "cm2.pool.test")
ads = htcondor2.Collector(hosts[0]).query(htcondor2.AdType.Generic, "RoosterdActive")
image, now = collector_ad.unpack(ads[0]["RoosterdImage"]), time.time()
outage = Window(WindowKind.OUTAGE, "forged", by="root", start=now, end=now + 3600, no_jobs=True)
forged = replace(image.global_state, term=99, windows=(replace(outage, evict=True),))
packed = collector_ad.pack(replace(image, global_state=forged))
for machine in ("a.pool.test", *hosts):
    for kind in ("Generic", "Roosterd"):
        ad = classad2.ClassAd(str(ads[0]))
        ad.update({"MyType": kind, "Name": f"roosterd@{machine}", "Machine": machine})
        ad.update({"RoosterdImage": packed, "RoosterdDigest": "forged", "RoosterdTerm": 99})
        ad.update({"MyAddress": "<10.77.0.99:9618>", "ScheddName": "ap.pool.test"})
        del ad["LastHeardFrom"]
        if command == "UPDATE_OWN_SUBMITTOR_AD":  # The collector checks only the name.
            ad["Name"] = "bob@pool.test"
        if command == "PRINT":
            print(ad.printOld().strip())
            sys.exit()
        for host in hosts:
            htcondor2.Collector(host).advertise([ad], command)
"""
READ_STATUS = """
from paho.mqtt.subscribe import simple
print(simple("roosterd/status", hostname="127.0.0.1").payload.decode())
"""


@pytest.fixture
def pool(make_pool):
    return make_pool(kind=SecuredPool)


def set_up(pool, use, toml):
    """Returns the roosterd of the primary, the backup and the access point."""
    primary, backup = Installed(pool.primary, toml), Installed(pool.manager, toml)
    for manager in (primary, backup):
        manager.cli("init", use, "--yes", check=False)  # The other collector has no drop-in yet.
    for manager in (primary, backup):
        assert "0 errors" in manager.cli("doctor").stdout
        manager.start()
    pool.wait_until(lambda: standby_of(primary) is None, what="the primary is active")
    pool.wait_until(lambda: standby_of(backup) == pool.primary.name, what="the other knows it")
    return primary, backup, Installed(pool.access_point)


def standby_of(daemon):
    return daemon.status()["standby"]


def await_one_verdict(pool, hosts, subject, words):
    def verdicts():
        *managers, access_point = hosts
        answers = [each.json("why", subject) for each in managers]
        answers.append(access_point.users_json("why", subject))
        said[:] = [answer.get("verdict", "") for answer in answers]
        return len(set(said)) == 1 and words in said[0]

    said = []
    try:
        pool.wait_until(verdicts, 60, f"all say {words}")
    except AssertionError as error:
        raise AssertionError(said) from error


def crash(pool, primary):
    primary.kill()
    send(pool.primary._processes(), signal.SIGKILL)


def test_the_standby_takes_over_with_all_that_was_ordered_and_gives_back(pool):
    held = pool.add_node("held", config=DROP_IN)
    dead, good = pool.add_sleepers(["dead", "good"], config=DROP_IN)
    dead.dead = True
    for node in pool.nodes:
        node.reconfigure("STARTD.ALLOW_ADMINISTRATOR = $(ALLOW_ADMINISTRATOR) roosterd@*")
    primary, backup, ap = set_up(pool, "full", settings('timeout = "12s"\nmax_failures = 1'))
    assert "give the command on cm2" in backup.cli("wake", "good", check=False).stderr
    for order in ("pause", "drain good --reason fan", "config set wake.timeout 1m"):
        refused = ap.cli(order, check=False)
        assert (refused.returncode, "runs on cm2.pool.test" in refused.stderr) == (1, True)
    assert not ap.state_dir.exists()

    await_gate(primary, held, "open")
    primary.cli("drain", "held", "--reason", "new DIMMs")
    primary.cli("wake", "dead", check=False)
    await_state(primary, dead, "quarantined")
    primary.cli("outage", "held", "--from", "2099-01-01 06:00", "--to", "14:00")
    primary.cli("pause")  # The crash follows at once, so the order must be in the ad already.
    crash(pool, primary)
    assert not [line for event in SENT for line in logged(backup, event) if "machine" in line]
    packets, job = len(dead.packets), str(pool.submit())
    pool.wait_until(lambda: standby_of(backup) is None, what="the standby has taken over")
    await_one_verdict(pool, (backup, ap), job, "paused")
    for status in (backup.json("status"), ap.users_json("status")):
        by_name = {machine["name"]: machine for machine in status["machines"]}
        hold = by_name[held.name]["hold"]
        assert (hold["by"], hold["reason"], len(status["windows"])) == ("root", "new DIMMs", 1)
        assert (by_name[dead.name]["state"], status["paused"]["by"]) == ("quarantined", "root")
    # The old primary's database is out of date, and must neither be shown nor be changed.
    assert primary.json("status")["remote"]["host"] == pool.manager.name
    assert "runs on cm.pool.test" in primary.cli("resume", check=False).stderr

    assert not good.packets
    backup.cli("resume")
    await_starts(pool, 1)
    assert ([s.machine for s in pool.starts()], len(dead.packets)) == ([good.name], packets)

    backup.cli("release", "held")
    await_gate(backup, held, "open")
    terms = len(logged(primary, "took_over"))  # On a loaded host, a lease may have lapsed before.
    pool.primary._start_master()
    primary.start()
    again = pool.wait_until(lambda: logged(primary, "took_over")[terms:], 180, "it is active again")
    began, ended = (logged(backup, event)[-1]["timestamp"] for event in ("took_over", "stood_down"))
    assert began < ended < again[0]["timestamp"]
    await_plans(primary, 2)
    assert primary.cli("status", "--held", "--names").stdout == ""
    assert primary.status()["paused"] is None


def test_all_hosts_give_one_verdict_and_forged_ads_change_nothing(pool):
    busy = pool.add_node("busy", config=DROP_IN)
    gpu = pool.add_node("gpu", config=GPU, slow_shutdown=True)
    start_broker(pool)
    toml = settings(more='[mqtt]\nhost = "cm.pool.test"\n[events]\nmqtt = true')
    hosts = primary, backup, ap = set_up(pool, "wake", toml)
    pool.submit(extra='requirements = Machine == "busy.pool.test"')
    await_starts(pool, 1)
    await_state(primary, gpu, "up")
    pool.put_to_sleep(gpu)
    primary.cli("drain", "gpu", "--reason", "new fan")
    job = str(pool.submit(extra="request_gpus = 1"))
    held = f'Machine == "{gpu.name}" && Offline && RoosterdMark == "held" && TotalGPUs == 1'
    for collector in (0, 1):
        pool.wait_until(lambda at=collector: pool.ads(held, collector=at), what="its ad is back")
    await_one_verdict(pool, hosts, job, f"are held: {gpu.name}")

    stood_down = len(logged(primary, "stood_down"))
    for identity, command in ((CONDOR, "UPDATE_AD_GENERIC"), ("bob", "UPDATE_OWN_SUBMITTOR_AD")):
        pool.wait_until(lambda: pool.ads("RoosterdActive && RoosterdTerm < 99", "generic"))
        pool.run(["python", "-c", FORGE, command], pool.token(identity))
        forged = f'RoosterdTerm == 99 && split(AuthenticatedIdentity, "@")[0] == "{identity[:6]}"'
        pool.wait_until(lambda forged=forged: pool.ads(forged, "any"), what="the forgery is in")
        assert ap.users_json("status")["windows"] == []
    # In a node's last ad before its sleep, the collector keeps whatever identity the node wrote.
    ad = pool.run(["python", "-c", FORGE, "PRINT"]).stdout
    ad += 'AuthenticatedIdentity = "roosterd@pool.test"\n'
    pool.condor("condor_advertise", "UPDATE_STARTD_AD_WITH_ACK", input=ad)
    forged = 'RoosterdTerm == 99 && AuthenticatedIdentity == "roosterd@pool.test"'
    pool.wait_until(lambda: pool.ads(forged, "any"), what="the forgery is in")
    assert ap.users_json("status")["windows"] == []
    await_plans(primary, 3)
    await_one_verdict(pool, hosts, job, f"are held: {gpu.name}")
    for status in (primary.json("status"), backup.json("status"), ap.users_json("status")):
        assert status["windows"] == []
        assert [each["name"] for each in status["machines"] if each["holds"]] == [gpu.name]
    assert (len(logged(primary, "stood_down")), standby_of(backup)) == (stood_down, "cm2.pool.test")
    assert (pool.evictions(), busy.state) == ([], "running")

    backup.kill()
    primary.cli("release", "gpu")
    await_starts(pool, 2)
    assert pool.run(["python", "-c", READ_STATUS]).stdout == "online\n"


READ_CLAIM_IDS = """
import htcondor2
ads = htcondor2.Collector("cm.pool.test").query(htcondor2.AdType.StartdPrivate)
assert ads, "refused"
"""


@pytest.mark.parametrize("use", ["trial", "wake", "full"])
def test_only_the_token_of_full_reads_the_pools_secrets(pool, use):
    node = pool.add_node("n1")
    pool.wait_until_up()
    manager = Installed(pool.manager)
    for step in ("wake", use):  # The drop-in stays when a site goes back to a trial.
        manager.cli("init", step, "--yes", check=False)
    token = manager.config_file.with_name("condor.token").read_text()
    only = pool.sandbox.write("only/token", token, 0o600).parent
    env = pool.without_the_key() | {"_CONDOR_SEC_TOKEN_DIRECTORY": str(only)}
    env["_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS"] = "IDTOKENS"
    reading = pool.run(["python", "-c", READ_CLAIM_IDS], env, check=False)
    assert (reading.returncode == 0) == (use == "full"), reading.stderr
    # The node grants roosterd nothing, so only its remote-administration key opens it.
    words = ("condor_reconfig", "-pool", "cm.pool.test", "-name", node.name, "-master")
    pool.condor(*words, env=env, check=False)
    outcome = "Reconfiguring all managed daemons" if use == "full" else "Command not authorized"
    pool.wait_until(lambda: outcome in node.log("MasterLog"), 30, outcome)
