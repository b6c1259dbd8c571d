"""Reads what plain `condor_history` prints, which has no requests and no year."""

import re
from collections.abc import Iterator
from datetime import datetime

from roosterd.core.planner.forecast.past_job import LeftOut, PastJob, default_for
from roosterd.simulation.logs.findings import Findings, Lines

_ROW = re.compile(
    r"\d+\.\d+\s+(?P<user>\S+)\s+(?P<date>\d+/\d+\s+\d+:\d+)\s+"
    r"(?P<days>\d+)\+(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\s+\S\s+"
    r"(?:\d+/\d+\s+\d+:\d+|\?+)\s*(?P<cmd>\S*)"
)
_NO_REQUESTS = (default_for("RequestCpus"), default_for("RequestMemory"))


def begins_with(line: str) -> bool:
    return _is_header(line) or bool(_ROW.match(line))


def _is_header(line: str) -> bool:
    return "run_time" in line.lower().split() and not _ROW.match(line)


def read(lines: Lines, findings: Findings) -> Iterator[PastJob]:
    """Yields the jobs. A date means the last time that there was such a date."""
    now = datetime.now()
    for number, padded in lines:
        line = padded.strip()
        if not line or line.startswith("--") or _is_header(line):
            continue
        row = _ROW.match(line)
        date = _latest(row["date"], now) if row else None
        if not (row and date):
            findings.complain(number, "is not a row of condor_history's table")
            continue
        days, hours, minutes, seconds = map(int, row.group("days", "hours", "minutes", "seconds"))
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        yield PastJob(
            submitted=date.timestamp(),
            seconds=seconds,
            user=row["user"],
            cmd=row["cmd"] or "job",
            left_out=None if seconds else LeftOut.NO_TIME,
            assumptions=_NO_REQUESTS,
        )


def _latest(date: str, now: datetime) -> datetime | None:
    for year in range(now.year, now.year - 5, -1):
        try:
            moment = datetime.strptime(f"{year}/{date}", "%Y/%m/%d %H:%M")
        except ValueError:
            continue  # The year may have no 29 February.
        if moment <= now:
            return moment
    return None
