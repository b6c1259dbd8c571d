"""Counts boots, failures, sleep and waiting, for the report and for the metrics of groups."""

from collections import Counter
from collections.abc import Iterable

from roosterd.core.enums.events import CounterName, Total
from roosterd.core.lifecycle.state import LetDown, PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import AwaitingJob, Wake

WAIT_BUCKETS = (15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200)


def rounded_wait(seconds: float) -> str:
    """Returns a time rounded to two digits, which keeps rows few and percentiles within 5%."""
    rounded = float(f"{max(seconds, 0):.2g}")
    return f"{rounded:.0f}"


def bucket_of(seconds: float, upper_bounds: Iterable[int]) -> str:
    """Returns the label of the histogram's bucket that the time falls into."""
    for bound in upper_bounds:
        if seconds <= bound:
            return str(bound)
    return "+Inf"


def _count_for_group(pool: PoolState, group: str, total: Total) -> None:
    pool.add_to_day(total, group)
    pool.increment(CounterName.GROUP_WAKES, group, total)


def note_boot(pool: PoolState, machine: Machine, wake: Wake | None) -> None:
    """Counts a boot that roosterd has caused. With no wake, it came after its wake had failed."""
    group = pool.rules(machine).group
    _count_for_group(pool, group, Total.BOOTS)
    pool.add_to_day(Total.MACHINE_BOOTS, group, machine.name)
    if wake and wake.shows_boot_time:
        seconds = pool.now - wake.started_at
        pool.add_to_day(Total.MACHINE_BOOT_SECONDS, group, machine.name, by=seconds)
    else:
        pool.add_to_day(Total.MACHINE_UNTIMED, group, machine.name)
    if wake:
        for user in {share.submitter for share in wake.jobs}:
            pool.add_to_day(Total.USER_BOOTS, group, user)


def note_failure(pool: PoolState, machine: Machine, wake: Wake) -> None:
    group = pool.rules(machine).group
    _count_for_group(pool, group, Total.FAILED_WAKES)
    pool.add_to_day(Total.MACHINE_FAILURES, group, machine.name)
    note_lateness(pool, wake)


def note_lateness(pool: PoolState, wake: Wake) -> None:
    """Keeps the time that a late wake's jobs have waited, for the wake that takes its place."""
    lately = pool.now - pool.policy.default_rules.timeout
    pool.let_down = {
        job_class: let_down for job_class, let_down in pool.let_down.items() if let_down.at > lately
    }
    for share in wake.jobs:
        pool.let_down[share.job_class] = LetDown(wanted_since(pool, wake), at=pool.now)


def wanted_since(pool: PoolState, wake: Wake) -> float:
    """Returns when the wake's jobs first needed a wake.

    A wake stands in for one that let its jobs down if it was queued right afterwards.
    """
    soon = 2 * pool.policy.negotiation_interval + pool.policy.tick
    since = wake.queued_at
    for share in wake.jobs:
        let_down = pool.let_down.get(share.job_class)
        if let_down and 0 <= wake.queued_at - let_down.at <= soon:
            since = min(since, let_down.wanted_since)
    return since


def note_wasted(pool: PoolState, machine: Machine, awaiting: AwaitingJob) -> None:
    """Counts a boot for jobs after which the machine ran none."""
    group = pool.rules(machine).group
    _count_for_group(pool, group, Total.WASTED_BOOTS)
    for user in {share.submitter for share in awaiting.jobs}:
        pool.add_to_day(Total.USER_WASTED, group, user)


def note_waiting(pool: PoolState, machine: Machine, awaiting: AwaitingJob) -> None:
    """Counts the jobs' wait, from when they first needed a wake until the machine was ready."""
    if not awaiting.wanted_at:
        return
    group = pool.rules(machine).group
    seconds = awaiting.at - awaiting.wanted_at
    jobs = sum(share.count for share in awaiting.jobs)
    pool.add_to_day(Total.WAITED, group, rounded_wait(seconds), by=jobs)
    pool.increment(CounterName.WAITS, group, bucket_of(seconds, WAIT_BUCKETS), by=jobs)
    pool.increment(CounterName.WAIT_SECONDS, group, by=jobs * seconds)


def note_sleep(pool: PoolState, sleepers: Iterable[Machine], start: float, end: float) -> None:
    """Counts the time and the energy that these machines have saved between two times."""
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
