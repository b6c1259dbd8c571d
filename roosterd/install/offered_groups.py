"""Suggests groups: machines with like names and the same cores and GPUs."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from roosterd.core.addresses import short_name
from roosterd.install import programs
from roosterd.inventory.hostlist import fold

_MOST_GROUPS = 30
_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*")


class MachineSize(NamedTuple):
    cores: int
    gpus: int


Machines = dict[str, MachineSize]


def machines_in_the_pool() -> Machines:
    """Asks the collector for its machines. If it is silent there are none, and `doctor` says so."""
    listed = programs.attempt("condor_status", "-af", "Machine", "int(TotalCpus)", "int(TotalGPUs)")
    machines = {}
    for line in listed.output.splitlines():
        match line.lower().split():
            case [name, cores, gpus] if _HOST_NAME.fullmatch(name):
                machines[name] = MachineSize(_count(cores), _count(gpus))
    return machines


def _count(text: str) -> int:
    """Reads a number from condor_status, which prints a word for an attribute that is missing."""
    return int(text) if text.isdecimal() else 0


def as_toml(machines: Machines) -> str:
    """Returns a [[group]] table for each of the commonest kinds of machine."""
    by_kind = defaultdict(list)
    for name, size in sorted(machines.items()):
        by_kind[_stem(name), size].append(name)
    kinds_of_stem = Counter(stem for stem, _ in by_kind)
    commonest = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))[:_MOST_GROUPS]
    tables = []
    for stem, size in sorted(commonest):
        group = stem if kinds_of_stem[stem] == 1 else _name_with_size(stem, size)
        tables.append(
            f'\n[[group]]\nname = "{group}"\n'
            f"hosts = {json.dumps(fold(by_kind[stem, size]))}\n"
            "# watts = 100  # at idle; the report needs it\n"
        )
    return "".join(tables)


def _stem(name: str) -> str:
    """Returns the part of a machine's name before its first digit, as `gpu` of `gpu-07`."""
    stem = re.sub(r"[-_]*[0-9].*", "", short_name(name))[:40]
    return "nodes" if stem in ("", "default") else stem


def _name_with_size(stem: str, size: MachineSize) -> str:
    if size.gpus:
        return f"{stem}-{size.cores}c-{size.gpus}gpu"
    return f"{stem}-{size.cores}c"
