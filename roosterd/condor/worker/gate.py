"""Holds on an execute node: the gate that config/condor/execute-node.conf puts in START.

The bindings can only make runtime settings, which a reboot forgets. So roosterd gives an order,
the node saves it and publishes what it saved, and roosterd reads that back from the startd.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, unquote_plus

import classad2
import htcondor2

from roosterd.core.classads.ad import Ad, expression, references
from roosterd.core.enums import Gate

GATE_ATTRIBUTES = frozenset(
    """name start requirements offline roosterdgateopen roosterdhold roosterdbooting
    roosterdawakesince roosterdbootdelayed lastheardfrom mycurrenttime""".split()
)
MAX_NOTE_LENGTH = 300  # characters kept on the node; the note is in every slot's ad
CONFIRM_TIMEOUT = 20.0
RECONFIG_AGAIN_AFTER = 5.0
UPDATE_TIME = 2.0

INSTALL = (
    "install config/condor/execute-node.conf as /etc/condor/config.d/99-roosterd.conf on the "
    "node, so that it is read last, and restart its startd"
)
GRANT = "give roosterd a token with READ and ADMINISTRATOR rights on the node"

_OPEN, _CLOSED = "open", "closed:"
_POLICIES = ("PREEMPT", "PREEMPT_VANILLA", "SUSPEND", "SUSPEND_VANILLA", "WANT_HOLD")
_GATE_CLOSED = classad2.ClassAd({"RoosterdGateOpen": False})


class NodeError(Exception):
    """A node did not do as asked. The message gives the cause and the remedy."""


def gate_of(slots: Sequence[Ad]) -> Gate:
    """The gate of one machine. For a sleeper: the hold that it went to sleep with."""
    if not any("roosterdgateopen" in slot.attrs for slot in slots):
        return Gate.NONE
    if any(map(_is_held, slots)):
        # Slots report one by one, so some may not show the hold yet.
        in_force = all(map(_is_held, slots)) and not ungated_slots(slots)
        return Gate.CLOSED if in_force else Gate.BYPASSED
    if any(_is_booting(slot) for slot in slots if not slot.flag("offline")):
        return Gate.BOOTING
    return Gate.OPEN


def hold_note(slots: Sequence[Ad]) -> str:
    """Who closed the gate and why, as the node tells it."""
    hold = next((slot.string("roosterdhold") for slot in slots if _is_held(slot)), "")
    return unquote_plus(hold.removeprefix(_CLOSED))[:MAX_NOTE_LENGTH]


def ungated_slots(slots: Sequence[Ad]) -> list[str]:
    """The names of the slots that some job could start on with the gate closed."""
    return [
        slot.string("name")
        for slot in slots
        if not _obeys_gate(slot.attrs.get("requirements", "true"), slot.attrs.get("start", "true"))
    ]


def _is_held(slot: Ad) -> bool:
    return slot.string("roosterdhold").startswith(_CLOSED)


def _is_booting(slot: Ad) -> bool:
    if not _has_reported(slot):  # the startd's first ad may not know of a hold yet
        return True
    return slot.attrs.get("roosterdbooting") != "false" and slot.flag("roosterdbootdelayed")


@lru_cache(maxsize=1024)
def _obeys_gate(requirements: str, start: str) -> bool:
    # Evaluating with no job would miss `TARGET.Owner =?= "root" || gate`; flattening keeps it.
    try:
        if _GATE_CLOSED.flatten(expression(start)) is not False:
            return requirements == "false"
        return classad2.ClassAd({"Start": False}).flatten(expression(requirements)) is False
    except (classad2.ClassAdException, ValueError):
        return False


def close_gate(address: str, note: str) -> None:
    """Let no job start until `open_gate`. Returns once the node has the hold on disk."""
    _slots_with_gate(address)
    _refuse_if_closing_evicts(address)
    # Percent-encoding leaves nothing that the configuration language or a shell would act on.
    hold = _CLOSED + quote_plus(note[:MAX_NOTE_LENGTH], errors="replace")
    slots = _order_hold(address, hold, {})
    if ungated := ungated_slots(slots):
        raise NodeError(
            f"the gate is closed, but START on {', '.join(ungated)} gets past it; end the START "
            "or SLOT_TYPE_n_START that is set after the drop-in with `&& MY.RoosterdGateOpen`, "
            "or cancel the drain that brought its own START"
        )


def open_gate(address: str) -> None:
    """Lift a hold, and end the boot delay."""
    since = awake_since(_slots_with_gate(address))
    _order_hold(address, _OPEN, {"ROOSTERD_ORDER_OPEN": since})


def evict(address: str) -> None:
    """Kill every job now, whatever its retirement time. The jobs go back to their queues."""
    # A graceful vacate waits for retirement, and behind a closed gate so does a quick drain.
    with asking(
        f"the startd at {address} did not vacate its jobs; check that it runs, and {GRANT}"
    ):
        startd(address).vacate(htcondor2.VacateType.Fast)


def _slots_with_gate(address: str) -> list[Ad]:
    slots = read_slots(address, GATE_ATTRIBUTES)
    if gate_of(slots) is Gate.NONE:
        raise NodeError(f"the node has no gate; {INSTALL}")
    if slots := _wait_for_slots(address, _has_reported, CONFIRM_TIMEOUT):
        return slots
    raise NodeError(
        "the gate's two cron jobs do not report; keep ROOSTERD_KEEP and ROOSTERD_WATCH in the "
        "node's STARTD_CRON_JOBLIST, and look for them in its StartLog"
    )


def _has_reported(slot: Ad) -> bool:
    return "roosterdhold" in slot.attrs and "roosterdawakesince" in slot.attrs


def _refuse_if_closing_evicts(address: str) -> None:
    for name, text in read_settings(address, _POLICIES).items():
        found = references(text)
        if {"start", "roosterdgateopen"} & (found.mine | found.unscoped):
            raise NodeError(
                f"the node's {name} depends on START, so closing the gate could stop running "
                f"jobs; write {name} without START"
            )


def _order_hold(address: str, hold: str, more: dict[str, str]) -> list[Ad]:
    orders = {"ROOSTERD_ORDER_HOLD": hold, **more}
    slots = give_orders(address, orders, lambda slot: slot.string("roosterdhold") == hold)
    # Older startds keep a cron job's news from the collector until their next update.
    # A reconfig brings one about, but also cuts off any update that is still on its way.
    time.sleep(UPDATE_TIME)
    _reconfigure(address)
    if any(slot.string("roosterdholdsaved") != hold for slot in slots):
        raise NodeError(
            "the node obeys, but could not save the change, so a reboot would undo it; "
            "let the condor user write to the directory of ROOSTERD_HOLD_FILE, on a disk with room"
        )
    return slots


# What fence.py shares


@contextmanager
def asking(failure: str) -> Iterator[None]:
    try:
        yield
    except htcondor2.HTCondorException as error:
        raise NodeError(f"{failure} (HTCondor said: {error})") from error


def startd(address: str) -> Any:
    return htcondor2.Startd(_location(address))


def _location(address: str) -> Any:
    return classad2.ClassAd({"MyType": "Generic", "MyAddress": address})


def read_slots(address: str, names: Iterable[str]) -> list[Ad]:
    """The slots as the startd has them now. The collector's copy may be behind."""
    failure = f"the startd at {address} did not answer; check that it runs, and {GRANT}"
    with asking(failure):
        ads = htcondor2.Collector(address).query(htcondor2.AdType.Startd, projection=list(names))
    if not ads:
        raise NodeError(failure)
    return [Ad.of(ad) for ad in ads]


