"""Undoes what a stopped roosterd left in the pool, so that the pool works without it."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from roosterd.condor import tokens
from roosterd.condor.client import CondorPool
from roosterd.condor.pool_interface import ADS_AT_ONCE
from roosterd.condor.worker.calls import Worker
from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.power import Method
from roosterd.core.enums.service import GateStage, PowerDownStage
from roosterd.core.inspection import StartdAnswer
from roosterd.core.lifecycle import emptiness, offline_ads
from roosterd.core.lifecycle.observe import is_live
from roosterd.core.lifecycle.service.gates import SHUT
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.policy import PlannerSettings
from roosterd.engine import held_machines
from roosterd.errors import RequestError
from roosterd.inventory.hostlist import fold
from roosterd.settings import load
from roosterd.state.session import Session, open_session
from roosterd.store.lock import locked

_PING_TIMEOUT = 10.0
# With -name, HTCondor's tools do not find a host whose name has no domain.
_OPEN_BY_HAND = (
    """startd=$(condor_status -constraint 'Machine == "HOST"' -limit 1 -af MyAddress) && """
    """condor_config_val -addr "$startd" -startd -rset 'ROOSTERD_ORDER_HOLD = open' && """
    'condor_reconfig -addr "$startd" -startd'
)


class ActiveElsewhere(RequestError):
    """Another manager's roosterd looks after the pool."""


@dataclass
class Handover:
    """What was undone for a pool that goes on without roosterd, and what is left."""

    unmarked: list[str] = field(default_factory=list)
    """The machines whose marks were removed."""
    held: list[str] = field(default_factory=list)
    """The machines that stay held, since the nodes themselves keep their holds."""
    lapsed: list[str] = field(default_factory=list)
    """The machines whose holds only roosterd kept, and that may take jobs again."""
    reopened: list[str] = field(default_factory=list)
    """The machines that only a window or a cap held, and that take jobs again."""
    undrained: list[str] = field(default_factory=list)
    """The machines whose unfinished power-down was cancelled."""
    advertised: list[str] = field(default_factory=list)
    """The sleepers that had no offline ad, and now have one."""
    unwakeable: list[str] = field(default_factory=list)
    """The sleepers that only roosterd could wake."""
    drained: dict[str, str] = field(default_factory=dict)
    """By machine: why roosterd's drain is still in force."""

    def done(self) -> Iterator[str]:
        """Says what was undone."""
        if self.unmarked:
            yield f"Removed the marks of {fold(self.unmarked)}."
        else:
            yield "The collector has no marks."
        if self.undrained:
            yield f"Cancelled the unfinished power-down of {fold(self.undrained)}."
        if self.reopened:
            yield f"Lifted the holds of windows, outages and caps on {fold(self.reopened)}."
        if self.advertised:
            yield f"Advertised the offline ads of {fold(self.advertised)}, which had none."

    def left(self) -> Iterator[str]:
        """Says which machines need an administrator's attention."""
        if self.lapsed:
            yield f"No longer held, since the nodes do not keep these holds: {fold(self.lapsed)}."
        if self.held:
            yield (
                f"Still held: {fold(self.held)}. To lift a hold, run this while the machine is up: "
                f"{_OPEN_BY_HAND}"
            )
        if self.unwakeable:
            yield (
                f"Off, and condor_rooster cannot wake them: {fold(self.unwakeable)}. "
                "They lack an offline ad, or need a BMC or a plug. Switch them on yourself."
            )


async def hand_over(path: Path | None) -> Handover:
    state_dir = load.state_dir(path)
    # A running daemon would put it all back.
    with locked(state_dir):
        authenticating = await _credentials(path)
        with authenticating():
            async with open_session(path, own_settings=True, ask_daemon=False) as session:
                done = await _hand_over(session)
            await asyncio.to_thread(held_machines.publish_without_daemon, (), state_dir)
    return done


async def _credentials(path: Path | None) -> Callable[[], AbstractContextManager[None]]:
    """Returns the way to authenticate that has the most rights. By FS, root may have too few."""
    ways: list[Callable[[], AbstractContextManager[None]]] = [nullcontext, tokens.only_tokens]
    if token := load.readable_token(path):
        ways.append(partial(tokens.only_tokens, token))
    counts = []
    for way in ways:
        with way():
            async with aclosing(CondorPool(PlannerSettings(), _PING_TIMEOUT)) as pool:
                answers, _ = await pool.call(Worker.check_collectors)
        if answers and all(each.rights >= set(tokens.WAKE.rights) for each in answers.values()):
            return way
        counts.append(sum(len(each.rights) for each in answers.values()))
    return ways[counts.index(max(counts))]


