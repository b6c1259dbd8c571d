"""Stopping an idle machine from taking jobs, so that it can be switched off.

A fence is a drain that the startd accepts only if every slot is idle. To hibernate, the drain is
then swapped for an order to the drop-in. A drain would outlast a suspend and spoil the offline
ad; the order lapses when the machine resumes, even with roosterd down.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import htcondor2

from roosterd.condor.worker.gate import (
    GRANT,
    INSTALL,
    NodeError,
    asking,
    awake_since,
    give_orders,
    read_settings,
    read_slots,
    startd,
)
from roosterd.core.classads.ad import Ad, evaluate, is_expression, is_true
from roosterd.core.planner.snapshot import gpu_list, resource_names

DRAIN_ATTRIBUTES = frozenset(
    ["offline", "draining", "drainreason", "roosterdsleepordered", "roosterdawakesince"]
)
REASON = "roosterd: power-down; policy was "
ATTEMPTS = 3

_IDLE = '(State == "Unclaimed" || State == "Owner") && (NumCODClaims ?: 0) == 0'
_HIBERNATION = ("HIBERNATE", "HIBERNATE_CHECK_INTERVAL", "HIBERNATION_OVERRIDE_WOL")
_POLICY = ("requirements", "start", "withinresourcelimits")  # what a drained slot's ad loses
_READS = DRAIN_ATTRIBUTES | {"state", "numcodclaims", "drainingrequestid", "slotid", *_POLICY}


def is_drained(slots: Sequence[Ad]) -> bool:
    """Whether a machine that is up has our fence."""
    return any(
        (_has_our_drain(slot) or _has_sleep_order(slot)) and not slot.flag("offline")
        for slot in slots
    )


def drain_if_idle(address: str, hibernate: bool) -> bool:
    """Stop the machine taking jobs. False, with nothing changed, if it is busy or being drained."""
    slots = read_slots(address, _READS)
    if hibernate and (remedy := _why_it_cannot_hibernate(address)):
        raise NodeError(f"the node cannot be asked to hibernate; {remedy}")
    if not is_drained(slots) and not _request_drain(address, slots):
        return False
    if hibernate:
        give_orders(address, {"ROOSTERD_ORDER_SLEEP": awake_since(slots)}, _has_sleep_order)
        _cancel_our_drain(address)
    return True


def cancel_drain(address: str) -> None:
    if any(map(_has_sleep_order, read_slots(address, _READS))):
        give_orders(address, {"ROOSTERD_ORDER_SLEEP": "0"}, lambda s: not _has_sleep_order(s))
    _cancel_our_drain(address)


def _has_our_drain(slot: Ad) -> bool:
    return slot.flag("draining") and slot.string("drainreason").startswith(REASON)


def _has_sleep_order(slot: Ad) -> bool:
    return slot.flag("roosterdsleepordered")


def _why_it_cannot_hibernate(address: str) -> str:
    """The startd would only log these, and leave the machine fenced and running."""
    slot = read_slots(address, ["roosterdawakesince", "canhibernate", "iswakeable"])[0]
    settings = read_settings(address, _HIBERNATION)
    policy, interval, override = (settings.get(name, "false") for name in _HIBERNATION)
    if "roosterdawakesince" not in slot.attrs or "RoosterdSleepOrdered" not in policy:
        return INSTALL
    if not is_true(evaluate(interval, slot)):
        return "set HIBERNATE_CHECK_INTERVAL = 20 on it"
    if not slot.flag("canhibernate"):
        return "give it a HIBERNATION_PLUGIN that reports a sleep state"
    if not (slot.flag("iswakeable") or is_true(evaluate(override, slot))):
        return "turn on its wake-on-LAN, or set HIBERNATION_OVERRIDE_WOL = true on it"
    return ""


def _request_drain(address: str, slots: Sequence[Ad]) -> bool:
    # The bindings do not say why a drain was refused, so look at the slots again.
    for _ in range(ATTEMPTS):
        if any(s.flag("draining") or not s.replace({"idle": _IDLE}).flag("idle") for s in slots):
            return is_drained(slots)
        try:
            # Left unset, start_expr is the site's DEFAULT_DRAINING_START_EXPR, which may take jobs.
            startd(address).drainJobs(
                check_expr=_IDLE, start_expr="false", reason=_drain_reason(slots)
            )
        except htcondor2.HTCondorException:
            slots = read_slots(address, _READS)
        else:
            return True
    raise NodeError(f"the startd at {address} is idle but refused to drain; {GRANT}")


def _drain_reason(slots: Sequence[Ad]) -> str:
    """The reason carries each slot's policy, so that a fenced ad alone makes an offline ad."""
    slot_ids = defaultdict(list)
    for slot in slots:
        policy = tuple((name, slot.attrs[name]) for name in _POLICY if name in slot.attrs)
        slot_ids[policy].append(int(slot.number("slotid")))
    return REASON + json.dumps([[ids, dict(policy)] for policy, ids in slot_ids.items()])


