"""Checks of a pool and of roosterd's own set-up. Each says what is wrong, and how to fix it.

Start at `checkup`.
"""
