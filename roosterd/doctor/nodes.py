"""Checks of the execute nodes: their MACs, their gates, and roosterd's rights on them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from roosterd.condor import tokens
from roosterd.condor.call_records import Answers
from roosterd.core.enums.machines import State, Why
from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import macs
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Machine
from roosterd.doctor.finding import Finding, Level, hosts, token_command
from roosterd.explain.intent_text import WHY
from roosterd.explain.messages.service import RESTART_A_STARTD
from roosterd.files import NODE_DROP_IN
from roosterd.power import wol
from roosterd.power.host import Host

_LOOKUPS_AT_ONCE = 32
MAX_ASKED = 64  # So many startds at most are asked for roosterd's rights.
_MAX_SHARED = 10  # More shared MACs than this are reported in one finding.
_LIST_MAC = "List each one's real MAC in an inventory file, or give its group another method."
_INSTALL = (
    f"Install the package roosterd-node there, or copy {NODE_DROP_IN} from this host to "
    "/etc/condor/config.d/99-roosterd.conf there. Then restart each startd once it is empty, "
    f"with {RESTART_A_STARTD}."
)
_UPGRADE = (
    "Upgrade the package roosterd-node there, or replace /etc/condor/config.d/99-roosterd.conf "
    f"with {NODE_DROP_IN} from this host. Then run `condor_reconfig` there, "
    "which keeps its jobs and its hold."
)
_RUN_CRON = (
    "Windows cannot have a gate. On Linux, provide /bin/sh, keep ROOSTERD_KEEP and ROOSTERD_WATCH "
    "in STARTD_CRON_JOBLIST, look for them in the StartLog, and restart the startd."
)
_OLD_RISKS = (
    "While it is held, a desktop can hibernate with its owner at the keyboard. Without /bin/sh, "
    "as on Windows, the node never takes a job. roosterd cannot empty it when it is surplus."
)
_RISKS_BY_RELEASE = {
    "1.0.0": f"{_OLD_RISKS} It also takes no order to stay awake, so it can hibernate under "
    "`maintain`, `wake --for` or a keep_on window.",
    "1.1.0": _OLD_RISKS,
}
_TRUST = (
    "`roosterd why HOST` has the evidence. Correct it, then run `roosterd release --device HOST`."
)
_END_START = "End each START that is set after the drop-in with `&& MY.RoosterdGateOpen`."


def check_macs(pool_state: PoolState) -> list[Finding]:
    """Checks that each machine that wakes on LAN has a MAC, and one of its own."""
    macs.update_owners(pool_state)
    by_mac: defaultdict[str | None, list[Machine]] = defaultdict(list)
    for machine in _woken_by_packets(pool_state):
        by_mac[macs.listed_mac(pool_state, machine) or machine.nic.mac].append(machine)
    findings = []
    if lacking := by_mac.pop(None, []):
        message = f"The MAC is missing or all zeros for {_names(lacking)}."
        findings.append(Finding("mac_missing", _severity(pool_state, lacking), message, _LIST_MAC))
    shared = {mac: machines for mac, machines in by_mac.items() if len(machines) > 1}
    if len(shared) > _MAX_SHARED:
        shared = {f"{len(shared)} MACs": list(chain.from_iterable(shared.values()))}
    for mac, machines in shared.items():
        losers = [machine for machine in machines if not macs.mac_of(pool_state, machine)]
        effect = f" No magic packet is sent for {_names(losers)}." if losers else ""
        message = f"{_names(machines)} share {mac}.{effect}"
        findings.append(Finding("mac_duplicate", _severity(pool_state, losers), message, _LIST_MAC))
    if by_mac and not findings:
        message = f"Every machine that wakes on LAN has a MAC of its own ({len(by_mac)})."
        findings.append(Finding("macs", Level.OK, message))
    return findings


def check_wake_on_lan(pool_state: PoolState) -> Iterator[Finding]:
    """Finds what would keep a machine from obeying its magic packet."""
    machines = _woken_by_packets(pool_state)
    seen = pool_state.statuses
    unproven = [
        machine for machine in machines if machine.name in seen and machine.method is not Method.WOL
    ]
    deaf = [machine for machine in unproven if not seen[machine.name].wakeable]
    if deaf:
        message = f"IsWakeAble is false on {_names(deaf)}, so a magic packet may do nothing."
        fix = "Run `ethtool -s DEVICE wol g` there at each boot, or give its group another method."
        yield Finding("wake_on_lan", Level.WARNING, message, fix)
    listed = {machine.name: macs.listed_mac(pool_state, machine) for machine in machines}
    with_two_macs = [
        machine for machine in machines if machine.nic.mac and listed[machine.name] is not None
    ]
    differing = [machine for machine in with_two_macs if listed[machine.name] != machine.nic.mac]
    if differing:
        first = differing[0]
        message = (
            f"The inventory and the ad give different MACs for {_names(differing)} ({first.name}: "
            f"{listed[first.name]}, which is used, and {first.nic.mac})."
        )
        fix = "Correct the inventory, unless the ad has the MAC of a bridge or a bond."
        yield Finding("mac_differs", Level.WARNING, message, fix)


async def check_packet_routes(pool_state: PoolState, settings: Mapping[str, Host]) -> list[Finding]:
    """Finds the machines whose magic packets may go to the wrong network, or to another port."""
    turns = asyncio.Semaphore(_LOOKUPS_AT_ONCE)
    unrouted = []
    other_port = []

    async def check(machine: Machine) -> None:
        own = settings[machine.name].settings(wol.WolSettings)
        async with turns:
            route = await wol.route(own, machine.name, machine.nic)
        if route.doubt:
            unrouted.append(machine)
        if not own.port and route.port != machine.nic.port:
            other_port.append(machine)

    await asyncio.gather(*map(check, _woken_by_packets(pool_state)))
    findings = []
    if unrouted:
        message = f"Magic packets may not reach {_names(unrouted)}: {wol.NO_SUBNET}."
        fix = "Set wol_broadcast for its group."
        findings.append(Finding("wol_subnet", Level.WARNING, message, fix))
    if other_port:
        message = f"Magic packets for {_names(other_port)} go to port 9, not to the ad's WakePort."
        fix = "If a router passes only that port, set wol_port for its group."
        findings.append(Finding("wol_port", Level.WARNING, message, fix))
    return findings


def _woken_by_packets(pool_state: PoolState) -> list[Machine]:
    return [
        machine
        for machine in pool_state.machines.values()
        if Method.WOL in pool_state.rules(machine).methods
    ]


def check_power_downs(pool_state: PoolState, daemon_runs: bool) -> Iterator[Finding]:
    """Finds power-downs that were left half done, and devices that switch another machine."""
    drained = [name for name, seen in pool_state.statuses.items() if seen.live and seen.drained]
    if drained and not daemon_runs:
        message = f"roosterd stopped while it had {hosts(drained)} drained, so no job starts there."
        fix = "Start roosterd, or run `roosterd release --all-marks`."
        yield Finding("power_down", Level.ERROR, message, fix)
    barred = [machine for machine in pool_state.machines.values() if machine.wrong_device]
    if barred:
        message = f"The device of {_names(barred)} is not used: it seems to switch another machine."
        yield Finding("wrong_device", Level.ERROR, message, _TRUST)


def _severity(pool_state: PoolState, machines: Collection[Machine]) -> Level:
    """Returns ERROR if one of the machines is off and has no way to be woken."""
    # A machine that is up draws only a warning, since it may be one that never sleeps.
    stuck = (
        machine.state is not State.UP and not macs.usable_methods(pool_state, machine)
        for machine in machines
    )
    return Level.ERROR if any(stuck) else Level.WARNING


def _names(machines: Collection[Machine]) -> str:
    return hosts([machine.name for machine in machines])


def check_drop_in(
    pool_state: PoolState, slots: Mapping[str, Sequence[Slot]], bypassed: Collection[str]
) -> Iterator[Finding]:
    """Checks that each machine with an ad has a gate that works."""
    statuses = pool_state.statuses.items()
    seen = [pool_state.machines[name] for name, status in statuses if status.live or status.offline]
    no_gate = [machine for machine in seen if pool_state.statuses[machine.name].gate is Gate.NONE]
    bare = [machine for machine in no_gate if not _has_current_drop_in(slots, machine.name)]
    if bare:
        yield _without_gate(pool_state, bare, "No execute-node drop-in", _INSTALL)
    unable = [machine for machine in no_gate if _has_current_drop_in(slots, machine.name)]
    if unable:
        yield _without_gate(pool_state, unable, "The drop-in cannot run its shell jobs", _RUN_CRON)
    if bypassed:
        message = f"On {hosts(bypassed)}, a slot's START would let jobs past a closed gate."
        yield Finding("drop_in", Level.WARNING, message, _END_START)
    if seen and not no_gate and not bypassed:
        yield Finding("drop_in", Level.OK, f"Every machine has the drop-in ({len(seen)}).")


def _without_gate(
    pool_state: PoolState, machines: Collection[Machine], cause: str, fix: str
) -> Finding:
    needed = any(
        pool_state.rules(machine).sleep_method is SleepMethod.HIBERNATE for machine in machines
    )
    message = f"{cause} on {_names(machines)}, so `drain` cannot work there"
    if needed:
        return Finding("drop_in", Level.ERROR, f'{message}, nor sleep_method = "hibernate".', fix)
    return Finding("drop_in", Level.WARNING, f"{message}.", fix)


def check_old_drop_ins(slots: Mapping[str, Sequence[Slot]]) -> Iterator[Finding]:
    """Finds the drop-ins from before RoosterdDropIn. Only that of 1.1.0 has RoosterdAwakeUntil."""
    by_release = defaultdict(list)
    for name, own in slots.items():
        if _publishes(own, "roosterdgateopen") and not _has_current_drop_in(slots, name):
            release = "1.1.0" if _publishes(own, "roosterdawakeuntil") else "1.0.0"
            by_release[release].append(name)
    for release, names in sorted(by_release.items()):
        message = f"The drop-in on {hosts(names)} is of release {release}."
        message += f" {_RISKS_BY_RELEASE[release]}"
        yield Finding("old_drop_in", Level.WARNING, message, _UPGRADE)


def check_constraints(pool_state: PoolState) -> Iterator[Finding]:
    """Finds the groups that no machine has joined, as with a misspelt attribute."""
    in_use = {pool_state.rules(machine).group for machine in pool_state.machines.values()}
    for group, constraint in pool_state.policy.planning.group_constraints:
        if group not in in_use:
            message = f"No machine is in the group {group}, whose constraint is {constraint}."
            fix = "Try it with `roosterd status --constraint`. An earlier group may have them."
            yield Finding("constraint", Level.WARNING, message, fix)


def check_conflicts(pool_state: PoolState) -> Iterator[Finding]:
    """Finds the names that two hosts claim at once."""
    for machine in pool_state.in_state(State.UP):
        if emptiness.in_conflict(pool_state, machine):
            message = f"{emptiness.hosts_of(machine.startds)} both claim to be {machine.name}."
            yield Finding("conflict", Level.ERROR, message, WHY[Why.CONFLICT].remedy)


def _has_current_drop_in(slots: Mapping[str, Sequence[Slot]], name: str) -> bool:
    return _publishes(slots.get(name, ()), "roosterddropin")


def _publishes(slots: Sequence[Slot], attribute: str) -> bool:
    return any(attribute in slot.ad.attrs for slot in slots)


class _HoldFault(NamedTuple):
    level: Level
    cause: str
    fix: str


def check_holds(pool_state: PoolState, slots: Mapping[str, Sequence[Slot]]) -> Iterator[Finding]:
    """Checks that each held machine's gate is closed."""
    held = [machine for machine in pool_state.machines.values() if machine.hold]
    by_fault = defaultdict(list)
    for machine in held:
        if fault := _fault_of_hold(pool_state, slots, machine.name):
            by_fault[fault].append(machine)
    for fault, machines in by_fault.items():
        message = f"{_names(machines)} is held, but {fault.cause}."
        yield Finding("holds", fault.level, message, fault.fix)
    if held and not by_fault:
        yield Finding("holds", Level.OK, f"Every hold is in force: {_names(held)}.")


