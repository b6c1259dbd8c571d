"""HTCondor's configuration for the pool. A test's own lines come after these, and win."""

from pathlib import Path

DOMAIN = "pool.test"

_SHIPPED = Path(__file__).parents[2] / "config/condor"
DROP_IN = (_SHIPPED / "execute-node.conf").read_text()
NODE_RIGHTS = (_SHIPPED / "execute-node-rights.conf").read_text()
MANAGER_DROP_IN = (_SHIPPED / "central-manager.conf").read_text()

# Every pool begins with these lines, however it is secured. The last three keep HTCondor from
# changing the real host's sysctls, from suspending it, and from using its cgroups.
BASE = """
RELEASE_DIR = /usr
LIB = /usr/lib/condor
LIBEXEC = /usr/libexec/condor
SHARE = /usr/share/condor
LOCAL_CONFIG_DIR =
CONDOR_HOST = cm.pool.test
FILESYSTEM_DOMAIN = pool.test
ENABLE_IPV6 = false
ENABLE_KERNEL_TUNING = false
HIBERNATION_PLUGIN = /bin/false
BASE_CGROUP =
"""

# Only IDTOKENS: all hosts share one /tmp, so FS would let root in with no token at all.
# A roosterd that a test gives no token is `condor`. SecuredPool has the identities of a real site.
COMMON = f"""{BASE}
use security:recommended_v9_0
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS, ANONYMOUS
SEC_READ_AUTHENTICATION_METHODS = IDTOKENS, ANONYMOUS
SEC_TOKEN_SYSTEM_DIRECTORY = {{pool}}/tokens/condor
TRUST_DOMAIN = pool.test
UID_DOMAIN = pool.test
COLLECTOR_HOST = {{collectors}}
ROOSTERD_IDENTITIES = condor roosterd roosterd-wake
"""

HOST = """
NETWORK_HOSTNAME = {name}
NETWORK_INTERFACE = {address}
LOCAL_DIR = {disk}
LOG = $(LOCAL_DIR)/log
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/execute
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCAL_DIR)/lock
SEC_PASSWORD_DIRECTORY = {pool}/keys
SEC_TOKEN_POOL_SIGNING_KEY_FILE = {pool}/keys/POOL
COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE = false
CONDOR_FSYNC = false
CREATE_CORE_FILES = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
MOUNT_UNDER_SCRATCH =
PREEN =
MAIL = /bin/true
"""

# The long back-offs keep a killed daemon dead until the test starts it again.
# A collector keeps its own ad to itself: two that greet each other at once can both stall.
SERVER = """
DAEMON_LIST = MASTER {daemons}
COLLECTOR.COLLECTOR_HOST = $(NETWORK_HOSTNAME)
COLLECTOR_PERSISTENT_AD_LOG = $(SPOOL)/offline-ads
NEGOTIATOR_INTERVAL = 3
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_UPDATE_INTERVAL = 5
COLLECTOR_UPDATE_INTERVAL = 5
MASTER_UPDATE_INTERVAL = 10
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
EVENT_LOG = $(LOG)/events
EVENT_LOG_MAX_SIZE = 0
EVENT_LOG_FORMAT_OPTIONS = ISO_DATE, UTC, SUB_SECOND
MASTER_COLLECTOR_BACKOFF_CONSTANT = 3600
MASTER_NEGOTIATOR_BACKOFF_CONSTANT = 3600
MASTER_SCHEDD_BACKOFF_CONSTANT = 3600
"""

# These lines put HTCondor's own intervals back in place of those above.
DEFAULT_INTERVALS = """
NEGOTIATOR_INTERVAL = 60
NEGOTIATOR_CYCLE_DELAY = 20
NEGOTIATOR_MIN_INTERVAL = 5
NEGOTIATOR_UPDATE_INTERVAL = 300
COLLECTOR_UPDATE_INTERVAL = 900
MASTER_UPDATE_INTERVAL = 300
SCHEDD_INTERVAL = 300
SCHEDD_MIN_INTERVAL = 5
"""

