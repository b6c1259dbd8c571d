"""`roosterd run`: starts the daemon."""

import atexit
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
    import asyncio

    from roosterd.daemon.run import run as run_daemon
    from roosterd.telemetry import log_stream

    sys.stderr = log_stream.stream.start()
    atexit.register(log_stream.stream.wait_until_written)
    asyncio.run(run_daemon(config, dry_run))
