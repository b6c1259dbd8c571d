"""Reads a log of past jobs from a file, in whichever format it is."""

import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.errors import ConfigError
from roosterd.simulation.logs import columns, history_table, json_ads, long_form, swf
from roosterd.simulation.logs.findings import HOW_TO_EXPORT, Findings, Lines
from roosterd.simulation.scenario import MAX_JOBS

Reader = Callable[[Lines, Findings], Iterator[PastJob]]

MAX_LINE = 16 << 20
_MAX_TITLE = 30  # So many lines may come before the first that shows the format.
_GZIP_MAGIC = b"\x1f\x8b"
# The first format that has such a line as the log's first is the log's.
_FORMATS: tuple[tuple[Callable[[str], bool], Reader], ...] = (
    (json_ads.begins_with, json_ads.read),
    (long_form.begins_with, long_form.read),
    (columns.begins_with, columns.read),
    (swf.begins_with, swf.read),
    (history_table.begins_with, history_table.read),
)


class Trace(NamedTuple):
    jobs: Sequence[PastJob]
    splits: bool = False  # A job with more cores than any machine has becomes several jobs.
    notes: Sequence[str] = ()


def read(path: Path) -> Trace:
    """Reads a log in any known format, zipped or not. Raises ConfigError with its problems."""
    findings = Findings(path)
    lines = _lines(path)
    not_blank = ((number, line) for number, line in lines if line.strip())
    for number, line in itertools.islice(not_blank, _MAX_TITLE):
        if reader := _reader_for(line.strip()):
            from_here = itertools.chain([(number, line)], lines)
            jobs = list(itertools.islice(reader(from_here, findings), MAX_JOBS + 1))
            break
        if line.lstrip()[0].isalnum():  # Any other line is a comment or a rule.
            findings.count(number, "Lines at the top of the log are taken for a title")
    else:
        raise ConfigError(f"{path}: has no jobs in a known format; {HOW_TO_EXPORT}")
    if findings.problems:
        raise ConfigError(*findings.problems)
    if len(jobs) > MAX_JOBS:
        raise ConfigError(f"{path}: has over {MAX_JOBS:,} jobs, which is the limit; cut it down")
    return Trace(jobs, splits=reader is swf.read, notes=findings.notes())


def _reader_for(line: str) -> Reader | None:
    return next((reader for begins_with, reader in _FORMATS if begins_with(line)), None)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            text = io.TextIOWrapper(data, "utf-8-sig", errors="replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ConfigError(f"{path}:{number}: is over {MAX_LINE:,} characters long")
                yield number, line.removesuffix("\n")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path}: cannot be read ({cause}); check the file") from None
