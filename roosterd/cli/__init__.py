"""The commands. Each imports its heavy modules only when it runs, so that all start fast."""

from roosterd.cli.app import main

__all__ = ["main"]
