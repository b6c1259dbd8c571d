"""Has past jobs arrive again in a simulated pool, and counts all that it leaves out or assumes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from roosterd.core.classads.ad import quote
from roosterd.core.matching.fit import rounded_up
from roosterd.core.planner.forecast.past_job import LeftOut, PastJob
from roosterd.core.setting_declaration import DAY
from roosterd.errors import ConfigError
from roosterd.simulation.logs.findings import HOW_TO_EXPORT
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.pool_model import SCHEDD, PoolModel
from roosterd.simulation.pool.records import SimAutocluster
from roosterd.simulation.scenario import LONGEST, MAX_JOBS
from roosterd.simulation.trace import Trace

_MEMORY_STEP = 128  # A startd rounds requests like this, so jobs that differ by less are one class.
_DISK_STEP = 1 << 20  # Disk counts in whole GB, because nearly every job asks for another amount.
_LEFT_OUT = {
    LeftOut.UNKNOWN_RUN_TIME: "give no run time",
    LeftOut.UNKNOWN_CORES: "give no number of processors",
    LeftOut.NO_SLOT: "needed no slot (grid, local or scheduler universe)",
    LeftOut.NO_TIME: "ran for no time",
}


class Replayed(NamedTuple):
    duration: float
    notes: list[str]


class _Size(NamedTuple):
    """What a job asks for, or a slot has."""

    cores: int
    memory: int
    gpus: int
    disk: int

    def fits_in(self, slot: "_Size") -> bool:
        return all(asked <= there for asked, there in zip(self, slot, strict=True))


class _Slots:
    """The sizes of the pool's empty slots, and what they make of a job."""

    def __init__(self, pool: PoolModel, splits: bool, counts_disk: bool) -> None:
        slots = (slot.empty.free for node in pool.nodes.values() for slot in node.slots)
        self._sizes = {
            _Size(free["cpus"], free["memory"], free.get("gpus", 0), free.get("disk", 0))
            for free in slots
        }
        self._splits = splits
        self._counts_disk = counts_disk
        self.most_cores = max((size.cores for size in self._sizes), default=1)

    def is_split(self, job: PastJob) -> bool:
        return self._splits and job.cpus > self.most_cores

    def pieces(self, job: PastJob) -> list[tuple[_Size, int]]:
        """Returns the sizes of the jobs that this one becomes, each with its count."""
        disk = job.disk // _DISK_STEP * _DISK_STEP if self._counts_disk else 0
        if not self.is_split(job):
            return [(self._rounded(_Size(job.cpus, job.memory, job.gpus, disk)), job.slots)]
        widest = self._widest_piece(job)
        whole, rest = divmod(job.cpus, widest)
        pieces = []
        for cores, count in ((widest, whole), (rest, 1)):
            if cores:
                memory = math.ceil(job.memory * cores / job.cpus)
                pieces.append((self._rounded(_Size(cores, memory, job.gpus, disk)), count))
        return pieces

    def _widest_piece(self, job: PastJob) -> int:
        """Returns the most cores of the job that one slot can hold with their share of memory."""
        held = (min(slot.cores, slot.memory * job.cpus // job.memory) for slot in self._sizes)
        return max(1, max(held, default=1))

    def _rounded(self, size: _Size) -> _Size:
        """Rounds the memory up. As with a startd, the exact request counts if only that fits."""
        rounded = size._replace(memory=rounded_up(size.memory, _MEMORY_STEP))
        return rounded if self.can_hold(rounded) else size

    def can_hold(self, size: _Size) -> bool:
        return any(size.fits_in(slot) for slot in self._sizes)

    def lack(self, size: _Size) -> str:
        """Names what keeps a job of this size out of every slot."""
        for place, resource in enumerate(("cores", "memory", "GPUs", "disk")):
            if all(size[place] > slot[place] for slot in self._sizes):
                return resource
        return "all their requests at once"


def replay(
    pool: PoolModel, trace: Trace, skip: float, duration: float | None, counts_disk: bool = False
) -> Replayed:
    """Sets the log's jobs to arrive in the pool, and returns how long to run it.

    Time begins `skip` after the first job. With no duration, it ends a little after the last job
    would, and at most a day after that was submitted.
    """
    left_out = Counter(_LEFT_OUT[job.left_out] for job in trace.jobs if job.left_out)
    ran = sorted(job for job in trace.jobs if not job.left_out)
    if not ran:
        causes = "".join(f", and {count:,} that {why}" for why, count in left_out.items())
        raise ConfigError(f"the log has no job that ran{causes}; {HOW_TO_EXPORT}")
    begin = ran[0].submitted + skip
    end = begin + (duration or LONGEST - DAY)
    jobs = [job for job in ran if begin <= job.submitted < end]
    if not jobs:
        raise ConfigError("the log has no job in the simulated time; lower trace_skip")
    left_out["lie outside the simulated time"] = len(ran) - len(jobs)

    slots = _Slots(pool, trace.splits, counts_disk)
    scheduled = _schedule(pool, jobs, begin, slots, left_out)
    notes = list(trace.notes)
    for why, count in left_out.items():
        if count:
            notes.append(f"Jobs of the log that {why} are left out: {count:,}.")
    notes += _notes_on_changes(scheduled, slots, counts_disk)
    if not duration:
        last_submitted = jobs[-1].submitted - begin
        last_end = max(job.submitted + job.seconds for job in jobs) - begin
        margin = max(3600.0, last_end / 20)
        duration = min(last_submitted + DAY, last_end + margin)
    return Replayed(duration, notes)


def _schedule(
    pool: PoolModel, jobs: Sequence[PastJob], begin: float, slots: _Slots, left_out: Counter[str]
) -> list[PastJob]:
    """Sets timers for the jobs that fit some machine, and returns them. It counts the others."""

    @cache
    def autocluster_of(user: str, cmd: str, size: _Size) -> SimAutocluster:
        attrs = {"Cmd": quote(cmd)}
        if size.disk:
            attrs["RequestDisk"] = str(size.disk)
        ad = ads.job_ad(user, size.cores, size.memory, size.gpus, attrs=attrs)
        return pool.autocluster(SCHEDD, ad)

    scheduled = []
    total = 0
    for job in jobs:
        pieces = slots.pieces(job)
        largest, _ = pieces[0]
        if not slots.can_hold(largest):
            left_out[f"fit no machine, for lack of {slots.lack(largest)},"] += 1
            continue
        scheduled.append(job)
        for size, count in pieces:
            autocluster = autocluster_of(job.user, job.cmd, size)
            submit = partial(pool.enqueue, autocluster, count, job.seconds)
            pool.clock.after(job.submitted - begin, submit)
            total += count
    if total > MAX_JOBS:
        raise ConfigError(
            f"the log makes {total:,} jobs, over {MAX_JOBS:,}; set a shorter duration"
        )
    return scheduled


def _notes_on_changes(jobs: Sequence[PastJob], slots: _Slots, counts_disk: bool) -> Iterator[str]:
    """Yields each way in which the replayed jobs differ from those of the log."""
    split = {
        f"Jobs of the log with more cores than any slot has ({slots.most_cores})": [
            job for job in jobs if slots.is_split(job)
        ],
        "Parallel jobs of the log": [job for job in jobs if job.slots > 1],
    }
    for which, wide in split.items():
        if wide:
            pieces = sum(count for job in wide for _, count in slots.pieces(job))
            yield (
                f"{which} are split: {len(wide):,} into {pieces:,}, which start one by one and "
                "count as jobs."
            )
    assumptions = Counter(assumption for job in jobs for assumption in job.assumptions)
    for (request, taken), count in assumptions.items():
        yield f"Jobs of the log with no usable {request} are taken to ask for {taken}: {count:,}."
    if not counts_disk and (count := sum(job.disk >= _DISK_STEP for job in jobs)):
        yield (
            f"Jobs of the log that ask for 1 GB of disk or more run as if they did not: {count:,}. "
            "Give `disk` in every [[machines]] to have it count."
        )
