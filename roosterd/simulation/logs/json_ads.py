"""Reads `condor_history -json` and `-jsonl`."""

import json
from collections.abc import Iterator

from roosterd.core.classads.ad import quote
from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.simulation.logs import job_ads
from roosterd.simulation.logs.findings import Findings, Lines, is_number

_MAX_LINES = 10_000  # One job may take so many lines.


def begins_with(line: str) -> bool:
    return line.startswith(("[", "{"))


def read(lines: Lines, findings: Findings) -> Iterator[PastJob]:
    return job_ads.past_jobs(_ads(lines, findings), _as_classad, findings)


def _ads(lines: Lines, findings: Findings) -> Iterator[tuple[int, dict[str, object]]]:
    """Reads one job at a time, since a month of whole ads would not fit in memory."""
    first = 0  # The present job began on this line.
    pending: list[str] = []
    for number, padded in lines:
        line = padded.strip()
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
                values = ad if isinstance(ad, dict) else {}
                yield first, {name.lower(): value for name, value in values.items()}
            first = 0
            pending = []
        elif len(pending) > _MAX_LINES:
            break
    if first:
        findings.complain(first, "the job that begins here is not valid JSON")


def _as_classad(value: object) -> str:
    """Returns the ClassAd text of a JSON value. HTCondor writes an expression as `/Expr(...)/`."""
    if value is None:
        return "undefined"
    if not isinstance(value, str):
        return json.dumps(value)
    if value.startswith("/Expr("):
        return value[len("/Expr(") : -len(")/")]
    return value if is_number(value) else quote(value)
