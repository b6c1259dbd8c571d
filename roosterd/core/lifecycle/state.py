"""All that roosterd knows about the pool: the stored state, and what this process has seen."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import SleepMethod
from roosterd.core.enums.service import Gate, WindowKind
from roosterd.core.enums.wakes import Limit
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle.stored_state import StoredState
from roosterd.core.lifecycle.timers import Timers
from roosterd.core.model.machine import Machine, Startd
from roosterd.core.model.pool import GlobalState
from roosterd.core.planner.plan import MachineInput, Plan
from roosterd.core.policy import MachineRules, Policy


class FirstJob(NamedTuple):
    """An idle machine has started a job, which is of this kind if one has stopped waiting since."""

    machine: str
    at: float
    kind: str
    submitter: str
    since: float


class KnownInput(NamedTuple):
    """The planner's input was made from this record and this status."""

    machine: Machine
    status: MachineStatus | None
    input: MachineInput


class PoolState(StoredState):
    """Nothing that this class adds to StoredState is stored, and a restart loses all of it."""

    def __init__(
        self, policy: Policy, global_state: GlobalState, machines: Iterable[Machine]
    ) -> None:
        super().__init__(global_state, machines)
        self.policy = policy
        # These were learned from the pool, and stay true whatever is rolled back.
        self.plan: Plan | None = None
        self.macs: dict[str, str] = {}
        self.stand_ins: set[str] = set()  # These offline ads are clones, and stand for no machine.
        # An order for each of these machines was refused for this reason, since the last reload.
        self.shared_bmcs: dict[str, str] = {}
        # These names have only ads that roosterd leaves alone. True means that one has a mark.
        self.ignored: Mapping[str, bool] = {}
        self.boot_times: Mapping[tuple[str, ...], float] = {}  # See `like_machines.usual_times`.
        self.warm_up_times: Mapping[tuple[str, ...], float] = {}
        self.may_mark = True
        self.plan_wanted = False
        self._forget_derived_state()

    def _forget_derived_state(self) -> None:
        self.statuses: dict[str, MachineStatus] = {}
        self._notable: dict[str, MachineStatus] = {}
        self.input_cache: tuple[object, dict[str, KnownInput]] = None, {}
        self.waits: dict[str, Limit] = {}  # Each queued wake waits for this limit.
        # These machines were up, and the collector has not heard from them since its restart.
        up = self.in_state(State.UP) if self.global_state.reports_due else ()
        self.unreported = {machine.name for machine in up}
        self._forget_times()

    def _forget_times(self) -> None:
        # The last query that covered each machine began at this time.
        self.polled_at: dict[str, float] = {}
        self.looked_at = 0.0  # The last query of any machine began then.
        self.counted_at = 0.0  # The last query of all machines began then.
        self.timers = Timers()
        self.first_jobs: list[FirstJob] = []
        self.released_at = 0.0  # An administrator last ended pauses at this time.
        # Each job class had waited since the first time when, at the second, its wake failed.
        self.let_down: dict[str, tuple[float, float]] = {}
        self.ready_at: dict[str, float] = {}  # Each woken machine could take jobs from then on.
        self.silent_since: dict[str, float] = {}  # The key is a schedd.
        self.opening_since: dict[str, float] = {}  # Each gate was first told to open then.
        self.closing_since: dict[str, float] = {}  # Each node took the order for its gate then.
        # Each machine's last inspection came in at this time, and nothing has outdated it.
        self.inspections: dict[str, tuple[float, Inspection]] = {}
        self.cut_until: dict[str, float] = {}  # A cut may reach each machine up to this time.
        self.inspection_wanted: set[str] = set()  # Each of these is to be inspected once.
        # Each of these was released under a command of `maintain`, which still ran at this time.
        self.command_ran_at: dict[str, float] = {}
        # This startd of each machine under maintenance was found gone at this time.
        self.gone_at: dict[str, tuple[int, float]] = {}
        # Each window, by its name and start, begins to wake its machines so many seconds ahead.
        self.leads: dict[tuple[str, float], float] = {}
        # Each machine was read at this time to draw so many watts, and had jobs or none.
        self.watts_read: dict[str, tuple[float, float, bool]] = {}

    def copy(self) -> "PoolState":
        """Returns a state on which an order can be tried without effect."""
        copy = PoolState(self.policy, self.global_state, self.machines.values())
        copy.now, copy.plan = self.now, self.plan
        copy.macs, copy.shared_bmcs = dict(self.macs), dict(self.shared_bmcs)
        for name, status in self.statuses.items():
            copy.set_status(name, status)
        return copy

    def rules(self, machine: Machine) -> MachineRules:
        """The rules of a machine whose device is barred lack the methods that would reach it."""
        rules = self.policy.rules.get(machine.name, self.policy.default_rules)
        if machine.wrong_device:
            rules = self.policy.without(machine.wrong_device, rules)
        if machine.holds and not rules.sleep_method and machine.is_held_for(WindowKind.OUTAGE):
            rules = replace(rules, sleep_method=self.outage_sleep_method(machine))
        return rules

    def outage_sleep_method(self, machine: Machine) -> SleepMethod | None:
        """Any shutdown is better than a power cut, so an outage needs no opt-in."""
        rules = self.rules(replace(machine, holds=()))
        if rules.sleep_method:
            return rules.sleep_method
        if (method := rules.status_method) and self.policy.capabilities[method].confirms_shutdown:
            return SleepMethod(method)
        return None if machine.gate is Gate.NONE else SleepMethod.HIBERNATE

    def set_status(self, name: str, status: MachineStatus | None) -> None:
        self._notable.pop(name, None)
        if status is None:
            self.statuses.pop(name, None)
            return
        self.statuses[name] = status
        unusual = (
            status.gate not in (Gate.NONE, Gate.OPEN) or not status.marks_agree or status.stale
        )
        is_kept_awake = status.live and (status.awake_until or 0) > status.heard
        if unusual or len(status.startds) > 1 or status.mark or status.drained or is_kept_awake:
            self._notable[name] = status

    def forget_status(self, name: str) -> None:
        """Leaves the machine as one that no query has covered yet."""
        self.set_status(name, None)
        self.polled_at.pop(name, None)

    def notable(self) -> list[tuple[Machine, MachineStatus]]:
        """Returns the machines with stale ads, a mark, drain, order, shut gate or second startd."""
        return [(self.machines[name], status) for name, status in self._notable.items()]

    def pending_or_notable(self) -> list[tuple[Machine, MachineStatus | None]]:
        names = self._pending | self._notable
        return [(self.machines[name], self.statuses.get(name)) for name in names]

    def is_collector_young(self) -> bool:
        """A collector that has just started may not have heard from every daemon."""
        return self.now - self.global_state.collector_started <= self.policy.settle

    def startds(self, machine: Machine) -> tuple[Startd, ...]:
        """Returns those that the collector shows, and those that it may have lost in a restart."""
        if self.is_collector_young():
            return machine.startds
        seen = self.statuses.get(machine.name)
        return seen.startds if seen else ()

    def addresses(self, machine: Machine) -> tuple[str, ...]:
        return tuple(startd.address for startd in self.startds(machine))

    def is_newly_silent(self, schedd: str) -> bool:
        """A schedd that stays unreadable is left to the negotiator, and holds nothing up."""
        return self.now - self.silent_since.get(schedd, -math.inf) < self.policy.settle

    def due(self, task: object, every: float) -> bool:
        return self.timers.due(task, self.now, every)

    def remove(self, name: str) -> None:
        super().remove(name)
        self.set_status(name, None)
        times = self.polled_at, self.closing_since, self.opening_since, self.gone_at, self.cut_until
        self.inspections.pop(name, None)
        self.command_ran_at.pop(name, None)
        self.inspection_wanted.discard(name)
        for table in (self.macs, self.waits, self.shared_bmcs, self.watts_read, *times):
            table.pop(name, None)

    def roll_back(self) -> None:
        """Also forgets what was derived from the stored state, so the next query is seen afresh."""
        super().roll_back()
        self._forget_derived_state()

    def shift(self, seconds: float) -> None:
        super().shift(seconds)
        self._forget_times()
