"""A pool on a virtual clock, for `demo`, `simulate`, tests and benchmarks."""

import os

# Bare attribute references reach the other ad only once htcondor2 has been imported. That import
# must not read the host's configuration, and workers started later must still find it.
_configured = os.environ.get("CONDOR_CONFIG")
os.environ["CONDOR_CONFIG"] = os.devnull
try:
    import htcondor2  # noqa: F401
finally:
    del os.environ["CONDOR_CONFIG"]
    if _configured is not None:
        os.environ["CONDOR_CONFIG"] = _configured
