"""Whatever one user or one node writes, the real daemon goes on waking for everyone else."""

import re
from pathlib import Path

from tests.end_to_end.edited_ads import advertise, as_bytes, attributes_of
from tests.end_to_end.fault_helpers import (
    assert_clean_log,
    conditions,
    offspring,
    peak_memory,
    submit_for,
)
from tests.end_to_end.helpers import await_plans, await_state, bmc_group, settings

NASTY = "\x1b]0;x\x07\x1b[2J\x9b1m[bold red]<b>'; DROP TABLE holds;--$(id)\u202e"
# Each line doubles the work. With twice as many, HTCondor's own daemons hang.
BOMB = {f"B{n}": f"B{n - 1} + B{n - 1}" for n in range(1, 15)} | {"B0": "1"}
ODD_VALUES = {
    "bytes": '"\udcff\udcfe"',
    "bytes-in-list": '{ "\udcff" }',
    "bytes-in-name": "'a\udcffb'",
    "nested": "[ a = { 1, [ b = 2 ] } ]",
    "negative": "-9223372036854775807",
    "vast": "1e308",
    "nan": 'real("NaN")',
    "error": "error",
    "escapes": f'"{NASTY}"',
    "deep": "1" + "+1" * 5000,
    "huge": '"' + "x" * 300_000 + '"',
    "costly": "B14",
}
UNPRINTABLE = "TARGET.'a\udcffb'"
HELPERS = {"'a\udcffb'": "1"}


def assert_within_a_gigabyte(daemon):
    assert peak_memory(daemon, with_offspring=True) < 1 << 30


def test_no_machine_ad_stops_the_waking_of_another(pool):
    (good,) = pool.add_sleepers("good")
    pool.negotiator.kill()  # Some of these ads are too much for it.
    model = attributes_of(pool, good) | {"HardwareAddress": '"02:00:00:00:00:99"'}
    read = "Cpus Memory Start DaemonStartTime NumDynamicSlots WakePort SubnetMask JobStarts JobId "
    read += "MachineResources RemoteUser Unhibernate RoosterdMark RoosterdFailures Draining Arch"

    def ad(name, changes):
        names = {"Name": f'"slot1@{name}.pool.test"', "Machine": f'"{name}.pool.test"'}
        return model | names | changes

    ads = [ad("nameless", {}), ad("unread", HELPERS), ad("x", {"Machine": f'"{NASTY}"'})]
    del ads[0]["Name"]
    ads.append(ad("greedy", {"Start": "{" + ",".join(f"TARGET.A{n}" for n in range(1960)) + "}"}))
    for kind, value in ODD_VALUES.items():
        needed = BOMB if kind == "costly" else HELPERS if kind == "bytes-in-name" else {}
        some = ["Arch"] if kind == "huge" else read.split()
        ads.append(ad(f"all-{kind}", needed | dict.fromkeys(some, value)))
        ads.append(ad(f"cpus-{kind}", needed | {"Cpus": value, "Offline": "false"}))
        ads.append(ad(f"machine-{kind}", needed | {"Machine": value}))
    advertise(pool, "UPDATE_STARTD_AD", ads)
    listing = ("condor_status", "-af", "MyType")
    pool.wait_until(
        lambda: len(pool.condor(*listing).stdout.split()) > 3 * len(ODD_VALUES),
        what="the collector has taken the ads",
    )

    daemon = pool.roosterd(settings())
    await_plans(daemon, 1)
    assert "over 262144 bytes" in str(conditions(daemon))
    advertise(pool, "UPDATE_STARTD_AD", [attributes_of(pool, good) | {"Start": "TARGET.Wanted"}])
    pool.submit(extra=f'+Wanted = true\nrequirements = Machine == "{good.name}"')
    await_state(daemon, good, "up")

    pool.submit(50)
    invalidation = {"MyType": '"Query"', "TargetType": '"Machine"', "Requirements": "true"}
    await_plans(daemon, 2)
    advertise(pool, "INVALIDATE_STARTD_ADS", [invalidation])  # The daemon now plans on cached ads.
    await_plans(daemon, 2)
    assert {kind for kind, _ in conditions(daemon)} <= {"ad_skipped", "cannot_mark"}
    assert_within_a_gigabyte(daemon)
    assert_clean_log(daemon)


def edit_jobs(pool, job, attributes):
    """What condor_submit would refuse, any user can still do with condor_qedit."""
    (pool.dir / "edits").write_bytes(as_bytes(attributes))
    pool.condor("condor_qedit", job, "-edits", pool.dir / "edits", user="bob")


