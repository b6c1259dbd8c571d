"""Reads the pool's preemption policy as its administrators wrote it, with READ rights.

The bindings give only expanded values, in which an undefined macro has left no trace. So this asks
condor_config_val, which also gives the raw text and the file that it stands in.
"""

import os
import re
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from htcondor2 import AdType

from roosterd import process
from roosterd.condor.diagnostics import CANDIDATE, DaemonConfig, Knob, PoolPolicy, SlotPolicy
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.negotiator import negotiator_reader
from roosterd.condor.worker.negotiator.preemption import preemption_config
from roosterd.core.classads.ad import Ad, is_expression, quote
from roosterd.errors import PoolError

_MAX_SLOTS = 200
_MAX_STARTDS = 5
_TIMEOUT = 15

_POLICY = ("start", "rank", "maxjobretirementtime", "machinemaxvacatetime", "partitionableslot")
# An entry is `NAME = text`, or lines between `NAME @=tag` and `@tag`. Comments follow, with its
# source and its expanded value.
_ENTRY = re.compile(
    r"^(?P<name>[\w.]+) (?:= ?(?P<line>[^\n]*)|@=(?P<tag>\w+)\n(?P<lines>.*?)\n@(?P=tag))\n"
    r" # at: (?P<source>[^\n]*)\n(?: # expanded:(?P<value>[^\n]*(?:\n #  [^\n]*)*))?",
    re.MULTILINE | re.DOTALL,
)


class _ConfigSource(NamedTuple):
    """A daemon whose configuration is to be read."""

    owner: str
    daemon: str
    address: str = ""  # With no address, this host's files are read as that daemon would read them.


def read_policy(collectors: Collectors) -> PoolPolicy:
    """Reads the policy of the negotiator, of this host's files and of a few startds."""
    policy = PoolPolicy()
    sources = []
    try:
        address = negotiator_reader.only_address(collectors)
        sources.append(_ConfigSource("the negotiator", "NEGOTIATOR", address))
    except PoolError as error:
        policy.unread.append(f"the negotiator: {error}")
    # This host's files still show why a daemon that reads them has died.
    sources += [_ConfigSource("this host", "NEGOTIATOR"), _ConfigSource("this host", "STARTD")]
    _add_configs(policy, sources)
    if policy.negotiator:
        policy.preemption = preemption_config(policy.negotiator.value)
    try:
        slots = _sample_slots(collectors, policy.configs)
    except PoolError as error:
        slots = []
        policy.unread.append(f"the slots: {error}")
    policy.slots = [SlotPolicy.of(slot) for slot in slots]
    policy.attributes = _attributes_in_use(collectors)
    live = [slot for slot in slots if not slot.flag("offline")]
    addresses = {slot.string("machine"): slot.string("myaddress") for slot in live}
    startds = [_ConfigSource(name, "STARTD", at) for name, at in addresses.items() if at]
    _add_configs(policy, startds[:_MAX_STARTDS])
    return policy


def read_candidate(collectors: Collectors, file: Path) -> PoolPolicy:
    """Reads this host's files and then the candidate, as a negotiator and a startd would."""
    policy = PoolPolicy(attributes=_attributes_in_use(collectors))
    policy.configs = _configs_with(file)
    of_negotiator, of_startd = policy.configs
    policy.preemption = preemption_config(of_negotiator.value)
    slot_knobs = filter(None, map(of_startd.get, _POLICY))
    if not any(knob.source.startswith(str(file)) for knob in slot_knobs):
        with suppress(PoolError):  # The candidate leaves the nodes' policy as the pool has it.
            policy.slots = list(map(SlotPolicy.of, _sample_slots(collectors, policy.configs)))
    if not policy.slots:
        policy.slots = [SlotPolicy.of(_slot_made_from(of_startd))]
    return policy


