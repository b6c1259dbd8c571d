"""Each of doctor's checks fires on a real pool, and is cured by the fix that it gives."""

import json
import re

from tests.deploy import install_page
from tests.end_to_end.explain.preempting import BY_PRIORITY, reconfigure_negotiator
from tests.end_to_end.helpers import await_plans, await_starts, settings
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN, MANAGER_DROP_IN

WAKING = install_page.scopes("A token to wake and mark")
DRAINING = install_page.scopes("A token that also drains and powers down")


def examine(daemon):
    """Returns the findings that are not ok, as {check: "level: message"}."""
    done = daemon.cli("doctor", "--json", check=False)
    assert done.stdout, done.stderr
    faults = {}
    for finding in json.loads(done.stdout)["findings"]:
        if finding["level"] != "ok":
            assert finding["fix"]
            line = f"{finding['level']}: {finding['message']}\n"
            faults[finding["check"]] = faults.get(finding["check"], "") + line
    assert done.returncode == any("error: " in text for text in faults.values())
    return faults


def may(pool, token, right, *where):
    done = pool.condor("condor_ping", *where, right, env=token, check=False)
    return "succeeded" in done.stdout


def test_the_managers_faults_are_found_and_the_drop_in_cures_them(make_pool):
    pool = make_pool("COLLECTOR_PERSISTENT_AD_LOG =")
    pool.start_condor_rooster()
    pool.wait_until(lambda: pool.ads("ROOSTER_StartTime > 0", "master"))
    pool.wait_until(lambda: pool.ads(kind="negotiator"))
    toml = '[pool]\ntimeout = "8s"\n[wake]\non_failure = "absent"'
    daemon = pool.roosterd(toml, pool.token("roosterd-wake", WAKING), start=False)

    faults = examine(daemon)
    assert faults.keys() == {
        *("rights_mark", "rights_advertise", "rights_own_ad", "persistent_ad_log"),
        *("absent_requirements", "condor_rooster", "sleeper_rank", "hold_list", "versions"),
        "rights_negotiator",
    }
    assert "roosterd-wake@pool.test has neither ADVERTISE_STARTD" in faults["rights_mark"]
    assert faults["condor_rooster"].startswith("error")

    pool.reconfigure(f"{MANAGER_DROP_IN}\nDAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD")
    pool.wait_until(lambda: not pool.ads("ROOSTER_StartTime > 0", "master"), 30)
    pool.wait_until(lambda: examine(daemon).keys() == {"versions"}, 30)

    pool.schedds[0].kill()
    assert "cm.pool.test cannot be read" in examine(daemon)["schedds"]
    pool.collectors[0].kill()
    assert examine(daemon).keys() == {"collector", "pool"}


def test_the_least_token_wakes_and_marks_and_administers_nothing(make_pool):
    pool = make_pool(MANAGER_DROP_IN)
    large = pool.add_node("large", cpus=4)
    small, dead = pool.add_sleepers("small dead", boot=1)
    dead.dead = True
    pool.wait_until_up([large])

    pool.submit(1)  # With the stock rank, a small sleeper would take this match for ever.
    pool.wait_until(pool.starts, what="the job starts on the machine that is up")

    token = pool.token("roosterd-wake", WAKING)
    toml = '[wake]\non_failure = "absent"\nmax_failures = 1\n[[host]]\nname = "dead"\ntimeout = 3'
    daemon = pool.roosterd(toml, token)
    pool.wait_until(lambda: len(daemon.json("status")["machines"]) == 3)
    daemon.cli("wake", "small", "dead", check=False)
    pool.wait_until_up([small])
    pool.wait_until(lambda: pool.ads("Absent && isString(RoosterdMark)"), what="it is marked")
    assert dead.slots() == []

    assert not may(pool, token, "NEGOTIATOR", "-type", "collector")
    assert may(pool, token, "DAEMON", "-type", "collector")
    assert not may(pool, token, "ADMINISTRATOR", "-type", "collector")
    for right in ("NEGOTIATOR", "DAEMON", "ADMINISTRATOR"):
        assert not may(pool, token, right, "-type", "schedd")

    daemon.stop()
    daemon.cli("release", "--all-marks")
    assert [slot["Start"] for slot in dead.slots()] == [True]


