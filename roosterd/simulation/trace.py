"""Reads a log of past jobs from a file, and has them arrive again in a simulated pool."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from roosterd.core.classads.ad import quote
from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.core.setting_declaration import DAY
from roosterd.errors import MAX_PROBLEMS, ConfigError
from roosterd.simulation import trace_formats
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.pool_model import SCHEDD, PoolModel
from roosterd.simulation.pool.records import SimAutocluster
from roosterd.simulation.scenario import LONGEST, MAX_JOBS

MAX_LINE = 16 << 20
_MAX_TITLE = 30  # So many lines may come before the first that shows the format.


class Trace(NamedTuple):
    jobs: Sequence[PastJob]
    splits: bool = False  # A job with more cores than any machine has becomes several jobs.


class Replayed(NamedTuple):
    duration: float
    notes: list[str]


def read(path: Path) -> Trace:
    problems: list[str] = []

    def complain(number: int, cause: str) -> None:
        problems.append(f"{path}:{number}: {cause}; correct it or remove it")
        if len(problems) == MAX_PROBLEMS - 1:
            raise ConfigError(*problems, f"{path}: the rest was not read")

    lines = _lines(path)
    for first in itertools.islice((each for each in lines if each[1]), _MAX_TITLE):
        if reader := trace_formats.reader_for(first[1]):
            found = reader(itertools.chain([first], lines), complain)
            jobs = list(itertools.islice(found, MAX_JOBS + 1))
            break
    else:
        raise ConfigError(f"{path}: has no jobs in a known format; {trace_formats.HOW_TO_EXPORT}")
    if problems:
        raise ConfigError(*problems)
    if len(jobs) > MAX_JOBS:
        raise ConfigError(f"{path}: has over {MAX_JOBS:,} jobs, which is the limit; cut it down")
    return Trace(jobs, splits=reader is trace_formats.read_swf)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            text = io.TextIOWrapper(data, "utf-8-sig", errors="replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ConfigError(f"{path}:{number}: is over {MAX_LINE:,} characters long")
                yield number, line.strip()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path}: cannot be read ({cause}); check the file") from None


def replay(pool: PoolModel, trace: Trace, skip: float, duration: float | None) -> Replayed:
    """Time begins `skip` after the first job. With no duration, it ends a day after the last."""
    if not (ran := sorted(job for job in trace.jobs if job.seconds > 0)):
        raise ConfigError(f"the log has no job that ran; {trace_formats.HOW_TO_EXPORT}")
    begin = ran[0].submitted + skip
    jobs = [job for job in ran if begin <= job.submitted < begin + (duration or LONGEST - DAY)]
    if not jobs:
        raise ConfigError("the log has no job in the simulated time; lower trace_skip")
    slots = [slot.empty.free for node in pool.nodes.values() for slot in node.slots]
    shapes = {(free["cpus"], free["memory"], free.get("gpus", 0)) for free in slots}
    widest = max((cpus for cpus, _, _ in shapes), default=1) if trace.splits else 0

    @cache
    def autocluster(user: str, cmd: str, *size: int) -> SimAutocluster | None:
        if not any(all(a <= b for a, b in zip(size, shape, strict=True)) for shape in shapes):
            return None
        cpus, memory, gpus = size
        return pool.autocluster(
            SCHEDD, ads.job_ad(user, cpus, memory, gpus, "", {"Cmd": quote(cmd)})
        )

    total = too_large = 0
    for job in jobs:
        for cpus, count in _pieces(job.cpus, widest):
            if kind := autocluster(job.user, job.cmd, cpus, _rounded(job.memory), job.gpus):
                pool.clock.after(
                    job.submitted - begin, partial(pool.enqueue, kind, count, job.seconds)
                )
                total += count
            else:
                too_large += 1
    if total > MAX_JOBS:
        raise ConfigError(
            f"the log makes {total:,} jobs, over {MAX_JOBS:,}; set a shorter duration"
        )
    left_out = {
        "ran for no time": len(trace.jobs) - len(ran),
        "lie outside the simulated time": len(ran) - len(jobs),
        "fit no machine": too_large,
    }
    notes = [f"Jobs of the log that {why} are left out: {n:,}." for why, n in left_out.items() if n]
    last = jobs[-1].submitted - begin
    last_end = max(job.submitted + job.seconds for job in jobs) - begin
    return Replayed(duration or min(last + DAY, last_end + max(3600.0, last_end / 20)), notes)


def _pieces(cpus: int, widest: int) -> list[tuple[int, int]]:
    """Returns sizes in cores, each with its number of jobs."""
    whole, rest = divmod(cpus, widest) if widest else (0, cpus)
    return [(size, count) for size, count in ((widest, whole), (rest, 1)) if size and count]


def _rounded(memory: int) -> int:
    """A startd rounds requests like this, so jobs that differ by less are of one class."""
    return -(-memory // 128) * 128
