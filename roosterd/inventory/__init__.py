"""Which machines the administrator's files name, and how each is switched. Start at `inventory`."""
