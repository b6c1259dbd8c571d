"""Reads ads with a `Name = value` on each line: `condor_history -long`, and history files.

A blank line or a line of stars ends a job. Per-job history files that were joined by `cat` have
neither, and there a job ends where one of its attributes comes again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from roosterd.core.planner.forecast.past_job import HISTORY_ATTRIBUTES, PastJob
from roosterd.simulation.logs import job_ads
from roosterd.simulation.logs.findings import Findings, Lines

_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*)")
_BETWEEN_JOBS = ("***", "--", "#", "==>")
_IDS = ("clusterid", "procid", "globaljobid")
_SURELY_SORTED = 20  # So many names are not in alphabetical order by chance.


@dataclass
class _Run:
    """Lines that follow each other, and in which no attribute comes twice."""

    first_line: int
    follows_directly: bool  # Nothing parts this run from the one before it.
    names: list[str] = field(default_factory=list)  # The names are spelled as in the log.
    attrs: dict[str, str] = field(default_factory=dict)
    has_sure_end: bool = False

    def add(self, name: str, text: str) -> None:
        self.names.append(name)
        self.attrs[name.lower()] = text


def begins_with(line: str) -> bool:
    """Says whether the line is an attribute, which Excel's `sep=;` above a table is not."""
    return bool(_ATTRIBUTE.match(line)) and not line.startswith("sep=")


def read(lines: Lines, findings: Findings) -> Iterator[PastJob]:
    return job_ads.past_jobs(_ads(lines, findings), str, findings)


def _ads(lines: Lines, findings: Findings) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each job's first line and its attributes."""
    job: _Run | None = None
    for run in _runs(lines, findings):
        if job and run.follows_directly and _are_one_job(job, run):
            findings.count(run.first_line, "Jobs of the log that repeat an attribute get the last")
            job.attrs |= run.attrs
            continue
        if job:
            if run.follows_directly and (name := _attribute_of_either(job, run)):
                findings.count(
                    job.first_line,
                    f"Jobs of the log whose {name} may be the next job's, since no blank line "
                    "parts the two, keep it",
                )
            yield job.first_line, job.attrs
        job = run
    if job:
        yield job.first_line, job.attrs


def _runs(lines: Lines, findings: Findings) -> Iterator[_Run]:
    run: _Run | None = None
    for number, padded in lines:
        line = padded.strip()
        if attribute := _ATTRIBUTE.match(line):
            name, text = attribute.groups()
            if run is None:
                run = _Run(number, follows_directly=False)
            elif name.lower() in run.attrs:
                following = _cut_off_next(run, number)
                yield run
                run = following
            run.add(name, text)
        elif line and not line.startswith(_BETWEEN_JOBS):
            findings.complain(number, "is not of the form `Name = value`")
        elif run:
            yield run
            run = None
    if run:
        yield run


def _cut_off_next(run: _Run, number: int) -> _Run:
    """Begins the run after this one, whose first repeated attribute is on this line.

    The next job may have begun earlier, with attributes that this one lacks. HTCondor sorts the
    names of an ad, and so those are the ones after the order breaks.
    """
    end = _sorted_length(run.names)
    moved = run.names[end:]
    if end < _SURELY_SORTED or _sorted_length(moved) < len(moved):
        return _Run(number, follows_directly=True)
    run.has_sure_end = True
    following = _Run(number - len(moved), follows_directly=True)
    for name in moved:
        following.add(name, run.attrs.pop(name.lower()))
    return following


def _sorted_length(names: list[str]) -> int:
    """Returns how many names at the start are in order, by letter case or regardless of it."""
    lengths = []
    for spelled in (names, [name.lower() for name in names]):
        breaks = (place for place in range(1, len(names)) if spelled[place] < spelled[place - 1])
        lengths.append(next(breaks, len(names)))
    return max(lengths)


def _are_one_job(earlier: _Run, later: _Run) -> bool:
    """Says whether the later run only sets attributes of the same job again."""
    if "qdate" in earlier.attrs and "qdate" in later.attrs:
        return False
    shared_ids = [name for name in _IDS if name in earlier.attrs and name in later.attrs]
    return all(earlier.attrs[name] == later.attrs[name] for name in shared_ids)


def _attribute_of_either(earlier: _Run, later: _Run) -> str | None:
    """Returns an attribute that matters, and may end the one job as well as begin the other."""
    if earlier.has_sure_end:
        return None
    for name in reversed(earlier.names):
        if name.lower() in later.attrs:
            break
        if name.lower() in HISTORY_ATTRIBUTES:
            return name
    return None
