"""`roosterd inventory`."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import common
from roosterd.cli.common import ConfigOption, Json, JsonOption
from roosterd.pool.errors import PoolError
from roosterd.settings.hostlist import resolve


def inventory(
    hosts: Annotated[list[str] | None, typer.Argument(help="Only these machines.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show how each machine would be woken: the files, merged with the pool's ads."""
    import asyncio

    report = asyncio.run(_report(config, hosts))
    if as_json:
        common.print_json(report)
        return
    for note in report["notes"]:
        common.complain(note, "yellow")
    rows = [
        (
            machine["name"],
            machine["group"],
            machine["mac"] or "-",
            ",".join(machine["methods"]) or "-",
            machine["bmc"] or machine["plug"] or "-",
            machine["problem"] or ", ".join(machine["sources"]),
        )
        for machine in report["machines"]
    ]
    common.print_table(("MACHINE", "GROUP", "MAC", "METHODS", "DEVICE", "FROM"), rows)


async def _report(config: Path | None, patterns: list[str] | None) -> Json:
    from roosterd.core.macs import mac_of
    from roosterd.daemon.rehearsal import rehearsal

    async with rehearsal(config) as trial:
        try:
            trial.engine.observe(await trial.pool.census())
        except PoolError as error:
            trial.notes.append(f"the pool's ads are left out: {error}")
        known = trial.engine.ledger.machines
        hosts = trial.config.hosts([*known, *trial.config.inventory.beyond(known)])
        machines = []
        for name in sorted(resolve(patterns, hosts) if patterns else hosts):
            host, machine = hosts[name], known.get(name)
            mac = mac_of(trial.engine.ledger, machine) if machine else host.mac
            shared = machine and machine.nic.mac and not mac
            machines.append(
                {
                    "name": name,
                    "mac": mac,
                    "group": host.group,
                    "methods": host.rules.methods,
                    "bmc": host.bmc or None,
                    "plug": host.plug or None,
                    "in_pool": machine is not None,
                    "sources": [*host.sources, *(["ad"] if machine else [])],
                    "problem": host.problem or ("another machine has its MAC" if shared else None),
                }
            )
        return {"machines": machines, "notes": trial.notes}
