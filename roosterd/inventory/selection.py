"""Which machines a selection means: names, ranges, globs, @groups and @state:s, with operators.

The terms are read from left to right, as ClusterShell does. A comma or a space adds machines, `!`
takes them away, `&` keeps those on both sides, and `^` those on one side only.
"""

import fnmatch
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from roosterd.core.addresses import short_name
from roosterd.core.enums.machines import Condition, State
from roosterd.core.policy import DEFAULT_GROUP
from roosterd.errors import HostError, did_you_mean
from roosterd.inventory import hostlist
from roosterd.inventory.hostlist import MAX_HOSTS, MAX_TERMS, NameIndex

HELD, NEVER_SEEN = "held", "never_seen"
STATES = (*State, *Condition, HELD, NEVER_SEEN)
MAX_HOSTS_IN_SETTINGS = 1_000_000

_STATE = "@state:"
_TOKEN = re.compile(r"[!&^]|(?:\[[^\[\]]*\]|[^,;\s!&^])+")
_WILDCARDS = {"*": "-_any_-", "?": "-_one_-"}  # These stand in while a range is expanded.
_OPERATORS: dict[str, Callable[[bool, bool], bool]] = {
    ",": operator.or_,
    "&": operator.and_,
    "^": operator.xor,
    "!": operator.gt,
}


class Selectable(NamedTuple):
    name: str
    group: str = DEFAULT_GROUP
    states: Collection[str] = ()


class _Kind(Enum):
    NAMES = auto()
    GLOB = auto()
    GROUP = auto()
    STATE = auto()


@dataclass(frozen=True)
class _Term:
    operator: str
    kind: _Kind
    text: str
    has: Callable[[Selectable], bool]


def is_plain(patterns: Sequence[str]) -> bool:
    """Says whether the patterns are only names and ranges, which need no look at the machines."""
    return not any(re.search(r"[@*?]", pattern) for pattern in patterns)


def narrowed(patterns: Sequence[str], states: Sequence[str]) -> list[str]:
    """Returns patterns for those of the machines, or of all, that are in one of the states."""
    wanted = "+".join(word for given in states for word in re.split(r"[,+\s]+", given) if word)
    return [*patterns, f"{'&' if patterns else ''}{_STATE}{wanted}"]


def span(patterns: Sequence[str], groups: Collection[str] | None) -> int:
    """Counts the names that a selection spells out, and refuses one that is past a limit."""
    parts = _parts_of(patterns, groups)
    globs = sum(_glob_count(text) for _, kind, text in parts if kind is _Kind.GLOB)
    if len(parts) > MAX_TERMS:
        raise hostlist.too_many_terms()
    if globs > MAX_TERMS:
        raise HostError(f"the selection stands for over {MAX_TERMS} globs; use * for a range")
    names = sum(hostlist.span(text) for _, kind, text in parts if kind is _Kind.NAMES)
    if names > MAX_HOSTS:
        raise hostlist.too_many_hosts(",".join(patterns))
    return names


def too_many_in_settings(selections: Iterable[Sequence[str]], groups: Collection[str]) -> str:
    """Returns the problem if these selections are too large together, or "". It expands none."""
    names = 0
    for patterns in filter(None, selections):
        with suppress(HostError):  # The table that has this selection reports its mistake.
            names += span(patterns, groups)
    if names > MAX_HOSTS_IN_SETTINGS:
        return f"the tables span over {MAX_HOSTS_IN_SETTINGS:,} hosts in all; use groups or globs"
    return ""


class Selection:
    def __init__(self, patterns: Sequence[str], groups: Collection[str] | None) -> None:
        """`groups` are the names of all groups. With None, the selection may name no group."""
        self._groups = None if groups is None else {_key(g): g for g in (DEFAULT_GROUP, *groups)}
        span(patterns, groups)
        self._terms = [self._term(*part) for part in _parts_of(patterns, groups)]

    @property
    def asks_for_states(self) -> bool:
        return any(term.kind is _Kind.STATE for term in self._terms)

    @property
    def has_globs(self) -> bool:
        return any(term.kind is _Kind.GLOB for term in self._terms)

    def has(self, machine: Selectable) -> bool:
        """A short name stands for every machine that it fits."""
        found = False
        for term in self._terms:
            found = _OPERATORS[term.operator](found, term.has(machine))
        return found

    def filter(self, machines: Iterable[Selectable]) -> list[str]:
        return [machine.name for machine in machines if self.has(machine)]

    def spellings(self) -> list[str]:
        """Returns the names that are spelt out, less those that another term takes away."""
        terms = (term for term in self._terms if term.kind is _Kind.NAMES and term.operator in ",^")
        names = dict.fromkeys(name for term in terms for name in hostlist.spellings(term.text))
        return list(names) if len(self._terms) == 1 else self.filter(map(Selectable, names))

    def among(self, machines: Sequence[Selectable], *, with_never_seen: bool) -> list[str]:
        """Returns the machines that a command is for, and refuses a term that looks like a slip.

        An ethers file lists printers too. So without `with_never_seen`, a machine that was never
        in the pool counts only by its name, by a group of its own, or by that very state.
        """
        if named := [term.text for term in self._terms if term.kind is _Kind.NAMES]:
            hostlist.resolve(named, [machine.name for machine in machines])
        for term in self._terms:
            if term.kind is _Kind.GLOB and term.text != "*" and not any(map(term.has, machines)):
                raise HostError(f"no machine fits {term.text}; `roosterd inventory` lists them")
        exact = [term for term in self._terms if _is_exact(term)]
        return [
            machine.name
            for machine in sorted(machines, key=lambda machine: machine.name)
            if self.has(machine)
            and (
                with_never_seen
                or NEVER_SEEN not in machine.states
                or any(term.has(machine) for term in exact)
            )
        ]

    def _term(self, sign: str, kind: _Kind, text: str) -> _Term:
        tests = {
            _Kind.NAMES: _is_named,
            _Kind.GLOB: _fits_glob,
            _Kind.GROUP: self._is_in_group,
            _Kind.STATE: _is_in_state,
        }
        return _Term(sign, kind, text, tests[kind](text))

    def _is_in_group(self, text: str) -> Callable[[Selectable], bool]:
        if self._groups is None:
            raise HostError(f"{text}: a machine is in one group only; name the hosts themselves")
        if not (group := self._groups.get(text[1:].lower())):
            names = sorted(self._groups.values())
            hint = did_you_mean(text[1:], names, f"the groups are {', '.join(names[:30])}")
            raise HostError(f"there is no group {text[1:]!r}; {hint}")
        return lambda machine: machine.group == group


