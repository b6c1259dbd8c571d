"""Counts boots, failures, sleep and waiting, for the report and for the metrics of groups."""

from collections import Counter
from collections.abc import Iterable

from roosterd.core.enums.events import CounterName, Total
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import AwaitingJob, Wake

WAIT_BUCKETS = (15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200)


def rounded_wait(seconds: float) -> str:
    """Two digits keep the rows few, and a percentile right to within 5%."""
    return f"{float(f'{max(seconds, 0):.2g}'):.0f}"


def _count(
    pool: PoolState, machine: Machine, total: Total, also: Total, names: Iterable[str]
) -> str:
    group = pool.rules(machine).group
    pool.add_to_day(total, group)
    pool.increment(CounterName.GROUP_WAKES, group, total)
    for name in set(names):
        pool.add_to_day(also, group, name)
    return group


def note_boot(pool: PoolState, machine: Machine, wake: Wake | None) -> None:
    """With no wake, the machine has come up after its wake had failed."""
    group = _count(pool, machine, Total.BOOTS, Total.MACHINE_BOOTS, [machine.name])
    if wake and not (wake.unseen or wake.cycled):
        pool.add_to_day(Total.MACHINE_BOOT_SECONDS, group, machine.name, pool.now - wake.started_at)
    else:
        pool.add_to_day(Total.MACHINE_UNTIMED, group, machine.name)
    for user in {share.submitter for share in wake.jobs} if wake else ():
        pool.add_to_day(Total.USER_BOOTS, group, user)


def note_failure(pool: PoolState, machine: Machine, wake: Wake) -> None:
    """The wake that takes this one's place inherits the time that its jobs have waited."""
    _count(pool, machine, Total.FAILED_WAKES, Total.MACHINE_FAILURES, [machine.name])
    note_lateness(pool, wake)


def note_lateness(pool: PoolState, wake: Wake) -> None:
    lately = pool.now - pool.policy.default_rules.timeout
    pool.let_down = {key: each for key, each in pool.let_down.items() if each[1] > lately}
    for share in wake.jobs:
        pool.let_down[share.job_class] = wanted_since(pool, wake), pool.now


def wanted_since(pool: PoolState, wake: Wake) -> float:
    """A wake stands in for one that let its jobs down if it was queued right afterwards."""
    earlier = filter(None, (pool.let_down.get(share.job_class) for share in wake.jobs))
    soon = 2 * pool.policy.negotiation_interval + pool.policy.tick
    starts = (since for since, at in earlier if 0 <= wake.queued_at - at <= soon)
    return min([wake.queued_at, *starts])


def note_wasted(pool: PoolState, machine: Machine, awaiting: AwaitingJob) -> None:
    users = (share.submitter for share in awaiting.jobs)
    _count(pool, machine, Total.WASTED_BOOTS, Total.USER_WASTED, users)


def note_waiting(pool: PoolState, machine: Machine, awaiting: AwaitingJob) -> None:
    """The jobs have waited from when they first needed a wake until the machine joined."""
    if not awaiting.wanted_at:
        return
    group, seconds = pool.rules(machine).group, awaiting.at - awaiting.wanted_at
    jobs = sum(share.count for share in awaiting.jobs)
    pool.add_to_day(Total.WAITED, group, rounded_wait(seconds), jobs)
    bucket = next((str(bound) for bound in WAIT_BUCKETS if seconds <= bound), "+Inf")
    pool.increment(CounterName.WAITS, group, bucket, by=jobs)
    pool.increment(CounterName.WAIT_SECONDS, group, by=jobs * seconds)


def note_sleep(pool: PoolState, sleepers: Iterable[Machine], start: float, end: float) -> None:
    pool.transaction.seen = start, end
    alike = Counter((rules.group, rules.watts) for rules in map(pool.rules, sleepers))
    for (group, watts), count in alike.items():
        seconds = count * (end - start)
        pool.increment(CounterName.SECONDS_ASLEEP, group, by=seconds)
        pool.increment(CounterName.JOULES_SAVED, group, by=seconds * watts)
        pool.add_to_day(Total.SECONDS_ASLEEP, group, by=seconds)
        if watts:
            pool.add_to_day(Total.JOULES_SAVED, group, by=seconds * watts)
        else:
            pool.add_to_day(Total.SECONDS_WITHOUT_WATTS, group, by=seconds)
