"""Host ranges such as `node[001-250]`, and which machines a name means."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from roosterd.core.addresses import host_name, short_name
from roosterd.errors import HostError, did_you_mean

MAX_HOSTS = 100_000
MAX_TEXT = 4_000_000
MAX_TERMS = 200  # Names and ranges in a row count as one term.
_MAX_RANGES_IN_A_NAME = 8
_MAX_FOLDED = 500  # A message names at most so many machines, because folding is slow.

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_TERM = re.compile(r"(?:\[[^\[\]]*\]|[^,;\s])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/[0-9]{1,18})?)?")
_REMEDY = "write names or ranges such as node[001-040,050]"


class NameIndex:
    """Some machines, to be found by their short or full names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_short: defaultdict[str, list[str]] = defaultdict(list)
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys(names):
            self._by_name[name.lower()].append(name)
            self._by_short[short_name(name.lower())].append(name)

    def namesakes(self, name: str) -> list[str]:
        """Returns the machines with the same short name, in any domain."""
        return self._by_short.get(short_name(name), [])

    def fitting(self, name: str) -> list[str]:
        """Returns the machines that the name may mean. Full names in two domains never fit."""
        short = short_name(name)
        if name == short:
            return self.namesakes(name)
        return self._by_name.get(name, []) + self._by_name.get(short, [])

    def meant_by(self, name: str) -> list[str]:
        """Returns the machine of exactly this name, or else those that the name fits."""
        return self._by_name.get(name) or self.fitting(name)


def expand(text: str) -> list[str]:
    """Returns each name once, in lower case."""
    return list(dict.fromkeys(name.lower() for name in spellings(text)))


def spellings(text: str) -> list[str]:
    """Returns the names in the letter case of the text."""
    # The hosts are counted first, because NodeSet would fill the memory with node[1-9999999999].
    if span(text) > MAX_HOSTS:
        raise too_many_hosts(text)
    names: dict[str, None] = {}
    for operator, term in _terms(text):
        names = _combine(names, operator, dict.fromkeys(_members(term)))
    for name in names:
        if not host_name(name):
            raise HostError(f"{name!r} is not a host name; {_REMEDY}")
    return list(dict.fromkeys(name.removesuffix(".") for name in names))


def span(text: str) -> int:
    """Counts the names in all the terms together, and expands none of them."""
    return sum(_size(term) for _, term in _terms(text))


def too_many_hosts(text: str) -> HostError:
    return HostError(f"{text!r} spans more than {MAX_HOSTS:,} hosts; check its ranges")


def too_many_terms() -> HostError:
    return HostError(f"the selection has over {MAX_TERMS} terms; use fewer, or a group")


def _terms(text: str) -> Iterator[tuple[str, str]]:
    """Yields each name or range with the operator before it."""
    if len(text) > MAX_TEXT:
        raise HostError(f"the list of hosts is over {MAX_TEXT:,} characters; {_REMEDY}")
    if sum(map(text.count, "!&^")) > MAX_TERMS:
        raise too_many_terms()
    if not (words := _TERM.findall(text)):
        raise HostError(f"no host is named; {_REMEDY}")
    for word in words:
        pieces = [",", *re.split("([!&^])", "".join(word.split()))]
        yield from zip(pieces[::2], pieces[1::2], strict=True)


def _combine(left: dict[str, None], operator: str, right: dict[str, None]) -> dict[str, None]:
    """Applies an operator, and may change `left`. NodeSet takes minutes for a few hundred."""
    if operator == "&":
        return {name: None for name in left if name in right}
    for name in right:
        if operator == "!" or (operator == "^" and name in left):
            left.pop(name, None)
        else:
            left[name] = None
    return left


def _size(term: str) -> int:
    """Counts the names in one name or range, and refuses one that is malformed."""
    ranges = _BRACKETS.findall(term)
    if len(ranges) > _MAX_RANGES_IN_A_NAME or not host_name(_BRACKETS.sub("0", term)):
        raise HostError(f"{term!r} is not a host name or range; {_REMEDY}")
    return math.prod(sum(_length(piece, term) for piece in text.split(",")) for text in ranges)


def _length(piece: str, term: str) -> int:
    """Counts the numbers in a piece of a range, such as `1-40`. It ignores a step."""
    if bounds := _RANGE.fullmatch(piece):
        first = int(bounds[1])
        last = int(bounds[2] or bounds[1])
        if first <= last:
            return last - first + 1
    raise HostError(f"{term!r} has the bad range {piece!r}; {_REMEDY}")


def _members(term: str) -> list[str]:
    if "[" not in term:
        return [term]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return list(NodeSet(term, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError) as error:
        raise HostError(f"{term!r} is not a range ({error}); {_REMEDY}") from None


def resolve(patterns: Sequence[str], known: Collection[str]) -> list[str]:
    """Returns the known machines that the patterns name, as `known` spells them."""
    index = NameIndex(known)
    machines = []
    unknown = []
    problems = []
    for name in expand(",".join(patterns)):
        match index.meant_by(name):
            case [machine]:
                machines.append(machine)
            case []:
                unknown.append(name)
            case several:
                problems.append(f"{name} may be {' or '.join(sorted(several))}; give the full name")
    if unknown:
        problems.append(_unknown_names(unknown, index, known))
    if problems:
        raise HostError(*problems)
    return list(dict.fromkeys(machines))


def _unknown_names(unknown: list[str], index: NameIndex, known: Collection[str]) -> str:
    """Returns the message for names that mean no machine, with a hint for the first."""
    first = unknown[0]
    candidates: Collection[str] = index.namesakes(first)
    if not candidates:
        candidates = set(known) if "." in first else set(map(short_name, known))
    hint = did_you_mean(first, candidates, "`roosterd inventory` lists the known ones")
    more = " and more" if len(unknown) > _MAX_FOLDED else ""
    return f"no machine is known as {fold(unknown[:_MAX_FOLDED])}{more}; {hint}"


def fold(names: Iterable[str]) -> str:
    """Writes the names as ranges, such as `node[1-3,7]`."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    names = sorted(set(names))
    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError):  # A run of digits is too long for NodeSet.
        return ",".join(names)