def test_no_job_stops_the_waking_for_another_user(pool):
    up = pool.add_node("up")
    (good,) = pool.add_sleepers("good")
    pool.submit(user="bob")
    pool.wait_until(pool.starts, what=f"a job runs on {up.name}")
    pool.negotiator.kill()  # Some of these jobs are too much for it.
    edit_jobs(pool, "1.0", {"Cmd": UNPRINTABLE})

    never = "requirements = false\n"
    read = ["Requirements", "Rank", "RequestMemory", "RequestGPUs", "MinHosts", "ConcurrencyLimits"]
    cluster = pool.submit(2 * len(ODD_VALUES), user="bob", extra=never)
    for number, (kind, value) in enumerate(ODD_VALUES.items()):
        needed = BOMB if kind == "costly" else {}
        for job, names in ((2 * number, read[:1]), (2 * number + 1, read[1:])):
            edit_jobs(pool, f"{cluster}.{job}", needed | dict.fromkeys(names, value))
    factory = pool.submit(100, user="bob", extra=f"{never}max_idle = 1")
    edit_jobs(pool, factory, {"Rank": UNPRINTABLE})
    references = ",".join(f"TARGET.A$(Process)_{n}" for n in range(250))
    pool.submit(200, user="bob", extra=f"requirements = member(1, {{{references}}})")

    daemon = pool.roosterd(settings())
    await_plans(daemon, 1)
    submit_for(pool, good)
    await_state(daemon, good, "waking")
    assert {kind for kind, _ in conditions(daemon)} == {"ad_skipped"}
    assert_within_a_gigabyte(daemon)
    assert_clean_log(daemon)


def every_output(daemon, node, job):
    commands = [["status"], ["plan"], ["inventory"], ["config show"], ["config check"]]
    commands += [[name, "--json"] for name in ("status", "inventory", "config show", "timeline")]
    commands += [["timeline"], ["why", node.short_name], ["why", job], ["doctor"]]
    outputs = {}
    for command in commands:
        done = daemon.cli(*command, check=False)
        assert done.returncode in (0, 1), done.stderr
        assert "Traceback" not in done.stderr
        outputs[" ".join(command)] = done.stdout + done.stderr
    fetch = "import httpx; print(httpx.get('http://127.0.0.1:9400/metrics').text)"
    outputs["metrics"] = daemon.pool.run(["python", "-c", fetch]).stdout
    return outputs | {"log": daemon.log()}


def test_text_stays_text_and_secrets_stay_secret_in_every_output(pool):
    by_bmc = pool.add_node("bybmc", bmc=True, dead=True)
    held = pool.add_node("held")
    pool.put_to_sleep()
    secrets = [by_bmc.bmc.password, "broker-s3cret", "5e:c0:4e:0a:11:22", "hook-s3cret"]
    secrets.append((pool.dir / "tokens/condor/token").read_text().strip().rpartition(".")[2])
    broker, secureon = (pool.sandbox.write(f"secret{n}", secrets[n], 0o600) for n in (1, 2))
    more = f"""
        [log]\nlevel = "debug"\nformat = "console"
        [mqtt]\nhost = "127.0.0.1"\nuser = "roosterd"\npassword_file = "{broker}"
        [events]\nmqtt = true\nhook = ["/bin/false", "--token={secrets[3]}"]
        {bmc_group(by_bmc, ["ipmi", "wol"])}
    """
    daemon = pool.roosterd(settings(f'wol_secureon_file = "{secureon}"', more))
    await_state(daemon, held, "asleep")
    daemon.cli("drain", "held", "--reason", f'{NASTY}"\\\nStart = true', check=False)
    cluster = pool.submit(extra=f'requirements = Arch != "{NASTY.replace("$", "")}"')
    unmatched = pool.submit(extra=f'requirements = Arch == "{NASTY.replace("$", "")}"')
    assert await_state(daemon, by_bmc, "waking")["wake"]["jobs"][0]["job_ids"] == f"{cluster}.0"
    pool.wait_until(lambda: by_bmc.bmc.actions, what="the password has been used")
    pool.wait_until(lambda: held.slots()[0].get("RoosterdMark") == "held", what="it is marked")
    assert held.slots()[0]["Start"] is False

    outputs = every_output(daemon, held, f"{unmatched}.0")
    outputs["refusal"] = daemon.cli("wake", NASTY, check=False).stderr
    for name in ("status", "timeline", "why held", "log"):
        assert "DROP TABLE" in outputs[name], name
    assert "[bold red]<b>" in outputs["status"]
    for name, text in outputs.items():
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text), name

    for part in ("cmdline", "environ"):
        outputs[part] = Path(f"/proc/{daemon.program.pid}/{part}").read_text()
        outputs[f"{part} of its offspring"] = "".join(offspring(daemon, part).values())
    for file in daemon.state_dir.glob("roosterd.db*"):
        outputs[file.name] = file.read_text(errors="replace")
    outputs["ads"] = pool.condor("condor_status", "-any", "-l").stdout
    assert [(name, s) for name, text in outputs.items() for s in secrets if s in text] == []