# UPDATE_INTERVAL is HTCondor's own, so the collector knows as little as at a real site.
NODE = """
DAEMON_LIST = MASTER STARTD
NUM_CPUS = {cpus}
MEMORY = {memory}
{slots}
RUNBENCHMARKS = false
CONSOLE_DEVICES = ..{dir}/keyboard
STARTER_LIST = STARTER
FILETRANSFER_PLUGINS = $(LIBEXEC)/data_plugin
JAVA =
DOCKER =
SINGULARITY =
STARTD_DETECT_GPUS =
HIBERNATE_CHECK_INTERVAL = 1
HIBERNATION_OVERRIDE_WOL = true
HIBERNATE = "NONE"
"""

HEALTH_CHECK = """
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) HEALTH
STARTD_CRON_HEALTH_EXECUTABLE = {dir}/check
STARTD_CRON_HEALTH_PERIOD = 2
STARTD_CRON_HEALTH_JOB_LOAD = 0
START = Healthy =?= true
"""

CHECK = """#!/bin/bash
read -r from < {dir}/healthy-from
if ((EPOCHSECONDS >= from)); then healthy=true; else healthy=false; fi
echo Healthy = $healthy
[ -z "$1" ] && exit
read -r before < {dir}/disk/log/healthy
echo $healthy > {dir}/disk/log/healthy
[ "$before" = $healthy ] || echo report > {dir}/wire
"""

# Without this line, the collector learns what a check has said only at the next update. With it,
# each change reconfigures the startd, because STARTD_CRON_AUTOPUBLISH does nothing on 23.9.6.
PUBLISH_AT_ONCE = "STARTD_CRON_HEALTH_ARGS = publish\n"

# The negotiator matches a node with either of these, and its startd then refuses the claim.
DENIES_CLAIMS = """
STARTD.DENY_DAEMON = *
STARTD.DENY_WRITE = *
SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION = false
"""
REFUSES_IN_PERSON = "START = ($(START)) && (Offline is true || DaemonStartTime isnt undefined)\n"

PARTITIONABLE = "use feature:PartitionableSlot"
STATIC = "use feature:StaticSlots"


def hibernates_after(seconds):
    """Returns a node's own policy, which switches it off once it has had no job for so long."""
    is_idle = f'State == "Unclaimed" && Work >= 0 && time() - WorkTime > {seconds}'
    return f"""
Work = ifThenElse((NumDynamicSlots ?: 0) > 0, -1, JobStarts ?: 0)
STARTD_ATTRS = $(STARTD_ATTRS) Work
STARTD_LATCH_EXPRS = $(STARTD_LATCH_EXPRS) Work
HIBERNATE = ifThenElse({is_idle}, "S5", "NONE")
"""


# No signing key: a client that can read it mints its own token, whatever it was given.
# The bindings, even as root, do not look in SEC_TOKEN_SYSTEM_DIRECTORY.
CLIENT = """
NETWORK_HOSTNAME = cm.pool.test
NETWORK_INTERFACE = {address}
BIN = {pool}/bin
LOCAL_DIR = {disk}
LOG = $(LOCAL_DIR)/log
SPOOL = $(LOCAL_DIR)/spool
SEC_TOKEN_DIRECTORY = {pool}/tokens/condor
SEC_PASSWORD_DIRECTORY = {pool}/no-keys
SEC_TOKEN_POOL_SIGNING_KEY_FILE = {pool}/no-keys/POOL
"""

# Like the real one, it returns only when the machine runs again.
PLUGIN = """#!/bin/sh
if [ "$1" = ad ]; then
    echo 'HibernationMethod = "test"'
    echo 'HibernationSupportedStates = "S3,S4,S5"'
    exit
fi
touch {dir}/falling-asleep
echo "hibernate $2" > {dir}/wire
while [ -e {dir}/falling-asleep ]; do sleep 0.1; done
"""
