"""Copies the live pool into a simulated one, and changes nothing in the live one."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roosterd.condor.sleeper_ad import as_sleeper
from roosterd.condor.worker.calls import Worker
from roosterd.core.durations import duration_text
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.core.planner.negotiator_limits import limit_knobs
from roosterd.core.planner.snapshot import Snapshot
from roosterd.errors import ConfigError, PoolError
from roosterd.inventory.hostlist import fold
from roosterd.simulation.pool import ads
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.pool.pool_model import SCHEDD
from roosterd.simulation.pool.records import SimNode
from roosterd.simulation.scenario import MAX_JOBS, Live
from roosterd.state.session import Session, open_session

_USABLE = (State.UP, State.ASLEEP, State.QUEUED, State.WAKING)
_TAKES_ANY_JOB = {"start": "true", "arch": '"X86_64"', "opsys": '"LINUX"'}


class LivePool(NamedTuple):
    """What was read of the live pool and of roosterd's records."""

    snapshot: Snapshot
    pool_state: PoolState
    overrides: Mapping[str, str]  # The overrides were made with `config set`.
    notes: Sequence[str]
    past_jobs: Sequence[PastJob] = ()


async def capture(config: Path | None, history: float = 0.0) -> LivePool:
    """Reads the live pool, and the jobs of the last `history` seconds."""
    async with open_session(config, own_settings=True) as session:
        await session.query_pool()
        _, remembered = session.engine.planner_input()
        snapshot = await session.pool.call(Worker.last_snapshot, remembered)
        overrides = session.engine.store.override_values()
        past_jobs = await _past_jobs(session, history) if history else []
        return LivePool(snapshot, session.engine.pool_state, overrides, session.notes, past_jobs)


async def _past_jobs(session: Session, history: float) -> list[PastJob]:
    since = time.time() - history
    answers, failures = await session.pool.call(Worker.past_jobs, since, MAX_JOBS + 1)
    session.notes += [f"the history of {name} is unknown: {why}" for name, why in failures.items()]
    jobs = [job for of_schedd in answers.values() for job in of_schedd]
    if not jobs:
        cause = next(iter(failures.values()), "check HISTORY in the schedds' configuration")
        raise PoolError(f"no schedd's history has a job of that time: {cause}")
    first = min(job.submitted for job in jobs)
    if first > since + history / 10:
        reach = duration_text(round((time.time() - first) / 60) * 60.0)
        session.notes.append(f"the histories reach back only {reach}; see MAX_HISTORY_ROTATIONS")
    return jobs


def populate(pool: SimulatedPool, taken: LivePool, assumed: Live, for_replay: bool) -> list[str]:
    """Adds the live pool's machines and jobs, and returns notes on what was left out.

    A replay has jobs of its own. It knows only their sizes, so the machines must take any job.
    """
    snapshot = taken.snapshot
    changes = {}
    if for_replay:
        snapshot = replace(snapshot, classes=(), left_out=0)
        changes = _TAKES_ANY_JOB
    if (jobs := sum(job.count for job in snapshot.classes)) > MAX_JOBS:
        raise ConfigError(f"the pool has {jobs:,} idle jobs, over {MAX_JOBS:,}; use a scenario")
    left_out = []
    for name, machine in sorted(taken.pool_state.machines.items()):
        slots = snapshot.machines.get(name, ())
        if name in pool.nodes:
            raise ConfigError(f"{name} is in the pool and in the scenario; rename it there")
        if machine.state not in _USABLE or machine.hold or all(slot.dynamic for slot in slots):
            left_out.append(name)
            continue
        node = pool.adopt(
            name,
            [as_sleeper(slot.ad).replace(changes) for slot in slots if not slot.dynamic],
            up=machine.state is State.UP,
            nic=machine.nic,
            boot=machine.boot_time or assumed.boot,
            hibernate_after=assumed.hibernate_after,
        )
        if node.up and not for_replay:
            for slot in slots:
                if slot.claimed:
                    _occupy(pool, node, slot, assumed)
    pool.jobs.clear()  # Jobs that run already have no wait to count.
    _queue_idle_jobs(pool, snapshot, assumed)

    notes = list(taken.notes)
    if left_out:
        notes.append(f"left out as held, failed or missing: {fold(left_out)}")
    if snapshot.left_out:
        notes.append(f"{snapshot.left_out:,} idle jobs are past the limit on job classes")
    return notes


def _queue_idle_jobs(pool: SimulatedPool, snapshot: Snapshot, assumed: Live) -> None:
    """Submits the idle jobs, and sets the concurrency limits that they name."""
    knobs = snapshot.negotiator.knobs
    for job in snapshot.classes:
        autocluster = pool.autocluster(job.schedd, job.ad)
        pool.enqueue(autocluster, job.count, assumed.run_time)
        for limit, _ in autocluster.limits:
            if knob := next((knob for knob in limit_knobs(limit) if knob in knobs), None):
                pool.negotiator.limits.setdefault(limit, knobs[knob])


def _occupy(pool: SimulatedPool, node: SimNode, slot: Slot, assumed: Live) -> None:
    """Starts a job for a claimed slot, at a random point of its run time."""
    parent = next((own for own in node.slots if own.empty.name == slot.parent_name), None)
    if parent is None:
        return
    limits = {name: text for name, text in slot.ad.attrs.items() if name == "concurrencylimits"}
    ad = ads.job_ad(slot.usage.submitter, cpus=slot.free.get("cpus", 1), memory=1, attrs=limits)
    autocluster = pool.autocluster(SCHEDD, ad)
    _, longest = assumed.run_time
    pool.enqueue(autocluster, 1, (0.0, longest))
    taken = {name: min(left, slot.free.get(name, 0)) for name, left in parent.free.items()}
    pool.claim(autocluster, parent, taken)
