"""The cached Debian 13 root that holds HTCondor's daemons. Nothing may write to it."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from tests.peer_helpers import SYSTEM_PATH

ROOT = Path("/var/cache/roosterd-tests/trixie")


@functools.cache
def why_unavailable():
    """Why no pool can start on this machine, or None if one can."""
    if os.geteuid() != 0:
        return "a real pool needs root"
    for program in ("ip", "unshare", "nsenter"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"not installed: {program}"
    if not (ROOT / "usr/sbin/condor_master").exists():
        return f"no HTCondor in {ROOT}; scripts/test builds it when run as root on Debian"
    probe = subprocess.run(["unshare", "-nmpuf", "--mount-proc", "true"], capture_output=True)
    if probe.returncode:
        return "a real pool needs the right to create namespaces"
    return None
