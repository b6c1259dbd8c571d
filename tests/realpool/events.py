"""What happened to jobs, from a schedd's event log."""

import re
from dataclasses import dataclass
from datetime import datetime

KINDS = {
    "000": "submit",
    "001": "start",
    "004": "evict",
    "005": "finish",
    "007": "exception",
    "009": "remove",
    "012": "hold",
    "022": "disconnect",
    "024": "lost",
}
HEADLINE = re.compile(r"^(\d{3}) \((\d+)\.(\d+)\.\d+\) (\S+ \S+)(?:.*alias=([\w.-]+))?.*\n", re.M)


@dataclass(frozen=True)
class JobEvent:
    kind: str
    job: str
    time: float
    machine: str | None
    schedd: str


def read_events(host):
    return [
        JobEvent(
            kind=KINDS[code],
            job=f"{int(cluster)}.{int(process)}",
            time=datetime.fromisoformat(stamp).timestamp(),
            machine=alias if KINDS[code] == "start" else None,
            schedd=host.name,
        )
        for code, cluster, process, stamp, alias in HEADLINE.findall(host.log("events"))
        if code in KINDS
    ]
