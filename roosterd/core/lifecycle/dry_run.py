"""Keeps score in a dry run: what the other rooster does, and what roosterd would have done."""

from dataclasses import dataclass

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.lifecycle.wake.wake_queue import describe
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import JobShare, Wake
from roosterd.core.planner.plan import Plan

_SLACK = 1.5  # A machine may take so many times as long as the slowest boot that was seen.


@dataclass
class Attempt:
    """condor_rooster has had reason to wake a sleeper since this time, for these jobs."""

    since: float
    jobs: dict[str, JobShare]


class DryRunScore:
    """The boots that a dry run has watched, beside those that roosterd would have caused."""

    def __init__(self, since: float) -> None:
        self.since = since
        self.boots = 0  # So many sleepers have come up, none of them by roosterd's doing.
        self.would_have_booted = 0
        self._slept_unused = 0  # So many of those boots have ended without a job.
        self._slowest = 0.0  # This is the longest time from an attempt to its boot.
        # These have booted and run no job yet. Each startd had counted so many when it came up.
        self._unused: dict[str, int] = {}
        # roosterd would have woken these. Each has its wake's id, and when it was last wanted.
        self._would_be_up: dict[str, tuple[int, float]] = {}
        self._attempts: dict[str, Attempt] = {}

    @property
    def ran_nothing(self) -> int:
        """Returns the number of boots after which no job has run."""
        return self._slept_unused + len(self._unused)

    def never_woke(self, pool: PoolState) -> dict[str, Attempt]:
        """Returns the sleepers that the other rooster should have brought up by now."""
        return {
            name: attempt
            for name, attempt in sorted(self._attempts.items())
            if pool.now - attempt.since > self._patience(pool, name)
        }

    def _patience(self, pool: PoolState, name: str) -> float:
        """Returns a whole ROOSTER_INTERVAL and the time for a boot, as far as that is known."""
        interval = abs(pool.policy.interval)
        by_timeout = interval + pool.policy.rules_for(name).timeout
        if not self._slowest:
            return by_timeout
        by_experience = max(interval + self._slowest, _SLACK * self._slowest)
        return min(by_timeout, by_experience)

    def note_machines(self, pool: PoolState) -> None:
        """Follows what the open transaction has observed."""
        for name, before in pool.transaction.machines_before.items():
            machine = pool.machines.get(name)
            if before and machine and before.slept_at and machine.state is State.UP:
                self._note_boot(pool, before, machine)
        for name, job_starts in list(self._unused.items()):
            machine = pool.machines.get(name)
            status = pool.statuses.get(name)
            if status and (status.jobs_running or status.job_starts > job_starts):
                del self._unused[name]
            elif not machine or machine.state is not State.UP:
                del self._unused[name]
                self._slept_unused += 1
        for event in pool.transaction.events:
            if event.kind is EventKind.ASLEEP:  # It would have slept under roosterd too.
                self._would_be_up.pop(event.machine, None)

    def _note_boot(self, pool: PoolState, before: Machine, machine: Machine) -> None:
        self.boots += 1
        has_resumed = before.startd == machine.startd
        self._unused[machine.name] = pool.statuses[machine.name].job_starts if has_resumed else 0
        if attempt := self._attempts.pop(machine.name, None):
            self._slowest = max(self._slowest, pool.now - attempt.since)

    def note_plan(self, pool: PoolState, plan: Plan) -> None:
        """Notes whom the other rooster has reason to wake, and whom roosterd would start now."""
        earlier = self._attempts
        self._attempts = {}
        for name, jobs in plan.rooster_wakes.items():
            machine = pool.machines.get(name)
            if machine and machine.state is not State.UP:
                attempt = earlier.get(name, Attempt(pool.now, {}))
                attempt.jobs.update((share.job_class, share) for share in jobs)
                self._attempts[name] = attempt
        limits = Limits(pool, plan)
        for machine in pool.in_state(State.QUEUED):
            wake = machine.wake
            if wake and not limits.blocking_in_earnest(machine, wake):
                limits.count(machine, wake)
                self._count_once(pool, machine, wake)

    def _count_once(self, pool: PoolState, machine: Machine, wake: Wake) -> None:
        """Counts a boot that roosterd would have caused.

        A machine that is wanted again within its timeout would still have been up.
        """
        last_id, last_wanted = self._would_be_up.get(machine.name, (0, 0.0))
        self._would_be_up[machine.name] = wake.id, pool.now
        if wake.id != last_id and pool.now - last_wanted > pool.rules(machine).timeout:
            self.would_have_booted += 1
            pool.record(EventKind.WOULD_WAKE, machine, wake.cause, **describe(wake.jobs))
