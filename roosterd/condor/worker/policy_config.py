"""Reads the pool's preemption policy as its administrators wrote it, with READ rights.

The bindings give only expanded values, in which an undefined macro has left no trace. So this asks
condor_config_val, which also gives the raw text and the file that it stands in.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import htcondor2

from roosterd.condor.worker.preemption import find_negotiator, query
from roosterd.core.classads.ad import Ad
from roosterd.errors import PoolError

MAX_SLOTS = 200
MAX_STARTDS = 5
TIMEOUT = 15

_POLICY = ("start", "rank", "maxjobretirementtime", "machinemaxvacatetime", "partitionableslot")
_ENTRY = re.compile(
    r"^(?P<name>[\w.]+) (?:= ?(?P<line>[^\n]*)|@=(?P<tag>\w+)\n(?P<lines>.*?)\n@(?P=tag))\n"
    r" # at: (?P<source>[^\n]*)\n(?: # expanded:(?P<value>[^\n]*(?:\n #  [^\n]*)*))?",
    re.MULTILINE | re.DOTALL,
)


class Knob(NamedTuple):
    raw: str
    value: str  # with macros expanded
    source: str = ""  # file and line; empty for a default


@dataclass(frozen=True)
class DaemonConfig:
    """One daemon's configuration."""

    owner: str
    daemon: str  # NEGOTIATOR or STARTD
    knobs: Mapping[str, Knob]  # by upper-case name

    def get(self, name: str) -> Knob | None:
        return self.knobs.get(f"{self.daemon}.{name.upper()}") or self.knobs.get(name.upper())

    def value(self, name: str) -> str:
        return knob.value if (knob := self.get(name)) else ""


@dataclass
class PoolPolicy:
    configs: list[DaemonConfig] = field(default_factory=list)  # the negotiator's comes first
    slots: list[Ad] = field(default_factory=list)  # one for each different policy
    unread: list[str] = field(default_factory=list)  # what could not be read, and why


def read_policy() -> PoolPolicy:
    policy = PoolPolicy()
    daemons = []
    try:
        daemons.append(("the negotiator", "NEGOTIATOR", find_negotiator()["MyAddress"]))
    except PoolError as error:
        policy.unread.append(f"the negotiator: {error}")
    # This host's files still show why a daemon that reads them has died.
    daemons += [("this host", "NEGOTIATOR", ""), ("this host", "STARTD", "")]
    _add_configs(policy, daemons)
    try:
        policy.slots = _sample_slots(policy.configs)
    except PoolError as error:
        policy.unread.append(f"the slots: {error}")
    up = {s.string("machine"): s.string("myaddress") for s in policy.slots if not s.flag("offline")}
    startds = [(machine, "STARTD", address) for machine, address in up.items() if address]
    _add_configs(policy, startds[:MAX_STARTDS])
    return policy


def _sample_slots(configs: list[DaemonConfig]) -> list[Ad]:
    texts = " ".join(config.value("PREEMPTION_REQUIREMENTS") for config in configs)
    names = {*_POLICY, *re.findall(r"\b[a-z_]\w*", texts.lower(), re.ASCII)}
    names |= {"machine", "myaddress", "offline", "pslotrollupinformation"}
    slots = query(htcondor2.AdType.Startd, names, "DynamicSlot =!= true")
    kinds: dict[object, Ad] = {}
    for slot in sorted(slots, key=lambda slot: (slot.flag("offline"), slot.string("machine"))):
        kinds.setdefault(tuple(map(slot.attrs.get, _POLICY)), slot)
    # Machines whose ads agree may still differ in what they do not advertise, such as PREEMPT.
    sample = list(kinds.values())[:MAX_SLOTS]
    return sample + [slot for slot in slots[:MAX_STARTDS] if slot not in sample]


def _add_configs(policy: PoolPolicy, daemons: list[tuple[str, str, str]]) -> None:
    with ThreadPoolExecutor(MAX_STARTDS) as threads:
        dumps = [threads.submit(_dump, daemon, address) for _, daemon, address in daemons]
    for (owner, daemon, _), dump in zip(daemons, dumps, strict=True):
        try:
            policy.configs.append(DaemonConfig(owner, daemon, parse_dump(dump.result())))
        except PoolError as error:
            policy.unread.append(f"{owner}: {error}")


def _dump(daemon: str, address: str) -> str:
    folders = os.pathsep.join([str(htcondor2.param.get("BIN", "")), *os.get_exec_path()])
    program = shutil.which("condor_config_val", path=folders)
    if not program:
        raise PoolError("condor_config_val is neither in HTCondor's BIN nor on PATH")
    if address and not address.startswith("<"):  # a node writes its own ad
        raise PoolError("its ad has no valid MyAddress")
    where = ["-address", address, f"-{daemon.lower()}"] if address else ["-subsystem", daemon]
    command = [program, *where, "-dump", "-verbose"]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise PoolError(f"no answer in {TIMEOUT} s") from None
    if done.returncode or " # at: " not in done.stdout:
        raise PoolError(" ".join(done.stderr.split())[:300] or "no answer")
    return done.stdout


def parse_dump(text: str) -> dict[str, Knob]:
    """Reads the output of `condor_config_val -dump -verbose`."""
    return {
        entry["name"].upper(): Knob(
            raw=" ".join((entry["line"] or entry["lines"] or "").split()),
            value=" ".join((entry["value"] or "").replace("\n #", " ").split()),
            source="" if entry["source"] == "<Default>" else entry["source"],
        )
        for entry in _ENTRY.finditer(text)
    }
