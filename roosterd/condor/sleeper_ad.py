"""Works out how the ad of a slot that is up would read with its machine empty and asleep."""

import re
from collections.abc import Mapping

from roosterd.condor.drain_reason import POLICY_ATTRIBUTES, has_our_drain, policy_before_drain
from roosterd.core.classads.ad import Ad
from roosterd.core.classads.lists import split_list
from roosterd.core.matching.slot import gpu_list, resource_names
from roosterd.core.matching.slot_forecast import AT_REST

_ASLEEP = {"offline": "true", "state": '"Unclaimed"', "activity": '"Idle"'}
# These are set only where the ad has them, so that a projected ad stays as small as it was.
_AT_REST = {
    **AT_REST,
    **dict.fromkeys(["roosterdsleepordered", "roosterdbootdelayed"], "false"),
    "numdynamicslots": "0",
    "currentrank": "0.0",
    "roosterdgateopen": "true",
    # The hold may be lifted before a copy is used, and a mark shows the one that is in force.
    **dict.fromkeys(["roosterdhold", "roosterdholdsaved"], '"open"'),
}
# These come from a drain, a claim or a job, and an empty machine has none of those.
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
).union(POLICY_ATTRIBUTES)


def as_sleeper(slot: Ad) -> Ad:
    """Converts the ad of a static or partitionable slot.

    Besides SLEEPER_ATTRIBUTES, this reads TotalSlotX for each X in MachineResources. Someone
    else's drain may have taken the slot's START with it; such an ad matches no job.
    """
    attrs = {
        name: _AT_REST.get(name, text)
        for name, text in slot.attrs.items()
        if name not in _LEFTOVERS and not name.startswith("child")
    }
    if slot.flag("partitionableslot"):
        attrs.update(_whole_resources(slot))
    if has_our_drain(slot):
        attrs.update(policy_before_drain(slot))
    return Ad(attrs | _ASLEEP)


def _whole_resources(slot: Ad) -> Mapping[str, str]:
    """Returns the resources that a partitionable slot has when it has no dynamic slots."""
    totals = {name: slot.number(f"totalslot{name}", -1) for name in resource_names(slot)}
    whole = {name: str(int(total)) for name, total in totals.items() if total >= 0}
    if "availablegpus" in slot.attrs:
        # AssignedGPUs keeps every id. Each GPU's properties are in an attribute named after it.
        gpu_ids = split_list(slot.string("assignedgpus"))
        names = ["GPUs_" + re.sub(r"\W", "_", gpu_id, flags=re.ASCII) for gpu_id in gpu_ids]
        whole["availablegpus"] = gpu_list(names)
    return whole
