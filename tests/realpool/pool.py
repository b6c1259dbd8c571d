"""The pool as a test sees it."""

import itertools
import json
import os
import secrets
import shlex
import socket
import sys
import time
from pathlib import Path

from tests.realpool import config
from tests.realpool.daemon import PROGRAM, Roosterd
from tests.realpool.debian_root import CONDOR_ROOT, check_condor_root
from tests.realpool.events import read_events
from tests.realpool.host import Host, Service
from tests.realpool.node import Node
from tests.realpool.sandbox import BROADCAST, CHROOT, MANAGER_ADDRESS, Sandbox

USERS = {"alice": 2001, "bob": 2002, "carol": 2003}
REPORTED_ATTRIBUTES = (
    "Name",
    "State",
    "Offline",
    "Start",
    "Cpus",
    "LastHeardFrom",
    "RoosterdAwakeSince",
    "RoosterdSleepOrdered",
    "RoosterdBootDelayed",
)
JOB = """
executable = /bin/sleep
arguments = {seconds}
transfer_executable = false
should_transfer_files = no
request_memory = 128
request_disk = 1024
{extra}
queue {count}
"""


class Pool:
    """A central manager, cm.pool.test, with the negotiator and the first collector and schedd.

    Further collectors are cm2, cm3 and so on, and further schedds ap2, ap3. `manager_config`
    applies to all of these, and is also what `run`, `spawn` and `roosterd` read.
    """

    def __init__(self, manager_config="", schedds=1, collectors=1):
        check_condor_root()
        self.nodes = []
        self._servers = []
        self._logs = {}
        self._addresses = itertools.count(2)
        self._serials = itertools.count(1)
        account = (CONDOR_ROOT / "etc/passwd").read_text().partition("\ncondor:x:")[2]
        self.condor_ids = [int(number) for number in account.split(":")[:2]]
        self.sandbox = Sandbox()
        self.dir = self.sandbox.dir
        try:
            self._start(manager_config, schedds, collectors)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for node in self.nodes:
            node.close()
        self.sandbox.close()

    def _start(self, settings, schedds, collectors):
        names = ["cm", *(f"cm{n}" for n in range(2, collectors + 1))]
        self.common_config = config.COMMON.format(
            pool=self.dir, collectors=", ".join(f"{name}.{config.DOMAIN}" for name in names)
        )
        daemons = "COLLECTOR NEGOTIATOR" + (" SCHEDD" if schedds else "")
        self.manager = self._add_server("cm", daemons, settings, MANAGER_ADDRESS)
        hosts = [self._add_server(name, "COLLECTOR", settings) for name in names[1:]]
        self.collectors = [Service(host, "collector") for host in (self.manager, *hosts)]
        hosts = [self._add_server(f"ap{n}", "SCHEDD", settings) for n in range(2, schedds + 1)]
        self.schedds = [Service(host, "schedd") for host in (self.manager, *hosts)][:schedds]
        self.negotiator = Service(self.manager, "negotiator")
        self._start_servers("condor", config.DOMAIN)

    def _start_servers(self, condor, domain_of_users):
        self._write_client_config()
        self._add_users(condor, domain_of_users)
        self._wrap_tools()
        for host in self._servers:
            host._start_master()
        for service in (*self.collectors, *self.schedds):
            service.wait_until_serving()

    def _add_server(self, name, daemons, settings, address=None):
        host = Host(self, name, config.SERVER.format(daemons=daemons), settings, address)
        self._servers.append(host)
        return host

    def _write_client_config(self):
        own = config.CLIENT.format(pool=self.dir, address=MANAGER_ADDRESS, disk=self.manager.disk)
        text = "\n".join([self.common_config, own, self.manager.role, self.manager.config, ""])
        self.config_file = self.sandbox.write("condor_config", text)

    def _add_users(self, condor, domain):
        self.sandbox.write("keys/POOL", secrets.token_hex(32), 0o600)
        self.manager._write_config()
        self.token(condor, folder="condor")
        accounts = ""
        for user, uid in USERS.items():
            accounts += f"{user}:x:{uid}:100::{self.dir}/tokens/{user}:/bin/sh\n"
            self.token(f"{user}@{domain}", folder=user)
            for path in (self.dir / "tokens" / user, self.dir / "tokens" / user / "token"):
                os.chown(path, uid, 100)
        self.sandbox.run(["tee", "-a", f"{CHROOT}/etc/passwd"], input=accounts)

    def _wrap_tools(self):
        tools = (CONDOR_ROOT / "usr/bin").glob("condor_*")
        for tool in (*tools, CONDOR_ROOT / "usr/sbin/condor_reconfig"):
            path = tool.relative_to(CONDOR_ROOT)
            script = f'#!/bin/sh\nexec /usr/sbin/chroot {CHROOT} /{path} "$@"\n'
            self.sandbox.write(f"bin/{tool.name}", script, 0o755)

    def new_address(self):
        return f"10.77.0.{next(self._addresses)}"

    # These methods are about nodes.

    def add_node(self, name, **options):
        """Add a node and start it at once, without waiting. See Node for the options."""
        self.nodes.append(Node(self, name, **options))
        return self.nodes[-1]

    def add_sleepers(self, names, state="S5", **options):
        """Add like nodes, given as "n1 n2" or a list, and put them to sleep."""
        names = names.split() if isinstance(names, str) else names
        nodes = [self.add_node(name, **options) for name in names]
        self.put_to_sleep(nodes, state)
        return nodes

    def wait_until_up(self, nodes=None, timeout=120):
        """Wait until every slot of these nodes has a live ad from the startd that now runs."""
        nodes = self._chosen(nodes)

        def are_up():
            ads = self.ads("Offline =!= true && DynamicSlot =!= true")
            return all(node.is_advertised_in(ads) for node in nodes)

        self.wait_until(are_up, timeout, f"{nodes} are up")

    def wait_until_healthy(self, nodes=None):
        """Wait until the ads of nodes with a `warm_up` show that their check has passed."""
        self.wait_until_up(nodes)
        for node in self._chosen(nodes):
            self.wait_until(node.has_healthy_ad, what=f"the check of {node} passes")

    def put_to_sleep(self, nodes=None, state="S5", timeout=120):
        """Have the nodes hibernate, and wait until they have. "S3" suspends; "S5" powers off."""
        nodes = self._chosen(nodes)
        self.wait_until_up(nodes, timeout)
        before = {node: len(node.sleeps) for node in nodes}
        for node in nodes:
            node.order_sleep(state)

        def sleeps(node):
            if len(node.sleeps) == before[node]:
                return False
            woken_already = node.boots and node.boots[-1] > node.sleeps[-1]
            return woken_already or node.state not in ("running", "stopping")

        self.wait_until(lambda: all(map(sleeps, nodes)), timeout, f"{nodes} are asleep")

    def _chosen(self, nodes):
        return [nodes] if isinstance(nodes, Node) else list(self.nodes if nodes is None else nodes)

    def send_magic_packet(self, node):
        with self.sandbox.socket(socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.sendto(node.magic_packet, (BROADCAST, 9))

    # These methods are about jobs.

    def submit(self, count=1, seconds=600, extra="", user="alice", schedd=0):
        """Queue jobs that sleep, each asking for one core and 128 MB; returns the cluster id."""
        job = JOB.format(count=count, seconds=seconds, extra=extra)
        name = self.schedds[schedd].name
        done = self.condor("condor_submit", "-terse", "-name", name, "-", user=user, input=job)
        return int(done.stdout.partition(".")[0])

    def jobs(self, constraint="true", schedd=None):
        """Returns the ads of queued jobs, on one schedd or all."""
        return [
            ad
            for service in self._schedds(schedd)
            for ad in self._query("condor_q", constraint, "-allusers", "-name", service.name)
        ]

    def remove_jobs(self, constraint="true", schedd=None):
        for service in self._schedds(schedd):
            for user in USERS:
                own = f'Owner == "{user}" && ({constraint})'
                words = ["condor_rm", "-name", service.name, "-constraint", own]
                self.condor(*words, user=user, check=False)
        left = f"JobStatus != 3 && ({constraint})"
        self.wait_until(lambda: not self.jobs(left, schedd), what="the jobs are removed")

    def _schedds(self, index):
        return self.schedds if index is None else [self.schedds[index]]

    def job_events(self, *kinds):
        """Events of these kinds (all by default), oldest first. Asks no daemon."""
        events = [event for schedd in self.schedds for event in read_events(schedd.host)]
        return sorted((e for e in events if not kinds or e.kind in kinds), key=lambda e: e.time)

    def starts(self):
        return self.job_events("start")

    def evictions(self):
        return self.job_events("evict", "exception", "lost")

    def completions(self):
        return self.job_events("finish")

    # These methods run HTCondor's tools.

    def condor(self, tool, *arguments, user=None, env=None, **options):
        """Run one of HTCondor's tools, with full rights or as a user. Options are as for `run`."""
        env = {"CONDOR_CONFIG": str(self.config_file), **(env or {})}
        become = []
        if user:
            become = [f"--userspec={USERS[user]}:100"]
            env["_CONDOR_SEC_TOKEN_DIRECTORY"] = str(self.dir / "tokens" / user)
        return self.sandbox.run(["chroot", *become, CHROOT, tool, *arguments], env, **options)

    def _query(self, tool, constraint, *arguments):
        done = self.condor(tool, *arguments, "-json", "-constraint", constraint)
        return json.loads(done.stdout or "[]")

    def ads(self, constraint="true", kind=None, collector=0):
        """Ads as dicts; an expression reads "/Expr(...)/". Slots, or a kind such as "any"."""
        name = self.collectors[collector].name
        option = [f"-{kind}"] if kind else []
        return self._query("condor_status", constraint, *option, "-pool", name)

    def reconfigure(self, lines):
        """Add lines to the configuration of the manager and the other servers."""
        for host in self._servers:
            host.reconfigure(lines)
        self._write_client_config()

    def start_condor_rooster(self, lines=""):
        self.reconfigure(f"{lines}\nDAEMON_LIST = $(DAEMON_LIST) ROOSTER")
        self.wait_until(lambda: self.manager.pid("rooster"), what="condor_rooster runs")

    def token(self, identity="condor", rights=(), lifetime=None, folder=None):
        """Mint a token, and return the environment in which a program has only that one."""
        words = ["-identity", identity if "@" in identity else f"{identity}@{config.DOMAIN}"]
        words += [word for right in rights for word in ("-authz", right)]
        words += ["-lifetime", lifetime] if lifetime else []
        signer = {"CONDOR_CONFIG": str(self.manager.config_file)}
        token = self.condor("condor_token_create", *words, env=signer).stdout
        path = self.sandbox.write(f"tokens/{folder or next(self._serials)}/token", token, 0o600)
        return {f"_CONDOR_SEC_TOKEN{kind}_DIRECTORY": str(path.parent) for kind in ("", "_SYSTEM")}

    def without_the_key(self):
        nothing = str(self.dir / "nothing")
        names = ("TOKEN_SYSTEM_DIRECTORY", "PASSWORD_DIRECTORY", "TOKEN_POOL_SIGNING_KEY_FILE")
        return {f"_CONDOR_SEC_{name}": nothing for name in names}

    # These methods run programs of this machine on the manager's network.

    def environment(self, env):
        folders = [str(Path(sys.executable).parent), str(self.dir / "bin"), os.environ["PATH"]]
        own = {"PATH": os.pathsep.join(folders), "CONDOR_CONFIG": str(self.config_file)}
        return {**own, "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1", **(env or {})}

    def run(self, command, env=None, **options):
        """Run to the end and return a CompletedProcess. Options: input, timeout, check."""
        return self.sandbox.run(command, self.environment(env), **options)

    def spawn(self, command, env=None, log_path=None):
        log_path = log_path or self.dir / f"{Path(command[0]).name}-{next(self._serials)}.log"
        program = self.sandbox.spawn(command, log_path, self.environment(env))
        self._logs[log_path] = program
        return program

    def roosterd(self, toml="", env=None, start=True, executable=PROGRAM):
        home = self.dir / f"roosterd-{next(self._serials)}"
        daemon = Roosterd(self, home, toml, env, executable)
        return daemon.start() if start else daemon

    def host_program(self, *command, env=None):
        """Makes a script with which the manager's daemons can start a program of this machine."""
        settings = [f"{name}={value}" for name, value in self.environment(env).items()]
        words = shlex.join(map(str, [*settings, *command]))
        # Process 1 keeps the pool's namespaces open, and has this machine's root.
        script = f'#!/bin/sh\nexec /usr/sbin/chroot /proc/1/root /usr/bin/env {words} "$@"\n'
        return self.sandbox.write(f"bin/host-{next(self._serials)}", script, 0o755)

    # These methods wait.

    def wait_until(self, predicate, timeout=120, what="the condition holds"):
        """Return the predicate's first true value, or fail with the ends of the logs."""
        deadline = time.monotonic() + timeout
        pause = 0.1
        while not (result := predicate()):
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {timeout} s in vain until {what}\n{self.report()}")
            time.sleep(pause)
            pause = min(pause * 1.3, 0.5)
        return result

    def report(self):
        """Returns the state of every node and slot, and the last lines of the logs."""
        lines = [f"{n.name}: {n.state}, boots {n.boots}, packets {n.packets}" for n in self.nodes]
        words = ["timeout", "5", "condor_status", "-af:h", *REPORTED_ATTRIBUTES]
        slots = self.condor(*words, check=False)  # The collector may be frozen.
        lines += slots.stdout.splitlines()
        tails = dict.fromkeys(self._logs, 40)
        for name in ("console", "MasterLog", "CollectorLog", "NegotiatorLog", "SchedLog"):
            tails[self.manager.disk / "log" / name] = 8
        for node, name in itertools.product(self.nodes, ("console", "StartLog")):
            tails[node.disk / "log" / name] = 5
        for path, count in tails.items():
            if path.exists() and (text := path.read_text(errors="replace")):
                lines += [f"--- {path.relative_to(self.dir)}", *text.splitlines()[-count:]]
        return "\n".join(lines)
