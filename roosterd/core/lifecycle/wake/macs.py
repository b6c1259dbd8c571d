"""Decides whose a MAC address is, and so which methods can wake a machine.

Cloud scalers clone a live ad under an invented name, and keep the donor's MAC or address. A packet
for such a stand-in would wake the donor, and a mark would hide it from the scaler.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine


def listed_mac(pool: PoolState, machine: Machine) -> str | None:
    """Returns the MAC that the inventory gives for the machine's name or its IP address."""
    return pool.rules(machine).mac or pool.policy.macs_by_address.get(machine.nic.address or "")


def assign(pool: PoolState) -> Mapping[str, list[Machine]]:
    """Gives each MAC to its owner, and returns those that several machines claim."""
    machines = pool.machines.items()
    macs = {name: mac for name, m in machines if (mac := listed_mac(pool, m) or m.nic.mac)}
    shared: dict[str, list[Machine]] = {
        mac: [] for mac, n in Counter(macs.values()).items() if n > 1
    }
    for name in [name for name, mac in macs.items() if mac in shared] if shared else ():
        shared[macs.pop(name)].append(pool.machines[name])
    owners = {mac: _owner(pool, claimants) for mac, claimants in shared.items()}
    macs |= {owner.name: mac for mac, owner in owners.items() if owner}
    pool.stand_ins = _with_borrowed_address(pool)
    for mac, claimants in shared.items():
        pool.stand_ins |= _with_borrowed_mac(pool, claimants, owners[mac])
    pool.macs = {name: mac for name, mac in macs.items() if name not in pool.stand_ins}
    return shared


def _is_known_to_be_real(pool: PoolState, machine: Machine) -> bool:
    return machine.joined or bool(pool.rules(machine).mac)


def _with_borrowed_address(pool: PoolState) -> set[str]:
    """A real machine's address may name its HOST_ALIAS, but never another machine."""
    return {
        name
        for name, seen in pool.statuses.items()
        if seen.alias and (seen.alias in pool.machines or not seen.hibernated)
        if not _is_known_to_be_real(pool, pool.machines[name])
    }


def _with_borrowed_mac(
    pool: PoolState, claimants: list[Machine], owner: Machine | None
) -> set[str]:
    """Real machines may share the MAC of a bridge, but then neither an IP address nor a BMC."""
    addresses = Counter(machine.nic.address for machine in claimants)
    return {
        machine.name
        for machine in claimants
        if machine is not owner and not _is_known_to_be_real(pool, machine)
        if addresses[machine.nic.address] > 1 or (owner and not pool.rules(machine).status_method)
    }


def update_owners(pool: PoolState) -> None:
    claims = assign(pool)
    for machine in pool.in_state(State.ASLEEP):
        stuck = (machine.wrong_device or machine.name not in pool.macs) and not usable_methods(
            pool, machine
        )
        if stuck and machine.diagnosis is not (why := why_unwakeable(machine)):
            machine = pool.update(machine, diagnosis=why)
            shared = [other.name for other in claims.get(machine.nic.mac or "", ())][:5]
            pool.record(EventKind.UNWAKEABLE, machine, why, shared_by=shared)
        elif not stuck and machine.diagnosis in (Diagnosis.NO_MAC, Diagnosis.WRONG_DEVICE):
            pool.update(machine, diagnosis=None)


def why_unwakeable(machine: Machine) -> Diagnosis:
    """Says why a machine has no usable method."""
    return Diagnosis.WRONG_DEVICE if machine.wrong_device else Diagnosis.NO_MAC


def _owner(pool: PoolState, claimants: list[Machine]) -> Machine | None:
    proofs: tuple[Callable[[Machine], object], ...] = (
        lambda machine: pool.rules(machine).mac,
        lambda machine: (seen := pool.statuses.get(machine.name)) is None or not seen.alias,
        lambda machine: machine.joined,
    )
    for proof in proofs:
        claimants = [machine for machine in claimants if proof(machine)] or claimants
    return claimants[0] if len(claimants) == 1 else None


def mac_of(pool: PoolState, machine: Machine) -> str | None:
    return pool.rules(machine).mac or pool.macs.get(machine.name)


def usable_methods(pool: PoolState, machine: Machine) -> tuple[Method, ...]:
    """Returns the methods to try: the one that worked last, then the rest in the group's order."""
    methods = pool.rules(machine).methods
    if not mac_of(pool, machine):
        methods = tuple(m for m in methods if not pool.policy.capabilities[m].needs_mac)
    if machine.method in methods[1:]:
        methods = tuple(sorted(methods, key=lambda method: method is not machine.method))
    return methods
