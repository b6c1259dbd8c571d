"""`roosterd inventory`."""

from pathlib import Path
from typing import TYPE_CHECKING

from roosterd.cli import output
from roosterd.cli.json_output import InventoryFields, InventoryMachine, NotesFields
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
)
from roosterd.cli.selections import selection

if TYPE_CHECKING:
    from roosterd.core.lifecycle.state import PoolState
    from roosterd.power.host import Host


def inventory(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show how each machine would be woken.

    That comes from the files, merged with the pool's ads.
    """
    import asyncio

    patterns = selection(hosts, every, states, held, constraints, config)
    machines, notes = asyncio.run(_read(config, patterns))
    if as_json:
        output.print_json(InventoryFields(machines=machines), NotesFields(notes=notes))
        return
    for note in notes:
        output.complain(note, "yellow")
    rows = [
        (
            machine["name"],
            machine["group"],
            machine["mac"] or "-",
            ",".join(machine["methods"]) or "-",
            machine["bmc"] or machine["plug"] or "-",
            machine["problem"] or ", ".join(machine["sources"]),
        )
        for machine in machines
    ]
    output.print_table(("MACHINE", "GROUP", "MAC", "METHODS", "DEVICE", "FROM"), rows)


async def _read(
    config: Path | None, patterns: list[str] | None
) -> tuple[list[InventoryMachine], list[str]]:
    """Returns the machines, and notes on what is left out."""
    from roosterd.control.chosen_machines import chosen, states_of
    from roosterd.state.session import open_session

    async with open_session(config, own_settings=True) as session:
        await session.read_machines()
        pool = session.engine.pool_state
        hosts = session.config.all_hosts(pool.roster())
        names = list(hosts)
        if patterns:
            names = chosen(session.config, states_of(pool, patterns), patterns)
        notes = [*session.notes, *session.config.inventory.notes]
        return [_machine(pool, name, hosts[name]) for name in sorted(names)], notes


def _machine(pool: "PoolState", name: str, host: "Host") -> InventoryMachine:
    from roosterd.core.lifecycle.wake.macs import mac_of

    mac = host.rules.mac
    sources = list(host.sources)
    problem = host.problem or None
    if machine := pool.machines.get(name):
        mac = mac_of(pool, machine)
        sources.append("ad")
        if machine.nic.mac and not mac and not problem:
            problem = "another machine has its MAC"
    values = host.values()
    return InventoryMachine(
        name=name,
        mac=mac,
        group=host.rules.group,
        methods=list(host.rules.methods),
        bmc=str(values["bmc"]) if values["bmc"] else None,
        plug=str(values["plug"]) if values["plug"] else None,
        in_pool=machine is not None,
        sources=sources,
        problem=problem,
    )
