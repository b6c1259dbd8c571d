"""Counts boots, failures, waiting, time and energy, for the report and the metrics of groups."""

from collections import Counter
from collections.abc import Iterable

from roosterd.core.enums.events import CounterName, Total
from roosterd.core.enums.machines import POWERED_OFF, State
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import LetDown, PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import AwaitingJob, Wake

WAIT_BUCKETS = (15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200)
_LONGEST_STRETCH = 600.0  # A longer time between two queries is a gap, and is not counted.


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


def count_time(pool: PoolState, at: float) -> None:
    """Counts the time since the last query of the whole pool, unless that was a gap.

    This must come before the new answer is taken in. Only then do the records and the intents
    that were decided for them describe the time that has passed.
    """
    seconds = at - pool.counted_at
    if 0 < seconds < max(_LONGEST_STRETCH, 4 * pool.policy.negotiation_interval):
        pool.transaction.seen = pool.counted_at, at
        _count_machines(pool, seconds)
    pool.counted_at = at
    pool.decided.clear()


def note_pool_unseen(pool: PoolState) -> None:
    """Makes a gap of the time around a query that has failed, however short that is."""
    pool.counted_at = 0.0


def _count_machines(pool: PoolState, seconds: float) -> None:
    """Adds these seconds to the totals once for each machine, by what it was doing."""
    alike = Counter[tuple[Total, str, str, float, float]]()
    for machine in pool.machines.values():
        if machine.state is State.MISSING and not machine.was_ever_seen:
            continue  # It is only a name that a command or a file has given.
        rules = pool.rules(machine)
        total = _total_for(pool, machine)
        why = ""
        if total is Total.SECONDS_IDLE:
            why = pool.decided.get(machine.name, "")
            pool.add_to_day(Total.MACHINE_SECONDS_IDLE, rules.group, machine.name, by=seconds)
        alike[total, why, rules.group, rules.watts, rules.busy_watts] += 1
    for (total, why, group, watts, busy_watts), count in alike.items():
        machine_seconds = count * seconds
        pool.add_to_day(Total.SECONDS_OBSERVED, group, by=machine_seconds)
        pool.add_to_day(total, group, why, by=machine_seconds)
        if total is Total.SECONDS_ASLEEP:
            _count_sleep(pool, group, machine_seconds, watts)
        elif total is Total.SECONDS_BUSY:
            _count_use(pool, Total.JOULES_BUSY, group, "", machine_seconds, watts, busy_watts)
        elif total is Total.SECONDS_IDLE:
            _count_use(pool, Total.JOULES_IDLE, group, why, machine_seconds, watts, watts)


def _total_for(pool: PoolState, machine: Machine) -> Total:
    """Returns the one total that the machine's time goes to. One that boots is on and idle."""
    if machine.state in POWERED_OFF:
        return Total.SECONDS_ASLEEP
    if machine.state is State.MISSING or machine.name in pool.unreported:
        return Total.SECONDS_UNKNOWN
    return Total.SECONDS_BUSY if emptiness.has_jobs(machine) else Total.SECONDS_IDLE


def _count_sleep(pool: PoolState, group: str, seconds: float, watts: float) -> None:
    """Counts the energy that sleepers did not use. In a dry run, that is not roosterd's saving."""
    joules_saved = 0.0 if pool.policy.dry_run else seconds * watts
    pool.increment(CounterName.SECONDS_ASLEEP, group, by=seconds)
    pool.increment(CounterName.JOULES_SAVED, group, by=joules_saved)
    if watts:
        pool.add_to_day(Total.JOULES_SAVED, group, by=joules_saved)
        pool.add_to_day(Total.JOULES_IF_LEFT_ON, group, by=seconds * watts)
    else:
        pool.add_to_day(Total.SECONDS_WITHOUT_WATTS, group, by=seconds)


def _count_use(
    pool: PoolState, total: Total, group: str, why: str, seconds: float, watts: float, draw: float
) -> None:
    """Counts the energy of machines that were on, and drew `draw` but no less than `watts`.

    A machine with only `busy_watts` is left out, since its use with no saving would skew the share.
    """
    if not watts:
        pool.add_to_day(Total.SECONDS_ON_WITHOUT_WATTS, group, by=seconds)
        return
    if not draw:
        pool.add_to_day(Total.SECONDS_WITHOUT_BUSY_WATTS, group, by=seconds)
    joules = seconds * max(draw, watts)
    pool.add_to_day(total, group, why, by=joules)
    pool.add_to_day(Total.JOULES_IF_LEFT_ON, group, by=joules)
