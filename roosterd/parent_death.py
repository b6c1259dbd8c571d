"""Ends a fork with its parent. Workers use this, and must not wait for asyncio to load."""

import os
import signal
from ctypes import CDLL

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """Has the kernel kill this fork when its parent ends, however that ends."""
    CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
