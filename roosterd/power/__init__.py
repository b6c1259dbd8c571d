"""Switches machines: one module for each method, reached through the switchboard."""