def _policy_before_drain(slot: Ad) -> dict[str, str]:
    with suppress(ValueError, TypeError, RecursionError):  # a node may write any reason
        for ids, policy in json.loads(slot.string("drainreason").removeprefix(REASON)):
            if slot.number("slotid") in ids:
                saved = {name: policy[name] for name in _POLICY if name in policy}
                if all(isinstance(text, str) and is_expression(text) for text in saved.values()):
                    return saved
    return {}


def _cancel_our_drain(address: str) -> None:
    if ours := next(filter(_has_our_drain, read_slots(address, _READS)), None):
        with asking(f"the startd at {address} did not cancel roosterd's drain; {GRANT}"):
            # With no request id it would cancel whichever drain is there by now.
            startd(address).cancelDrainJobs(ours.string("drainingrequestid"))


_NEVER = str(2**31 - 1)
_ASLEEP = {
    "offline": "true",
    "state": '"Unclaimed"',
    "activity": '"Idle"',
}
# Set only where the ad has them, so that a projected ad stays as small as it was.
_AT_REST = {
    **dict.fromkeys(["loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg"], "0.0"),
    **dict.fromkeys(["enteredcurrentstate", "enteredcurrentactivity", "cpubusytime"], "0"),
    **dict.fromkeys(["keyboardidle", "consoleidle"], _NEVER),
    **dict.fromkeys(["cpuisbusy", "roosterdsleepordered", "roosterdbootdelayed"], "false"),
    "numdynamicslots": "0",
    "currentrank": "0.0",
    "roosterdgateopen": "true",
}
_LEFTOVERS = frozenset(
    """draining drainreason drainingrequestid drainingdeadline acceptedwhiledraining
    remoteuser remoteowner remotescheddname remotegroup remotenegotiatinggroup remoteautoregroup
    accountinggroup concurrencylimits clientmachine claimendtime executablesize
    jobid globaljobid jobstart jobuniverse
    publicclaimid imagesize memoryusage residentsetsize diskusage cpususage niceuser
    retirementtimeremaining totalclaimruntime totaljobruntime totalclaimsuspendtime
    totaljobsuspendtime preemptinguser preemptingowner preemptingrank preemptingaccountinggroup
    preemptingconcurrencylimits""".split()
)
SLEEPER_ATTRIBUTES = frozenset(
    """partitionableslot machineresources totalslotcpus totalslotmemory totalslotdisk
    totalslotgpus assignedgpus availablegpus slotid draining drainreason""".split()
).union(_POLICY)


def as_sleeper(slot: Ad) -> Ad:
    """A static or partitionable slot's ad as it would read with the machine empty and asleep.

    Besides SLEEPER_ATTRIBUTES it reads TotalSlotX for each X in MachineResources. Someone
    else's drain may have taken the slot's START with it; such an ad matches no job.
    """
    attrs = {
        name: _AT_REST.get(name, text)
        for name, text in slot.attrs.items()
        if name not in _LEFTOVERS and not name.startswith("child")
    }
    if slot.flag("partitionableslot"):
        attrs.update(_whole_resources(slot))
    if _has_our_drain(slot):
        attrs.update(_policy_before_drain(slot))
    return Ad(attrs | _ASLEEP)


def _whole_resources(slot: Ad) -> Mapping[str, str]:
    totals = {name: slot.number(f"totalslot{name}", -1) for name in resource_names(slot)}
    whole = {name: str(int(total)) for name, total in totals.items() if total >= 0}
    if "availablegpus" in slot.attrs:
        # AssignedGPUs keeps every id. Each GPU's properties are in an attribute named after it.
        ids = re.findall(r"[^, ]+", slot.string("assignedgpus"))
        whole["availablegpus"] = gpu_list(
            ["GPUs_" + re.sub(r"\W", "_", i, flags=re.A) for i in ids]
        )
    return whole
