"""The release of an HTCondor daemon."""

import re


def condor_version(text: str) -> tuple[int, ...]:
    """Reads a CondorVersion. One that cannot be read is taken for a new one."""
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)
    return tuple(map(int, found.groups())) if found else (9999,)
