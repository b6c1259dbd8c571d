"""The DrainReason of roosterd's idle drain.

A drained slot's ad loses its policy. The reason carries that policy, so that the drained ad alone
is enough to make an offline ad.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from roosterd.core.classads.ad import Ad, is_expression

POLICY_ATTRIBUTES = ("requirements", "start", "withinresourcelimits")
_PREFIX = "roosterd: power-down; policy was "


def drain_reason(slots: Sequence[Ad]) -> str:
    """Returns a reason that lists each policy of these slots, with the slots that have it."""
    slot_ids = defaultdict(list)
    for slot in slots:
        policy = tuple((name, slot.attrs[name]) for name in POLICY_ATTRIBUTES if name in slot.attrs)
        slot_ids[policy].append(int(slot.number("slotid")))
    return _PREFIX + json.dumps([[ids, dict(policy)] for policy, ids in slot_ids.items()])


def has_our_drain(slot: Ad) -> bool:
    """Says whether the slot is draining, and at roosterd's request."""
    return slot.flag("draining") and slot.string("drainreason").startswith(_PREFIX)


def policy_before_drain(slot: Ad) -> dict[str, str]:
    """Returns the slot's policy as its drain's reason has it, or nothing if that is unusable."""
    with suppress(ValueError, TypeError, RecursionError):  # A node may write any reason.
        for ids, policy in json.loads(slot.string("drainreason").removeprefix(_PREFIX)):
            if slot.number("slotid") in ids:
                saved = {name: policy[name] for name in POLICY_ATTRIBUTES if name in policy}
                if all(isinstance(text, str) and is_expression(text) for text in saved.values()):
                    return saved
    return {}
