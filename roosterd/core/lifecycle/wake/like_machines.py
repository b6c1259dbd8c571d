"""Judges a machine by the recent wakes of its like: the same group, subnet or hardware."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from statistics import median

from roosterd.core.enums.machines import RefusalKind, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import EndedWake
from roosterd.core.planner.plan import Hedging
from roosterd.core.setting_declaration import DAY

# A trait names machines that are alike, as in ("group", "rack1").
Trait = tuple[str, ...]

_WHOLE_POOL: Trait = ()
_LATELY = 7 * DAY
_MAX_ENDED_WAKES = 200
_WAVES = 3  # Failures in a row are counted over the time of so many timeouts.
_OFTEN = 3  # Fewer failures than these say nothing about the next wake.
_RISK_STEPS = 3  # The risk is coarse, so that a rare failure does not disturb packing.
_GUESS = 1 / 3  # A time that nothing has shown yet is taken to be this share of wake.timeout.


def has_woken_lately(pool: PoolState, machine: Machine) -> bool:
    """Says whether a recent wake brought the machine up, and none has failed since."""
    return pool.now - machine.woken_at < _LATELY and not machine.seen_failing


def note_wake(pool: PoolState, machine: Machine, failed: bool) -> None:
    """Keeps the end of a wake as evidence.

    Only a machine's first failure counts, since its later ones say nothing about the others.
    """
    if not (failed and machine.seen_failing):
        earlier = pool.global_state.ended_wakes[1 - _MAX_ENDED_WAKES :]
        pool.update_global(ended_wakes=(*earlier, _ended_wake(pool, machine, failed)))


def _ended_wake(pool: PoolState, machine: Machine, failed: bool) -> EndedWake:
    for_jobs = bool(machine.wake and machine.wake.jobs)
    return EndedWake(pool.now, machine.name, failed, for_jobs, has_woken_lately(pool, machine))


def recent_wakes(pool: PoolState) -> list[EndedWake]:
    """Returns the wakes that have ended lately, or nothing if none of them has failed.

    A wake that is overdue counts as failed just now.
    """
    overdue = [
        _ended_wake(pool, machine, failed=True)
        for machine in pool.in_state(State.WAKING)
        if machine.wake and machine.wake.overdue and not machine.seen_failing
    ]
    recent = [wake for wake in pool.global_state.ended_wakes if wake.at > pool.now - _LATELY]
    if not overdue and not any(wake.failed for wake in recent):
        return []
    return [wake for wake in recent if wake.machine in pool.machines] + overdue


def _traits(pool: PoolState, machine: Machine) -> Iterator[Trait]:
    yield "group", pool.rules(machine).group
    yield "subnet", machine.nic.broadcast or ""
    yield "hardware", machine.hardware


def failure_shares(pool: PoolState, wakes: list[EndedWake]) -> dict[Trait, float]:
    """Returns the share of these wakes that failed, for each trait that had a failure."""
    tried = Counter[Trait]()
    failed = Counter[Trait]()
    for wake in wakes:
        for trait in _traits(pool, pool.machines[wake.machine]):
            tried[trait] += 1
            if wake.failed:
                failed[trait] += 1
    return {trait: count / (tried[trait] + 1) for trait, count in failed.items()}


def risk(pool: PoolState, machine: Machine, shares: Mapping[Trait, float]) -> int:
    """Returns how likely the machine's wake is to fail, by its like, in a few coarse steps."""
    if not shares or has_woken_lately(pool, machine):
        return 0
    return round(_RISK_STEPS * sum(shares.get(trait, 0.0) for trait in _traits(pool, machine)))


def hedging(pool: PoolState, wakes: list[EndedWake]) -> Hedging:
    """Returns the evidence by which the planner decides how many further machines to wake."""
    timeout = pool.policy.default_rules.timeout
    latest = [wake for wake in wakes if wake.for_jobs and wake.at > pool.now - _WAVES * timeout]
    failed_in_a_row = list(takewhile(lambda wake: wake.failed, reversed(latest)))
    last_wave = [wake for wake in latest if wake.at > latest[-1].at - timeout]
    return Hedging(
        least_share=pool.policy.hedge,
        most=pool.policy.max_hedge,
        failed_in_a_row=len(failed_in_a_row),
        succeeded_beside=sum(not wake.failed for wake in last_wave),
        failed_lately=sum(wake.failed for wake in wakes),
        odds_if_woken_lately=_odds_of_failure([wake for wake in wakes if wake.woken_lately]),
        odds_if_not=_odds_of_failure([wake for wake in wakes if not wake.woken_lately]),
    )


