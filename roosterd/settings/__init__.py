"""Reads and checks the configuration. Start at `load`."""