def _configs_with(file: Path) -> list[DaemonConfig]:
    """Returns the configurations of a negotiator and of a startd that read this file last."""
    root = os.environ.get("CONDOR_CONFIG") or f"{knobs.local('CONFIG_ROOT')}/condor_config"
    with TemporaryDirectory() as folder:
        first = Path(folder, "first")
        last = Path(folder, "last")
        last.write_text(f"include : {file}\n")
        site = f"include : {root}\n" if Path(root).is_file() else ""
        first.write_text(f"{site}LOCAL_CONFIG_FILE = $(LOCAL_CONFIG_FILE), {last}\n")
        env = {**os.environ, "CONDOR_CONFIG": str(first)}
        return [
            DaemonConfig(CANDIDATE, daemon, parse_dump(_dump(daemon, address="", env=env)))
            for daemon in ("NEGOTIATOR", "STARTD")
        ]


def _slot_made_from(config: DaemonConfig) -> Ad:
    """Returns the ad of a partitionable slot that has this startd's policy."""
    attrs = {name: config.value(name) for name in _POLICY if is_expression(config.value(name))}
    attrs |= {"partitionableslot": "true", "pslotrollupinformation": "true"}
    return Ad(attrs | {"machine": quote(CANDIDATE)})


def _attributes_in_use(collectors: Collectors) -> set[str]:
    """Returns the names in the whole ads of some slots, so that a site's own are no mistakes."""
    with suppress(PoolError):
        slots = collectors.ads(AdType.Startd, ["Name", "Machine", "State"])
        one_for_each_state = {slot.string("state"): slot.string("machine") for slot in slots}
        whole_ads = collectors.slots((), machines=one_for_each_state.values())
        return {name.lower() for ad in whole_ads for name in ad}
    return set()


def _sample_slots(collectors: Collectors, configs: list[DaemonConfig]) -> list[Ad]:
    """Returns one slot for each different policy, and a few more."""
    texts = " ".join(config.value("PREEMPTION_REQUIREMENTS") for config in configs)
    names = {*_POLICY, *re.findall(r"\b[a-z_]\w*", texts.lower(), re.ASCII)}
    names |= {"machine", "myaddress", "offline", "pslotrollupinformation"}
    slots = collectors.ads(AdType.Startd, names, "DynamicSlot =!= true")
    by_policy: dict[object, Ad] = {}
    for slot in sorted(slots, key=lambda slot: (slot.flag("offline"), slot.string("machine"))):
        by_policy.setdefault(tuple(map(slot.attrs.get, _POLICY)), slot)
    # Machines whose ads agree may still differ in what they do not advertise, such as PREEMPT.
    sample = list(by_policy.values())[:_MAX_SLOTS]
    return sample + [slot for slot in slots[:_MAX_STARTDS] if slot not in sample]


def _add_configs(policy: PoolPolicy, sources: list[_ConfigSource]) -> None:
    """Reads these configurations side by side, and adds each to the policy, or why it is unread."""
    with ThreadPoolExecutor(_MAX_STARTDS) as threads:
        dumps = [threads.submit(_dump, source.daemon, source.address) for source in sources]
    for source, dump in zip(sources, dumps, strict=True):
        try:
            config = DaemonConfig(source.owner, source.daemon, parse_dump(dump.result()))
            policy.configs.append(config)
        except PoolError as error:
            policy.unread.append(f"{source.owner}: {error}")


def _dump(daemon: str, address: str, env: Mapping[str, str] = os.environ) -> str:
    """Runs `condor_config_val -dump` on a daemon, or with no address on this host's files."""
    folders = os.pathsep.join([knobs.local("BIN"), *os.get_exec_path()])
    if not (program := shutil.which("condor_config_val", path=folders)):
        raise PoolError("condor_config_val is neither in HTCondor's BIN nor on PATH")
    if address and not address.startswith("<"):  # A node writes its own ad.
        raise PoolError("its ad has no valid MyAddress")
    where = ["-address", address, f"-{daemon.lower()}"] if address else ["-subsystem", daemon]
    with process.start([program, *where, "-dump", "-verbose"], env=env) as child:
        finished = process.collect(child, _TIMEOUT)
    if finished.timed_out:
        raise PoolError(f"no answer in {_TIMEOUT} s")
    if finished.status or " # at: " not in finished.output:
        raise PoolError(" ".join(finished.errors.split())[:300] or "no answer")
    return finished.output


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