def _odds_of_failure(wakes: list[EndedWake]) -> float:
    failed = sum(wake.failed for wake in wakes)
    succeeded = len(wakes) - failed
    return failed / (succeeded + 1) if failed >= _OFTEN else 0.0


def _traits_for_times(pool: PoolState, machine: Machine) -> tuple[Trait, ...]:
    """Returns the traits that a machine's times may be taken from, the nearest first."""
    group = pool.rules(machine).group
    return ("both", group, machine.hardware), ("hardware", machine.hardware), ("group", group)


def _time_of_its_like(
    pool: PoolState, machine: Machine, usual: Mapping[Trait, float]
) -> float | None:
    for trait in _traits_for_times(pool, machine):
        if trait in usual:
            return usual[trait]
    return None


def usual_times(pool: PoolState, time_of: Callable[[Machine], float | None]) -> dict[Trait, float]:
    """Returns the median time of the machines that have each trait, and of the whole pool."""
    times: defaultdict[Trait, list[float]] = defaultdict(list)
    for machine in pool.machines.values():
        seconds = time_of(machine)
        if seconds is not None:
            for trait in (*_traits_for_times(pool, machine), _WHOLE_POOL):
                times[trait].append(seconds)
    return {trait: median(measured) for trait, measured in times.items()}


def estimate(usual: float | None, seconds: float) -> float:
    """Returns the usual time after one more was measured.

    A slow time raises the estimate at once, and a fast one lowers it gradually.
    """
    return max(seconds, 0.7 * (usual or 0.0) + 0.3 * seconds)


def late_after(usual: float) -> float:
    """Returns the seconds after which something that usually takes this long is late."""
    return 1.5 * usual + 30


def usual_boot(pool: PoolState, machine: Machine) -> float:
    """Returns the machine's own boot time, or else that of its like, or else 0."""
    return machine.boot_time or _time_of_its_like(pool, machine, pool.boot_times) or 0.0


def expected_boot(pool: PoolState, machine: Machine) -> float:
    """Returns the usual boot time, or else that of the whole pool, or else a guess."""
    guess = pool.boot_times.get(_WHOLE_POOL, _GUESS * pool.policy.default_rules.timeout)
    return usual_boot(pool, machine) or guess


def usual_warm_up(pool: PoolState, machine: Machine) -> float | None:
    """Returns the machine's own time from joining to being ready, or else that of its like."""
    if machine.warm_up_time is not None:
        return machine.warm_up_time
    return _time_of_its_like(pool, machine, pool.warm_up_times)


def expected_warm_up(pool: PoolState, machine: Machine) -> float:
    """Returns how long to expect of a machine that has just joined, and is not ready."""
    if (usual := usual_warm_up(pool, machine)) is not None:
        return usual
    return 0.0 if _is_closed_alone(pool, machine) else _GUESS * pool.rules(machine).timeout


def _is_closed_alone(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine's START is simply false, and no other that warms up is alike.

    Such a START waits for no check. But where several machines boot so, a script opens it.
    """
    if not any(refusal.kind is RefusalKind.CONSTANT for refusal in machine.refusals):
        return False
    others = (other for other in pool.pending() if other.warm_up and other.name != machine.name)
    return all(other.refusals != machine.refusals for other in others)


def time_to_ready(pool: PoolState, machine: Machine) -> float:
    """Returns the time that is expected from the first order until the machine takes jobs."""
    return expected_boot(pool, machine) + (usual_warm_up(pool, machine) or 0.0)


def note_fit_for_jobs(pool: PoolState, machine: Machine, at: float) -> None:
    """Lengthens the machine's usual warm-up, if it was fit for jobs only at this time.

    A machine may be willing for a while before it has what its jobs ask for.
    """
    seconds = at - machine.since
    is_a_warm_up = machine.state is State.UP and seconds < pool.rules(machine).timeout
    if is_a_warm_up and machine.warm_up_time is not None and seconds > machine.warm_up_time:
        pool.update(machine, warm_up_time=seconds)
