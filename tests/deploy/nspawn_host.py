"""Debian 13 booted under systemd-nspawn, with its stock HTCondor and no network but loopback."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from tests.deploy.install_page import CHECKOUT
from tests.peer_helpers import SYSTEM_PATH
from tests.realpool import ROOT
from tests.realpool.sandbox import children, send

CONDOR = """
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
UID_DOMAIN = pool.test
TRUST_DOMAIN = pool.test
ENABLE_IPV6 = false
ENABLE_KERNEL_TUNING = false
HIBERNATION_PLUGIN = /bin/false
BASE_CGROUP =
"""

# The overlay and its upper half exist only in this mount namespace.
BOOT = """
echo $$ > "$CGROUP/cgroup.procs"
mount -t tmpfs tmpfs /run
mkdir /run/upper /run/work /run/root
mount -t overlay -o "lowerdir=$LOWER,upperdir=/run/upper,workdir=/run/work" overlay /run/root
echo "$CONDOR" > /run/root/etc/condor/config.d/50-site.conf
echo 127.0.0.1 cm localhost > /run/root/etc/hosts
echo cm > /run/root/etc/hostname
exec systemd-nspawn --directory=/run/root --machine=cm --private-network --register=no --keep-unit \
    --drop-capability=CAP_SYS_BOOT --link-journal=no --console=passive \
    --bind-ro="$CHECKOUT:/source" --bind-ro="$WHEELS:/wheels" --boot -- --unit=basic.target
"""


def own_cgroup():
    """This process's directory in the unified hierarchy, or None."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    for mount in map(str.split, Path("/proc/mounts").read_text().splitlines()):
        if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK):
            return Path(mount[1] + next(line[3:] for line in lines if line.startswith("0::")))
    return None


class Server:
    def __init__(self, wheels, root=ROOT):
        self._cgroup = own_cgroup() / f"roosterd-test-{os.getpid()}"
        self._cgroup.mkdir()
        env = {"PATH": SYSTEM_PATH, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1", "CONDOR": CONDOR}
        env |= {"CGROUP": self._cgroup, "LOWER": root, "CHECKOUT": CHECKOUT, "WHEELS": wheels}
        own_mounts = ["setpriv", "--pdeathsig=TERM", "unshare", "--mount"]
        self._nspawn = subprocess.Popen([*own_mounts, "sh", "-ec", BOOT], env=env)
        self._init = None

    def wait_until_booted(self):
        def init():
            assert self._nspawn.poll() is None, "systemd-nspawn ended; see standard error"
            for pid in children(self._nspawn.pid):
                if Path(f"/proc/{pid}/root/run/systemd/private").exists() and self._is_init(pid):
                    return pid
            return None

        self._init = self.wait_until(init)
        self.wait_for("systemctl is-active basic.target")

    @staticmethod
    def _is_init(pid):
        return Path(f"/proc/{pid}/comm").read_text() == "systemd\n"

    def close(self):
        send(children(self._nspawn.pid), signal.SIGKILL)
        self._nspawn.wait(60)
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            Path(folder).rmdir()

    def run(self, script, check=True):
        """Run a shell script in the container, as root."""
        enter = ["nsenter", f"--target={self._init}", "--mount", "--uts", "--ipc", "--net", "--pid"]
        done = subprocess.run(
            [*enter, "--root", "--wd", "sh", "-ec", script],
            env={"PATH": "/usr/local/bin:/usr/bin:/usr/sbin:/bin", "HOME": "/root"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}{self._log()}"
        return done

    def copy_in(self, folder, to):
        shutil.copytree(folder, f"/proc/{self._init}/root{to}")

    def out(self, script):
        return self.run(script).stdout.strip()

    def wait_for(self, script):
        self.wait_until(lambda: self.run(script, check=False).returncode == 0, script)

    def wait_until(self, predicate, what="the condition holds"):
        deadline = time.monotonic() + 120
        while not (result := predicate()):
            assert time.monotonic() < deadline, f"waited in vain: {what}\n{self._log()}"
            time.sleep(0.5)
        return result

    def _log(self):
        script = "journalctl -n 30; tail /var/log/condor/MasterLog /var/log/roosterd/log"
        return self.run(script, check=False).stdout if self._init else ""
