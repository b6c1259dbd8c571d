"""Commands and their rendering. Each imports what it needs when it runs, to start fast."""

from roosterd.cli.app import main

__all__ = ["main"]