def read_settings(address: str, names: Sequence[str]) -> dict[str, str]:
    """Those of these upper-case settings that the startd has, with macros expanded."""
    with asking(f"the startd at {address} did not show its configuration; {GRANT}"):
        settings = htcondor2.RemoteParam(_location(address))
        return {name.upper(): settings[name] for name in settings if name.upper() in names}


def _wait_for_slots(address: str, ready: Callable[[Ad], bool], timeout: float) -> list[Ad]:
    """The slots once every one is ready; none if the time runs out."""
    names = GATE_ATTRIBUTES | {"roosterdholdsaved", "roosterdsleepordered"}
    deadline = time.monotonic() + timeout
    while not all(map(ready, slots := read_slots(address, names))):
        if time.monotonic() > deadline:
            return []
        time.sleep(0.2)
    return slots


def awake_since(slots: Sequence[Ad]) -> str:
    """What an order repeats, so that it lapses at the next resume."""
    return str(int(slots[0].number("roosterdawakesince")))


def give_orders(address: str, orders: dict[str, str], obeyed: Callable[[Ad], bool]) -> list[Ad]:
    refused = (
        f"the startd at {address} refused roosterd's order; restart it if the drop-in is new, "
        f"and {GRANT}"
    )
    with asking(refused):
        settings = htcondor2.RemoteParam(_location(address))
        settings.update(orders)
    # A reconfig gets no reply, and does not rerun a cron job that is still running.
    for _ in range(int(CONFIRM_TIMEOUT / RECONFIG_AGAIN_AFTER)):
        _reconfigure(address)
        if slots := _wait_for_slots(address, obeyed, RECONFIG_AGAIN_AFTER):
            return slots
    raise NodeError(f"the startd at {address} took an order but did not act; see its StartLog")


def _reconfigure(address: str) -> None:
    with asking(f"the startd at {address} refused to reconfigure; {GRANT}"):
        htcondor2.send_command(_location(address), htcondor2.DaemonCommand.Reconfig)
