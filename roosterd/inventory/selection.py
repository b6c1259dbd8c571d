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
from roosterd.core.setting_declaration import DEFAULT_GROUP
from roosterd.errors import HostError, did_you_mean
from roosterd.inventory import hostlist
from roosterd.inventory.hostlist import MAX_HOSTS, MAX_TERMS, NameIndex

HELD = "held"
NEVER_SEEN = "never_seen"
STATES = (*State, *Condition, HELD, NEVER_SEEN)
MAX_HOSTS_IN_SETTINGS = 1_000_000

_STATE = "@state:"
_TOKEN = re.compile(r"[!&^]|(?:\[[^\[\]]*\]|[^,;\s!&^])+")
_WILDCARDS = {"*": "-_any_-", "?": "-_one_-"}  # These stand in while a range is expanded.
_OPERATORS: dict[str, Callable[[bool, bool], bool]] = {
    ",": operator.or_,
    "&": operator.and_,
    "^": operator.xor,
    "!": operator.gt,  # Of two bools, this is "the left and not the right".
}


class Selectable(NamedTuple):
    """All that a selection can ask about a machine."""

    name: str
    group: str = DEFAULT_GROUP
    states: Collection[str] = ()


class _Kind(Enum):
    NAMES = auto()
    GLOB = auto()
    GROUP = auto()
    STATE = auto()


class _Part(NamedTuple):
    """A term as it is written, before any of its ranges is expanded."""

    operator: str
    kind: _Kind
    text: str


@dataclass(frozen=True)
class _Term:
    """A term with its test of a machine."""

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
    term = f"{_STATE}{wanted}"
    return [*patterns, f"&{term}"] if patterns else [term]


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
    """A selection that has been read. A malformed one raises HostError."""

    def __init__(self, patterns: Sequence[str], groups: Collection[str] | None) -> None:
        """`groups` are the names of all groups. With None, the selection may name no group."""
        self._groups: dict[str, str] | None = None
        if groups is not None:
            self._groups = {_key(group): group for group in (DEFAULT_GROUP, *groups)}
        span(patterns, groups)  # This refuses a selection that is too large to expand.
        self._terms = [self._term(*part) for part in _parts_of(patterns, groups)]

    @property
    def asks_for_states(self) -> bool:
        return any(term.kind is _Kind.STATE for term in self._terms)

    @property
    def has_globs(self) -> bool:
        return any(term.kind is _Kind.GLOB for term in self._terms)

    def has(self, machine: Selectable) -> bool:
        """Says whether the machine is selected. A short name stands for all that it fits."""
        is_selected = False
        for term in self._terms:
            is_selected = _OPERATORS[term.operator](is_selected, term.has(machine))
        return is_selected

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

        def counts(machine: Selectable) -> bool:
            if with_never_seen or NEVER_SEEN not in machine.states:
                return True
            return any(term.has(machine) for term in exact)

        return sorted(machine.name for machine in machines if self.has(machine) and counts(machine))

    def _term(self, sign: str, kind: _Kind, text: str) -> _Term:
        tests = {
            _Kind.NAMES: _test_of_names,
            _Kind.GLOB: _test_of_glob,
            _Kind.GROUP: self._test_of_group,
            _Kind.STATE: _test_of_states,
        }
        return _Term(sign, kind, text, tests[kind](text))

    def _test_of_group(self, text: str) -> Callable[[Selectable], bool]:
        if self._groups is None:
            raise HostError(f"{text}: a machine is in one group only; name the hosts themselves")
        if not (group := self._groups.get(text[1:].lower())):
            names = sorted(self._groups.values())
            hint = did_you_mean(text[1:], names, f"the groups are {', '.join(names[:30])}")
            raise HostError(f"there is no group {text[1:]!r}; {hint}")
        return lambda machine: machine.group == group


