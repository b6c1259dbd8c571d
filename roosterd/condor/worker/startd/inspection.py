"""Asks a machine's startds, and then the schedds, what the machine is doing just now."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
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
    ask_all: bool,
) -> Inspection:
    """Asks the `known` startds, any other that the collector shows on the host, and the schedds.

    The schedds are spared if the startds have already shown that the machine must stay on. With
    `ask_all`, a startd that is silent does not show that.
    """
    at = time.time()
    stale_before = at - stale_after
    own_slots = _live_slots(collectors, f"Machine == {quote(machine)}", stale_before)
    has_live_ad = bool(own_slots)
    shown = startds_of([*own_slots, *_under_other_names(collectors, own_slots, stale_before)])
    not_shown = [earlier for earlier in known if not any(map(earlier.is_same, shown))]
    tasks = {f"{one.name} at {one.host}": partial(_ask, one) for one in (*shown, *not_shown)}
    answered, failures = ask_each(tasks, timeout)
    answers = [answered[name] for name in tasks if name in answered]
    silent = {name: f"{name}: {why}" for name, why in failures.items()}
    from_startds = Inspection(at, has_live_ad, answers, silent_startds=silent)
    has_or_takes_jobs = any(answer.claims or answer.takes_jobs for answer in answers)
    if has_or_takes_jobs or (has_live_ad and silent and not ask_all):
        return from_startds
    has_job, silent_schedds = job_lookup.have_jobs_on(collectors, machine, timeout)
    addresses = [] if answers else [one.address for one in (*shown, *not_shown)]
    if not has_live_ad:
        addresses += _offline_address(collectors, machine)
    return replace(
        from_startds,
        empty_schedds=[name for name in has_job if not has_job[name]],
        busy_schedds=[name for name in has_job if has_job[name]],
        silent_schedds=list(silent_schedds),
        port_answers=any(map(_listens, addresses)),
    )


def _offline_address(collectors: Collectors, machine: str) -> list[str]:
    """Returns the address in the machine's offline ad, if it has one."""
    ads = readable(collectors.slots(_LOCATION, "Offline =?= true", [machine])[:1])
    return [SlotAd(ad).address for ad in ads]


def _listens(address: str) -> bool:
    """Says whether something listens at the port of a startd's address.

    A startd that the collector has yet to hear of has a new address, but its old shared port.
    """
    with suppress(OSError, ValueError):
        host, port = split_address(address.strip("<>").partition("?")[0])
        socket.create_connection((host, port or 0), _CONNECT_TIMEOUT).close()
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
    """Reads from one startd all that decides whether its machine may be stopped."""
    slots = startd.read_slots(known.address, ())
    first = SlotAd(slots[0])
    if first.startd_name != known.name:
        raise NodeError(f"{first.startd_name:.100} answers at its address")
    is_owner = startd.read_knobs(known.address, ["IS_OWNER"])["IS_OWNER"]
    parents = [slot for slot in slots if not slot.flag("dynamicslot")]
    is_held = gate_of(slots) is Gate.CLOSED
    is_drained = idle_drain.is_drained(slots)
    start = start_verdict([SlotAd(_without_our_drain(slot)) for slot in slots])
    has_free_cores = any(slot.number("cpus") and not idle_drain.has_claim(slot) for slot in parents)
    check_periods: tuple[float, ...] = ()
    if (is_held or is_drained) and start and start.checks:
        check_periods = startd.cron_periods(known.address)
    return StartdAnswer(
        known,
        first.machine,
        claims=sum(map(idle_drain.has_claim, slots)),
        is_held=is_held,
        is_drained=is_drained,
        awake_until=awake_until(slots),
        has_owner=any(_has_owner(slot, is_owner) for slot in parents),
        keyboard_idle=_keyboard_idle(parents),
        other_load=slots[0].number("totalloadavg") - slots[0].number("totalcondorloadavg"),
        start=start,
        has_room=has_free_cores and not is_held,
        check_periods=check_periods,
    )


def _has_owner(slot: Ad, is_owner: str) -> bool:
    """Says whether the node's IS_OWNER is true of a slot that has no claim.

    The slot's state is no guide: it may be minutes old, and a drain or a gate hides Owner.
    """
    as_if_open = _without_our_drain(slot).replace({"roosterdgateopen": "true"})
    return not idle_drain.has_claim(slot) and is_true(evaluate(is_owner, as_if_open))


def _without_our_drain(slot: Ad) -> Ad:
    """Returns the ad with the policy that roosterd's drain hides."""
    return slot.replace(policy_before_drain(slot)) if has_our_drain(slot) else slot


def _keyboard_idle(slots: Sequence[Ad]) -> float | None:
    """Returns the seconds since the last key press, or None if this startd has seen none.

    A slot that is not connected to the keyboard gives a time from before the startd's start.

    An older startd adds DaemonStartTime only to the ads that it sends to a collector.
    """
    times = (slot.number("keyboardidle", -1) for slot in slots)
    first = slots[0]
    started = first.number("monitorselftime") - first.number("monitorselfage")
    uptime = first.number("mycurrenttime") - started
    return min((idle for idle in times if 0 <= idle < uptime - _START_UP), default=None)
