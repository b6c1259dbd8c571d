"""Keeps the list of held machines in a map file, which the collector reads.

The collector evaluates NEGOTIATOR_SLOT_CONSTRAINT, and so keeps a listed machine's slots from the
negotiator whether or not roosterd runs. It reads a map file at its start, and at a reconfig if the
file's time in whole seconds has changed.
"""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import htcondor2
from htcondor2 import AdType

from roosterd.condor.diagnostics import HoldMapResult
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.negotiator.negotiator_reader import NegotiatorReader
from roosterd.condor.worker.rights import collector_address, may_administer
from roosterd.core.classads.ad import quote
from roosterd.errors import PoolError

# The manager's drop-in declares these two maps, and roosterd writes the file of one.
_MAPS = ("RoosterdHoldsInSpool", "RoosterdHolds")
_PLAIN_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*")  # A map file reads other text as a pattern.
_VERSION_KEY = "=version"
_HEADER = (
    "# roosterd writes this file. The negotiator is not shown the free slots of these machines.\n"
)
_READ_BACK = (0.05, 0.2, 0.5, 1.0, 3.0)
_OVERRIDDEN = (
    "the negotiator ignores the list of held machines, since NEGOTIATOR_SLOT_CONSTRAINT is set "
    "again after roosterd's drop-in; `roosterd doctor` has the fix"
)
_NOT_READ = (
    "the collector has not read the list of held machines; check that it runs on this host, and "
    "see its CollectorLog"
)
_NO_RIGHT = (
    "the collector reads the list of held machines only at a reconfig, which needs ADMINISTRATOR "
    "rights there; `roosterd init full` gives them. For now, run `condor_reconfig -collector`"
)


def publish(collectors: Collectors, names: Collection[str], state_dir: Path) -> HoldMapResult:
    """Makes the file list these names, and the collector on this host read it."""
    text, version = map_text(names)
    try:
        address = _own_collector(collectors)
        files = _files(knobs.remote(address, "COLLECTOR"))
        if not files:
            return HoldMapResult()
        result = _publish_to(address, files, text, version, state_dir)
    except (PoolError, OSError, htcondor2.HTCondorException):
        # A collector that is down reads the file when it starts.
        files = _files(knobs.local)
        problem = _store(files, text, state_dir) if _any_exists(files) else ""
        return HoldMapResult(problem=problem, is_final=False)
    if text and result.in_force and not NegotiatorReader(collectors).applies_hold_list():
        return HoldMapResult(problem=_OVERRIDDEN)
    return result


def _publish_to(
    address: str, files: Mapping[str, Path], text: str, version: str, state_dir: Path
) -> HoldMapResult:
    """Stores the text if it is new, and has the collector at this address read it."""
    wanted_texts = [text] if text else []
    if _stored_texts(files) == wanted_texts and _has_loaded(address, files, version):
        return HoldMapResult(in_force=True)
    may_reconfigure = may_administer(address)
    # Without the right, a new list would come into force at some restart, and outlast a release.
    if not may_reconfigure and not _any_exists(files) and _has_loaded(address, files, ""):
        return HoldMapResult()
    if may_reconfigure or _any_exists(files):
        problem = _store(files, text, state_dir)
        if problem:
            return HoldMapResult(problem=problem, is_final=False)
    if not may_reconfigure:
        return HoldMapResult(problem=_NO_RIGHT, is_final=False)
    htcondor2.send_command(knobs.location(address), htcondor2.DaemonCommand.Reconfig)
    for pause in _READ_BACK:
        time.sleep(pause)
        if _has_loaded(address, files, version):
            return HoldMapResult(in_force=True)
    return HoldMapResult(problem=_NOT_READ, is_final=False)


def map_text(names: Collection[str]) -> tuple[str, str]:
    """Returns the file's text and its version. Both are empty if no machine is held."""
    entries = "".join(f"* {name} held\n" for name in sorted(names) if _PLAIN_NAME.fullmatch(name))
    if not entries:
        return "", ""
    version = hashlib.sha256(entries.encode()).hexdigest()[:16]
    return f"{_HEADER}{entries}* {_VERSION_KEY} {version}\n", version


