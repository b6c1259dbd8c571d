"""roosterd's drains: that of an idle machine before it is switched off, and that of an eviction.

The idle drain is a drain that the startd accepts only if every slot is idle. To hibernate, the
drain is then swapped for an order to the drop-in. A drain would outlast a suspend and spoil the
offline ad; the order lapses when the machine resumes, even with roosterd down.
"""

from collections.abc import Sequence
from functools import partial

import htcondor2

from roosterd.condor.drain_reason import POLICY_ATTRIBUTES, drain_reason, has_our_drain
from roosterd.condor.worker.startd import drain_tool, startd
from roosterd.condor.worker.startd.hold_gate import GATE_ATTRIBUTES, gate_of
from roosterd.condor.worker.startd.startd import GRANT, NodeError, read_slots
from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.enums.service import Gate
from roosterd.core.hold_notes import MAX_NOTE_LENGTH

DRAIN_ATTRIBUTES = frozenset(
    ["offline", "draining", "drainreason", "roosterdsleepordered", "roosterdawakesince"]
)
BUSY_STATES = ("Claimed", "Preempting", "Matched")

_ATTEMPTS = 3
_IDLE = '(State == "Unclaimed" || State == "Owner") && (NumCODClaims ?: 0) == 0'
_HIBERNATION = ("HIBERNATE", "HIBERNATE_CHECK_INTERVAL", "HIBERNATION_OVERRIDE_WOL")
_READS = {"name", "state", "numcodclaims", "drainingrequestid", "slotid", *POLICY_ATTRIBUTES}
_READS |= DRAIN_ATTRIBUTES | GATE_ATTRIBUTES
_OWN_JOB = "(MY.GlobalJobId == TARGET.GlobalJobId) =?= true"


def is_drained(slots: Sequence[Ad]) -> bool:
    """Tells whether a machine that is up has the idle drain, or the order that replaces it."""
    return any(
        (has_our_drain(slot) or _has_sleep_order(slot)) and not slot.flag("offline")
        for slot in slots
    )


def foreign_drain_reason(slots: Sequence[Ad]) -> str:
    """Returns the reason of somebody else's drain, or "" if there is none."""
    for slot in slots:
        if slot.flag("draining") and not has_our_drain(slot):
            return slot.string("drainreason")[:MAX_NOTE_LENGTH] or "no reason given"
    return ""


def has_claim(slot: Ad) -> bool:
    """Says whether the slot is claimed or about to be, or has a computing-on-demand claim."""
    return slot.string("state") in BUSY_STATES or slot.number("numcodclaims") > 0


def drain_if_idle(machine: str, address: str) -> bool:
    """Gives the machine the idle drain, and says whether it now stays empty.

    Returns False, with nothing changed, if the machine is busy or has someone else's drain. Behind
    a closed gate, someone else's drain is no obstacle, since no job follows when it ends.
    """
    slots = read_slots(address, _READS)
    if foreign_drain_reason(slots) and gate_of(slots) is Gate.CLOSED:
        return not any(map(has_claim, slots))
    return is_drained(slots) or _request_drain(machine, address, slots)


def hibernate(machine: str, address: str) -> None:
    """Swaps the idle drain for the order to hibernate."""
    if remedy := _remedy_before_hibernating(address):
        raise NodeError(f"the node cannot be asked to hibernate; {remedy}")
    order = {"ROOSTERD_ORDER_SLEEP": startd.awake_since(read_slots(address, _READS))}
    startd.give_orders(address, order, _READS, _has_sleep_order)
    _cancel_our_drain(machine, address)


def evict(address: str) -> None:
    """Vacates every job now, whatever its retirement time. Each has its time to checkpoint.

    A plain vacate waits for retirement. A quick drain does so too for a job that START refuses, as
    a closed gate refuses all. But it uses the START of the last graceful drain, so one of those
    comes first, with a START that admits each slot's own job and no other.
    """
    slots = read_slots(address, _READS)
    earlier = next((slot for slot in slots if slot.flag("draining")), None)
    if earlier and not any(slot.string("state") == "Claimed" for slot in slots):
        return  # Every job is being vacated already.
    is_held = gate_of(slots) is Gate.CLOSED
    # Someone else's drain goes on under its own reason, unless it would have ended by itself.
    keeps_foreign_drain = is_held and bool(foreign_drain_reason(slots)) and not _is_by_defrag(slots)
    if earlier and (keeps_foreign_drain or has_our_drain(earlier)):
        reason = earlier.string("drainreason")
    else:
        reason = drain_reason(slots)
    # With no gate, only the drain keeps the next job away, so it stays.
    if is_held and not keeps_foreign_drain:
        on_completion = htcondor2.CompletionType.Resume
    else:
        on_completion = htcondor2.CompletionType.Nothing
    daemon = startd.at(address)

    def drain() -> None:
        daemon.cancelDrainJobs()  # An earlier drain would wait for retirement.
        graceful_drain = daemon.drainJobs(start_expr=_OWN_JOB, reason=reason)
        daemon.cancelDrainJobs(graceful_drain)
        daemon.drainJobs(htcondor2.DrainType.Quick, on_completion, reason=reason)

    startd.ask(address, f"did not vacate its jobs; check that it runs, and {GRANT}", drain)


