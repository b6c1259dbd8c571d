"""Everything that talks to HTCondor.

The bindings hold the GIL on the network and can exit or crash the process, so only `client` and
`workers` are imported by the daemon. All other modules here run in worker processes.
"""