def _fault_of_hold(
    pool_state: PoolState, slots: Mapping[str, Sequence[Slot]], name: str
) -> _HoldFault | None:
    status = pool_state.statuses.get(name)
    if status is None or not (status.live or status.offline):
        fix = "Run this again once it is up."
        return _HoldFault(Level.WARNING, "it has no ad, so its gate is unknown", fix)
    if status.gate is Gate.NONE:
        fix = _RUN_CRON if _has_current_drop_in(slots, name) else _INSTALL
        return _HoldFault(Level.ERROR, "it has no gate, so jobs can start", fix)
    if status.gate is Gate.BYPASSED:
        return _HoldFault(Level.ERROR, "START gets past its gate", _END_START)
    if status.live and status.gate is not Gate.CLOSED:
        fix = "roosterd closes it within seconds, if it runs and has ADMINISTRATOR rights."
        return _HoldFault(Level.ERROR, "its gate is not closed", fix)
    return None


def check_stay_awake(pool_state: PoolState) -> Iterator[Finding]:
    """Finds the machines in a keep_on window that cannot be told to stay awake."""
    windows = [entry.window for entry in pool_state.policy.calendar if entry.window.keep_on]
    seen = pool_state.statuses.items()
    deaf = (name for name, status in seen if status.version and status.awake_until is None)
    names = [name for name in deaf if any(window.covers(name) for window in windows)]
    if names:
        message = (
            f"A window keeps {hosts(names)} on, but the node takes no order to stay awake. If it "
            "hibernates of its own accord, it is woken again."
        )
        yield Finding("stay_awake", Level.WARNING, message, _INSTALL)


