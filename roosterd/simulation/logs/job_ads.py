"""Turns the job ads of a log into jobs, whichever format they were written in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from roosterd.core.classads.ad import Ad, is_expression, is_literal, quote, references
from roosterd.core.classads.complexity import check_complexity
from roosterd.core.planner.forecast.past_job import HISTORY_ATTRIBUTES, PastJob
from roosterd.simulation.logs.findings import Findings, is_number
from roosterd.simulation.scenario import MAX_JOBS

T = TypeVar("T")

_NAMES = ("user", "owner", "cmd", "globaljobid")  # These attributes are only compared.
_LATEST_TIME = 1e11  # A later time counts milliseconds.


def past_jobs(
    ads: Iterable[tuple[int, Mapping[str, T]]], as_classad: Callable[[T], str], findings: Findings
) -> Iterator[PastJob]:
    """Yields each job once. An ad comes with its first line, and has its names in lower case."""
    by_id: dict[str, PastJob] = {}
    for number, values in ads:
        ad = _needed_part(values, as_classad)
        try:
            _check(ad)
        except ValueError as error:
            findings.complain(number, str(error))
            continue
        job = PastJob.of(ad)
        job_id = ad.string("globaljobid")
        if not job_id:
            yield job
        elif job_id in by_id:  # The run time adds up, so the longest is that of the last record.
            findings.count(number, "Further records of a job with one GlobalJobId are left out")
            by_id[job_id] = max(by_id[job_id], job, key=lambda record: record.seconds)
        else:
            by_id[job_id] = job
            if len(by_id) > MAX_JOBS:
                break  # The caller refuses such a log.
    yield from by_id.values()


def _needed_part(values: Mapping[str, T], as_classad: Callable[[T], str]) -> Ad:
    """Returns the attributes that a replay reads, with all those that they refer to."""
    attrs: dict[str, str] = {}
    pending = list(HISTORY_ATTRIBUTES)
    while pending:
        name = pending.pop()
        if name in attrs or name not in values:
            continue
        text = as_classad(values[name])
        if name in _NAMES:
            attrs[name] = _as_string(text)
            continue
        attrs[name] = text
        if not is_number(text):
            names = references(text)
            pending += names.mine | names.unscoped
    return Ad(attrs)


def _as_string(text: str) -> str:
    """Returns a ClassAd string. `-af` prints no quotes, and `-long` does not escape a backslash."""
    is_plain_string = text.startswith('"') and is_literal(text) and "\\" not in text
    if is_plain_string or text == "undefined":
        return text
    return quote(text.strip('"'))


def _check(ad: Ad) -> None:
    """Raises ValueError, with the cause, if the ad cannot be replayed as it is written."""
    for name, text in sorted(ad.attrs.items()):
        if name not in _NAMES and not is_number(text) and not is_expression(text):
            raise ValueError(
                f"the {name} of the job that begins here is no ClassAd value: {text!r:.60}"
            )
    try:
        check_complexity(ad)
    except ValueError as error:
        raise ValueError(f"the job that begins here cannot be read, since {error}") from None
    if not 0 <= ad.number("qdate", -1) < _LATEST_TIME:
        raise ValueError("the job that begins here has no QDate that is a time in Unix seconds")
    has_run = ad.attrs.get("remotewallclocktime", "undefined") != "undefined"
    if has_run and ad.number("remotewallclocktime", -1) < 0:
        raise ValueError("the RemoteWallClockTime of the job that begins here is no duration")
