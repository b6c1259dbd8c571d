"""Holds on an execute node: the gate that config/condor/execute-node.conf puts in START.

The bindings can only make runtime settings, which a reboot forgets. So roosterd gives an order,
the node saves it and publishes what it saved, and roosterd reads that back from the startd.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote_plus, unquote_plus

import classad2

from roosterd.condor.worker.startd import startd
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.classads.ad import Ad, expression, references
from roosterd.core.enums.service import Gate
from roosterd.core.hold_notes import MAX_NOTE_LENGTH

GATE_ATTRIBUTES = frozenset(
    """name start requirements offline roosterdgateopen roosterdhold roosterdbooting
    roosterdawakesince roosterdbootdelayed lastheardfrom mycurrenttime roosterdnogate
    roosterddropin roosterddropintime roosterdsurplusuntil dynamicslot""".split()
)

# RoosterdHold is the first of these, or the second with the hold's note after it.
_OPEN = "open"
_CLOSED = "closed:"
_SURPLUS = "roosterdsurplusuntil"
# These knobs of a node can stop a job that runs.
_POLICIES = ("PREEMPT", "PREEMPT_VANILLA", "SUSPEND", "SUSPEND_VANILLA", "WANT_HOLD")
_GATE_CLOSED = classad2.ClassAd({"RoosterdGateOpen": False})
_CHECK_CRON = (
    "keep ROOSTERD_KEEP and ROOSTERD_WATCH in the node's STARTD_CRON_JOBLIST, and look for them "
    "in its StartLog"
)
_NEEDS_SHELL = f"the drop-in needs Linux with /bin/sh; there, {_CHECK_CRON}"


def gate_of(slots: Sequence[Ad]) -> Gate:
    """Returns the gate of one machine. A sleeper has the hold that it went to sleep with."""
    if not _has_gate(slots):
        return Gate.NONE
    if any(map(_is_held, slots)):
        # Slots report one by one, so some may not show the hold yet.
        in_force = all(map(_is_held, slots)) and not ungated_slots(slots)
        return Gate.CLOSED if in_force else Gate.BYPASSED
    if any(_is_booting(slot) for slot in slots if not slot.flag("offline")):
        return Gate.BOOTING
    return Gate.OPEN


def hold_note(slots: Sequence[Ad]) -> str:
    """Returns who closed the gate and why, as the node tells it."""
    hold = next((slot.string("roosterdhold") for slot in slots if _is_held(slot)), "")
    return unquote_plus(hold.removeprefix(_CLOSED))[:MAX_NOTE_LENGTH]


def ungated_slots(slots: Sequence[Ad]) -> list[str]:
    """Returns the names of the slots that some job could start on with the gate closed."""
    return [
        slot.string("name")
        for slot in slots
        if not _obeys_gate(slot.attrs.get("requirements", "true"), slot.attrs.get("start", "true"))
    ]


def start_bypasses_gate(slots: Sequence[Ad]) -> bool:
    """Tells whether a machine that is up has a gate that some slot's START gets past."""
    live = [slot for slot in slots if not slot.flag("offline")]
    return _has_gate(live) and bool(ungated_slots(live))


def _has_gate(slots: Sequence[Ad]) -> bool:
    """Says whether the drop-in's gate works on these slots.

    A node with the drop-in has no gate all the same if it cannot run the two cron jobs.
    """
    return any(
        "roosterdgateopen" in slot.attrs and not slot.flag("roosterdnogate") for slot in slots
    )


def _is_held(slot: Ad) -> bool:
    return slot.string("roosterdhold").startswith(_CLOSED)


def _has_reported(slot: Ad) -> bool:
    """Says whether both cron jobs of the drop-in have published their attributes."""
    return "roosterdhold" in slot.attrs and "roosterdawakesince" in slot.attrs


def _is_booting(slot: Ad) -> bool:
    if not _has_reported(slot):  # The startd's first ad may not know of a hold yet.
        return True
    return slot.attrs.get("roosterdbooting") != "false" and slot.flag("roosterdbootdelayed")


