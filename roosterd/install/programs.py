"""Runs the system's and HTCondor's own tools."""

import os
import shutil

from roosterd import process
from roosterd.errors import RequestError

_TIMEOUT = 120.0


def run(*argv: str) -> str:
    """Runs a program and returns its output. If it fails, the error has what it said."""
    finished = attempt(*argv)
    if finished.status != 0:
        said = " ".join((finished.errors or finished.output).split())
        raise RequestError(f"`{' '.join(argv)}` {finished.ending('its time limit')}: {said}")
    return finished.output.strip()


def attempt(*argv: str) -> process.Finished:
    """Runs a program, and returns how it ended. Raises an error only if it is not installed."""
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if not (program := shutil.which(argv[0], path=folders)):
        raise RequestError(f"{argv[0]} is not installed; run this on the central manager")
    with process.start([program, *argv[1:]]) as child:
        return process.collect(child, _TIMEOUT)


def knob(name: str) -> str:
    """Returns the value as the master reads it, or "" if it is not defined."""
    finished = attempt("condor_config_val", "-subsystem", "MASTER", name)
    return finished.output.strip() if finished.status == 0 else ""