def test_the_nodes_faults_are_found_and_cured(make_pool):
    pool = make_pool(MANAGER_DROP_IN)
    n1 = pool.add_node("n1", config=DROP_IN, bmc=True)
    n2 = pool.add_node("n2", mac=n1.mac.replace("77", "78"))
    pool.wait_until_up()
    ad = 'MyType = "Machine"\nName = "{0}"\nMachine = "{0}"\nMyAddress = "<10.77.0.{1}:9618>"\n'
    ad += 'Offline = true\nHardwareAddress = "{2}"\n'
    ads = [ad.format("zero", 90, "00:00:00:00:00:00"), ad.format("clone", 91, n2.mac)]
    pool.condor("condor_advertise", "-multiple", "UPDATE_STARTD_AD", input="\n".join(ads))
    secret = pool.sandbox.write("wrong.secret", "not-the-password")
    toml = f"""
        [[group]]
        name = "rack"
        hosts = "n1"
        bmc = "{{host}}-ipmi"
        bmc_user = "admin"
        bmc_password_file = "{secret}"
        sleep_method = "ipmi"
        [[hold]]
        hosts = "n[1-2]"
        reason = "fans"
    """
    daemon = pool.roosterd(toml, pool.token("roosterd-wake", WAKING), start=False)

    faults = examine(daemon)
    assert re.match("error: .* all zeros for zero", faults["mac_missing"])
    assert re.match(f"error: clone,n2.pool.test share {n2.mac}", faults["mac_duplicate"])
    assert "n2.pool.test" in faults["drop_in"]
    assert "n1.pool.test is held, but its gate is not closed" in faults["holds"]
    assert "n2.pool.test is held, but it has no gate" in faults["holds"]
    assert "lacks ADMINISTRATOR rights on n[1-2].pool.test" in faults["rights_nodes"]
    assert "ipmi of n1.pool.test: the login was refused" in faults["devices"]

    rights = install_page.block("Its rights on a node")
    n1.reconfigure(rights)
    n2.cut()
    n2.config, n2.boot = DROP_IN + rights, 0
    n2.power_on()
    secret.write_text(n1.bmc.password)
    ethers = pool.sandbox.write("ethers", "02:00:00:00:00:01 zero\n02:00:00:00:00:02 clone\n")
    daemon.configure(f'inventory = ["{ethers}"]\n[negotiation]\ninterval = 2\n{toml}')
    daemon.env = token = pool.token("roosterd", DRAINING)
    daemon.start()
    pool.wait_until(lambda: len(pool.ads('regexp("^closed", RoosterdHold)')) == 2, what="held")

    faults = examine(daemon)
    assert faults.keys() == {"versions", "drop_in", "mac_differs", "wake_on_lan"}
    assert "drop-in on clone,zero," in faults["drop_in"]
    assert n1.bmc.calls
    assert (n1.bmc.actions, n1.packets, n2.packets) == ([], [], [])
    assert may(pool, token, "ADMINISTRATOR", "-type", "collector")  # It reloads the list of holds.
    for kind in ("master", "negotiator", "schedd"):
        assert not may(pool, token, "ADMINISTRATOR", "-type", kind)

    n1.reconfigure("START = true")
    pool.wait_until(lambda: n1.slots()[0]["Start"] is True)
    faults = examine(daemon)
    assert "START gets past its gate" in faults["holds"]
    assert "On n1.pool.test, a slot's START" in faults["drop_in"]


