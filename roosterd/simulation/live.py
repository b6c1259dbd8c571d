"""Copies the live pool into a simulated one, and changes nothing in the live one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from roosterd.condor.sleeper_ad import as_sleeper
from roosterd.core.enums import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.planner.negotiator_limits import limit_knobs
from roosterd.core.planner.slot import Slot
from roosterd.core.planner.snapshot import Snapshot
from roosterd.engine.read_only_session import read_only_session
from roosterd.errors import ConfigError
from roosterd.inventory.hostlist import fold
from roosterd.simulation import ads
from roosterd.simulation.pool_adapter import SimulatedPool
from roosterd.simulation.pool_model import SCHEDD
from roosterd.simulation.records import SimNode
from roosterd.simulation.scenario import MAX_JOBS, Live

_USABLE = (State.UP, State.ASLEEP, State.QUEUED, State.WAKING)


class LivePool(NamedTuple):
    snapshot: Snapshot
    pool_state: PoolState
    overrides: Mapping[str, str]  # The overrides were made with `config set`.
    notes: Sequence[str]


async def capture(config: Path | None) -> LivePool:
    async with read_only_session(config) as session:
        await session.query_pool()
        _, remembered = session.engine.planner_input()
        snapshot = await session.pool.last_snapshot(remembered)
        overrides = session.engine.store.override_values()
        return LivePool(snapshot, session.engine.pool_state, overrides, session.notes)


def populate(pool: SimulatedPool, taken: LivePool, assumed: Live) -> list[str]:
    """Adds the live pool's machines and jobs, and returns notes on what was left out."""
    snapshot, notes, left_out = taken.snapshot, list(taken.notes), []
    if (jobs := sum(job.count for job in snapshot.classes)) > MAX_JOBS:
        raise ConfigError(f"the pool has {jobs:,} idle jobs, over {MAX_JOBS:,}; use a scenario")
    for name, machine in sorted(taken.pool_state.machines.items()):
        slots = snapshot.machines.get(name, ())
        if name in pool.nodes:
            raise ConfigError(f"{name} is in the pool and in the scenario; rename it there")
        if machine.state not in _USABLE or machine.hold or all(slot.dynamic for slot in slots):
            left_out.append(name)
            continue
        node = pool.adopt(
            name,
            [as_sleeper(slot.ad) for slot in slots if not slot.dynamic],
            up=machine.state is State.UP,
            nic=machine.nic,
            boot=machine.boot_time or assumed.boot,
            hibernate_after=assumed.hibernate_after,
        )
        for slot in slots:
            if slot.claimed and node.up:
                _occupy(pool, node, slot, assumed)
    pool.jobs.clear()  # Jobs that run already have no wait to count.
    for job in snapshot.classes:
        autocluster = pool.autocluster(job.schedd, job.ad)
        pool.enqueue(autocluster, job.count, assumed.run_time)
        for limit, _ in autocluster.limits:
            knobs = snapshot.negotiator.knobs
            if knob := next((knob for knob in limit_knobs(limit) if knob in knobs), None):
                pool.negotiator.limits.setdefault(limit, knobs[knob])
    if left_out:
        notes.append(f"left out as held, failed or missing: {fold(left_out)}")
    if snapshot.left_out:
        notes.append(f"{snapshot.left_out:,} idle jobs are past the limit on job classes")
    return notes


def _occupy(pool: SimulatedPool, node: SimNode, slot: Slot, assumed: Live) -> None:
    """Starts a job for a claimed slot, at a random point of its run time."""
    parent, at, host = slot.name.partition("@")
    name = parent.rpartition("_")[0] + at + host if slot.dynamic else slot.name
    if parent_slot := next(
        (parent_slot for parent_slot in node.slots if parent_slot.empty.name == name), None
    ):
        limits = {key: text for key, text in slot.ad.attrs.items() if key == "concurrencylimits"}
        ad = ads.job_ad(slot.usage.submitter, slot.free.get("cpus", 1), 1, 0, "", limits)
        autocluster = pool.autocluster(SCHEDD, ad)
        pool.enqueue(autocluster, 1, (0.0, assumed.run_time[1]))
        pool.claim(
            autocluster,
            parent_slot,
            {r: min(left, slot.free.get(r, 0)) for r, left in parent_slot.free.items()},
        )
