"""`roosterd inventory`."""

from pathlib import Path
from typing import Any

from roosterd.cli import output
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
    selection,
)
from roosterd.condor.worker.calls import Worker
from roosterd.errors import PoolError


def inventory(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show how each machine would be woken: the files, merged with the pool's ads."""
    import asyncio

    from roosterd.power.registry import ADDRESS_KEYS

    report = asyncio.run(_report(config, selection(hosts, every, states, held)))
    if as_json:
        output.print_json(report)
        return
    for note in report["notes"]:
        output.complain(note, "yellow")
    rows = [
        (
            machine["name"],
            machine["group"],
            machine["mac"] or "-",
            ",".join(machine["methods"]) or "-",
            next((machine[key] for key in ADDRESS_KEYS if machine[key]), "-"),
            machine["problem"] or ", ".join(machine["sources"]),
        )
        for machine in report["machines"]
    ]
    output.print_table(("MACHINE", "GROUP", "MAC", "METHODS", "DEVICE", "FROM"), rows)


async def _report(config: Path | None, patterns: list[str] | None) -> dict[str, Any]:
    from roosterd.control.chosen_machines import chosen, states_of
    from roosterd.core.lifecycle.wake.macs import mac_of
    from roosterd.power.registry import ADDRESS_KEYS
    from roosterd.state.session import open_session

    async with open_session(config, own_settings=True) as session:
        try:
            session.engine.observe(await session.pool.call(Worker.collector_view))
        except PoolError as error:
            session.notes.append(f"the pool's ads are left out: {error}")
        known = session.engine.pool_state.machines
        hosts = session.config.hosts([*known, *session.config.inventory.not_in_pool(known)])
        machines = []
        states = states_of(session.engine.pool_state, patterns or ())
        for name in sorted(chosen(session.config, states, patterns) if patterns else hosts):
            host, machine = hosts[name], known.get(name)
            mac = mac_of(session.engine.pool_state, machine) if machine else host.rules.mac
            values = host.values()
            shared = machine and machine.nic.mac and not mac
            machines.append(
                {
                    "name": name,
                    "mac": mac,
                    "group": host.rules.group,
                    "methods": host.rules.methods,
                    **{key: values[key] or None for key in ADDRESS_KEYS},
                    "in_pool": machine is not None,
                    "sources": [*host.sources, *(["ad"] if machine else [])],
                    "problem": host.problem or ("another machine has its MAC" if shared else None),
                }
            )
        return {"machines": machines, "notes": session.notes}
