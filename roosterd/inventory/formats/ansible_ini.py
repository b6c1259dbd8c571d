"""Parses Ansible's INI inventory into its hosts, each with its groups and all its variables."""

import graphlib
import itertools
import math
import re
import shlex
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from roosterd.errors import ConfigError
from roosterd.inventory.formats.reading import FileReading
from roosterd.inventory.hostlist import MAX_HOSTS

MAX_VALUES = 2_000_000  # All hosts together may have so many variables and groups.
MAX_HOST_LINE = 16_384  # shlex is slow for a long word.

_SECTION = re.compile(r"\[(?P<group>[^:\]\s]+)(?::(?P<kind>\w+))?\]\s*(?:[#;].*)?")
_RANGE = re.compile(r"\[([^\[\]]*)\]")
_BOUNDS = re.compile(r"(\d{0,9}):(\d{1,9})(?::(\d{1,9}))?|([a-zA-Z]):([a-zA-Z])(?::(\d{1,9}))?")
_PORT = re.compile(r":\d{1,5}$")
_QUOTED = re.compile(r"""(["'])(.*?)\1(\s+#.*)?""")


@dataclass
class AnsibleHost:
    source: str
    name: str
    variables: dict[str, str] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)


class _Declarations:
    """What the lines say, before any host inherits from its groups."""

    def __init__(self, reading: FileReading) -> None:
        self.hosts: dict[str, AnsibleHost] = {}
        self.variables: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.parents: defaultdict[str, set[str]] = defaultdict(set)
        self._reading = reading
        self._values = 0

    def count_values(self, more: int) -> None:
        self._values += more
        if self._values > MAX_VALUES or len(self.hosts) > MAX_HOSTS:
            raise ConfigError(
                f"{self._reading.path}: has over {MAX_HOSTS:,} hosts, or they have over "
                f"{MAX_VALUES:,} variables and groups in all; remove the unused ones"
            )

    def add_line(self, source: str, line: str, group: str, kind: str) -> None:
        """Raises ValueError for a mistake. No message quotes a value, which may be a password."""
        if kind == "hosts" and len(line) > MAX_HOST_LINE:
            raise ValueError(
                f"is over {MAX_HOST_LINE:,} characters long; use :vars for long values"
            )
        if kind == "children":
            self.parents[line.split()[0].partition("#")[0]].add(group)
        elif kind == "vars":
            key, value = _assignment(line)
            self.variables[group][key] = value
        else:
            self._add_hosts(source, line, group)

    def _add_hosts(self, source: str, line: str, group: str) -> None:
        try:
            pattern, *assignments = shlex.split(line, comments=True)
        except ValueError:
            raise ValueError("a value never ends; close its quote") from None
        variables = dict(map(_assignment, assignments))
        for name in _expand(_PORT.sub("", pattern)):
            host = self.hosts.setdefault(name, AnsibleHost(source, name))
            if variables and not host.variables:
                host.source = source
            for key, value in variables.items():
                if host.variables.get(key, value) != value:
                    cause = "these variables are set twice, and as in Ansible the last counts"
                    self._reading.note(source, cause, f"{key} of {name}")
            host.variables |= variables
            host.groups.append(group)
            self.count_values(1 + len(variables))


def parse(text: str, reading: FileReading) -> Iterator[AnsibleHost]:
    """Yields the hosts. A host's variable beats a group's, and a child group's its parent's."""
    inventory = _Declarations(reading)
    group = "ungrouped"
    kind = "hosts"
    for number, padded in enumerate(text.split("\n"), 1):
        source = f"{reading.path}:{number}"
        line = padded.strip()
        if not line or line.startswith(("#", ";")):
            continue
        if section := _SECTION.fullmatch(line):
            group = section["group"]
            kind = (section["kind"] or "hosts").lower()
            if kind not in ("hosts", "vars", "children"):
                raise ConfigError(f"{source}: :{kind} is not known; write :vars or :children")
            continue
        try:
            inventory.add_line(source, line, group, kind)
        except ValueError as error:
            reading.complain(source, str(error))

    depths = _depths(inventory, reading)

    def precedence(name: str) -> tuple[int, int, str]:
        priority = inventory.variables[name].get("ansible_group_priority", "1")
        is_number = re.fullmatch(r"-?\d{1,9}", priority)
        return depths.get(name, 1), int(priority) if is_number else 1, name

    for host in inventory.hosts.values():
        groups = sorted(_with_ancestors(host.groups, inventory), key=precedence)
        variables: dict[str, str] = {}
        for name in groups:
            inventory.count_values(1 + len(inventory.variables[name]))
            variables |= inventory.variables[name]
        yield AnsibleHost(host.source, host.name, variables | host.variables, groups)


def _depths(inventory: _Declarations, reading: FileReading) -> dict[str, int]:
    """Returns how far below `all` each group of a :children section is."""
    depths = {"all": 0}
    try:
        for group in list(graphlib.TopologicalSorter(inventory.parents).static_order()):
            above = [depths[parent] for parent in inventory.parents[group]]
            depths.setdefault(group, max(above, default=0) + 1)
    except graphlib.CycleError as error:
        circle = ", ".join(error.args[1][1:])
        raise ConfigError(
            f"{reading.path}: the groups {circle} are their own children; correct :children"
        ) from None
    return depths


def _with_ancestors(groups: Sequence[str], inventory: _Declarations) -> set[str]:
    found = {"all"}
    pending = list(groups)
    while pending:
        group = pending.pop()
        if group not in found:
            found.add(group)
            pending += inventory.parents[group]
    return found


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = map(str.strip, text.partition("="))
    if not key or not equals:
        raise ValueError("has a word that is not variable=value; quote a value that has spaces")
    quoted = _QUOTED.fullmatch(value)
    return key, quoted[2] if quoted else value


def _expand(pattern: str) -> Iterator[str]:
    """Yields the names of a pattern such as `r[a:c]n[01:40:2]`."""
    pieces = _RANGE.split(pattern)
    choices: list[Sequence[str]] = []
    for place, piece in enumerate(pieces):
        choices.append(_range(piece) if place % 2 else [piece])
        if math.prod(map(len, choices)) > MAX_HOSTS or place > 16:
            raise ValueError(f"{pattern!r} spans more than {MAX_HOSTS:,} hosts; check its ranges")
    return map("".join, itertools.product(*choices))


def _range(text: str) -> Sequence[str]:
    """Returns the members of one range, and at most one more than a file may have."""
    bounds = _BOUNDS.fullmatch(text)
    step = int(bounds[3] or bounds[6] or 1) if bounds else 0
    members: Sequence[str] = ()
    if bounds and step and bounds[4]:
        first, last = map(string.ascii_letters.index, bounds.group(4, 5))
        members = string.ascii_letters[first : last + 1 : step]
    elif bounds and step:
        numbers = range(int(bounds[1] or 0), int(bounds[2]) + 1, step)[: MAX_HOSTS + 1]
        width = len(bounds[1]) if bounds[1].startswith("0") else 0
        members = [str(number).zfill(width) for number in numbers]
    if not members:
        raise ValueError(f"[{text}] is not a range; write it like [01:40] or [a:f]")
    return members
