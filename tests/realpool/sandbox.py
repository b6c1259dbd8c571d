"""The namespaces that hold one pool, and the ways into them.

The first process of the pool's pid namespace only waits for its input to close. That happens
when the test process ends, however it ends, and the kernel then kills everything else inside.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.peer_helpers import SYSTEM_PATH
from tests.realpool.debian_root import CONDOR_ROOT

CHROOT = "/run/root"
MANAGER_ADDRESS = "10.77.0.1"
BROADCAST = "10.77.0.255"

# Mounts exist only inside the namespaces, so this removal cannot reach through one.
KEEPER = """
unshare --net --mount --pid --uts --ipc --fork --mount-proc --kill-child bash -ec "$1" init "$2"
rm -rf "$2"
"""

INIT = f"""
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/upper /run/work {CHROOT}
layers=lowerdir={CONDOR_ROOT},upperdir=/run/upper,workdir=/run/work
mount -t overlay -o $layers overlay {CHROOT}
mount -t proc proc {CHROOT}/proc
mkdir -p "{CHROOT}$1"
mount --bind "$1" "{CHROOT}$1"
touch {CHROOT}/etc/hosts
mount --bind "$1/hosts" {CHROOT}/etc/hosts
mount --bind "$1/hosts" /etc/hosts
for device in null zero random urandom; do
    touch {CHROOT}/dev/$device
    mount --bind /dev/$device {CHROOT}/dev/$device
done
echo cm > /proc/sys/kernel/hostname
ip link set lo up
ip link add br0 address 02:77:00:00:00:01 type bridge
ip address add {MANAGER_ADDRESS}/24 broadcast + dev br0
ip link set br0 up
ip route add 255.255.255.255/32 dev br0
echo ready
read -r || true
"""

_libc = ctypes.CDLL(None, use_errno=True)


def within(namespace, action):
    """Call `action` in a thread that has joined the namespace and ends afterwards."""

    def join_and_action():
        with Path(namespace).open() as handle:
            if _libc.setns(handle.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot join {namespace}")
        return action()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(join_and_action).result()


def children(pid):
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Program:
    """A running program. `pid` is the program's own, so signals and exit status are too."""

    def __init__(self, process, log_path):
        self.process = process
        self.pid = process.pid
        self.log_path = log_path

    @property
    def returncode(self):
        return self.process.poll()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()


class Sandbox:
    def __init__(self):
        # Not pytest's tmp_path: that is closed to other users, and too long for a socket's name.
        self.dir = Path(tempfile.mkdtemp(prefix="pool-", dir="/tmp"))
        self.dir.chmod(0o755)
        self.write("hosts", "127.0.0.1 localhost\n")
        self._processes = []
        self._names = {}
        self._engine_thread = subprocess.Popen(
            ["sh", "-c", KEEPER, "keeper", INIT, self.dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        if self._engine_thread.stdout.readline() != b"ready\n":
            self._engine_thread.communicate()
            raise RuntimeError("the pool's namespaces could not be made; see standard error")
        self._init = descendants(self._engine_thread.pid)[1]

    def close(self):
        self._engine_thread.stdin.close()
        # A pid namespace lasts until its processes are reaped, and these are our children.
        for process in self._processes:
            process.kill()
            process.wait()
        self._engine_thread.wait(60)
        self._engine_thread.stdout.close()

    def write(self, name, text, mode=0o644):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def resolve(self, name, address):
        """Make the name, and its first label, resolve to this address on every host."""
        self._names[name] = f"{address} {name} {name.partition('.')[0]}\n"
        # Overwritten in place: a daemon that read it while truncated would lose its own name.
        with (self.dir / "hosts").open("r+") as hosts:
            hosts.write("127.0.0.1 localhost\n" + "".join(self._names.values()))
            hosts.truncate()

    def network(self, name=None):
        """Returns the path of a host's network namespace, by default the manager's."""
        return f"/proc/{self._init}/" + (f"root/run/netns/{name}" if name else "ns/net")

    def socket(self, kind=socket.SOCK_STREAM, network=None):
        return within(self.network(network), lambda: socket.socket(socket.AF_INET, kind))

    def _start(self, command, env, network, **streams):
        enter = ["nsenter", f"--target={self._init}", "--mount", "--uts", "--ipc"]
        enter += [f"--net={self.network(network)}", f"--wdns={Path.cwd()}"]
        process = within(
            f"/proc/{self._init}/ns/pid",
            lambda: subprocess.Popen(
                [*enter, *map(str, command)],
                env={"PATH": SYSTEM_PATH, **(env or {})},
                start_new_session=True,
                **streams,
            ),
        )
        self._processes.append(process)
        return process

    def spawn(self, command, log_path, env=None, network=None):
        with log_path.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return Program(self._start(command, env, network, **streams), log_path)

    def run(self, command, env=None, network=None, input="", timeout=120, check=True):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self._start(command, env, network, text=True, errors="replace", **pipes) as process:
            try:
                out, err = process.communicate(input, timeout)
            finally:
                process.kill()
        if check and process.returncode:
            words = " ".join(map(str, command))
            raise RuntimeError(f"{words} ended with status {process.returncode}:\n{out}{err}")
        return subprocess.CompletedProcess(command, process.returncode, out, err)
