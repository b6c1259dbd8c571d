import fcntl
import hashlib
import platform
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest

from tests.deploy.install_page import CHECKOUT
from tests.deploy.nspawn_host import Server, own_cgroup
from tests.peer_helpers import need
from tests.realpool import ROOT, why_unavailable


@pytest.fixture(scope="session")
def wheels():
    """Gives a cached folder of all that pip needs to build and install roosterd on Debian 13."""
    if reason := why_unavailable():
        pytest.skip(reason)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    wanted.append("ansible-core")
    folder = ROOT.with_name("wheels-" + hashlib.sha256(repr(wanted).encode()).hexdigest()[:12])
    with ROOT.with_name("wheels.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".new")
            words = ["download", "--dest", draft, "--python-version=3.13", "--only-binary=:all:"]
            for libc in ("2014", "_2_28", "_2_34"):
                words.append(f"--platform=manylinux{libc}_{platform.machine()}")
            subprocess.run([sys.executable, "-m", "pip", *words, *wanted], check=True)
            draft.rename(folder)
    return folder


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """Gives the folder of the built packages."""
    need("dpkg-deb", "rpmbuild", "strip")
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([CHECKOUT / "scripts/package", folder], check=True)
    return folder


@pytest.fixture
def server(wheels):
    need("systemd-nspawn")
    if not own_cgroup():
        pytest.skip("systemd-nspawn needs a cgroup2 hierarchy that can be written")
    with closing(Server(wheels)) as server:
        server.wait_until_booted()
        yield server