def _is_by_defrag(slots: Sequence[Ad]) -> bool:
    return any(slot.string("drainreason").lower().startswith("defrag") for slot in slots)


def cancel_drain(machine: str, address: str) -> None:
    """Takes back the order to hibernate and roosterd's own drain, and leaves any other drain."""
    if any(map(_has_sleep_order, read_slots(address, _READS))):
        order = {"ROOSTERD_ORDER_SLEEP": "0"}
        startd.give_orders(address, order, _READS, lambda slot: not _has_sleep_order(slot))
    _cancel_our_drain(machine, address)


def _has_sleep_order(slot: Ad) -> bool:
    return slot.flag("roosterdsleepordered")


def _remedy_before_hibernating(address: str) -> str:
    """Returns the remedy for what would keep the node from hibernating, or "".

    The startd would only log these faults, and leave the machine drained and running.
    """
    slot = read_slots(address, ["roosterdawakesince", "canhibernate", "iswakeable"])[0]
    policy, interval, override = startd.read_knobs(address, _HIBERNATION).values()
    if "roosterdawakesince" not in slot.attrs or "RoosterdSleepOrdered" not in policy:
        return startd.INSTALL
    if not is_true(evaluate(interval, slot)):
        return "set HIBERNATE_CHECK_INTERVAL = 20 on it"
    if not slot.flag("canhibernate"):
        return "give it a HIBERNATION_PLUGIN that reports a sleep state"
    if not (slot.flag("iswakeable") or is_true(evaluate(override, slot))):
        return "turn on its wake-on-LAN, or set HIBERNATION_OVERRIDE_WOL = true on it"
    return ""


def _request_drain(machine: str, address: str, slots: Sequence[Ad]) -> bool:
    """Asks for a drain that the startd takes only if it is idle, and says whether it has one.

    The startd makes that check itself, so a job that has only just been matched is not evicted.
    """
    # The bindings do not say why a drain was refused, so the slots are read again.
    for _ in range(_ATTEMPTS):
        if _is_settled(slots):
            return is_drained(slots)
        try:
            # Left unset, start_expr is the site's DEFAULT_DRAINING_START_EXPR, which may take jobs.
            startd.at(address).drainJobs(
                check_expr=_IDLE, start_expr="false", reason=drain_reason(slots)
            )
            return True
        except htcondor2.HTCondorException:
            slots = read_slots(address, _READS)
    options = ("-graceful", "-check", _IDLE, "-start", "false", "-reason", drain_reason(slots))
    drain_tool.run(machine, slots[0], *options)
    slots = read_slots(address, _READS)
    if _is_settled(slots):
        return is_drained(slots)
    raise NodeError(f"the startd at {address} is idle but refused to drain; {GRANT}")


def _is_settled(slots: Sequence[Ad]) -> bool:
    """Says whether asking for a drain is of no use, because there is one or a slot is busy."""
    return any(slot.flag("draining") or not _is_idle(slot) for slot in slots)


def _is_idle(slot: Ad) -> bool:
    return slot.replace({"idle": _IDLE}).flag("idle")


def _cancel_our_drain(machine: str, address: str) -> None:
    ours = next(filter(has_our_drain, read_slots(address, _READS)), None)
    if ours is None:
        return
    # With no request id, the startd would cancel whichever drain is there by now.
    request_id = ours.string("drainingrequestid")
    cancel = partial(startd.at(address).cancelDrainJobs, request_id)
    try:
        startd.ask(address, f"did not cancel roosterd's drain; {GRANT}", cancel)
    except NodeError:
        drain_tool.run(machine, ours, "-cancel", "-request-id", request_id)
        if any(map(has_our_drain, read_slots(address, _READS))):
            raise
