"""`roosterd config files` in this install. test_service.py runs it from a built wheel."""

import subprocess

import pytest

from tests.deploy.install_page import CHECKOUT
from tests.realpool.daemon import PROGRAM

pytestmark = pytest.mark.slow


def write_out(*words):
    return subprocess.run([PROGRAM, "config", "files", *words], capture_output=True, text=True)


def trees(root):
    paths = (path for tree in ("config", "systemd") for path in (root / tree).rglob("*"))
    return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file()}


def test_a_changed_file_is_replaced_only_by_force(tmp_path):
    assert write_out(tmp_path).returncode == 0
    assert trees(tmp_path) == trees(CHECKOUT)

    edited, lost = tmp_path / "config/roosterd.toml", tmp_path / "systemd/roosterd.service"
    edited.write_text("# ours")
    lost.unlink()
    done = write_out(tmp_path)
    assert (done.returncode, edited.read_text(), lost.exists()) == (1, "# ours", True)
    assert "--force" in done.stderr

    assert write_out(tmp_path, "--force").returncode == 0
    assert trees(tmp_path) == trees(CHECKOUT)


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = write_out(tmp_path / "file")
    assert done.returncode == 1
    assert done.stderr.startswith(f"roosterd: cannot write {tmp_path}/file/")
