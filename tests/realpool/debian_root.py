"""The root file systems that hold HTCondor's daemons. Nothing may write to them."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.peer_helpers import SYSTEM_PATH

VARIABLE = "ROOSTERD_TEST_CONDOR_ROOT"
# scripts/install-peers builds this root. The deployment tests use it whatever the variable says.
ROOT = Path("/var/cache/roosterd-tests/trixie")
# Pools run the daemons of this root.
CONDOR_ROOT = Path(os.environ.get(VARIABLE) or ROOT).resolve()

DAEMONS = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter")
NEEDED = (
    *(f"usr/sbin/condor_{daemon}" for daemon in DAEMONS),
    "usr/bin/condor_submit",
    "usr/bin/condor_token_create",
    "usr/libexec/condor",
    "etc/passwd",
)


def why_unfit(root):
    """Why no pool can run from this root, or None if one can."""
    if not root.is_dir():
        return "it is not a directory"
    if not re.fullmatch(r"[\w./+@-]+", str(root)):
        return "its path may hold only letters, digits and the characters _ . / + @ -"
    if root.is_relative_to("/run"):
        return "a pool mounts a file system of its own over /run"
    if missing := [path for path in NEEDED if not os.path.lexists(root / path)]:
        return f"it lacks {', '.join(missing)}"
    if "\ncondor:x:" not in (root / "etc/passwd").read_text():
        return "its etc/passwd has no user condor"
    return None


def check_condor_root():
    """A root that somebody chose must work, so an unfit one is an error and not a skip."""
    if reason := why_unfit(CONDOR_ROOT):
        raise RuntimeError(
            f"no pool can run from {CONDOR_ROOT}: {reason}. Set {VARIABLE} to a root file "
            "system with HTCondor's packages installed; scripts/install-peers builds one."
        )


@functools.cache
def why_unavailable(root=CONDOR_ROOT):
    """Why no pool can start on this machine, or None if one can."""
    if os.geteuid() != 0:
        return "a real pool needs root"
    for program in ("ip", "unshare", "nsenter"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"not installed: {program}"
    if root == ROOT.resolve() and why_unfit(root):
        return f"no HTCondor in {ROOT}; scripts/test builds it when run as root on Debian"
    probe = subprocess.run(["unshare", "-nmpuf", "--mount-proc", "true"], capture_output=True)
    if probe.returncode:
        return "a real pool needs the right to create namespaces"
    return None
