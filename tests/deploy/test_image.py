"""The Dockerfile, built and run by buildah on a base made from the cached Debian root."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.deploy.install_page import CHECKOUT
from tests.peer_helpers import need
from tests.realpool import ROOT

pytestmark = [pytest.mark.peer, pytest.mark.slow]

STORAGE = ROOT.with_name("images")
BUILDAH = [
    *("buildah", "--storage-driver=overlay"),
    *(f"--root={STORAGE}/root", f"--runroot={STORAGE}/run"),
]


def buildah(*words, check=True):
    # In a mount namespace of its own, so that no overlay outlives the test.
    command = ["unshare", "--mount", "--net", *BUILDAH, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def container(wheels):
    need("buildah")
    with ROOT.with_name("images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not buildah("images", "--quiet", "debian-base", check=False):
            draft = buildah("from", "scratch")
            buildah("copy", draft, ROOT, "/")
            buildah("commit", "--rm", draft, "debian-base")
        try:
            buildah(
                *("build", "--isolation=chroot", "--pull-never", "--format=docker"),
                *("--build-arg=BASE=debian-base", f"--volume={wheels}:/wheels:ro"),
                *("--build-arg=PIP_NO_INDEX=1", "--build-arg=PIP_FIND_LINKS=/wheels"),
                *("--http-proxy=false", "--tag=roosterd", CHECKOUT),
            )
            yield buildah("from", "--pull-never", "roosterd")
        finally:
            buildah("rm", "--all")
            buildah("rmi", "roosterd", check=False)


def test_the_image_serves_a_pool_as_nobody_special(container, pool):
    image = json.loads(buildah("inspect", container))["Docker"]["config"]
    assert list(image["Volumes"]) == ["/var/lib/roosterd"]
    [sleeper] = pool.add_sleepers("n1", boot=1)
    tokens = Path(pool.token("roosterd", ["READ"])["_CONDOR_SEC_TOKEN_DIRECTORY"])
    for path in (tokens, tokens / "token"):
        os.chown(path, 9400, 9400)

    def inside(*command):
        """On the manager's network, as with --network host."""
        return [
            *("unshare", "--mount", *BUILDAH, "run", "--isolation=chroot"),
            f"--volume={pool.dir}:{pool.dir}:ro",
            *("--volume=/etc/hosts:/etc/hosts:ro", f"--env=CONDOR_CONFIG={pool.config_file}"),
            *(f"--env=_CONDOR_SEC_TOKEN_DIRECTORY={tokens}", container, "--", *command),
        ]

    def is_healthy():
        return pool.run(inside(*image["Healthcheck"]["Test"][1:]), check=False).returncode == 0

    assert not is_healthy()
    pool.submit(1)
    daemon = pool.spawn(inside(*image["Entrypoint"], *image["Cmd"]))
    # Two runs of buildah that set up one container at the same time remove each other's files.
    pool.wait_until(lambda: "started" in daemon.log(), what="roosterd has started")
    pool.wait_until(is_healthy, what="the health check passes")
    pool.wait_until(lambda: sleeper.packets, what="the sleeper gets a magic packet")

    owner = pool.run(inside("stat", "--format=%u", "/var/lib/roosterd/roosterd.db"))
    assert owner.stdout == "9400\n"
    assert "n1.pool.test" in pool.run(inside("roosterd", "status", "--json")).stdout
    assert daemon.returncode is None
