"""Keeps score in a dry run: what the other rooster does, and what roosterd would have done."""

from dataclasses import dataclass

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.lifecycle.wake.wake_queue import describe
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import JobShare
from roosterd.core.planner.plan import Plan

_SLACK = 1.5  # A machine may take so many times as long as the slowest boot that was seen.


@dataclass
class Attempt:
    """condor_rooster has had reason to wake a sleeper since this time, for these jobs."""

    since: float
    jobs: dict[str, JobShare]


class DryRunScore:
    def __init__(self, since: float) -> None:
        self.since, self.boots, self.would_have_booted = since, 0, 0
        self._slept_unused, self._slowest = 0, 0.0
        self._unused: dict[str, int] = {}  # Each startd had counted so many jobs when it came up.
        self._would_be_up: dict[str, tuple[int, float]] = {}  # These are a wake and its time.
        self._attempts: dict[str, Attempt] = {}

    @property
    def ran_nothing(self) -> int:
        return self._slept_unused + len(self._unused)

    def never_woke(self, pool: PoolState) -> dict[str, Attempt]:
        """A machine counts once it has had a whole ROOSTER_INTERVAL, and the time for a boot."""

        def patience(name: str) -> float:
            timeout = abs(pool.policy.interval) + pool.policy.rules_for(name).timeout
            seen = max(abs(pool.policy.interval) + self._slowest, _SLACK * self._slowest)
            return min(timeout, seen) if self._slowest else timeout

        attempts = sorted(self._attempts.items())
        return {name: each for name, each in attempts if pool.now - each.since > patience(name)}

    def note_machines(self, pool: PoolState) -> None:
        """Follows what the open transaction has observed."""
        for name, before in pool.transaction.machines_before.items():
            machine = pool.machines.get(name)
            if before and machine and before.slept_at and machine.state is State.UP:
                self._note_boot(pool, before, machine)
        for name, job_starts in list(self._unused.items()):
            machine, seen = pool.machines.get(name), pool.statuses.get(name)
            if seen and (seen.jobs_running or seen.job_starts > job_starts):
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
        earlier, self._attempts = self._attempts, {}
        for name, jobs in plan.rooster_wakes.items():
            if (machine := pool.machines.get(name)) and machine.state is not State.UP:
                attempt = self._attempts[name] = earlier.get(name, Attempt(pool.now, {}))
                attempt.jobs.update((share.job_class, share) for share in jobs)
        limits = Limits(pool, plan)
        for machine in pool.in_state(State.QUEUED):
            if (wake := machine.wake) and not limits.blocking_in_earnest(machine, wake):
                limits.count(machine, wake)
                self._count_once(pool, machine, wake.id)

    def _count_once(self, pool: PoolState, machine: Machine, wake_id: int) -> None:
        """A machine that is wanted again within its timeout would still have been up."""
        last_id, at = self._would_be_up.get(machine.name, (0, 0.0))
        self._would_be_up[machine.name] = wake_id, pool.now
        if machine.wake and wake_id != last_id and pool.now - at > pool.rules(machine).timeout:
            self.would_have_booted += 1
            detail = describe(machine.wake.jobs)
            pool.record(EventKind.WOULD_WAKE, machine, machine.wake.cause, None, **detail)
