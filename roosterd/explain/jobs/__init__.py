"""Explains why a job does not start. Start at `why_job`."""