async def _hand_over(session: Session) -> Handover:
    ad = session.source.ad
    if ad and ad.active and not ad.is_local:
        await session.pool.call(Worker.remove_daemon_ad)
        raise ActiveElsewhere(f"roosterd is active on {ad.host}, so its marks stay")
    done = Handover()
    recorded = dict(session.engine.pool_state.machines)  # The query below changes the records.
    done.unmarked = await session.pool.call(Worker.remove_every_mark)
    view = await session.pool.call(Worker.collector_view)
    session.engine.observe(view)
    live = {name: seen for name, seen in view.machines.items() if seen.live}
    await asyncio.gather(
        *(_undrain(session, recorded.get(name), name, seen, done) for name, seen in live.items()),
        *(_reopen(session, recorded.get(name), seen, done) for name, seen in live.items()),
    )
    held = {name for name, seen in view.machines.items() if seen.hold_note}
    # A node that went down with a closed gate has the hold on its own disk.
    held |= {name for name in recorded.keys() - live.keys() if recorded[name].gate in SHUT}
    done.held = sorted(held.difference(done.reopened))
    held_by_hand = {name for name, machine in recorded.items() if machine.is_held_by_hand}
    done.lapsed = sorted(held_by_hand - held)
    await _advertise(session, recorded, done)
    await session.pool.call(Worker.remove_daemon_ad)
    return done


def _was_ordered(machine: Machine | None) -> bool:
    """Says whether the machine has been told to shut down."""
    if machine is None or machine.power_down is None:
        return False
    return machine.power_down.stage is PowerDownStage.ORDERED


def _stops_by(machine: Machine) -> float:
    """Returns until when an order that has left may yet stop the machine, or 0."""
    if machine.switch and machine.is_switching_off and machine.switch.is_sent:
        return machine.switch.deadline
    return machine.power_down.deadline if machine.power_down and _was_ordered(machine) else 0.0


async def _undrain(
    session: Session, machine: Machine | None, name: str, seen: MachineStatus, done: Handover
) -> None:
    """Cancels the drain of an unfinished power-down, `roosterd power` or maintenance."""
    is_drained = seen.drained
    if machine and (machine.power_down or machine.has_idle_drain) and not is_drained:
        is_drained = any(answer.is_drained for answer in await _own_word(session, name, seen))
    if not is_drained:
        return
    left = _stops_by(machine) - time.time() if machine else 0.0
    if left > 0:
        why = "it was told to shut down, which would kill a new job"
        done.drained[name] = f"{why}; run this again in {left + 1:.0f} s"
    elif machine and emptiness.runs_command(session.engine.pool_state, machine):
        done.drained[name] = "a command of `roosterd maintain` may be running there"
    elif error := await _ask(session, name, seen, StartdOp.CANCEL_DRAIN):
        done.drained[name] = error
    else:
        done.undrained.append(name)


async def _reopen(
    session: Session, machine: Machine | None, seen: MachineStatus, done: Handover
) -> None:
    """Lifts a hold that was meant to end by itself, as nothing would end it now."""
    if machine is None or machine.is_held_by_hand:
        return
    is_ours = machine.holds or machine.gate_stage is not GateStage.UNTOUCHED
    if not is_ours:
        return
    is_held = bool(seen.hold_note)
    if not is_held:
        is_held = any(answer.is_held for answer in await _own_word(session, machine.name, seen))
    if is_held and not await _ask(session, machine.name, seen, StartdOp.OPEN_GATE):
        done.reopened.append(machine.name)


async def _own_word(session: Session, name: str, seen: MachineStatus) -> Sequence[StartdAnswer]:
    """Asks the startds, since the collector may not yet have heard of roosterd's last order."""
    return (await session.pool.inspect(name, seen.startds)).answers


async def _ask(session: Session, name: str, seen: MachineStatus, op: StartdOp) -> str:
    """Gives the machine's startds an order, and returns why it failed, or ""."""
    request = StartdRequest(name, op, tuple(startd.address for startd in seen.startds))
    return (await session.pool.ask_startd(request)).error


async def _advertise(session: Session, recorded: dict[str, Machine], done: Handover) -> None:
    """Gives each sleeper an offline ad, and notes those that condor_rooster cannot wake."""
    pool = session.engine.pool_state
    sleepers = [
        machine
        for machine in pool.machines.values()
        if offline_ads.should_have_one(pool, machine)
        or (_was_ordered(recorded.get(machine.name)) and not is_live(pool, machine.name))
    ]
    lacking = [machine.name for machine in sleepers if offline_ads.lacks_one(pool, machine)]
    for start in range(0, len(lacking), ADS_AT_ONCE):
        packed_ads = session.engine.store.cached_ads(lacking[start : start + ADS_AT_ONCE])
        if not await session.pool.restore_ads(packed_ads):
            break
    statuses = (await session.pool.call(Worker.collector_view)).machines
    advertised = {name for name, seen in statuses.items() if seen.version}
    done.advertised = sorted(advertised.intersection(lacking))
    done.unwakeable = sorted(
        machine.name
        for machine in sleepers
        if machine.name not in advertised or _needs_a_device(pool, machine)
    )


def _needs_a_device(pool: PoolState, machine: Machine) -> bool:
    """Says whether condor_rooster's two ways, a magic packet and the site's command, both fail."""
    methods = pool.rules(machine).methods
    if Method.COMMAND in methods:
        return False
    return Method.WOL not in methods or not machine.nic.mac
