"""Small helpers for tests that talk to a real program."""

import os
import shutil
import socket

import pytest

SYSTEM_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])


def need(*programs):
    """Skip the calling test unless all these programs are installed."""
    missing = [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]
    if missing:
        pytest.skip(f"not installed: {', '.join(missing)}")


def free_port(kind=socket.SOCK_STREAM):
    """Returns a loopback port that nothing listens on; pass socket.SOCK_DGRAM for UDP."""
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
