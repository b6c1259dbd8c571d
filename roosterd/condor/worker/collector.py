"""The pool's collectors: queries go to one that answers, updates to all."""

import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import htcondor2

from roosterd.condor.worker.ad_checks import readable
from roosterd.core.classads.ad import Ad, quote
from roosterd.errors import PoolError

# With ABSENT_REQUIREMENTS, the collector leaves out Absent ads unless the constraint names them.
_ABSENT_TOO = "(Absent =?= true || Absent =!= true)"

_RETRY_FIRST = 20.0
_CLOCK_TOLERANCE = 40

_answered_last = ""
_first_tried_at = 0.0
_lag = 0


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
    return sorted(_listed(), key=lambda host: host != _answered_last)


def _listed() -> list[str]:
    listed = re.findall(r"[^,\s]+", str(htcondor2.param.get("COLLECTOR_HOST", "")))
    if not listed:
        raise PoolError(
            "HTCondor's configuration names no collector; run this on the central manager, "
            "or point CONDOR_CONFIG at a file that sets COLLECTOR_HOST"
        )
    return listed


def _return_to_the_first() -> None:
    """Or workers would each stay with another collector, and the first would miss its marks."""
    global _answered_last, _first_tried_at
    first = _listed()[0]
    if _answered_last in ("", first):
        _first_tried_at = time.monotonic()
    elif time.monotonic() > _first_tried_at + _RETRY_FIRST:
        _first_tried_at = time.monotonic()
        patience, htcondor2.param["QUERY_TIMEOUT"] = str(htcondor2.param["QUERY_TIMEOUT"]), "2"
        for _ in range(2):
            with suppress(htcondor2.HTCondorException):
                htcondor2.Collector(first).query(htcondor2.AdType.Collector, "false")
                _answered_last = first
            if _answered_last == first or time.monotonic() > _first_tried_at + 0.9:
                break
        htcondor2.param["QUERY_TIMEOUT"] = patience


def query(ad_type: Any, constraint: str = "true", projection: Iterable[str] = ()) -> list[Any]:
    global _answered_last
    _return_to_the_first()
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
    """When the answering collector started; 0 if it has not advertised itself yet.

    Ask this after the question whose answer it dates, or a restart in between goes unnoticed.
    """
    global _lag
    expected = int(time.time()) - _lag
    earliest, latest = expected - _CLOCK_TOLERANCE, expected + _CLOCK_TOLERANCE
    ads = _own_ads(f"time() >= {earliest} && time() <= {latest}")
    if not ads and (ads := _own_ads("true")):
        _lag = _measure_lag()
    starts = (ad.number("statslastupdatetime") - ad.number("statslifetime") for ad in ads)
    return int(max(starts, default=0))


def lag() -> int:
    """How far the collector's clock, which dates the ads, was behind ours at `started_at`."""
    return _lag


def _own_ads(constraint: str) -> list[Ad]:
    projection = ["StatsLastUpdateTime", "StatsLifetime"]  # it has no DaemonStartTime
    return list(readable(query(htcondor2.AdType.Collector, constraint, projection)))


def _measure_lag() -> int:
    """By halving: no attribute holds the collector's time, but a constraint can test it."""

    def is_enough(lag: int) -> bool:
        return bool(_own_ads(f"time() + {lag} >= {int(time.time())}"))

    lags = range(-(1 << 26), 1 << 26, 4)
    found = lags[bisect_left(lags, True, hi=len(lags) - 1, key=is_enough)]
    return found if abs(found) > _CLOCK_TOLERANCE / 2 else 0


def advertise(ads: Sequence[Any], command: str) -> None:
    """There is no reply, and no error without the rights: read the ads back."""
    for host in hosts() if ads else ():
        with suppress(htcondor2.HTCondorException):
            htcondor2.Collector(host).advertise(list(ads), command)
