"""Reads a log of jobs: the Standard Workload Format, or what `condor_history` prints."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime

from roosterd.core.classads.ad import Ad, is_expression, quote
from roosterd.core.planner.forecast.past_job import HISTORY_ATTRIBUTES, PastJob

Lines = Iterable[tuple[int, str]]  # Each line comes with its number.
Complain = Callable[[int, str], None]
Reader = Callable[[Lines, Complain], Iterator[PastJob]]

HOW_TO_EXPORT = "use the Standard Workload Format, or the output of `condor_history -long`"
_SWF_FIELDS = 18
# The format numbers its fields from 1.
_SUBMITTED = 2
_RUN_TIME = 4
_CPUS_GIVEN = 5
_CPUS_REQUESTED = 8
_USER = 12
_PROGRAM = 14
_SWF_NUMBERS = (_SUBMITTED, _RUN_TIME, _CPUS_GIVEN, _CPUS_REQUESTED)
_MAX_JSON_LINES = 10_000  # One job may take so many lines.
_REQUIRED = ("QDate", "RemoteWallClockTime")
_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*)")
_ROW = re.compile(
    r"\d+\.\d+\s+(?P<user>\S+)\s+(?P<date>\d+/\d+\s+\d+:\d+)\s+"
    r"(?P<days>\d+)\+(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\s+\S\s+"
    r"(?:\d+/\d+\s+\d+:\d+|\?+)\s*(?P<cmd>\S*)"
)


def reader_for(line: str) -> Reader | None:
    """Returns the reader of the format that begins with such a line, or None for a title."""
    words = line.lower().split()
    if line.startswith(";"):
        return read_swf if line.strip("; ") else None
    if len(words) > 4 and all(map(_is_number, words[:5])):
        return read_swf
    if line.startswith(("[", "{")):
        return read_json
    if _ATTRIBUTE.match(line):
        return read_long_form
    if "qdate" in words:
        return read_columns
    return read_table if "run_time" in words or _ROW.match(line) else None


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def read_swf(lines: Lines, complain: Complain) -> Iterator[PastJob]:
    """Reads the Standard Workload Format, in which a semicolon begins a comment."""
    for number, line in lines:
        fields = line.partition(";")[0].split()
        if not fields:
            continue
        if len(fields) < _SWF_FIELDS:
            complain(number, f"has {len(fields)} fields, where the format has {_SWF_FIELDS}")
        elif wrong := [n for n in _SWF_NUMBERS if not _is_number(fields[n - 1])]:
            complain(number, f"field {wrong[0]}, {fields[wrong[0] - 1]!r:.40}, is not a number")
        elif float(fields[_SUBMITTED - 1]) < 0:
            complain(number, "field 2, the submit time, is negative")
        else:
            submitted, seconds, given, requested = (float(fields[n - 1]) for n in _SWF_NUMBERS)
            cpus = int(given if given > 0 else requested)
            yield PastJob(
                submitted=submitted,
                seconds=max(0.0, seconds) if cpus > 0 else 0.0,
                user=f"user{fields[_USER - 1]}",
                cmd=f"program{fields[_PROGRAM - 1]}",
                cpus=cpus,
            )


def _past_job(number: int, attrs: Mapping[str, str], complain: Complain) -> Iterator[PastJob]:
    """Yields the job with these attributes, which are ClassAd text, or else complains of it."""
    ad = Ad(attrs)
    has_run = attrs.get("remotewallclocktime", "undefined") != "undefined"
    if wrong := [name for name, text in attrs.items() if not is_expression(text)]:
        complain(number, f"the {wrong[0]} of the job that begins here is no ClassAd value")
    elif ad.number("qdate", -1) < 0:
        complain(number, "the job that begins here has no QDate that is a time")
    elif has_run and ad.number("remotewallclocktime", -1) < 0:
        complain(number, "the RemoteWallClockTime of the job that begins here is no duration")
    else:
        yield PastJob.of(ad)


def read_long_form(lines: Lines, complain: Complain) -> Iterator[PastJob]:
    """Reads the output of `-long`, or a history file, which has a line of stars after each job."""
    first = 0  # The present job began on this line.
    attrs: dict[str, str] = {}
    for number, line in lines:
        if attribute := _ATTRIBUTE.match(line):
            first = first or number
            name = attribute[1].lower()
            if name in HISTORY_ATTRIBUTES:
                attrs[name] = attribute[2]
        elif line and not line.startswith(("***", "--", "#")):
            complain(number, "is not of the form `Name = value`")
        elif first:
            yield from _past_job(first, attrs, complain)
            first = 0
            attrs = {}
    if first:
        yield from _past_job(first, attrs, complain)


def read_json(lines: Lines, complain: Complain) -> Iterator[PastJob]:
    """Reads JSON one job at a time, since a month of whole ads would not fit in memory."""
    first = 0  # The present job began on this line.
    pending: list[str] = []
    for number, line in lines:
        if not first and not line.strip("[], "):
            continue
        first = first or number
        pending.append(line)
        if "}" in line[-4:]:
            objects = "".join(pending).strip("[], ")
            try:
                ads = json.loads(f"[{objects}]")
            except (ValueError, RecursionError):
                continue  # The brace closed a value inside the job.
            for ad in ads:
                yield from _past_job(first, _from_json(ad), complain)
            first = 0
            pending = []
        elif len(pending) > _MAX_JSON_LINES:
            break
    if first:
        complain(first, "the job that begins here is not valid JSON")


def _from_json(ad: object) -> dict[str, str]:
    if not isinstance(ad, dict):
        return {}
    return {
        name.lower(): _as_classad(value)
        for name, value in ad.items()
        if name.lower() in HISTORY_ATTRIBUTES
    }


def _as_classad(value: object) -> str:
    """Returns the ClassAd text of a JSON value. HTCondor writes an expression as `/Expr(...)/`."""
    if value is None:
        return "undefined"
    if not isinstance(value, str):
        return json.dumps(value)
    if value.startswith("/Expr("):
        return value[len("/Expr(") : -len(")/")]
    return quote(value)


def read_columns(lines: Lines, complain: Complain) -> Iterator[PastJob]:
    """Reads the output of `-af:h`, whose header may be repeated."""
    header: list[str] = []
    for number, line in lines:
        cells = line.split()
        if "qdate" in (lower := line.lower().split()):
            header = lower
            if lacking := [name for name in _REQUIRED if name.lower() not in header]:
                complain(number, f"the header lacks {lacking[0]}, which -af:h must list")
                return
        elif cells and len(cells) != len(header):
            complain(number, f"has {len(cells)} columns, and the header {len(header)}")
        elif cells:
            plain = (c if _is_number(c) or c == "undefined" else quote(c) for c in cells)
            yield from _past_job(number, dict(zip(header, plain, strict=True)), complain)


def read_table(lines: Lines, complain: Complain) -> Iterator[PastJob]:
    """Reads the plain table, which has no requests and no year. A date means its latest past."""
    now = datetime.now()
    for number, line in lines:
        if not line or line.startswith(("ID ", "--")):
            continue
        row = _ROW.match(line)
        date = _latest(row["date"], now) if row else None
        if not (row and date):
            complain(number, "is not a row of condor_history's table")
            continue
        days, hours, minutes, seconds = map(int, row.group("days", "hours", "minutes", "seconds"))
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        yield PastJob(date.timestamp(), seconds, row["user"], row["cmd"] or "job")


def _latest(date: str, now: datetime) -> datetime | None:
    for year in range(now.year, now.year - 5, -1):
        try:
            moment = datetime.strptime(f"{year}/{date}", "%Y/%m/%d %H:%M")
        except ValueError:
            continue  # The year may have no 29 February.
        if moment <= now:
            return moment
    return None
