"""Reads the Standard Workload Format: 18 numbers for each job, of which -1 means unknown."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from roosterd.core.planner.forecast.past_job import DEFAULT_MEMORY, Assumption, LeftOut, PastJob
from roosterd.simulation.logs.findings import Findings, Lines, is_number

_FIELDS = 18
_USER = 12  # The format numbers its fields from 1.
_PROGRAM = 14
_PARTS_OF_A_RUN = (2, 3, 4)  # With such a status, a line is one part of an interrupted job.
_START_TIME = re.compile(r"\s*;\s*UnixStartTime:\s*(\d{1,12})", re.IGNORECASE)
_MEMORY_REQUEST = "requested memory (field 10)"
_USED_MEMORY = (Assumption(_MEMORY_REQUEST, "their used memory (field 7)"),)
_NO_MEMORY = (Assumption(_MEMORY_REQUEST, f"{DEFAULT_MEMORY} MB"),)


class _Record(NamedTuple):
    """The numbers of one line. Memory is in KB for each processor."""

    job: float
    submitted: float
    run_time: float
    cpus_given: float
    memory_used: float
    cpus_requested: float
    memory_requested: float
    status: float


_RECORD_FIELDS = (1, 2, 4, 5, 7, 8, 10, 11)  # These are the fields of a _Record, in its order.


def begins_with(line: str) -> bool:
    """Says whether this format has such a line: a comment, or numbers."""
    if line.startswith(";"):
        return bool(line.strip("; "))
    words = line.split()
    return len(words) > 4 and all(map(is_number, words[:5]))


def read(lines: Lines, findings: Findings) -> Iterator[PastJob]:
    """Yields the jobs. One that was interrupted has a line for each part, and maybe one for all."""
    job: PastJob | None = None
    first: _Record | None = None  # The job began with this record.
    for number, record, fields in _records(lines, findings):
        if job and first and record.job == first.job and record.status in _PARTS_OF_A_RUN:
            findings.count(number, "Lines of the log that are further parts of a job are joined")
            if first.status in _PARTS_OF_A_RUN and record.run_time > 0:
                seconds = job.seconds + record.run_time
                job = job._replace(seconds=seconds, left_out=_why_left_out(seconds, job.cpus))
        elif record.submitted < 0:
            findings.complain(number, "field 2, the submit time, is negative")
        else:
            if job:
                yield job
            job = _past_job(record, fields)
            first = record
    if job:
        yield job


def _records(lines: Lines, findings: Findings) -> Iterator[tuple[int, _Record, list[str]]]:
    """Yields each line's record. Where logs were joined, each counts from its own start time."""
    start_times: list[int] = []
    for number, line in lines:
        if start_time := _START_TIME.match(line):
            start_times.append(int(start_time[1]))
            if start_times[-1] < start_times[0]:
                findings.complain(number, "begins a log that is older than the one before it")
        fields = line.partition(";")[0].split()
        if not fields:
            continue
        if not _FIELDS <= len(fields) < 2 * _FIELDS - 1:  # Two joined lines have 35 or 36.
            findings.complain(number, f"has {len(fields)} fields, where the format has {_FIELDS}")
        elif wrong := [n for n in _RECORD_FIELDS if not is_number(fields[n - 1])]:
            text = fields[wrong[0] - 1]
            findings.complain(number, f"field {wrong[0]}, {text!r:.40}, is not a number")
        else:
            record = _Record(*(float(fields[n - 1]) for n in _RECORD_FIELDS))
            if len(start_times) > 1 and record.submitted >= 0:
                later = max(0, start_times[-1] - start_times[0])
                record = record._replace(submitted=record.submitted + later)
            yield number, record, fields


def _past_job(record: _Record, fields: list[str]) -> PastJob:
    cpus = math.ceil(record.cpus_given if record.cpus_given > 0 else record.cpus_requested)
    seconds = max(0.0, record.run_time)
    assumptions: tuple[Assumption, ...] = ()
    if record.memory_requested > 0:
        # A job may be given whole nodes, and so more processors than it asked memory for.
        asked_for = record.cpus_requested if record.cpus_requested > 0 else cpus
        kilobytes = record.memory_requested * asked_for
    elif record.memory_used > 0:
        kilobytes = record.memory_used * cpus
        assumptions = _USED_MEMORY
    else:
        kilobytes = DEFAULT_MEMORY * 1024
        assumptions = _NO_MEMORY
    return PastJob(
        submitted=record.submitted,
        seconds=seconds,
        user=f"user{fields[_USER - 1]}",
        cmd=f"program{fields[_PROGRAM - 1]}",
        cpus=cpus,
        memory=math.ceil(kilobytes / 1024),
        left_out=_why_left_out(record.run_time, cpus),
        assumptions=assumptions,
    )


def _why_left_out(seconds: float, cpus: int) -> LeftOut | None:
    if seconds < 0:
        return LeftOut.UNKNOWN_RUN_TIME
    if not seconds:
        return LeftOut.NO_TIME
    return None if cpus > 0 else LeftOut.UNKNOWN_CORES
