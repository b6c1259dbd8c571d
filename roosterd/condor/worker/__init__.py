"""What runs in worker processes, and alone imports HTCondor's bindings. Start at `calls`."""
