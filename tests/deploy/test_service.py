"""The install page, followed on a fresh Debian 13: under systemd, then under condor_master."""

import json
import re
import subprocess
import time

import pytest

from tests.deploy import install_page
from tests.peer_helpers import need

UNIT = install_page.CHECKOUT / "systemd/roosterd.service"
SETTINGS = """
[negotiation]
interval = "2s"

[[group]]
name = "rack"
hosts = "n1"
wol_broadcast = "127.0.0.1"
bmc = "127.0.0.1"
bmc_user = "admin"
bmc_password_file = "bmc.secret"
"""
SLEEPER = """
MyType = "Machine"
Name = "slot1@n1.pool.test"
Machine = "n1.pool.test"
MyAddress = "<127.0.0.2:9618>"
StartdIpAddr = "<127.0.0.2:9618>"
HardwareAddress = "02:77:00:00:00:02"
Cpus = 1
Memory = 1024
Disk = 1000000
State = "Unclaimed"
Offline = true
Unhibernate = MY.MachineLastMatchTime =!= undefined
RoosterdGateOpen = true
Start = true
Requirements = Start
"""
MARK = "condor_status -af RoosterdMark"


@pytest.mark.peer
def test_the_unit_is_valid_and_hardened(tmp_path):
    need("systemd-analyze")
    unit = tmp_path / UNIT.name
    unit.write_text(re.sub(r"(?m)^(Exec\w+)=roosterd", r"\1=/bin/true", UNIT.read_text()))

    def analyze(*words):
        done = subprocess.run(["systemd-analyze", *words, unit], capture_output=True, text=True)
        return done.stdout + done.stderr

    assert UNIT.name not in analyze("verify")  # The tool warns, and exits 0.
    exposure = re.search(r"exposure level .*: (\d+\.\d)", analyze("security", "--offline=true"))
    assert float(exposure[1]) <= 3.0


@pytest.mark.peer
@pytest.mark.slow
def test_the_install_page_works(server):
    install(server)
    starts_and_answers(server)
    reloads(server)
    is_restarted_when_frozen(server)
    stops_cleanly(server)
    survives_sudo(server)
    goes_back_to_condor_rooster(server)
    runs_under_condor_master(server)


def install(server):
    server.run("systemctl start --no-block --job-mode=ignore-dependencies condor")
    offline = "export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"
    server.run(f"{offline}; cd /source\n{install_page.block('The program')}")
    server.run("umount /source")
    server.wait_for("condor_q -totals")
    server.run(install_page.block("Its account and files"))
    server.run(install_page.block("A token to wake and mark"))
    server.run(f"echo '{SETTINGS}' > /etc/roosterd/roosterd.toml")
    server.run("umask 077; echo first-secret > /etc/roosterd/bmc.secret")
    server.run(f"echo '{SLEEPER}' > /tmp/ad; condor_advertise UPDATE_STARTD_AD /tmp/ad")


def show(server, name):
    return server.out(f"systemctl show roosterd --value --property {name}")


def starts_and_answers(server):
    server.run(install_page.block("Under systemd"))
    assert (
        server.run("runuser -u nobody -- roosterd status").returncode == 0
    )  # A unit that is ready answers.
    server.wait_until(lambda: "1 asleep" in show(server, "StatusText"))
    assert "use sudo" in server.run("runuser -u nobody -- roosterd pause", check=False).stderr
    assert server.run("runuser -u roosterd cat /etc/roosterd/bmc.secret", check=False).returncode

    server.run("roosterd drain n1 --reason fan")
    server.wait_until(lambda: server.out(MARK) == "held")

    report = json.loads(server.run("roosterd doctor --json", check=False).stdout)
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert findings["rights_mark"]["message"].startswith("roosterd-wake@pool.test may mark")
    server.run("test -f " + re.search(r"\S*execute-node.conf", findings["old_drop_in"]["fix"])[0])
    score = server.out("systemd-analyze security roosterd | tail -n 1")
    assert float(re.search(r"\d+\.\d", score)[0]) <= 3.0