def in_settings(patterns: Sequence[str], groups: Collection[str] | None) -> Selection:
    """Reads a selection of the settings, which may not ask for states."""
    selection = Selection(patterns, groups)
    if selection.asks_for_states:
        raise HostError("a state changes by the minute, so only a command can select by it")
    return selection


def _key(group: str) -> str:
    """Returns a group's name as one token: a space would end the term."""
    return group.lower().replace(" ", "+")


def _parts_of(patterns: Sequence[str], groups: Collection[str] | None) -> list[_Part]:
    text = ",".join(patterns)
    if is_plain(patterns) or len(text) > hostlist.MAX_TEXT:
        return [_Part(",", _Kind.NAMES, text)]
    with_spaces = [group for group in groups or () if " " in group]
    for group in sorted(with_spaces, key=len, reverse=True):
        text = re.sub(rf"@{re.escape(group)}(?![\w.-])", f"@{_key(group)}", text, flags=re.I)
    return list(_parts(text))


def _parts(text: str) -> Iterator[_Part]:
    """Yields each term with its operator. Names and ranges that are merely added become one."""
    signed = []
    sign = ","
    for token in _TOKEN.findall(text):
        if token not in _OPERATORS:
            signed.append(_Part(sign, _kind_of(token), token))
            sign = ","
        elif signed and sign == ",":
            sign = token
        else:
            raise HostError(f"{token} needs machines on its left; write @rack1!node07")
    if sign != ",":
        raise HostError(f"{sign} needs machines on its right; write @rack1!node07")
    for are_names, run in groupby(signed, key=_adds_names):
        if are_names:
            yield _Part(",", _Kind.NAMES, ",".join(part.text for part in run))
        else:
            yield from run


def _adds_names(part: _Part) -> bool:
    return part.operator == "," and part.kind is _Kind.NAMES


def _kind_of(token: str) -> _Kind:
    if token.startswith("@"):
        return _Kind.STATE if token.lower().startswith(_STATE) else _Kind.GROUP
    return _Kind.GLOB if re.search(r"[*?]", token) else _Kind.NAMES


def _is_exact(term: _Term) -> bool:
    """Says whether the term can bring in a machine that was never in the pool."""
    if term.kind is _Kind.STATE:
        return NEVER_SEEN in _states_in(term.text)
    return term.kind is not _Kind.GLOB and term.text.lower() != f"@{DEFAULT_GROUP}"


def _test_of_names(text: str) -> Callable[[Selectable], bool]:
    index = NameIndex(hostlist.expand(text))
    return lambda machine: bool(index.fitting(machine.name.lower()))


def _as_range(glob: str) -> str:
    """Disguises a glob as a range of host names, which may not begin with a hyphen."""
    return "x" + glob.translate(str.maketrans(_WILDCARDS))


def _glob_count(text: str) -> int:
    try:
        return hostlist.span(_as_range(text))
    except HostError:
        raise HostError(f"{text!r} is not a glob; write gpu* or rack[1-4]-??") from None


def _test_of_glob(text: str) -> Callable[[Selectable], bool]:
    globs = hostlist.expand(_as_range(text))
    for wildcard, stand_in in _WILDCARDS.items():
        globs = [glob.replace(stand_in, wildcard) for glob in globs]
    fits = re.compile("|".join(fnmatch.translate(glob[1:]) for glob in globs), re.I).match
    return lambda machine: bool(fits(machine.name) or fits(short_name(machine.name)))


def _states_in(text: str) -> list[str]:
    return list(dict.fromkeys(text[len(_STATE) :].lower().replace("-", "_").split("+")))


def _test_of_states(text: str) -> Callable[[Selectable], bool]:
    states = _states_in(text)
    for state in states:
        if state not in STATES:
            hint = did_you_mean(state, STATES, f"the states are {', '.join(STATES)}")
            raise HostError(f"there is no state {state!r}; {hint}")
    return lambda machine: any(state in machine.states for state in states)
