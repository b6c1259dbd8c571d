"""The shipped files in a clone. test_service.py has a wheel, and test_packages.py the deb."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

from roosterd.condor.worker.startd import startd
from roosterd.core.enums.service import GateStage
from roosterd.doctor.finding import DROP_IN
from roosterd.explain.messages.service import GATE_STAGE
from roosterd.install import shipped
from tests.deploy.install_page import CHECKOUT
from tests.realpool.daemon import PROGRAM

pytestmark = pytest.mark.slow

IN_A_CLONE = re.compile(r"(?<![\w/.])(?:config|docs|packages|scripts|systemd)/\S+")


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


def texts_of(file):
    """Yields the strings in a source file, apart from its docstrings."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in set(nodes) - docstrings:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_no_message_names_a_path_that_only_a_clone_has():
    """The writers of the manual's own pages are no commands, and a bare path is no message."""
    sources = [f for f in (CHECKOUT / "roosterd").rglob("*.py") if "reference" not in f.name]
    messages = [text for file in sources for text in texts_of(file) if " " in text]
    messages += [content.decode() for content in shipped.files().values()]
    assert [found for text in messages for found in IN_A_CLONE.findall(text)] == []


@pytest.mark.parametrize(
    "remedy", [DROP_IN, startd.INSTALL, GATE_STAGE[GateStage.NOT_INSTALLED].text]
)
def test_a_remedy_names_a_drop_in_that_is_here(remedy):
    named = Path(re.search(r"\S*config/condor/\S+", remedy)[0])
    assert named.is_absolute() and named.is_file()


def test_the_role_knows_the_revision_of_the_drop_in():
    drop_in = (CHECKOUT / "config/condor/execute-node.conf").read_text()
    defaults = (CHECKOUT / "packages/ansible/roles/roosterd/defaults/main.yml").read_text()
    (revision,) = re.findall(r"(?m)^RoosterdDropIn = (\d+)$", drop_in)
    assert f"RoosterdDropIn =?= {revision} " in defaults
