"""`release --all-marks`: undoes what a stopped roosterd left in the pool. It needs no database."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums import PowerDownStage
from roosterd.core.model import Machine
from roosterd.engine.read_only_session import ReadOnlySession, read_only_session
from roosterd.settings import load
from roosterd.store.lock import locked


@dataclass
class Handover:
    unmarked: list[str]
    held: list[str] = field(default_factory=list)
    undrained: list[str] = field(default_factory=list)
    advertised: list[str] = field(default_factory=list)  # These had gone down without an ad.
    drained: dict[str, str] = field(default_factory=dict)  # Each stays drained for this reason.


async def hand_over(path: Path | None) -> Handover:
    with locked(load.state_dir(path)):  # A running daemon would put it all back.
        async with read_only_session(path) as session:
            done = Handover(await session.pool.remove_every_mark())
            statuses = (await session.pool.collector_view()).machines
            done.held = [name for name, seen in statuses.items() if seen.hold_note]
            drained = {name: seen for name, seen in statuses.items() if seen.live and seen.drained}
            await asyncio.gather(*(_undrain(session, *each, done) for each in drained.items()))
            for machine in session.engine.pool_state.pending():
                if machine.name not in statuses and (machine.restore_ad or _was_ordered(machine)):
                    await _advertise(session, machine, done)
    return done


def _was_ordered(machine: Machine | None) -> bool:
    return bool(
        machine and machine.power_down and machine.power_down.stage is PowerDownStage.ORDERED
    )


async def _undrain(
    session: ReadOnlySession, name: str, seen: MachineStatus, done: Handover
) -> None:
    machine = session.engine.pool_state.machines.get(name)
    left = machine.power_down.deadline - time.time() if machine and machine.power_down else 0
    if _was_ordered(machine) and left > 0:
        why = "it was told to shut down, which would kill a new job"
        done.drained[name] = f"{why}; run this again in {left + 1:.0f} s"
        return
    request = StartdRequest(name, StartdOp.CANCEL_DRAIN, tuple(s.address for s in seen.startds))
    if error := (await session.pool.ask_startd(request, None)).error:
        done.drained[name] = error
    else:
        done.undrained.append(name)


async def _advertise(session: ReadOnlySession, machine: Machine, done: Handover) -> None:
    name = machine.name
    if not machine.holds and (packed := session.engine.store.cached_ads([name]).get(name)):
        await session.pool.ask_startd(StartdRequest(name, StartdOp.RESTORE_AD), packed)
        if name in (await session.pool.collector_view()).machines:
            done.advertised.append(name)
