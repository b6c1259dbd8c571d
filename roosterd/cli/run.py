"""`roosterd run`: starts the daemon."""

import io
import signal
import sys
from typing import Annotated

import typer

from roosterd.cli.options import ConfigOption


def run(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Plan, log and export metrics, but touch nothing.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Run the daemon in the foreground."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A reload during start-up must not be fatal.
    # The log is unbuffered, or a line left over from a full disk would make a clean stop exit 120.
    sys.stderr = io.TextIOWrapper(
        io.FileIO(2, "w", closefd=False), errors="backslashreplace", write_through=True
    )
    import asyncio

    from roosterd.daemon import service

    asyncio.run(service.run(config, dry_run))