def _own_collector(collectors: Collectors) -> str:
    """Returns the address of the only collector, or else of the one on this host.

    With two managers, each roosterd serves the collector beside it.
    """
    hosts = collectors.hosts()
    if len(hosts) == 1:
        return collector_address(hosts[0])
    here = f"Machine == {quote(knobs.local('FULL_HOSTNAME'))}"
    for host in hosts:
        with suppress(htcondor2.HTCondorException):
            for ad in htcondor2.Collector(host).query(AdType.Collector, here, ["MyAddress"]):
                return str(ad["MyAddress"])
    raise PoolError("no collector runs on this host")


def _files(lookup: knobs.KnobLookup) -> dict[str, Path]:
    """Returns the file of each map. Without the drop-in there is none."""
    paths = {name: lookup(f"CLASSAD_USER_MAPFILE_{name.upper()}") for name in _MAPS}
    return {name: Path(path) for name, path in paths.items() if path}


def _has_loaded(address: str, files: Mapping[str, Path], version: str) -> bool:
    """Says whether one map has this version, and the other nothing. Any ad serves for the test."""
    versions = ", ".join(f'userMap("{name}", "{_VERSION_KEY}", "", "")' for name in files)
    collector = htcondor2.Collector(address)
    if not collector.query(AdType.Collector, projection=["Name"]):
        raise PoolError("the collector has only just started")
    constraint = f"strcat({versions}) == {quote(version)}"
    return bool(collector.query(AdType.Collector, constraint, ["Name"]))


def _any_exists(files: Mapping[str, Path]) -> bool:
    return any(map(os.path.lexists, files.values()))


def _stored_texts(files: Mapping[str, Path]) -> list[str | None]:
    """Returns the text of each file that exists, or None for one that cannot be read."""
    texts: list[str | None] = []
    for path in filter(os.path.lexists, files.values()):
        try:
            texts.append(path.read_text(errors="replace") if path.is_file() else None)
        except OSError:
            texts.append(None)
    return texts


def _store(files: Mapping[str, Path], text: str, state_dir: Path) -> str:
    """Leaves the text in one of the files, and no other file. Returns the problem, or ""."""
    paths = list(files.values())
    try:
        if text:
            chosen = _choose(paths, state_dir)
            _replace(chosen, text)
            paths.remove(chosen)
        for path in filter(os.path.lexists, paths):
            path.unlink()
    except OSError as error:
        folder = Path(error.filename).parent if error.filename else "its directory"
        return (
            f"the list of held machines cannot be kept in {folder} ({error.strerror}); let "
            "roosterd write there, or set CLASSAD_USER_MAPFILE_RoosterdHolds to a file in state_dir"
        )
    return ""


def _choose(paths: list[Path], state_dir: Path) -> Path:
    """Returns the file to write: one that can be written, and of those one that exists.

    A command that root gives while the daemon is down must choose as the daemon would. So the next
    best is a file in a folder that belongs to the owner of `state_dir`.
    """
    daemon_uid = state_dir.stat().st_uid
    writable = [path for path in paths if os.access(path.parent, os.W_OK)]

    def preference(path: Path) -> tuple[bool, bool]:
        suits_the_daemon = daemon_uid in (0, path.parent.stat().st_uid)
        return os.path.lexists(path), suits_the_daemon

    return max(writable, key=preference, default=paths[-1])


def _replace(path: Path, text: str) -> None:
    """Replaces the file in one step, and dates it at least a second after the old one."""
    modified = int(time.time())
    with suppress(OSError):
        modified = max(modified, int(path.lstat().st_mtime) + 1)
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w") as opened:
            opened.write(text)
            opened.flush()
            os.fchmod(descriptor, 0o644)
            os.utime(descriptor, (modified, modified))
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
