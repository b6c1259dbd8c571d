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
from roosterd.core.matching.fit import rounded_up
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
_GZIP_MAGIC = b"\x1f\x8b"
_MEMORY_STEP = 128  # A startd rounds requests like this, so jobs that differ by less are one class.


class Trace(NamedTuple):
    jobs: Sequence[PastJob]
    splits: bool = False  # A job with more cores than any machine has becomes several jobs.


class Replayed(NamedTuple):
    duration: float
    notes: list[str]


class _Size(NamedTuple):
    """What a job asks for, or a slot has."""

    cpus: int
    memory: int
    gpus: int

    def fits_in(self, slot: "_Size") -> bool:
        return self.cpus <= slot.cpus and self.memory <= slot.memory and self.gpus <= slot.gpus


def read(path: Path) -> Trace:
    """Reads a log in any known format, zipped or not. Raises ConfigError with its problems."""
    problems: list[str] = []

    def complain(number: int, cause: str) -> None:
        problems.append(f"{path}:{number}: {cause}; correct it or remove it")
        if len(problems) == MAX_PROBLEMS - 1:
            raise ConfigError(*problems, f"{path}: the rest was not read")

    lines = _lines(path)
    not_blank = ((number, line) for number, line in lines if line)
    for number, line in itertools.islice(not_blank, _MAX_TITLE):
        if reader := trace_formats.reader_for(line):
            from_here = itertools.chain([(number, line)], lines)
            jobs = list(itertools.islice(reader(from_here, complain), MAX_JOBS + 1))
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
            data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            text = io.TextIOWrapper(data, "utf-8-sig", errors="replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ConfigError(f"{path}:{number}: is over {MAX_LINE:,} characters long")
                yield number, line.strip()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path}: cannot be read ({cause}); check the file") from None


def replay(pool: PoolModel, trace: Trace, skip: float, duration: float | None) -> Replayed:
    """Sets the log's jobs to arrive in the pool, and returns how long to run it.

    Time begins `skip` after the first job. With no duration, it ends a little after the last job
    would, and at most a day after that was submitted.
    """
    ran = sorted(job for job in trace.jobs if job.seconds > 0)
    if not ran:
        raise ConfigError(f"the log has no job that ran; {trace_formats.HOW_TO_EXPORT}")
    begin = ran[0].submitted + skip
    end = begin + (duration or LONGEST - DAY)
    jobs = [job for job in ran if begin <= job.submitted < end]
    if not jobs:
        raise ConfigError("the log has no job in the simulated time; lower trace_skip")
    shapes = _slot_sizes(pool)
    widest = max((shape.cpus for shape in shapes), default=1) if trace.splits else 0
    too_large = _schedule(pool, jobs, begin, shapes, widest)

    left_out = {
        "ran for no time": len(trace.jobs) - len(ran),
        "lie outside the simulated time": len(ran) - len(jobs),
        "fit no machine": too_large,
    }
    notes = [f"Jobs of the log that {why} are left out: {n:,}." for why, n in left_out.items() if n]
    if wide := [job for job in jobs if 0 < widest < job.cpus]:
        pieces = sum(count for job in wide for _, count in _pieces(job.cpus, widest))
        notes.append(
            f"Jobs of the log with more cores than any slot has ({widest}) are split: "
            f"{len(wide):,} into {pieces:,}, which start one by one and count as jobs."
        )
    if not duration:
        last_submitted = jobs[-1].submitted - begin
        last_end = max(job.submitted + job.seconds for job in jobs) - begin
        margin = max(3600.0, last_end / 20)
        duration = min(last_submitted + DAY, last_end + margin)
    return Replayed(duration, notes)


def _slot_sizes(pool: PoolModel) -> set[_Size]:
    slots = (slot.empty.free for node in pool.nodes.values() for slot in node.slots)
    return {_Size(free["cpus"], free["memory"], free.get("gpus", 0)) for free in slots}


def _schedule(
    pool: PoolModel, jobs: Sequence[PastJob], begin: float, shapes: set[_Size], widest: int
) -> int:
    """Sets a timer for each job that fits some machine, and returns how many fit none."""

    @cache
    def autocluster_of(user: str, cmd: str, size: _Size) -> SimAutocluster | None:
        if not any(size.fits_in(shape) for shape in shapes):
            return None
        ad = ads.job_ad(user, size.cpus, size.memory, size.gpus, attrs={"Cmd": quote(cmd)})
        return pool.autocluster(SCHEDD, ad)

    total = too_large = 0
    for job in jobs:
        for cpus, count in _pieces(job.cpus, widest):
            size = _Size(cpus, rounded_up(job.memory, _MEMORY_STEP), job.gpus)
            if autocluster := autocluster_of(job.user, job.cmd, size):
                submit = partial(pool.enqueue, autocluster, count, job.seconds)
                pool.clock.after(job.submitted - begin, submit)
                total += count
            else:
                too_large += 1
    if total > MAX_JOBS:
        raise ConfigError(
            f"the log makes {total:,} jobs, over {MAX_JOBS:,}; set a shorter duration"
        )
    return too_large


def _pieces(cpus: int, widest: int) -> list[tuple[int, int]]:
    """Cuts a job into jobs of `widest` cores and a rest. Returns each size with its count."""
    whole, rest = divmod(cpus, widest) if widest else (0, cpus)
    return [(size, count) for size, count in ((widest, whole), (rest, 1)) if size and count]
