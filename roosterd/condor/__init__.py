"""Everything that talks to HTCondor.

The bindings hold the GIL on the network and can exit or crash the process, so only the modules in
`worker` import them, and those run in worker processes. Start at `client`.
"""