@lru_cache(maxsize=1024)
def _obeys_gate(requirements: str, start: str) -> bool:
    """Says whether a slot with these expressions refuses every job while the gate is closed."""
    # Evaluating with no job would miss `TARGET.Owner =?= "root" || gate`; flattening keeps it.
    try:
        if _GATE_CLOSED.flatten(expression(start)) is not False:
            return requirements == "false"
        return classad2.ClassAd({"Start": False}).flatten(expression(requirements)) is False
    except (classad2.ClassAdException, ValueError):
        return False


def close_gate(address: str, note: str) -> None:
    """Lets no job start until `open_gate`. Returns once the node has the hold on disk."""
    _wait_for_gate(address)
    _refuse_if_closing_evicts(address)
    # Percent-encoding leaves nothing that the configuration language or a shell would act on.
    hold = _CLOSED + quote_plus(note[:MAX_NOTE_LENGTH], errors="replace")
    slots = _order_hold(address, hold, other_orders={})
    if ungated := ungated_slots(slots):
        raise NodeError(
            f"the gate is closed, but START on {', '.join(ungated)} gets past it; end the START "
            "or SLOT_TYPE_n_START that is set after the drop-in with `&& MY.RoosterdGateOpen`, "
            "or cancel the drain that brought its own START"
        )


def open_gate(address: str) -> None:
    """Lifts a hold, and ends the boot delay."""
    since = startd.awake_since(_wait_for_gate(address))
    _order_hold(address, _OPEN, other_orders={"ROOSTERD_ORDER_OPEN": since})


def set_surplus(address: str, until: int) -> None:
    """Lets no new job start before this time, by roosterd's clock. With 0, the node reopens."""
    if until:
        _refuse_if_closing_evicts(address)
        slots = startd.read_slots(address, ["mycurrenttime"])
        until += round(slots[0].number("mycurrenttime") - time.time())  # Its clock may differ.
    orders = {"ROOSTERD_ORDER_SURPLUS": str(until)}
    startd.give_orders(address, orders, [_SURPLUS], lambda slot: slot.number(_SURPLUS) == until)


def surplus_until(slots: Sequence[Ad], lag: float) -> float | None:
    """Returns when the last slot reopens, by roosterd's clock, or None if none takes that order.

    `lag` is how far the collector's clock is behind ours.
    """
    if _SURPLUS not in slots[0].attrs:
        return None
    latest = 0.0
    for slot in slots:
        if until := slot.number(_SURPLUS):
            ahead = slot.number("mycurrenttime") - slot.number("lastheardfrom") - lag
            latest = max(latest, until - ahead)
    return latest


def _wait_for_gate(address: str) -> list[Ad]:
    """Returns the slots once their gate has reported. Raises NodeError if they have none."""
    slots = startd.read_slots(address, GATE_ATTRIBUTES)
    if not _has_gate(slots):
        remedy = _NEEDS_SHELL if "roosterddropin" in slots[0].attrs else startd.INSTALL
        raise NodeError(f"the node has no gate; {remedy}")
    slots = startd.wait_for_slots(address, GATE_ATTRIBUTES, _has_reported, startd.CONFIRM_TIMEOUT)
    if not slots:
        raise NodeError(f"the gate's two cron jobs do not report; {_CHECK_CRON}")
    return slots


def _refuse_if_closing_evicts(address: str) -> None:
    for name, text in startd.read_knobs(address, _POLICIES).items():
        reads = references(text)
        if {"start", "roosterdgateopen"} & (reads.mine | reads.unscoped):
            raise NodeError(
                f"the node's {name} depends on START, so closing the gate could stop running "
                f"jobs; write {name} without START"
            )


def _order_hold(address: str, hold: str, other_orders: dict[str, str]) -> list[Ad]:
    """Sets RoosterdHold on the node, and returns its slots once it has saved that to disk."""
    orders = {"ROOSTERD_ORDER_HOLD": hold, **other_orders}
    names = GATE_ATTRIBUTES | {"roosterdholdsaved"}
    slots = startd.give_orders(address, orders, names, lambda ad: ad.string("roosterdhold") == hold)
    if any(slot.string("roosterdholdsaved") != hold for slot in slots):
        raise NodeError(
            "the node obeys, but could not save the change, so a reboot would undo it; "
            "let the condor user write to the directory of ROOSTERD_HOLD_FILE, on a disk with room"
        )
    return slots
