"""Runs condor_drain, for a startd that does not take roosterd for an administrator.

A node gets that right only with roosterd's package. Until then, HTCondor's remote administration
serves: whoever administers the collector gets a key to each daemon from it. The bindings cannot ask
for that key, and HTCondor's own tool does.
"""

import os
import subprocess
from contextlib import suppress

from roosterd.condor.worker.startd.startd import CONFIRM_TIMEOUT
from roosterd.core.classads.ad import Ad


def run(machine: str, slot: Ad, *options: str) -> None:
    """Has the tool act on the startd of this slot. Only the slots show whether it has."""
    name = slot.string("name")
    # The node wrote the name, which must be neither an option nor another machine's.
    if not (name.lower().endswith(f"@{machine}") and name.startswith("slot")):
        return
    # A node could pass an FS challenge on, and act in roosterd's name.
    env = os.environ | {"_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            ["condor_drain", *options, name],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=CONFIRM_TIMEOUT,
            check=False,
        )
