"""Tells what happened to a job, to some machines or to the pool, event by event."""
