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
    """Returns a [[group]] table for each of the commonest kinds of machine.

    Its constraint lets a new node of that kind join. Its hosts let today's machines have a BMC.
    """
    by_kind = defaultdict(list)
    for name, size in sorted(machines.items()):
        by_kind[_stem(name), size].append(name)
    kinds_of_name = Counter(_name(stem) for stem, _ in by_kind)
    kinds_of_size = Counter(size for _, size in by_kind)
    spellings = _spellings(machines)
    commonest = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))[:_MOST_GROUPS]
    tables = {}
    for stem, size in sorted(commonest):
        group = _name(stem)
        if kinds_of_name[group] > 1:
            group = _name_with_size(group, size)
        constraint = _constraint(size, stem if kinds_of_size[size] > 1 else None)
        hosts = fold(spellings[name] for name in by_kind[stem, size])
        tables[group] = (
            f'\n[[group]]\nname = "{group}"\n'
            f"constraint = '{constraint}'\n"
            f"hosts = {json.dumps(hosts)}  # only a machine that is named gets a BMC\n"
            "# watts = 100  # at idle; the report needs it\n"
        )
    return "".join(tables.values())


def _spellings(machines: Machines) -> dict[str, str]:
    """Returns each machine's short name, or its full one where two machines share the short one."""
    bearers = Counter(map(short_name, machines))
    return {name: short_name(name) if bearers[short_name(name)] == 1 else name for name in machines}


def _constraint(size: MachineSize, stem: str | None) -> str:
    """Returns the expression for machines of this size and, if one is given, of this stem."""
    terms = [f"TotalCpus == {size.cores}"]
    terms.append(f"TotalGPUs == {size.gpus}" if size.gpus else "(TotalGPUs ?: 0) == 0")
    if stem is not None:
        terms.append(f'regexp("^{stem}[-_]*([0-9.]|$)", Machine, "i")')
    return " && ".join(terms)


def _stem(name: str) -> str:
    """Returns the part of a machine's name before its first digit, as `gpu` of `gpu-07`."""
    return re.sub(r"[-_]*[0-9].*", "", short_name(name))


def _name(stem: str) -> str:
    return "nodes" if stem in ("", "default") else stem[:40].rstrip("-")


def _name_with_size(stem: str, size: MachineSize) -> str:
    if size.gpus:
        return f"{stem}-{size.cores}c-{size.gpus}gpu"
    return f"{stem}-{size.cores}c"
