"""Runs the real engine, store and planner against a simulated pool, as the daemon's cycles do."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from roosterd.core import commands, rooster
from roosterd.core.acts import Act, Errand, Marks, Switch
from roosterd.core.ledger import Ledger
from roosterd.core.model import Event, Machine, Outcome
from roosterd.core.planner import Planner
from roosterd.core.policy import Policy
from roosterd.core.terms import Diagnosis, EventKind, Order, State
from roosterd.daemon.engine import Engine, PolicyFor
from roosterd.pool.errors import PoolError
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
        self.lose_acts = False  # as if roosterd died between each commit and its acts
        self._state_dir, self._skip_quiet = state_dir, skip_quiet
        self._policy_for = _policy_for(settings)
        self.engine = Engine(Store(state_dir), self._policy_for, self.clock)
        self._plan_at = self.clock.elapsed
        self._quiet: tuple[int, float] | None = None  # the pool's changes, and until when

    @property
    def ledger(self) -> Ledger:
        return self.engine.ledger

    def __getitem__(self, name: str) -> Machine:
        return self.ledger.machines[name]

    def names(self, *states: State) -> list[str]:
        return sorted(machine.name for machine in self.ledger.in_state(*states))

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
        with self.engine.deciding() as ledger:
            subject = [commands.known(ledger, machine)] if machine else []
            answer = order(ledger, *subject, *(args or ["admin"]))
        self._act()
        return answer

    def run(self, seconds: float) -> None:
        end = self.clock.elapsed + seconds
        while self.clock.elapsed < end:
            self.tick()
            self.clock.run_to(min(end, self.clock.elapsed + self.ledger.policy.tick))

    def run_until(self, condition: Callable[[], object], within: float = 3600.0) -> float:
        """The seconds that it took."""
        began = self.clock.elapsed
        while not condition():
            if self.clock.elapsed - began >= within:
                raise TimeoutError(f"it did not happen in {within:g} simulated seconds")
            self.run(self.ledger.policy.tick)
        return self.clock.elapsed - began

    def tick(self) -> None:
        """Whatever roosterd does at this moment. No time passes."""
        if not self.running:
            return
        due = self.clock.elapsed >= self._plan_at
        if due:
            interval = self.ledger.policy.negotiation_interval
            self._plan_at = max(self._plan_at + interval, self.clock.elapsed)
        if not (self.engine.take_wish_for_plan() or (due and not self._is_quiet())):
            if self._skip_quiet and not self._has_business():
                return
            self.glance()
        else:
            self.negotiate()
        for _ in range(_MOST_ROUNDS):
            self.engine.turn()
            if not self._act():
                break

    def glance(self) -> None:
        with suppress(PoolError):
            if census := self.pool.glance(rooster.watched(self.ledger)):
                self.engine.observe(census)

    def negotiate(self) -> None:
        engine, pool = self.engine, self.pool
        with suppress(PoolError):
            engine.observe(pool.survey().census)
            changes = pool.collector.changes
            engine.turn(pool.plan(*engine.situation()))
            if versions := engine.stale_portraits():
                engine.keep_portraits(pool.portraits(versions))
            self._act()
            settled = not (versions or pool.idle or pool.silent_schedds or self._has_timers())
            self._quiet = (changes, self.clock.elapsed + _LONGEST_SKIP) if settled else None

    def _has_business(self) -> bool:
        """Whether a turn between two plans could do anything."""
        now, ledger = self.clock.now(), self.ledger
        if self.pool.collector.news() or ledger.plan is None or not ledger.may_mark:
            return True
        return any(
            m.wake or m.hold or m.stop or m.arrival or m.gated or m.restore_ad
            or 0 < m.retry_at <= now or 0 < m.hidden_until <= now
            for m in ledger.attended()
        )  # fmt: skip

    def _has_timers(self) -> bool:
        """Whether a later plan could differ by the time alone."""
        ledger = self.ledger
        idle = (m for m in ledger.in_state(State.UP) if not m.jobs_running)
        return bool(
            ledger.farm.doubt_until
            or any(ledger.rules(machine).sleep_after for machine in idle)
            or any(rules.holds for rules in ledger.policy.rules.values())
        )

    def _is_quiet(self) -> bool:
        if not (self._skip_quiet and self._quiet) or self.pool.idle or self._has_business():
            return False
        changes, until = self._quiet
        return changes == self.pool.collector.changes and self.clock.elapsed < until

    def _act(self) -> bool:
        acts, events = self.engine.take()
        self.events += events
        if not acts or self.lose_acts or self.ledger.policy.dry_run:
            return False
        with self.engine.deciding() as ledger:
            for act in acts:
                if not isinstance(act, Marks):
                    self._carry_out(ledger, act)
        for act in acts:
            if isinstance(act, Marks):
                with suppress(PoolError):
                    self._set_marks(act)
        return True

    def _carry_out(self, ledger: Ledger, act: Act) -> None:
        if isinstance(act, Switch):
            if objection := self._objection(act):
                outcome = Outcome(diagnosis=Diagnosis.DEVICE_ERROR, detail=f"not sent: {objection}")
            else:
                outcome = self.pool.perform(act.order, act.method, act.machine, act.nic)
            rooster.switched(ledger, act, outcome)
        elif isinstance(act, Errand):
            portrait = self.engine.store.portraits([act.machine]).get(act.machine)
            try:
                error = self.pool.run_errand(act, portrait)
            except PoolError as failure:
                error = str(failure)
            rooster.ran(ledger, act, error)

    def _objection(self, act: Switch) -> str:
        try:
            if act.order is Order.CUT:
                return self.pool.why_not_cut(act.machine)
            if act.order is Order.SHUTDOWN:
                seen = self.ledger.sightings.get(act.machine)
                return self.pool.why_not_shut_down(seen.address) if seen else "it has no ad"
        except PoolError as error:
            return str(error)
        return ""

    def _set_marks(self, act: Marks) -> None:
        census, took = self.pool.set_marks(act.wanted)
        self.engine.observe(census)
        with self.engine.deciding() as ledger:
            rooster.marked(ledger, took)


def _policy_for(settings: Settings) -> PolicyFor:
    if isinstance(settings, str):
        return configured(settings).policy
    return (lambda _: settings) if isinstance(settings, Policy) else settings
