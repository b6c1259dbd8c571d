"""Reads and edits the ads in the collectors. Start at `collectors`."""
