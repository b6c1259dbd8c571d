"""The packages, `init` and the Ansible role, on a fresh Debian 13 with no network."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.deploy import install_page, service_files
from tests.deploy.install_page import CHECKOUT
from tests.deploy.test_service import MARK, SLEEPER
from tests.peer_helpers import need

VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
LISTED = (
    """condor_status -af Machine -constraint 'userMap("RoosterdHolds", Machine, "") == "held"'"""
)
FILES = """
cd /etc; find roosterd condor systemd/system -type f ! -name known_hosts -exec md5sum {} + | sort
"""


# apt and dpkg print these lines of their own for any package.
USUAL = re.compile(
    r"Reading|Building|Solving|The following|  roosterd|\d+ upgraded|Need to get|After this|Get:|"
    r"Selecting|\(Reading database|Preparing|Unpacking|Setting up|Removing|Purging|Processing"
)


def unusual_lines(server, command):
    """Runs apt with no terminal to ask on, and returns what it prints beyond its usual lines."""
    said = server.out(f"export DEBIAN_FRONTEND=noninteractive; {command} 2>&1")
    return [line for line in said.splitlines() if line and not USUAL.match(line)]


@pytest.mark.peer
@pytest.mark.slow
def test_lintian_misses_only_the_licence(dist):
    need("lintian")
    debs = sorted(dist.glob("*.deb"))
    done = subprocess.run(["lintian", *debs], capture_output=True, text=True)
    assert sorted(re.findall(r"(?m)^[EW]: .*", done.stdout)) == [
        "E: roosterd-node: no-copyright-file",
        "E: roosterd: no-copyright-file",
    ], done.stderr


@pytest.mark.peer
@pytest.mark.slow
def test_the_packages_from_a_dry_run_to_their_removal(server, dist, tmp_path):
    need("cpio")
    the_rpm_suits_enterprise_linux_9(dist, tmp_path)
    server.copy_in(dist, "/dist")
    server.run("echo 'DAEMON_LIST = $(DAEMON_LIST) ROOSTER' > /etc/condor/config.d/60-rooster.conf")
    server.run("systemctl start --no-block --job-mode=ignore-dependencies condor")
    server.wait_for("condor_q -totals && pidof condor_rooster")
    server.run(f"echo '{SLEEPER}' > /tmp/ad; condor_advertise UPDATE_STARTD_AD /tmp/ad")
    before = installs_and_starts_nothing(server)
    names_only_files_that_are_here(server)
    makes_a_trial(server, before)
    says_how_to_end_the_trial(server)
    service_files.are_checked_as_the_service_meets_them(server)
    takes_over_only_when_told(server)
    upgrades(server)
    is_undone(server, before)
    is_removed(server)
    ansible_sets_it_up(server)


def the_rpm_suits_enterprise_linux_9(dist, folder):
    """This runs the rpm's files with this host's Python 3.11, which that system has too."""
    (rpm,) = dist.glob("roosterd-[0-9]*.rpm")

    def shell(script):
        done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    needs = {line.split()[0] for line in shell(f"rpm -qp --requires {rpm}").splitlines()}
    assert {n for n in needs if not n.startswith(("rpmlib", "config"))} == {
        *("/bin/sh", "python3.11", "glibc", "libstdc++", "zlib", "shadow-utils", "findutils")
    }
    assert shell(f"rpm -qpc {rpm}") == "/etc/roosterd/roosterd.toml\n"
    shell(f"rpm2cpio {rpm} | cpio -id --quiet")
    libraries = b"".join(file.read_bytes() for file in (folder / "usr/lib").rglob("*.so*"))
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", libraries))) <= 34
    assert max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", libraries))) <= 29
    python = Path(shell("python3.11 -c 'import sys; print(sys.base_prefix)'").strip(), "bin")
    shell(f"ln -sf {python}/python3.11 usr/lib/roosterd/bin/python")
    shell(f"sed -i 's|^home.*|home = {python}|' usr/lib/roosterd/pyvenv.cfg")
    assert VERSION in shell("usr/lib/roosterd/bin/python -I usr/bin/roosterd --version")
    shell("CONDOR_CONFIG=/dev/null usr/lib/roosterd/bin/python -I usr/bin/roosterd config check")


def installs_and_starts_nothing(server):
    install = install_page.block("The package").partition("#")[0].replace("apt ", "apt-get -y ")
    assert unusual_lines(server, f"cd /dist; {install}") == []
    assert server.run(
        "systemctl is-enabled roosterd || systemctl is-active roosterd", check=False
    ).returncode
    assert r"stop\-after" in server.out("zcat /usr/share/man/man1/roosterd.1.gz")
    assert "max_booting" in server.out("zcat /usr/share/man/man5/roosterd.toml.5.gz")
    typed = "COMP_WORDS=(roosterd config check --j) COMP_CWORD=3; _roosterd; echo $COMPREPLY"
    assert (
        server.out(f"bash -c '. /usr/share/bash-completion/completions/roosterd; {typed}'")
        == "--json"
    )
    return server.out(FILES)


def status(server, env=""):
    return json.loads(server.out(f"runuser -u nobody -- env {env} roosterd status --json"))


def makes_a_trial(server, before):
    assert 'hosts = "n1' in server.out("roosterd init trial --dry-run")
    assert "give --yes" in server.run("roosterd init trial", check=False).stderr
    assert server.out(FILES) == before
    assert "0 errors" in server.out("roosterd init trial --yes")
    server.wait_until(lambda: status(server)["machines"])
    assert (status(server)["dry_run"], status(server)["machines"][0]["group"]) == (True, "n")
    after = server.out(FILES)
    assert "Nothing needs to change" in server.out("roosterd init trial --yes")
    assert server.out(FILES) == after
    assert [line for line in after.splitlines() if " condor/" in line] == [
        line for line in before.splitlines() if " condor/" in line
    ]


def names_only_files_that_are_here(server):
    named = set(re.findall(r"\S*config/condor/[\w.-]+conf", server.out("roosterd doctor || :")))
    assert named == {
        "/usr/share/roosterd/config/condor/central-manager.conf",
        "/usr/share/roosterd/config/condor/execute-node.conf",
    }
    pages = "cd /usr/share/doc/roosterd; grep -roP --include='*.md' '\\]\\(\\K[^)#:]+(?=[)#])' ."
    links = [line.split(":") for line in server.out(pages).splitlines()]
    linked = {f"{Path(page).parent}/{target}" for page, target in links}
    server.run(f"cd /usr/share/doc/roosterd; ls -Ld {' '.join(named | linked)}")
    assert "Traceback" not in server.run("roosterd doctor | head -n 1").stderr


def says_how_to_end_the_trial(server):
    server.run(
        "cd /tmp; echo 'executable = /bin/true' | runuser -u nobody -- condor_submit -queue 1"
    )
    server.run("condor_qedit 1 Requirements true")
    server.wait_for("roosterd status | grep queued")
    for question in ("why 1", "why n1", "wake n1"):
        answer = server.out(f"roosterd {question} 2>&1 || true")
        assert "To end the dry run, run `roosterd init full --take-over`" in answer
        assert "--dry-run" not in answer and "restart" not in answer
    server.run("condor_rm -all")


def takes_over_only_when_told(server):
    assert "--take-over" in server.out("roosterd init wake --yes")
    assert status(server)["dry_run"] and server.out("pidof condor_rooster")
    assert "0 errors" in server.out("roosterd init full --take-over --yes")
    server.run(
        "systemctl disable roosterd; roosterd init full --yes; systemctl is-enabled roosterd"
    )
    assert not status(server)["dry_run"]
    assert server.run("pidof condor_rooster", check=False).returncode
    server.run("roosterd drain n1 --reason fan")
    server.wait_until(lambda: server.out(MARK) == "held")
    assert server.out(LISTED) == "n1.pool.test"
    server.run("systemctl stop roosterd; roosterd release n1")
    assert server.out(LISTED) == ""
    server.run("systemctl start roosterd; roosterd drain n1 --reason fan")
    server.wait_until(lambda: server.out(LISTED) == "n1.pool.test")
    # This user has no token, so HTCondor's stock settings leave only FS authentication.
    elsewhere = "runuser -u nobody -- env ROOSTERD_STATE_DIR=/none roosterd status"
    server.wait_for(f"{elsewhere} | grep 'held by root: fan'")


def upgrades(server):
    server.run("echo '# mine' >> /etc/roosterd/roosterd.toml")
    files, pid = server.out(FILES), server.out("systemctl show roosterd --property MainPID")
    server.run("dpkg-deb -R /dist/roosterd_*.deb /opt/next")
    server.run("sed -i '/^Version/s/$/+1/' /opt/next/DEBIAN/control")
    server.run("find /opt/next -name roosterd.toml -exec sed -i '1i # new' {} +")
    server.run("dpkg-deb -Znone -b /opt/next")
    assert unusual_lines(server, "apt-get install -y /opt/next.deb") == []
    server.run("rm -r /opt/next*")
    assert server.out("systemctl show roosterd --property MainPID") != pid
    assert (server.out(FILES), status(server)["machines"][0]["hold"]["reason"]) == (files, "fan")
    server.run("sed -i '$d' /etc/roosterd/roosterd.toml")


def is_undone(server, before):
    told = server.out("roosterd init --undo --yes")
    assert "Leave the holds on n1" in told and "do not keep these holds: n1" in told
    server.wait_for("pidof condor_rooster")
    assert (server.out(FILES), server.out(MARK)) == (before, "undefined")
    server.run("test ! -e /var/lib/roosterd/held-machines")
    assert "Nothing needs to change" in server.out("roosterd init --undo --yes")


def is_removed(server):
    server.run("roosterd init full --take-over --yes")
    server.wait_until(lambda: server.out(MARK) == "held")
    server.run("echo 'DAEMON_LIST = $(DAEMON_LIST) DEFRAG' > /etc/condor/config.d/70-later.conf")
    assert server.out("condor_config_val DAEMON_LIST").split()[-2:] == ["SCHEDD", "DEFRAG"]
    server.run("rm /etc/condor/config.d/70-later.conf")

    said = "\n".join(unusual_lines(server, "apt-get remove -y roosterd"))
    assert "Removed the marks of n1" in said
    assert not re.search(r"(?i)warning|error|fail|/etc/systemd", said)
    server.run("test ! -L /etc/systemd/system/multi-user.target.wants/roosterd.service")
    server.wait_for("pidof condor_rooster")
    assert (server.out(MARK), server.out("condor_status -generic -af Name")) == ("undefined", "")
    server.run("! ls /etc/condor/config.d/99-roosterd* && test -e /etc/roosterd/condor.token")
    assert server.run("systemctl is-active roosterd", check=False).returncode
    server.run("test ! -e /usr/lib/roosterd -a -e /var/lib/roosterd/roosterd.db")
    assert unusual_lines(server, "apt-get purge -y roosterd") == []
    server.run("test ! -e /var/lib/roosterd -a ! -e /etc/roosterd")


def starts_a_nice_job(server):
    """Makes the host an execute node too, which knows nothing of roosterd."""
    node = "DAEMON_LIST = $(DAEMON_LIST) STARTD\nRUNBENCHMARKS = false\nMOUNT_UNDER_SCRATCH ="
    server.run(f"echo '{node}' > /etc/condor/config.d/70-node.conf; condor_reconfig")
    server.wait_for("condor_status -af Machine | grep -x cm")
    job = "executable=/bin/sleep\narguments=90\nnice_user=true\nlog=log\nrequest_disk=1\nqueue"
    server.run("useradd alice; install -d -o alice /tmp/nice")
    server.run(f"cd /tmp/nice; echo '{job}' | runuser -u alice -- condor_submit -")
    server.wait_for("grep 'Job executing' /tmp/nice/log")


def ansible_sets_it_up(server):
    server.run("python3 -m venv /opt/ansible")
    server.run("/opt/ansible/bin/pip install --no-index -f /wheels ansible-core")
    starts_a_nice_job(server)
    server.run("printf '[central_managers]\\ncm\\n[execute_nodes]\\ncm\\n' > /tmp/hosts")
    values = {"roosterd_packages": "/dist", "roosterd_use": "full", "roosterd_take_over": True}
    values |= {"roosterd_settings": "[rooster]\nmax_booting = 7\n", "ansible_become": False}
    play = "LC_ALL=C.UTF-8 /opt/ansible/bin/ansible-playbook -c local -i /tmp/hosts"
    play += f" /source/packages/ansible/site.yml -e '{json.dumps(values)}'"
    server.run(play)
    log = server.out("condor_wait /tmp/nice/log >/dev/null; cat /tmp/nice/log")
    assert (log.count("Job executing"), "evicted" in log) == (1, False)
    assert "held; empty" in server.out("roosterd drain cm --reason test --wait")
    assert "changed=0" in server.out(play)
    assert not status(server)["dry_run"]
    assert re.search(r"max_booting +7", server.out("roosterd config show"))
    assert "roosterd@*" in server.out("condor_config_val STARTD.ALLOW_ADMINISTRATOR")
    assert "Roosterd" in server.out("condor_config_val START")
