import signal
from typing import Annotated

import typer

from roosterd.cli.common import ConfigOption


def run(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Plan, log and export metrics, but touch nothing.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Run the daemon in the foreground."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon listens, it would be fatal
    import asyncio

    from roosterd.daemon import service

    asyncio.run(service.run(config, dry_run))
