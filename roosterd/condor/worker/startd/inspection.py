"""Asks a machine's startds, and then the schedds, what the machine is doing just now."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from roosterd.condor.drain_reason import has_our_drain, policy_before_drain
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.slot_ads import SlotAd, awake_until, start_verdict, startds_of
from roosterd.condor.worker.forks import ask_each
from roosterd.condor.worker.schedd import job_lookup
from roosterd.condor.worker.startd import idle_drain, startd
from roosterd.condor.worker.startd.hold_gate import gate_of
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.addresses import split_address
from roosterd.core.classads.ad import Ad, evaluate, is_true, quote
from roosterd.core.enums.service import Gate
from roosterd.core.inspection import Inspection, StartdAnswer
from roosterd.core.model.machine import Startd

_LOCATION = "name machine myaddress startdipaddr lastheardfrom absent hardwareaddress".split()
_CONNECT_TIMEOUT = 2.0
_START_UP = 2.0  # On Windows, a startd takes its own start for a key that was pressed.


def inspect(
    collectors: Collectors,
    machine: str,
    known: Sequence[Startd],
    stale_after: float,
    timeout: float,
) -> Inspection:
    at = time.time()
    own = _live_slots(collectors, f"Machine == {quote(machine)}", at - stale_after)
    shown = startds_of([*own, *_under_other_names(collectors, own, at - stale_after)])
    lost = [each for each in known if not any(map(each.is_same, shown))]
    tasks = {f"{each.name} at {each.host}": partial(_ask, each) for each in (*shown, *lost)}
    answered, failures = ask_each(tasks, timeout)
    answers = [answered[name] for name in tasks if name in answered]
    silent = {name: f"{name}: {why}" for name, why in failures.items()}
    if (own and silent) or any(answer.claims or answer.takes_jobs for answer in answers):
        return Inspection(at, bool(own), answers, silent)
    has_job, silent_schedds = job_lookup.have_jobs_on(collectors, machine, timeout)
    return Inspection(
        at,
        bool(own),
        answers,
        silent,
        empty_schedds=[name for name in has_job if not has_job[name]],
        busy_schedds=[name for name in has_job if has_job[name]],
        silent_schedds=list(silent_schedds),
        port_answers=not own and _listens(collectors, machine),
    )


def _listens(collectors: Collectors, machine: str) -> bool:
    """A startd that the collector has yet to hear of has a new address, but its old shared port."""
    for ad in readable(collectors.slots(_LOCATION, "Offline =?= true", [machine])[:1]):
        with suppress(OSError, ValueError):
            endpoint = split_address(SlotAd(ad).address.strip("<>").partition("?")[0])
            socket.create_connection((endpoint[0], endpoint[1] or 0), _CONNECT_TIMEOUT).close()
            return True
    return False


def _live_slots(collectors: Collectors, constraint: str, stale_before: float) -> list[SlotAd]:
    ads = readable(collectors.slots(_LOCATION, f"Offline =!= true && {constraint}"))
    slots = (slot for slot in map(SlotAd, ads) if not slot.absent)
    return [slot for slot in slots if slot.heard + collectors.lag >= stale_before]


def _under_other_names(
    collectors: Collectors, own: Sequence[SlotAd], stale_before: float
) -> list[SlotAd]:
    """Returns the slots of startds that share the machine's address and its network card.

    Behind CCB an address is a private one, which hosts of different networks have in common.
    """
    if not own or "CCBID" in own[0].address:
        return []
    prefix = own[0].address.partition("?")[0].rpartition(":")[0] + ":"
    card = quote(own[0].ad.string("hardwareaddress"))
    same_host = f"substr(MyAddress, 0, {len(prefix)}) == {quote(prefix)}"
    constraint = f'{same_host} && (HardwareAddress ?: "") == {card}'
    return _live_slots(collectors, constraint, stale_before)


def _ask(known: Startd) -> StartdAnswer:
    slots = startd.read_slots(known.address, ())
    first = SlotAd(slots[0])
    if first.startd_name != known.name:
        raise NodeError(f"{first.startd_name:.100} answers at its address")
    is_owner = startd.read_knobs(known.address, ["IS_OWNER"])["IS_OWNER"]
    parents = [slot for slot in slots if not slot.flag("dynamicslot")]
    is_held, start = gate_of(slots) is Gate.CLOSED, start_verdict(list(map(SlotAd, slots)))
    return StartdAnswer(
        known,
        first.machine,
        claims=sum(map(idle_drain.has_claim, slots)),
        is_held=is_held,
        is_drained=idle_drain.is_drained(slots),
        awake_until=awake_until(slots),
        has_owner=any(_has_owner(slot, is_owner) for slot in parents),
        keyboard_idle=_keyboard_idle(parents),
        other_load=slots[0].number("totalloadavg") - slots[0].number("totalcondorloadavg"),
        start=start,
        has_room=not is_held
        and any(s.number("cpus") and not idle_drain.has_claim(s) for s in parents),
        check_periods=startd.cron_periods(known.address)
        if is_held and start and start.checks
        else (),
    )


def _has_owner(slot: Ad, is_owner: str) -> bool:
    """The slot's state is no guide: it may be minutes old, and a drain or a gate hides Owner."""
    as_if_open = {"roosterdgateopen": "true"}
    if has_our_drain(slot):
        as_if_open |= policy_before_drain(slot)
    return not idle_drain.has_claim(slot) and is_true(evaluate(is_owner, slot.replace(as_if_open)))


def _keyboard_idle(slots: Sequence[Ad]) -> float | None:
    """A slot that is not connected to the keyboard gives a time from before the startd's start.

    An older startd adds DaemonStartTime only to the ads that it sends to a collector.
    """
    times, first = (slot.number("keyboardidle", -1) for slot in slots), slots[0]
    started = first.number("monitorselftime") - first.number("monitorselfage")
    uptime = first.number("mycurrenttime") - started
    return min((idle for idle in times if 0 <= idle < uptime - _START_UP), default=None)
