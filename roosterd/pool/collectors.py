"""The pool's collectors: queries go to one that answers, updates to all."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import htcondor2

from roosterd.core.ads import Ad, quote
from roosterd.pool.errors import PoolError

# With ABSENT_REQUIREMENTS, the collector leaves out Absent ads unless the constraint names them.
_ABSENT_TOO = "(Absent =?= true || Absent =!= true)"

_answered_last = ""


def set_timeout(seconds: float) -> None:
    htcondor2.param["QUERY_TIMEOUT"] = str(max(1, round(seconds)))
    # Longer than a fork's deadline, which tells a schedd that hangs from one that refuses.
    htcondor2.param["Q_QUERY_TIMEOUT"] = str(round(2 * seconds) + 5)
    # The bindings look only in a person's token directory, even when run by root or a daemon.
    system = htcondor2.param.get("SEC_TOKEN_SYSTEM_DIRECTORY", "")
    unset = not htcondor2.param.get("SEC_TOKEN_DIRECTORY")
    if unset and os.access(system, os.R_OK) and os.listdir(system):  # noqa: PTH208
        htcondor2.param["SEC_TOKEN_DIRECTORY"] = system


def hosts() -> list[str]:
    listed = re.findall(r"[^,\s]+", str(htcondor2.param.get("COLLECTOR_HOST", "")))
    if not listed:
        raise PoolError(
            "HTCondor's configuration names no collector; run this on the central manager, "
            "or point CONDOR_CONFIG at a file that sets COLLECTOR_HOST"
        )
    return sorted(listed, key=lambda host: host != _answered_last)


def query(ad_type: Any, constraint: str = "true", projection: Iterable[str] = ()) -> list[Any]:
    global _answered_last
    failures = []
    for host in hosts():
        for _ in range(2):  # the first query after a collector's restart fails on a stale session
            asked = time.monotonic()
            try:
                ads: list[Any] = htcondor2.Collector(host).query(
                    ad_type, constraint, sorted(projection)
                )
            except htcondor2.HTCondorException as error:
                failure = f"{host}: {str(error).rstrip('.')}"
                if time.monotonic() - asked > 0.9:
                    break
            else:
                _answered_last = host
                return ads
        failures.append(failure)
    raise PoolError(
        f"no collector answered ({'; '.join(failures)}); "
        "check that it runs, and that roosterd's token is valid and may READ"
    )


def slots(constraint: str = "true", projection: Iterable[str] = ()) -> list[Any]:
    return query(htcondor2.AdType.Startd, f"({constraint}) && {_ABSENT_TOO}", projection)


def named(machines: Iterable[str]) -> str:
    """A constraint for the slots of these machines."""
    return f"stringListIMember(Machine, {quote(','.join(machines))})"


def started_at() -> int:
    """When the answering collector started; 0 if it has not advertised itself yet."""
    ads = query(htcondor2.AdType.Collector, projection=["DaemonStartTime"])
    return int(max((Ad.of(ad).number("daemonstarttime") for ad in ads), default=0))


def advertise(ads: Sequence[Any], command: str) -> None:
    """There is no reply, and no error without the rights: read the ads back."""
    for host in hosts() if ads else ():
        with suppress(htcondor2.HTCondorException):
            htcondor2.Collector(host).advertise(list(ads), command)
