"""Runs the real engine, store and planner against a simulated pool, as the daemon's cycles do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from roosterd.core.actions import (
    Action,
    MarkRequest,
    PowerRequest,
    PowerResult,
    StartdRequest,
    StartdResult,
)
from roosterd.core.enums import Diagnosis, EventKind, PowerOp, State
from roosterd.core.lifecycle import commands, reconcile
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.model import Event, Machine
from roosterd.core.planner.planner import Planner
from roosterd.core.policy import Policy
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.errors import PoolError
from roosterd.power.registry import CAPABILITIES
from roosterd.simulation.pool import SimulatedPool
from roosterd.simulation.settings import configured
from roosterd.store.database import Store

Settings = str | Policy | PolicyFor  # text is TOML

_MOST_ROUNDS = 4  # of turning and acting in one tick; the daemon turns again after each report
_LONGEST_SKIP = 300.0  # below the gap after which the core stops counting hours asleep


class Simulation:
    def __init__(
        self,
        pool: SimulatedPool,
        settings: Settings = "",
        state_dir: Path | None = None,
        *,
        skip_quiet: bool = True,
    ) -> None:
        self.pool, self.clock = pool, pool.clock
        self.events: list[Event] = []
        self.running = True  # while False, only the pool moves
        self.lose_actions = False  # as if roosterd died between each commit and its acts
        self._state_dir, self._skip_quiet = state_dir, skip_quiet
        self._policy_for = _policy_for(settings)
        self.engine = Engine(Store(state_dir), self._policy_for, self.clock)
        self._plan_at = self.clock.elapsed
        self._quiet: tuple[int, float] | None = None  # the pool's changes, and until when

    @property
    def pool_state(self) -> PoolState:
        return self.engine.pool_state

    def __getitem__(self, name: str) -> Machine:
        return self.pool_state.machines[name]

    def names(self, *states: State) -> list[str]:
        return sorted(machine.name for machine in self.pool_state.in_state(*states))

    def seen(self, kind: EventKind, machine: str | None = None) -> list[Event]:
        return [e for e in self.events if e.kind is kind and machine in (None, e.machine)]

    def close(self) -> None:
        self.engine.store.close()

    def restart(self, *, lose_database: bool = False) -> None:
        """kill -9, and a new process. One whose database is lost goes on in memory."""
        if lose_database:
            self._state_dir = None
        store = self.engine.store
        if lose_database or self._state_dir:
            store.close()
            store = Store(self._state_dir)
        self.engine = Engine(store, self._policy_for, self.clock)
        self.pool.planner, self.running = Planner(), True
        self._plan_at, self._quiet = self.clock.elapsed, None

    def reload(self, settings: Settings) -> None:
        self._policy_for, self._quiet = _policy_for(settings), None
        self.engine.reconfigure(self._policy_for)

    def command(self, order: Callable[..., str], machine: str = "", *args: Any) -> str:
        """One of `core.commands`. With no further arguments, it is given by "admin"."""
        self._quiet = None
        with self.engine.deciding() as pool_state:
            subject = [commands.known(pool_state, machine)] if machine else []
            answer = order(pool_state, *subject, *(args or ["admin"]))
        self._action()
        return answer

    def run(self, seconds: float) -> None:
        end = self.clock.elapsed + seconds
        while self.clock.elapsed < end:
            self.tick()
            self.clock.run_to(min(end, self.clock.elapsed + self.pool_state.policy.tick))

    def run_until(self, condition: Callable[[], object], within: float = 3600.0) -> float:
        """The seconds that it took."""
        began = self.clock.elapsed
        while not condition():
            if self.clock.elapsed - began >= within:
                raise TimeoutError(f"it did not happen in {within:g} simulated seconds")
            self.run(self.pool_state.policy.tick)
        return self.clock.elapsed - began

    def tick(self) -> None:
        """Whatever roosterd does at this moment. No time passes."""
        if not self.running:
            return
        due = self.clock.elapsed >= self._plan_at
        if due:
            interval = self.pool_state.policy.negotiation_interval
            self._plan_at = max(self._plan_at + interval, self.clock.elapsed)
        if not (self.engine.take_plan_wanted() or (due and not self._is_quiet())):
            if self._skip_quiet and not self._has_business():
                return
            self.poll_machines()
        else:
            self.negotiate()
        for _ in range(_MOST_ROUNDS):
            self.engine.reconcile()
            if not self._action():
                break

    def poll_machines(self) -> None:
        with suppress(PoolError):
            if view := self.pool.poll_machines(reconcile.machines_to_poll(self.pool_state)):
                self.engine.observe(view)

    def negotiate(self) -> None:
        engine, pool = self.engine, self.pool
        with suppress(PoolError):
            engine.observe(pool.query_pool().view)
            changes = pool.collector.changes
            engine.reconcile(pool.plan(*engine.planner_input()))
            if versions := engine.stale_cached_ads():
                engine.save_cached_ads(pool.cached_ads(versions))
            self._action()
            settled = not (versions or pool.idle or pool.silent_schedds or self._has_timers())
            self._quiet = (changes, self.clock.elapsed + _LONGEST_SKIP) if settled else None

    def _has_business(self) -> bool:
        """Whether a turn between two plans could do anything."""
        now, pool_state = self.clock.now(), self.pool_state
        if self.pool.collector.news() or pool_state.plan is None or not pool_state.may_mark:
            return True
        return any(
            m.wake or needs_polling(m)
            or 0 < m.retry_at <= now or 0 < m.hidden_until <= now
            for m in pool_state.pending()
        )  # fmt: skip

    def _has_timers(self) -> bool:
        """Whether a later plan could differ by the time alone."""
        pool_state = self.pool_state
        idle = (m for m in pool_state.in_state(State.UP) if not m.jobs_running)
        return bool(
            pool_state.global_state.warmup_until
            or any(pool_state.rules(machine).sleep_after for machine in idle)
            or any(rules.holds for rules in pool_state.policy.rules.values())
        )

    def _is_quiet(self) -> bool:
        if not (self._skip_quiet and self._quiet) or self.pool.idle or self._has_business():
            return False
        changes, until = self._quiet
        return changes == self.pool.collector.changes and self.clock.elapsed < until

    def _action(self) -> bool:
        actions, events = self.engine.take_committed()
        self.events += events
        if not actions or self.lose_actions or self.pool_state.policy.dry_run:
            return False
        with self.engine.deciding() as pool_state:
            for action in actions:
                if not isinstance(action, MarkRequest):
                    self._carry_out(pool_state, action)
        for action in actions:
            if isinstance(action, MarkRequest):
                with suppress(PoolError):
                    self._set_marks(action)
        return True

    def _carry_out(self, pool_state: PoolState, action: Action) -> None:
        if isinstance(action, PowerRequest):
            if objection := self._objection(action):
                outcome = PowerResult(
                    diagnosis=Diagnosis.DEVICE_ERROR, detail=f"not sent: {objection}"
                )
            else:
                outcome = self.pool.perform(action.op, action.method, action.machine, action.nic)
            reconcile.on_power_result(pool_state, action, outcome)
        elif isinstance(action, StartdRequest):
            packed_ads = self.engine.store.cached_ads([action.machine]).get(action.machine)
            try:
                error = self.pool.ask_startd(action, packed_ads)
            except PoolError as failure:
                error = str(failure)
            reconcile.on_startd_result(
                pool_state,
                action,
                StartdResult(not_idle=True) if error == "not_idle" else StartdResult(error),
            )

    def _objection(self, action: PowerRequest) -> str:
        try:
            if action.op is PowerOp.CUT:
                return self.pool.why_not_cut(action.machine)
            if action.op is PowerOp.SHUTDOWN:
                seen = self.pool_state.statuses.get(action.machine)
                return self.pool.why_not_shut_down(seen.address) if seen else "it has no ad"
        except PoolError as error:
            return str(error)
        return ""

    def _set_marks(self, action: MarkRequest) -> None:
        view, took = self.pool.set_marks(action.wanted)
        self.engine.observe(view)
        with self.engine.deciding() as pool_state:
            reconcile.on_mark_result(pool_state, took)


def _policy_for(settings: Settings) -> PolicyFor:
    if isinstance(settings, Policy):
        settings = replace(settings, capabilities=CAPABILITIES)
    if isinstance(settings, str):
        return configured(settings).policy
    return (lambda _: settings) if isinstance(settings, Policy) else settings
