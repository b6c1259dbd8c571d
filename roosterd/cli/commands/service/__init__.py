"""The commands that take machines out of service, or put them back."""
