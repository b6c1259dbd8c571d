"""roosterd wakes the HTCondor machines that idle jobs need. No module is a public API."""
