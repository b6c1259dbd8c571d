"""The long-running process: its start and stop, its reloads and its reports to systemd."""
