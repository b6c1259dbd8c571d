"""What the stories about faults share. They ask the control socket, which costs no process."""

import contextlib
import json
import os
from pathlib import Path

from tests.control import raw
from tests.realpool.sandbox import descendants

SHORT_TIMEOUT = '[pool]\ntimeout = "4s"\n'


def machines(daemon):
    return {each["name"]: each for each in daemon.status()["machines"]}


def events(daemon, *kinds):
    found = raw.ask(daemon.state_dir, "events")["events"]
    return [event for event in found if event["kind"] in kinds]


def conditions(daemon):
    return {
        (each["kind"], each["subject"]): each["message"] for each in daemon.status()["troubles"]
    }


def await_trouble(daemon, kind, subject):
    """Waits for the condition to be reported, and returns its message."""
    what = f"roosterd reports {kind} of {subject}"
    return daemon.pool.wait_until(lambda: conditions(daemon).get((kind, subject)), 60, what)


def await_calm(daemon):
    daemon.pool.wait_until(lambda: not conditions(daemon), 60, "roosterd reports no trouble")


def submit_for(pool, node, **options):
    return pool.submit(extra=f'requirements = Machine == "{node.name}"', **options)


def await_start_on(pool, node):
    def started():
        return any(node.name in start.machine for start in pool.starts())

    pool.wait_until(started, 90, f"a job starts on {node.name}")


def offspring(daemon, file="cmdline"):
    """Returns this file in /proc for each process that the daemon has started, by its id."""
    found = {}
    for pid in descendants(daemon.program.pid):
        with contextlib.suppress(OSError):  # The process has just ended.
            found[pid] = Path(f"/proc/{pid}/{file}").read_text().replace("\0", " ")
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def peak_memory(daemon, with_offspring=False):
    """Returns the most bytes that any one of the processes has had."""
    statuses = [Path(f"/proc/{daemon.program.pid}/status").read_text()]
    if with_offspring:
        statuses += offspring(daemon, "status").values()
    lines = "".join(statuses).splitlines()
    return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) << 10


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))  # noqa: PTH208


def assert_clean_log(daemon):
    assert "Traceback" not in daemon.log(), daemon.log().partition("Traceback")[2][:3000]
    for line in daemon.log().splitlines():
        assert "exception" not in json.loads(line), line
        assert "unexpected error" not in line


def preloading(pool, code):
    """Returns the environment in which the daemon and its workers run this code first."""
    hook = pool.sandbox.write("preload/sitecustomize.py", code)
    return {"PYTHONPATH": f"{hook.parent}:{Path(__file__).parents[2]}"}


def await_gone(pool, processes):
    def gone():
        return not any(map(is_running, processes))

    pool.wait_until(gone, 20, f"these have ended: {processes}")
