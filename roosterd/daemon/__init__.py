"""The long-running process: its start and stop, its reloads and its standby. Start at `run`."""
