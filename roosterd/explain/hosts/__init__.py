"""Explains what has become of a machine, and what happens to it next. Start at `why_host`."""
