"""Decisions only: no I/O, no clock, no asyncio. Start reading at `lifecycle` and `planner`."""
