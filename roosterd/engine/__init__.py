"""Runs the core against a pool. The daemon, the commands and the simulator all share this.

Start at `cycles`.
"""
