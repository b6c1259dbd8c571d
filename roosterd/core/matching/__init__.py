"""Which jobs fit which slots, as HTCondor would match them. Start at `matcher`."""
