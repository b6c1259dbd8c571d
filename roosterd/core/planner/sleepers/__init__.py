"""Which sleepers are woken, for jobs and without them. Start at `sleeper_choice`."""
