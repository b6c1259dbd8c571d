"""Asks startds first-hand, and gives them orders. Start at `startd`."""
