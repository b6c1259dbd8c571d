"""Finds the one card to wake in another program's file, which may list all of a machine's cards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from roosterd.core.addresses import is_ipv4, short_name
from roosterd.inventory.formats.reading import FileReading, Mention

_SEVERAL = (
    "these machines have several cards, so each is woken by the one with its address or in its "
    "ad, unless a [[host]] gives its mac"
)


def one_card_each(mentions: Sequence[Mention], reading: FileReading) -> Iterator[Mention]:
    """Yields the mentions, of which only those of a machine's best card keep their MAC."""
    by_machine: defaultdict[str, list[Mention]] = defaultdict(list)
    for mention in _without_second_names(mentions, reading):
        by_machine[mention.name.lower()].append(mention)
    undecided: list[Mention] = []
    for of_machine in by_machine.values():
        cards = [mention for mention in of_machine if mention.cells.get("mac")]
        best_rank = max((card.rank for card in cards), default=0)
        best = [card for card in cards if card.rank == best_rank]
        macs = {card.cells["mac"] for card in best}
        if len(macs) > 1:
            reading.note(best[0].source, _SEVERAL, best[0].name)
            undecided += best
            macs = set()
        for mention in of_machine:
            if mention.cells.get("mac") in macs:
                yield mention
            elif not is_ipv4(mention.name):
                yield replace(mention, cells={**mention.cells, "mac": ""})
    yield from _by_address(undecided)


def _without_second_names(mentions: Sequence[Mention], reading: FileReading) -> Iterator[Mention]:
    """Leaves out `n1-lab` if it has the MAC of `n1`, as for one card on two subnets."""
    listed = {(mention.cells.get("mac"), short_name(mention.name.lower())) for mention in mentions}
    for mention in mentions:
        mac = mention.cells.get("mac")
        name = short_name(mention.name.lower())
        stems = [name[:place] for place, letter in enumerate(name) if letter in "-_"]
        if mac and any((mac, stem) in listed for stem in stems):
            cause = "these are left out, as second names for the card of another host"
            reading.note(mention.source, cause, mention.name)
        else:
            yield mention


def _by_address(cards: Sequence[Mention]) -> Iterator[Mention]:
    """Gives each address that only one card has that card's MAC. A machine's ad has its address."""
    by_address: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for card in cards:
        for address in filter(is_ipv4, card.addresses):
            by_address[address][card.cells["mac"]] = card.source
    for address, sources in by_address.items():
        if len(sources) == 1:
            [(mac, source)] = sources.items()
            yield Mention(source, address, {"mac": mac})