def to_be_ordered(pool_state: PoolState) -> dict[str, str]:
    """Returns the addresses of the startds that may get orders. The most likely come first."""
    statuses = pool_state.statuses
    up = [pool_state.machines[name] for name, status in statuses.items() if status.live]

    def may_get_orders(machine: Machine) -> bool:
        return statuses[machine.name].gate is not Gate.NONE or _needs_orders(pool_state, machine)

    def likeliest_first(machine: Machine) -> tuple[bool, bool, str]:
        return not machine.hold, not _needs_orders(pool_state, machine), machine.name

    in_order = sorted(filter(may_get_orders, up), key=likeliest_first)
    return {machine.name: statuses[machine.name].address for machine in in_order}


def _needs_orders(pool_state: PoolState, machine: Machine) -> bool:
    return bool(machine.hold or pool_state.rules(machine).sleep_method)


def check_rights(
    pool_state: PoolState, answers: Answers[bool], total: int, has_full_token: bool
) -> Iterator[Finding]:
    """Reports roosterd's rights on the startds that were asked, out of `total`."""

    def severity(names: Collection[str]) -> Level:
        needed = any(_needs_orders(pool_state, pool_state.machines[name]) for name in names)
        return Level.ERROR if needed else Level.WARNING

    allowed, silent = answers
    asked = len(allowed) + len(silent)
    sample = f" (asked: {asked} of {total})" if total > asked else ""
    effect = "holds fail there, and jobs wait out the boot delay"
    refusing = [name for name, is_allowed in allowed.items() if not is_allowed]
    # The right comes with the package, so a node without the drop-in is expected to lack it.
    bare = {name for name in refusing if pool_state.machines[name].gate is Gate.NONE}
    if bare and has_full_token:
        message = (
            f"{hosts(bare)}{sample}: roosterd is no administrator there yet. A drain then needs "
            "SEC_ENABLE_REMOTE_ADMINISTRATION on the node."
        )
        yield Finding("rights_nodes", Level.WARNING, message, "Install roosterd-node there.")
    if lacking := [name for name in refusing if not (has_full_token and name in bare)]:
        yield Finding(
            "rights_nodes",
            severity(lacking),
            f"roosterd lacks ADMINISTRATOR rights on {hosts(lacking)}{sample}: {effect}.",
            "Set `STARTD.ALLOW_ADMINISTRATOR = $(ALLOW_ADMINISTRATOR) roosterd@*` there, run "
            "`condor_reconfig`, and give roosterd this token: " + token_command(tokens.FULL),
        )
    if silent:
        message = f"The startd does not answer on {hosts(silent)}{sample}: {effect}."
        fix = "Check that it runs, and that this host may reach its port and READ."
        yield Finding("rights_nodes", severity(silent), message, fix)
    if allowed and not refusing and not silent:
        message = f"roosterd has ADMINISTRATOR rights on {hosts(allowed)}{sample}."
        yield Finding("rights_nodes", Level.OK, message)
