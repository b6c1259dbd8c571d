"""One computer of the pool: a disk, a network card, and a condor_master while it has power."""

import contextlib
import os
import signal
from pathlib import Path

from tests.realpool import config
from tests.realpool.sandbox import CHROOT, MANAGER_ADDRESS, children, descendants, send


class Host:
    has_shell = True

    def __init__(self, pool, name, role, settings="", address=None, mac=None):
        self.pool = pool
        self.short_name = name
        self.name = f"{name}.{config.DOMAIN}"
        self.role = role
        self.config = settings
        self.address = address or pool.new_address()
        self.mac = mac or f"02:77:00:00:00:{int(self.address.split('.')[3]):02x}"
        self.dir = pool.dir / name
        self.disk = self.dir / "disk"
        self.config_file = self.dir / "condor_config"
        self.network = None if self.address == MANAGER_ADDRESS else name
        self._power = None
        for folder in ("", "log", "spool", "execute", "lock"):
            (self.disk / folder).mkdir(parents=True)
            os.chown(self.disk / folder, *pool.condor_ids)
        (self.dir / "loadavg").touch()
        self.set_load(0.0)
        pool.sandbox.resolve(self.name, self.address)
        if self.network:
            self._plug_in()

    def __repr__(self):
        return f"<{self.name}>"

    def _plug_in(self):
        port = f"port{self.address.split('.')[3]}"
        script = f"""
            ip netns add {self.network}
            ip link add {port} master br0 up type veth \
                peer name eth0 address {self.mac} netns {self.network}
            printf 'link set lo up\nlink set eth0 up\n%s\n' \
                'address add {self.address}/24 broadcast + dev eth0' | ip -n {self.network} -b -
        """
        self.pool.sandbox.run(["sh", "-ec", script])

    def set_load(self, load):
        """Set what /proc/loadavg says on this host, which does not show the tests' own load."""
        with (self.dir / "loadavg").open("r+") as file:
            file.write(f"{load:06.2f} {load:06.2f} {load:06.2f} 1/100 100\n")

    def move(self, address=None):
        """Take another address. Do this while the host is off."""
        self.address = address or self.pool.new_address()
        script = f"address flush dev eth0\naddress add {self.address}/24 broadcast + dev eth0\n"
        self.pool.sandbox.run(["ip", "-batch", "-"], input=script, network=self.network)
        self.pool.sandbox.resolve(self.name, self.address)

    @property
    def on(self):
        return self._power is not None and self._power.returncode is None

    def _config_text(self):
        own = config.HOST.format(
            name=self.name, address=self.address, disk=self.disk, pool=self.pool.dir
        )
        return "\n".join([self.pool.common_config, own, self.role, self.config, ""])

    def _write_config(self):
        draft = self.dir / "condor_config.new"
        draft.write_text(self._config_text())
        draft.replace(self.config_file)

    def _start_master(self):
        self._write_config()
        # A stale address file would pass for the new daemon's.
        for stale in self.disk.glob("lo[cg]*/*"):
            if stale.name.endswith(("_address", "shared_port_ad")):
                stale.unlink()
        own_processes = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        own_load = 'mount --bind "$0" /proc/loadavg && exec /usr/sbin/condor_master -f'
        if not self.has_shell:
            own_load = f"mount --bind /dev/null /bin/sh && {own_load}"
        self._power = self.pool.sandbox.spawn(
            [*own_processes, f"--root={CHROOT}", "sh", "-c", own_load, self.dir / "loadavg"]
            if self.network
            else ["chroot", CHROOT, "/usr/sbin/condor_master", "-f"],
            self.disk / "log/console",
            env={"CONDOR_CONFIG": str(self.config_file)},
            network=self.network,
        )

    def _processes(self):
        return descendants(self._power.pid) if self.on else []

    def _master(self):
        if not self.on:
            return []
        return children(self._power.pid) if self.network else [self._power.pid]

    def pid(self, daemon):
        """Returns the process id of a daemon such as "startd", or None when it does not run."""
        for pid in (child for master in self._master() for child in children(master)):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{pid}/cmdline").read_text().startswith(f"condor_{daemon}\0"):
                    return pid
        return None

    def reconfigure(self, lines=""):
        """Add lines to the configuration, and have the running daemons read it again."""
        self.config += f"\n{lines}"
        self._write_config()
        send(self._master(), signal.SIGHUP)

    def log(self, name):
        """Returns the text of a daemon's log, such as "StartLog"."""
        path = self.disk / "log" / name
        return path.read_text(errors="replace") if path.exists() else ""


class Service:
    """A collector, negotiator or schedd, to be frozen, killed and started again."""

    def __init__(self, host, daemon):
        self.host = host
        self.name = host.name
        self.daemon = daemon

    @property
    def pid(self):
        return self.host.pid(self.daemon)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        """Kill it; it stays dead until `start`."""
        deaths = self.host.log("MasterLog").count("restarting ")
        os.kill(self.pid, signal.SIGKILL)
        self.host.pool.wait_until(
            lambda: self.host.log("MasterLog").count("restarting ") > deaths,
            what=f"the master notices that its {self.daemon} died",
        )

    def start(self):
        master = self.host.log(".master_address").splitlines()[0]
        self.host.pool.condor("condor_on", "-addr", master, "-daemon", self.daemon)
        self.wait_until_serving()

    def restart(self):
        self.kill()
        self.start()

    def wait_until_serving(self):
        pool = self.host.pool
        question = {
            "collector": ["condor_status", "-pool", self.name, "-collector"],
            "negotiator": ["condor_userprio", "-negotiator"],
            "schedd": ["condor_q", "-name", self.name, "-totals"],
        }[self.daemon]
        pool.wait_until(
            lambda: self.pid and pool.condor(*question, check=False).returncode == 0,
            what=f"the {self.daemon} on {self.name} answers",
        )
