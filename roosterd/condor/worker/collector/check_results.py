"""Passes on to the collector what a startd's health check has said.

This serves where roosterd may read a startd, and may not make it report.
"""

from collections.abc import Sequence
from contextlib import suppress

from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.ad_edits import SlotEdit, send_edits
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.slot_ads import STATUS_ATTRIBUTES, SlotAd
from roosterd.condor.worker.startd import startd
from roosterd.core.classads.ad import Ad, is_literal, references
from roosterd.core.matching.slot import SLOT_ATTRIBUTES

# These say which slot an ad is of and what it does, and are left to the startd's own updates.
_NEVER_COPIED = STATUS_ATTRIBUTES | SLOT_ATTRIBUTES | {"authenticatedidentity"}


def pass_on(collectors: Collectors, machine: str, addresses: Sequence[str]) -> None:
    """Copies the values that each slot's START reads from these startds into their live ads."""
    own_word: dict[tuple[str, str], Ad] = {}
    for address in addresses:
        with suppress(startd.NodeError):
            slots = startd.read_slots(address, ())
            own_word |= {(address, slot.string("name")): slot for slot in slots}
    edits = []
    for ad in readable(collectors.slots(STATUS_ATTRIBUTES, "Offline =!= true", [machine])):
        slot = SlotAd(ad)
        if current := own_word.get((slot.address, ad.string("name"))):
            edits.append(SlotEdit.of(slot, _values_read_by_start(current)))
    send_edits(collectors, edits)


def _values_read_by_start(slot: Ad) -> dict[str, str]:
    read: dict[str, str] = {}
    pending = [slot.attrs.get("start", "true")]
    while pending:
        names = references(pending.pop())
        for name in (names.mine | names.unscoped) - read.keys() - _NEVER_COPIED:
            if name in slot.attrs:
                read[name] = slot.attrs[name]
                pending.append(read[name])
    return {name: text for name, text in read.items() if is_literal(text)}
