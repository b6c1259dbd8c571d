"""Suggests groups: machines with like names and the same cores and GPUs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from roosterd.core.addresses import short_name
from roosterd.install import programs
from roosterd.inventory.hostlist import fold

_MOST_GROUPS = 30
_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*")

Machines = dict[str, tuple[int, int]]  # Each machine has so many cores and GPUs.


def machines_in_the_pool() -> Machines:
    """The result is empty if the collector does not answer, which `doctor` then reports."""
    listed = programs.attempt("condor_status", "-af", "Machine", "int(TotalCpus)", "int(TotalGPUs)")
    rows = (line.lower().split() for line in listed.output.splitlines())
    return {
        row[0]: (int(row[1]) if row[1].isdecimal() else 0, int(row[2]) if row[2].isdecimal() else 0)
        for row in rows
        if len(row) == 3 and _HOST_NAME.fullmatch(row[0])
    }


def as_toml(machines: Machines) -> str:
    return "".join(_tables(machines))


def _tables(machines: Machines) -> Iterator[str]:
    kinds = defaultdict(list)
    for name, sizes in sorted(machines.items()):
        stem = re.sub(r"[-_]*[0-9].*", "", short_name(name))[:40]
        kinds["nodes" if stem in ("", "default") else stem, *sizes].append(name)
    stems = [stem for stem, _, _ in kinds]
    largest = sorted(kinds.items(), key=lambda each: -len(each[1]))[:_MOST_GROUPS]
    for (stem, cores, gpus), names in sorted(largest):
        sizes_text = f"-{cores}c" + f"-{gpus}gpu" * bool(gpus)
        yield (
            f'\n[[group]]\nname = "{stem}{sizes_text * (stems.count(stem) > 1)}"\n'
            f"hosts = {json.dumps(fold(names))}\n"
            "# watts = 100  # at idle; the report needs it\n"
        )
