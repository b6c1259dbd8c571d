"""HTCondor's configuration, as this process has it and as a running daemon has it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import classad2
import htcondor2

# A lookup takes an upper-case name. It gives the expanded value, or None for an unknown knob.
KnobLookup: TypeAlias = Callable[[str], str | None]

_FS_CHECK = "SEC_FS_ENFORCE_CHANNEL_BINDING"


def configure_bindings(timeout: float, reread: bool) -> None:
    """Sets the bindings' timeouts, and how they authenticate.

    Rereading exits on a syntax error, so the caller must have checked the configuration.
    """
    if reread:
        htcondor2.reload_config()
    htcondor2.param["QUERY_TIMEOUT"] = str(max(1, round(timeout)))
    # This outlasts a fork's deadline, which tells a schedd that hangs from one that refuses.
    htcondor2.param["Q_QUERY_TIMEOUT"] = str(round(2 * timeout) + 5)
    if not _has_files(local("SEC_TOKEN_DIRECTORY")):
        _allow_fs_with_older_daemons()
    # The bindings look only in a person's token directory, even when run by root or a daemon.
    system = local("SEC_TOKEN_SYSTEM_DIRECTORY")
    if not local("SEC_TOKEN_DIRECTORY") and _has_files(system):
        htcondor2.param["SEC_TOKEN_DIRECTORY"] = system


def _has_files(folder: str) -> bool:
    return os.access(folder, os.R_OK) and bool(os.listdir(folder))  # noqa: PTH208


def _allow_fs_with_older_daemons() -> None:
    """Has this process authenticate by FS as the site's own tools do, unless the site has chosen.

    The bindings want a daemon to name its address in an FS challenge, which most releases do not.
    A process that was given a token directory keeps that check, and so goes by its token.
    """
    if not local(_FS_CHECK):
        htcondor2.param[_FS_CHECK] = "false"


@contextmanager
def talking_to_a_node() -> Iterator[None]:
    """Has the bindings check the address in an FS challenge while the block runs.

    A node could otherwise pass on a challenge from a daemon of this host, and act in our name.
    """
    before = local(_FS_CHECK)
    htcondor2.param[_FS_CHECK] = "true"
    try:
        yield
    finally:
        htcondor2.param[_FS_CHECK] = before or "true"


def local(name: str) -> str:
    """Returns a knob of this process's own configuration, or "" if it is not defined."""
    return str(htcondor2.param.get(name, ""))


def remote(address: str, subsystem: str) -> KnobLookup:
    """Reads a daemon's configuration. This and each lookup may raise HTCondorException."""
    params = htcondor2.RemoteParam(location(address))
    spelling = {key.upper(): key for key in params}  # The keys are case-sensitive.

    def lookup(name: str) -> str | None:
        # A daemon that lists the plain name answers with the prefixed knob's value, if it has one.
        key = spelling.get(name) or spelling.get(f"{subsystem}.{name}")
        if not key:
            return None
        # A daemon answers with these words for a knob that is set to nothing.
        return "" if params[key] == "Not defined" else str(params[key])

    return lookup


def location(address: str) -> classad2.ClassAd:
    """Returns the ad by which the bindings find the daemon at this address."""
    return classad2.ClassAd({"MyType": "Generic", "MyAddress": address})
