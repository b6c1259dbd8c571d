"""Judges a machine by the recent wakes of its like: the same group, subnet or hardware."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from statistics import median

from roosterd.core.enums.machines import RefusalKind, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import EndedWake
from roosterd.core.planner.plan import Hedging
from roosterd.core.setting_declaration import DAY

Trait = tuple[str, ...]

_LATELY = 7 * DAY
_MAX_ENDED_WAKES = 200
_WAVES = 3  # Failures in a row are counted over the time of so many timeouts.
_OFTEN = 3  # Fewer failures than these say nothing about the next wake.
_RISK_STEPS = 3  # The risk is coarse, so that a rare failure does not disturb packing.
_GUESS = 1 / 3  # A time that nothing has shown yet is taken to be this share of wake.timeout.


def has_woken_lately(pool: PoolState, machine: Machine) -> bool:
    return pool.now - machine.woken_at < _LATELY and not machine.seen_failing


def note_wake(pool: PoolState, machine: Machine, failed: bool) -> None:
    """Only a machine's first failure counts, since its later ones say nothing about the others."""
    if not (failed and machine.seen_failing):
        earlier = pool.global_state.ended_wakes[1 - _MAX_ENDED_WAKES :]
        pool.update_global(ended_wakes=(*earlier, _ended_wake(pool, machine, failed)))


def _ended_wake(pool: PoolState, machine: Machine, failed: bool) -> EndedWake:
    for_jobs = bool(machine.wake and machine.wake.jobs)
    return EndedWake(pool.now, machine.name, failed, for_jobs, has_woken_lately(pool, machine))


def recent_wakes(pool: PoolState) -> list[EndedWake]:
    """Returns nothing if none has failed. A wake that is overdue counts as failed just now."""
    since, past = pool.now - _LATELY, pool.global_state.ended_wakes
    waking = (m for m in pool.in_state(State.WAKING) if not m.seen_failing)
    overdue = [_ended_wake(pool, m, True) for m in waking if m.wake and m.wake.overdue]
    if not (overdue or any(wake.failed and wake.at > since for wake in past)):
        return []
    return [wake for wake in past if wake.at > since and wake.machine in pool.machines] + overdue


def _traits(pool: PoolState, machine: Machine) -> Iterator[Trait]:
    yield "group", pool.rules(machine).group
    yield "subnet", machine.nic.broadcast or ""
    yield "hardware", machine.hardware


def failure_shares(pool: PoolState, wakes: list[EndedWake]) -> dict[Trait, float]:
    tried, failed = Counter[Trait](), Counter[Trait]()
    for wake in wakes:
        for trait in _traits(pool, pool.machines[wake.machine]):
            tried[trait] += 1
            failed[trait] += wake.failed
    return {trait: count / (tried[trait] + 1) for trait, count in failed.items() if count}


def risk(pool: PoolState, machine: Machine, shares: Mapping[Trait, float]) -> int:
    if not shares or has_woken_lately(pool, machine):
        return 0
    return round(_RISK_STEPS * sum(shares.get(trait, 0.0) for trait in _traits(pool, machine)))


def hedging(pool: PoolState, wakes: list[EndedWake]) -> Hedging:
    timeout = pool.policy.default_rules.timeout
    waves = [wake for wake in wakes if wake.for_jobs and wake.at > pool.now - _WAVES * timeout]
    in_a_row = next((n for n, wake in enumerate(reversed(waves)) if not wake.failed), len(waves))
    beside = sum(not wake.failed and wake.at > waves[-1].at - timeout for wake in waves)

    def odds(woken_lately: bool) -> float:
        like = [wake.failed for wake in wakes if wake.woken_lately == woken_lately]
        return sum(like) / (like.count(False) + 1) if sum(like) >= _OFTEN else 0.0

    return Hedging(
        least_share=pool.policy.hedge,
        most=pool.policy.max_hedge,
        failed_in_a_row=in_a_row,
        succeeded_beside=beside,
        failed_lately=sum(wake.failed for wake in wakes),
        odds_if_woken_lately=odds(True),
        odds_if_not=odds(False),
    )


def _kinds(pool: PoolState, machine: Machine) -> tuple[Trait, ...]:
    """The nearest kind comes first."""
    group = pool.rules(machine).group
    return ("both", group, machine.hardware), ("hardware", machine.hardware), ("group", group)


def usual_times(pool: PoolState, time_of: Callable[[Machine], float | None]) -> dict[Trait, float]:
    """Returns the median of each kind's machines. The empty kind is the whole pool."""
    times: defaultdict[Trait, list[float]] = defaultdict(list)
    for machine in pool.machines.values():
        if (seconds := time_of(machine)) is not None:
            for kind in (*_kinds(pool, machine), ()):
                times[kind].append(seconds)
    return {kind: median(each) for kind, each in times.items()}


def estimate(usual: float | None, seconds: float) -> float:
    """A slow time raises the estimate at once, and a fast one lowers it gradually."""
    return max(seconds, 0.7 * (usual or 0.0) + 0.3 * seconds)


def late_after(usual: float) -> float:
    return 1.5 * usual + 30


def usual_boot(pool: PoolState, machine: Machine) -> float:
    """Returns the machine's own boot time, or else that of its like, or else 0."""
    known = pool.boot_times
    return machine.boot_time or next((known[k] for k in _kinds(pool, machine) if k in known), 0.0)


def expected_boot(pool: PoolState, machine: Machine) -> float:
    guess = pool.boot_times.get((), _GUESS * pool.policy.default_rules.timeout)
    return usual_boot(pool, machine) or guess


def usual_warm_up(pool: PoolState, machine: Machine) -> float | None:
    """Returns the machine's own time from joining to being ready, or else that of its like."""
    if machine.warm_up_time is not None:
        return machine.warm_up_time
    known = pool.warm_up_times
    return next((known[kind] for kind in _kinds(pool, machine) if kind in known), None)


def expected_warm_up(pool: PoolState, machine: Machine) -> float:
    """Returns how long to expect of a machine that has just joined, and is not ready."""
    if (usual := usual_warm_up(pool, machine)) is not None:
        return usual
    return 0.0 if _is_closed_alone(pool, machine) else _GUESS * pool.rules(machine).timeout


def _is_closed_alone(pool: PoolState, machine: Machine) -> bool:
    """A START that is simply false waits for no check. Where several boot so, a script opens it."""
    if not any(refusal.kind is RefusalKind.CONSTANT for refusal in machine.refusals):
        return False
    others = (each for each in pool.pending() if each.warm_up and each.name != machine.name)
    return all(other.refusals != machine.refusals for other in others)


def time_to_ready(pool: PoolState, machine: Machine) -> float:
    """Returns the time that is expected from the first order until the machine takes jobs."""
    return expected_boot(pool, machine) + (usual_warm_up(pool, machine) or 0.0)


def note_fit_for_jobs(pool: PoolState, machine: Machine, at: float) -> None:
    """A machine may be willing for a while before it has what its jobs ask for."""
    seconds = at - machine.since
    is_a_warm_up = machine.state is State.UP and seconds < pool.rules(machine).timeout
    if is_a_warm_up and machine.warm_up_time is not None and seconds > machine.warm_up_time:
        pool.update(machine, warm_up_time=seconds)