def test_the_larger_token_powers_down_and_one_silent_collector_hides_nothing(make_pool):
    pool = make_pool(MANAGER_DROP_IN, collectors=2)
    n1 = pool.add_node("n1", config=DROP_IN + install_page.block("Its rights on a node"), bmc=True)
    pool.wait_until_up()
    toml = f"""
        pool = {{ timeout = "8s" }}
        negotiation = {{ interval = 2 }}
        [[host]]
        name = "n1"
        bmc = "n1-ipmi"
        bmc_user = "admin"
        bmc_password_file = "{n1.bmc.password_file}"
        sleep_method = "ipmi"
    """
    daemon = pool.roosterd(toml, pool.token("roosterd", DRAINING))
    pool.wait_until(lambda: [m["gate"] for m in daemon.json("status")["machines"]] == ["open"])
    daemon.cli("sleep", "n1")
    pool.wait_until(lambda: n1.state == "off" and pool.ads("Offline"), what="its ad is restored")
    daemon.stop()

    pool.collectors[1].freeze()
    faults = examine(daemon)
    assert faults.keys() - {"policy_readable"} == {"collector", "versions", "wake_on_lan"}
    assert "cm2.pool.test cannot be read" in faults["collector"]


def test_the_older_drop_ins_rank_is_flagged_where_the_pool_preempts(make_pool):
    pool = make_pool(
        "NEGOTIATOR_PRE_JOB_RANK = $(NEGOTIATOR_PRE_JOB_RANK) - 1e9 * (Offline =?= true)"
    )
    pool.wait_until(lambda: pool.ads(kind="negotiator"))
    daemon = pool.roosterd(start=False)
    assert "sleeper_rank" not in examine(daemon)
    reconfigure_negotiator(pool, BY_PRIORITY)
    assert "A job is then evicted" in examine(daemon)["sleeper_rank"]
    reconfigure_negotiator(pool, MANAGER_DROP_IN)
    assert examine(daemon).keys() <= {"versions", "nodes"}
    reconfigure_negotiator(pool, "NEGOTIATOR_SLOT_CONSTRAINT = Rack =!= 2")
    assert "hold_list" in examine(daemon)


def test_the_drop_ins_of_earlier_releases_are_named_and_a_reconfig_upgrades_them(pool):
    folder = install_page.CHECKOUT / "tests/release/drop-ins"
    site = "ROOSTERD_BOOT_DELAY = 0\n"
    first = pool.add_node("first", config=site + (folder / "execute-node-1.0.0.conf").read_text())
    second = pool.add_node("second", config=site + (folder / "execute-node-1.1.0.conf").read_text())
    pool.add_node("current", config=DROP_IN)
    pool.add_node("bare")
    daemon = pool.roosterd(settings())
    for node in (first, second):
        await_gate(daemon, node, "open")
    pool.wait_until_up()
    daemon.cli("drain", "second", "--reason", "fan")
    pool.put_to_sleep(first)

    older, old = examine(daemon)["old_drop_in"].splitlines()
    assert re.match("warning: .* on first.pool.test is of release 1.0.0.* `maintain`", older)
    assert re.match("warning: .* on second.pool.test is of release 1.1.0.* its owner", old)

    second.config = site
    second.reconfigure(DROP_IN)
    pool.wait_until(lambda: "RoosterdDropIn" in second.slots()[0], what="it has the new drop-in")
    assert examine(daemon)["old_drop_in"].splitlines() == [older]
    assert pool.ads(f'Machine == "{second.name}" && Start =?= false')


def test_a_node_with_no_shell_takes_jobs_and_is_known_to_have_no_gate(pool):
    pool.add_node("linux", config=DROP_IN, has_shell=False)
    pool.add_node("windows", config=f"IsWindows = true\n{DROP_IN}")
    daemon = pool.roosterd(settings())
    pool.submit(2)
    await_starts(pool, 2)
    await_plans(daemon, 1)

    assert [machine["gate"] for machine in daemon.status()["machines"]] == ["none", "none"]
    for name in ("linux", "windows"):
        refused = daemon.cli("drain", name, "--reason", "fan", check=False)
        assert refused.returncode == 1
        assert "jobs can still start there" in refused.stdout + refused.stderr
    faults = examine(daemon)
    assert "cannot run its shell jobs on linux.pool.test,windows.pool.test" in faults["drop_in"]
    assert "old_drop_in" not in faults
