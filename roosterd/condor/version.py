"""The release of an HTCondor daemon."""

import re

_NEWER_THAN_ANY = (9999,)


def condor_version(text: str) -> tuple[int, ...]:
    """Reads a CondorVersion. One that cannot be read is taken for a new one."""
    numbers = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)
    return tuple(map(int, numbers.groups())) if numbers else _NEWER_THAN_ANY