def in_settings(patterns: Sequence[str], groups: Collection[str] | None) -> Selection:
    if (selection := Selection(patterns, groups)).asks_for_states:
        raise HostError("a state changes by the minute, so only a command can select by it")
    return selection


def _key(group: str) -> str:
    return group.lower().replace(" ", "+")


def _parts_of(
    patterns: Sequence[str], groups: Collection[str] | None
) -> list[tuple[str, _Kind, str]]:
    text = ",".join(patterns)
    if is_plain(patterns) or len(text) > hostlist.MAX_TEXT:
        return [(",", _Kind.NAMES, text)]
    for group in sorted((g for g in groups or () if " " in g), key=len, reverse=True):
        text = re.sub(rf"@{re.escape(group)}(?![\w.-])", f"@{_key(group)}", text, flags=re.I)
    return list(_parts(text))


def _parts(text: str) -> Iterator[tuple[str, _Kind, str]]:
    """Yields each term with its operator. Names and ranges that are merely added become one."""
    signed, sign = [], ","
    for token in _TOKEN.findall(text):
        if token not in _OPERATORS:
            signed.append((sign, _kind_of(token), token))
            sign = ","
        elif signed and sign == ",":
            sign = token
        else:
            raise HostError(f"{token} needs machines on its left; write @rack1!node07")
    if sign != ",":
        raise HostError(f"{sign} needs machines on its right; write @rack1!node07")
    for are_names, run in groupby(signed, key=lambda part: part[:2] == (",", _Kind.NAMES)):
        if are_names:
            yield ",", _Kind.NAMES, ",".join(part[2] for part in run)
        else:
            yield from run


def _kind_of(token: str) -> _Kind:
    if token.startswith("@"):
        return _Kind.STATE if token.lower().startswith(_STATE) else _Kind.GROUP
    return _Kind.GLOB if re.search(r"[*?]", token) else _Kind.NAMES


def _is_exact(term: _Term) -> bool:
    if term.kind is _Kind.STATE:
        return NEVER_SEEN in _states_in(term.text)
    return term.kind is not _Kind.GLOB and term.text.lower() != f"@{DEFAULT_GROUP}"


def _is_named(text: str) -> Callable[[Selectable], bool]:
    index = NameIndex(hostlist.expand(text))
    return lambda machine: bool(index.fitting(machine.name.lower()))


def _as_range(glob: str) -> str:
    return "x" + glob.translate(str.maketrans(_WILDCARDS))


def _glob_count(text: str) -> int:
    try:
        return hostlist.span(_as_range(text))
    except HostError:
        raise HostError(f"{text!r} is not a glob; write gpu* or rack[1-4]-??") from None


def _fits_glob(text: str) -> Callable[[Selectable], bool]:
    globs = hostlist.expand(_as_range(text))
    for wildcard, stand_in in _WILDCARDS.items():
        globs = [glob.replace(stand_in, wildcard) for glob in globs]
    fits = re.compile("|".join(fnmatch.translate(glob[1:]) for glob in globs), re.I).match
    return lambda machine: bool(fits(machine.name) or fits(short_name(machine.name)))


def _states_in(text: str) -> list[str]:
    return list(dict.fromkeys(text[len(_STATE) :].lower().replace("-", "_").split("+")))


def _is_in_state(text: str) -> Callable[[Selectable], bool]:
    for state in (states := _states_in(text)):
        if state not in STATES:
            hint = did_you_mean(state, STATES, f"the states are {', '.join(STATES)}")
            raise HostError(f"there is no state {state!r}; {hint}")
    return lambda machine: any(state in machine.states for state in states)
