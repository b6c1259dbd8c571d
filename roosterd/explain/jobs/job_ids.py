"""Job ids as people type them."""

import re
from typing import NamedTuple

from roosterd.errors import RequestError

# A GlobalJobId ends with the time of submission, which is ignored.
_JOB = re.compile(r"(?:([^#]+)#)?([0-9]{1,9})(?:\.([0-9]{1,9})?)?(?:#[0-9]+)?")


class JobId(NamedTuple):
    schedd: str
    cluster: int
    proc: int | None

    def __str__(self) -> str:
        return str(self.cluster) if self.proc is None else f"{self.cluster}.{self.proc}"


def parse_job(text: str, schedd: str | None = None) -> JobId | None:
    """Returns None if the text is meant as a host."""
    found = _JOB.fullmatch(text.strip())
    if not found:
        if schedd or "#" in text or re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
            raise RequestError(f"{text!r} is not a job; write 12, 12.3 or SCHEDD#12.3", 2)
        return None
    in_the_id, cluster, proc = found.groups()
    if schedd and in_the_id and schedd.lower() != in_the_id.lower():
        raise RequestError(f"both {in_the_id} and {schedd} are named as the schedd; name one", 2)
    return JobId(in_the_id or schedd or "", int(cluster), int(proc) if proc else None)
