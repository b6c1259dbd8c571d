"""ROOSTERD_TEST_CONDOR_ROOT chooses the HTCondor that pools run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.realpool.debian_root import CONDOR_ROOT, VARIABLE, why_unavailable

# The variable is read on import, so the pool needs a process of its own.
PRINT_MARKER = """
from pathlib import Path
from tests.realpool import Pool

with Pool(schedds=0) as pool:
    print(Path(f"/proc/{pool.negotiator.pid}/root/marker").read_text())
"""
# The second root is the first with one more file, and is mounted only for the command.
WITH_SECOND_ROOT = """
mount -t overlay -o "lowerdir=$1/additions:$2" overlay "$1/root"
shift 2
exec "$@"
"""


def run_pool(root, prefix=()):
    return subprocess.run(
        [*prefix, sys.executable, "-c", PRINT_MARKER],
        env={**os.environ, VARIABLE: str(root)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


@pytest.mark.pool
def test_the_daemons_run_from_the_root_that_the_variable_names(tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    (tmp_path / "root").mkdir()
    (tmp_path / "additions").mkdir()
    (tmp_path / "additions/marker").write_text("second root")
    mounted = ["unshare", "--mount", "sh", "-ec", WITH_SECOND_ROOT, "sh", tmp_path, CONDOR_ROOT]

    done = run_pool(tmp_path / "root", mounted)

    assert done.stdout == "second root\n", done.stderr


def test_a_root_without_htcondor_is_an_error_that_names_the_variable(tmp_path):
    done = run_pool(tmp_path)

    assert done.returncode == 1
    assert "it lacks usr/sbin/condor_master" in done.stderr
    assert f"Set {VARIABLE}" in done.stderr
