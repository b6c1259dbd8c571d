"""Decides whose a MAC address is, and so which methods can wake a machine.

Cloud scalers clone a live ad under an invented name, and keep the donor's MAC or address. A packet
for such a stand-in would wake the donor, and a mark would hide it from the scaler.
"""

from collections import Counter
from collections.abc import Mapping

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_MAX_NAMED = 5


def listed_mac(pool: PoolState, machine: Machine) -> str | None:
    """Returns the MAC that the inventory gives for the machine's name or its IP address."""
    return pool.rules(machine).mac or pool.policy.macs_by_address.get(machine.nic.address or "")


def assign(pool: PoolState) -> Mapping[str, list[Machine]]:
    """Gives each MAC to its owner, finds the stand-ins, and returns the MACs that several claim."""
    macs = {}
    for name, machine in pool.machines.items():
        if mac := listed_mac(pool, machine) or machine.nic.mac:
            macs[name] = mac
    shared = _claimants_of_shared(pool, macs)
    pool.stand_ins = _with_borrowed_address(pool)
    for mac, claimants in shared.items():
        for claimant in claimants:
            del macs[claimant.name]
        if owner := _owner(pool, claimants):
            macs[owner.name] = mac
        pool.stand_ins |= _with_borrowed_mac(pool, claimants, owner)
    pool.macs = {name: mac for name, mac in macs.items() if name not in pool.stand_ins}
    return shared


def _claimants_of_shared(pool: PoolState, macs: Mapping[str, str]) -> dict[str, list[Machine]]:
    claims = Counter(macs.values())
    shared: dict[str, list[Machine]] = {mac: [] for mac, count in claims.items() if count > 1}
    if shared:
        for name, mac in macs.items():
            if mac in shared:
                shared[mac].append(pool.machines[name])
    return shared


def _is_known_to_be_real(pool: PoolState, machine: Machine) -> bool:
    return machine.joined or bool(pool.rules(machine).mac)


def _with_borrowed_address(pool: PoolState) -> set[str]:
    """Returns the stand-ins whose ads have another host's address."""
    stand_ins = set()
    for name, status in pool.statuses.items():
        if not status.alias or _is_known_to_be_real(pool, pool.machines[name]):
            continue
        # A real sleeper's address may name its HOST_ALIAS, but never another machine.
        if status.alias in pool.machines or not status.hibernated:
            stand_ins.add(name)
    return stand_ins


def _with_borrowed_mac(
    pool: PoolState, claimants: list[Machine], owner: Machine | None
) -> set[str]:
    """Returns the stand-ins among the machines that claim one MAC.

    Real machines may share the MAC of a bridge, but then neither an IP address nor a BMC.
    """
    addresses = Counter(machine.nic.address for machine in claimants)
    stand_ins = set()
    for machine in claimants:
        if machine is owner or _is_known_to_be_real(pool, machine):
            continue
        shares_its_address = addresses[machine.nic.address] > 1
        if shares_its_address or (owner and not pool.rules(machine).status_method):
            stand_ins.add(machine.name)
    return stand_ins


def update_owners(pool: PoolState) -> None:
    """Assigns the MACs, and notes which sleepers no method can wake, and which one can again."""
    shared = assign(pool)
    for machine in pool.in_state(State.ASLEEP):
        may_lack_a_method = machine.wrong_device or machine.name not in pool.macs
        if may_lack_a_method and not usable_methods(pool, machine):
            _note_unwakeable(pool, machine, shared.get(machine.nic.mac or "", []))
        elif machine.diagnosis in (Diagnosis.NO_MAC, Diagnosis.WRONG_DEVICE):
            pool.update(machine, diagnosis=None)


def _note_unwakeable(pool: PoolState, machine: Machine, claimants: list[Machine]) -> None:
    why = why_unwakeable(machine)
    if machine.diagnosis is not why:
        machine = pool.update(machine, diagnosis=why)
        shared_by = [claimant.name for claimant in claimants[:_MAX_NAMED]]
        pool.record(EventKind.UNWAKEABLE, machine, why, shared_by=shared_by)


def why_unwakeable(machine: Machine) -> Diagnosis:
    """Says why a machine has no usable method."""
    return Diagnosis.WRONG_DEVICE if machine.wrong_device else Diagnosis.NO_MAC


def _owner(pool: PoolState, claimants: list[Machine]) -> Machine | None:
    """Returns the claimant of a MAC that has a better proof than all the others, if one has."""

    def proofs(machine: Machine) -> tuple[bool, bool, bool]:
        is_in_the_inventory = bool(pool.rules(machine).mac)
        status = pool.statuses.get(machine.name)
        has_its_own_address = status is None or not status.alias
        return is_in_the_inventory, has_its_own_address, machine.joined

    best = max(map(proofs, claimants))
    owners = [machine for machine in claimants if proofs(machine) == best]
    return owners[0] if len(owners) == 1 else None


def mac_of(pool: PoolState, machine: Machine) -> str | None:
    """Returns the MAC to which the machine's magic packets go, if it owns one."""
    return pool.rules(machine).mac or pool.macs.get(machine.name)


def usable_methods(pool: PoolState, machine: Machine) -> tuple[Method, ...]:
    """Returns the methods to try: the one that worked last, then the rest in the group's order.

    Many network cards hear no magic packet after a power cut, so the device then goes first.
    """
    rules = pool.rules(machine)
    methods = rules.methods
    if not mac_of(pool, machine):
        capabilities = pool.policy.capabilities
        methods = tuple(method for method in methods if not capabilities[method].needs_mac)
    if machine.method in methods[1:]:
        methods = tuple(sorted(methods, key=lambda method: method is not machine.method))
    if machine.wake_by_device and rules.status_method:
        methods = tuple(dict.fromkeys((rules.status_method, *methods)))
    return methods
