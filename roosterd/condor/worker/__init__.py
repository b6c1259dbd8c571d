"""The code that runs in worker processes, and alone imports HTCondor's bindings."""
