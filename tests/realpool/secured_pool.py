"""Two central managers and an access point, secured as get_htcondor does it, each with roosterd."""

import json
import shutil

from tests.realpool.config import BASE
from tests.realpool.daemon import PROGRAM, Roosterd
from tests.realpool.host import Service
from tests.realpool.pool import Pool
from tests.realpool.sandbox import MANAGER_ADDRESS

CONDOR = "condor@cm.pool.test"  # Every host's daemons have this identity, and the signing key.

# UID_DOMAIN keeps its default, which is each host's own name.
COMMON = f"""{BASE}
use security:get_htcondor_idtokens
COLLECTOR_HOST = cm.pool.test, cm2.pool.test
SEC_TOKEN_SYSTEM_DIRECTORY = {{pool}}/tokens/condor
"""

# cm2 is the primary, so that a test can stop all of that host.
MANAGER = """
use role:get_htcondor_central_manager
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
HAD_LIST = cm2.pool.test:9618, cm.pool.test:9618
HAD_USE_SHARED_PORT = true
HAD_CONNECTION_TIMEOUT = 2
HAD_USE_PRIMARY = true
HAD_CONTROLLEE = NEGOTIATOR
MASTER_NEGOTIATOR_CONTROLLER = HAD
DAEMON_LIST = $(DAEMON_LIST) HAD
"""

# The schedd and roosterd's commands share no /tmp here, as they would on a real host.
ACCESS_POINT = """
use role:get_htcondor_submit
FS_LOCAL_DIR = $(LOCAL_DIR)/fs
"""


class Installed(Roosterd):
    """roosterd as it is installed on one host, with that host's network and configuration."""

    def __init__(self, host, toml=""):
        super().__init__(host.pool, host.dir / "roosterd", toml, {})
        self.host = host
        # HTCondor's tools run in a chroot, and see no other /tmp than the pool's folder.
        self.env = {"CONDOR_CONFIG": str(host.config_file), "TMPDIR": str(host.dir)}

    def cli(self, command, *arguments, env=None, **options):
        words = [PROGRAM, *command.split(), *arguments, "--config", self.config_file]
        env = self.pool.environment(self.env | (env or {}))
        return self.pool.sandbox.run(words, env, self.host.network, **options)

    def start(self):
        """Like the unit, this gives the daemon the token that `init` made, and nothing else."""
        (tokens := self.config_file.with_name("tokens")).mkdir(exist_ok=True)
        shutil.copy(self.config_file.with_name("condor.token"), tokens)
        env = self.env | self.pool.without_the_key() | {"_CONDOR_SEC_TOKEN_DIRECTORY": str(tokens)}
        command = [PROGRAM, "run", "--config", self.config_file]
        (self.state_dir / "control.sock").unlink(missing_ok=True)
        self.program = self.pool.sandbox.spawn(
            command, self.log_path, self.pool.environment(env), self.host.network
        )
        self.pool.wait_until((self.state_dir / "control.sock").exists, what="roosterd listens")

    def as_a_user(self, command, *arguments, **options):
        """A user has no token, and cannot read the signing key."""
        return self.cli(command, *arguments, env=self.pool.without_the_key(), **options)

    def users_json(self, command, *arguments):
        return json.loads(self.as_a_user(command, *arguments, "--json", check=False).stdout or "{}")


class SecuredPool(Pool):
    def _start(self, settings, schedds, collectors):
        self.common_config = COMMON.format(pool=self.dir)
        self.manager = self._add_server("cm", "", MANAGER + settings, MANAGER_ADDRESS)
        self.primary = self._add_server("cm2", "", MANAGER + settings)
        self.access_point = self._add_server("ap", "", ACCESS_POINT + settings)
        for host in self._servers:
            (host.disk / "config.d").mkdir()
        (self.access_point.disk / "fs").mkdir()
        (self.access_point.disk / "fs").chmod(0o1777)
        self.collectors = [Service(host, "collector") for host in (self.manager, self.primary)]
        self.schedds = [Service(self.access_point, "schedd")]
        self._start_servers(CONDOR, "ap.pool.test")

    def report(self):
        lines = [super().report()]
        for host in (self.manager, self.primary):
            for name in ("HADLog", "MasterLog"):
                lines += [f"--- {host.name}: {name}", *host.log(name).splitlines()[-30:]]
        return "\n".join(lines)