def reloads(server):
    pid, file = show(server, "MainPID"), "/etc/roosterd/roosterd.toml"
    server.run(f"sed -i s/interval/intervall/ {file}")
    assert server.run("systemctl reload roosterd", check=False).returncode
    server.wait_for("journalctl -u roosterd | grep 'roosterd.toml.*intervall'")
    server.wait_until(lambda: "reload_failed" in show(server, "StatusText"))

    server.run(f"sed -i 's/intervall.*/interval = 3/' {file}")
    server.run("echo second-secret > /etc/roosterd/bmc.secret; systemctl reload roosterd")
    server.wait_for("journalctl -u roosterd | grep 'bmc.secret.*systemctl restart roosterd'")
    server.run("roosterd config show | grep 'negotiation.interval  *3s'")
    assert show(server, "MainPID") == pid
    assert server.out(f"cat /proc/{pid}/root/run/credentials/*/bmc.secret") == "first-secret"


def is_restarted_when_frozen(server):
    override = "/etc/systemd/system/roosterd.service.d"
    hurried = r"[Service]\nWatchdogSec=12\nRestartSec=0\nTimeoutAbortSec=1\n"
    server.run(f"mkdir {override}; printf '{hurried}' > {override}/hurry.conf")
    server.run("systemctl daemon-reload; systemctl restart roosterd")
    pid, first_ping = show(server, "MainPID"), show(server, "WatchdogTimestampMonotonic")
    assert server.out(f"cat /proc/{pid}/root/run/credentials/*/bmc.secret") == "second-secret"
    server.wait_until(lambda: show(server, "WatchdogTimestampMonotonic") != first_ping)

    server.run(f"kill -STOP {pid}")
    server.wait_for("journalctl -u roosterd | grep 'Watchdog timeout'")
    server.wait_until(lambda: show(server, "MainPID") not in (pid, "0"))
    server.wait_for("systemctl is-active roosterd")
    server.run(f"rm -r {override}; systemctl daemon-reload")


def processes(server):
    return server.out("find /proc -maxdepth 1 -user roosterd 2>/dev/null || true").split()


def stops_cleanly(server):
    server.wait_until(lambda: len(processes(server)) > 1)
    began = time.monotonic()
    server.run("systemctl stop roosterd")
    print(f"stopped in {time.monotonic() - began:.2f} s")
    assert (show(server, "Result"), show(server, "ExecMainStatus")) == ("success", "0")
    assert processes(server) == []
    last_run = server.out("journalctl -u roosterd -o cat").rpartition("Started roosterd")[2]
    assert "Killing process" not in last_run
    assert "-secret" not in server.out("journalctl -u roosterd")


def survives_sudo(server):
    server.run("rm /var/lib/roosterd/*")
    server.wait_for("roosterd pause")  # The ad of the daemon that froze may still say that it runs.
    assert server.out("find /var/lib/roosterd -user root")
    server.run("systemctl start roosterd; roosterd resume")


def goes_back_to_condor_rooster(server):
    assert server.out(MARK) == "held"
    server.run("systemctl disable --now roosterd; roosterd release --all-marks")
    assert server.out(f"{MARK} Start") == "undefined true"


def runs_under_condor_master(server):
    server.run(install_page.block("Under condor_master"))
    server.wait_for("grep '\"started\"' /var/log/roosterd/log")
    server.run("roosterd drain n1 --reason again")
    server.wait_until(lambda: server.out(MARK) == "held")

    server.run("echo ROOSTER_MAX_UNHIBERNATE = 7 > /etc/condor/config.d/60-limit.conf")
    server.run("condor_reconfig")
    server.wait_for("roosterd config show | grep 'rooster.max_unhibernate  *7'")
    assert server.out("grep -c '\"started\"' /var/log/roosterd/log") == "1"

    server.run("condor_off -daemon ROOSTERD")
    server.wait_for("grep 'ROOSTERD.*exited with status 0' /var/log/condor/MasterLog")
    assert processes(server) == []
    server.run("condor_on -daemon ROOSTERD")
    server.wait_until(lambda: processes(server))
