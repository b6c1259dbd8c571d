"""All that roosterd knows about the pool: the stored state, and what this process has seen."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.machines import State, Why
from roosterd.core.enums.power import SleepMethod
from roosterd.core.enums.service import Gate, WindowKind
from roosterd.core.enums.wakes import Limit
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle.stored_state import StoredState
from roosterd.core.model.machine import Machine, Startd
from roosterd.core.model.pool import GlobalState
from roosterd.core.planner.plan import MachineInput, Plan
from roosterd.core.policy import MachineRules, Policy


class FirstJob(NamedTuple):
    """An idle machine has started a job, which may be of this kind.

    It is taken to be if a job of the kind has stopped waiting after `since`.
    """

    machine: str
    at: float
    kind: str
    submitter: str
    since: float


class LetDown(NamedTuple):
    """A wake for some jobs has failed, or was overdue."""

    wanted_since: float  # The jobs first needed a wake at this time.
    at: float


class KeptInspection(NamedTuple):
    came_at: float  # The answers came in at this time. `inspection.at` is when it began.
    inspection: Inspection


class StartdGone(NamedTuple):
    startd: int  # This is the startd's DaemonStartTime.
    at: float


class WattReading(NamedTuple):
    at: float
    watts: float
    was_busy: bool


class Timers:
    """Timers pace repeated requests. A task is any hashable value that names one."""

    def __init__(self) -> None:
        self._next_due: dict[object, float] = {}

    def is_due(self, task: object, now: float) -> bool:
        return now >= self._next_due.get(task, 0.0)

    def postpone(self, task: object, until: float) -> None:
        self._next_due[task] = until

    def reset(self, task: object) -> None:
        """Makes the task due at once."""
        self._next_due.pop(task, None)

    def prune(self, now: float) -> None:
        self._next_due = {task: at for task, at in self._next_due.items() if at > now}


class KnownInput(NamedTuple):
    """The planner's input was made from this record and this status."""

    machine: Machine
    status: MachineStatus | None
    input: MachineInput


class PoolState(StoredState):
    """The stored state, the settings, and what this process has seen of the pool.

    Nothing that this class adds to StoredState is stored, and a restart loses all of it.
    """

    def __init__(
        self, policy: Policy, global_state: GlobalState, machines: Iterable[Machine]
    ) -> None:
        super().__init__(global_state, machines)
        self.policy = policy
        # These were learned from the pool, and stay true whatever is rolled back.
        self.plan: Plan | None = None
        self.macs: dict[str, str] = {}  # Each machine owns this MAC. See `macs.assign`.
        self.stand_ins: set[str] = set()  # These offline ads are clones, and stand for no machine.
        # An order for each of these machines was refused for this reason, since the last reload.
        self.shared_bmcs: dict[str, str] = {}
        # These names have only ads that roosterd leaves alone. True means that one has a mark.
        self.ignored: dict[str, bool] = {}
        self.boot_times: Mapping[tuple[str, ...], float] = {}  # See `like_machines.usual_times`.
        self.warm_up_times: Mapping[tuple[str, ...], float] = {}
        self.may_mark = True  # The collector took the last marks that were sent.
        self.plan_wanted = False  # The next plan should not wait for its regular time.
        self._forget_derived_state()

    def _forget_derived_state(self) -> None:
        self.statuses: dict[str, MachineStatus] = {}  # A machine with no ad has no status.
        self._notable: dict[str, MachineStatus] = {}
        self.known_inputs: dict[str, KnownInput] = {}
        self.basis_of_inputs: object = None  # The known inputs are good while this is unchanged.
        self.waits: dict[str, Limit] = {}  # Each queued wake waits for this limit.
        # These machines were up, and the collector has not heard from them since its restart.
        self.unreported: set[str] = set()
        if self.global_state.reports_due:
            self.unreported = {machine.name for machine in self.in_state(State.UP)}
        self._forget_times()

    def _forget_times(self) -> None:
        """Drops all that has a time in it, and so is wrong after a step of the clock."""
        self.timers = Timers()

        # The last query that covered each machine began at this time.
        self.polled_at: dict[str, float] = {}
        self.looked_at = 0.0  # The last query of any machine began then.
        self.counted_at = 0.0  # The last query of all machines began then.
        self.decided: dict[str, Why] = {}  # Each machine's intent has last had this code since.
        self.silent_since: dict[str, float] = {}  # Each schedd has been unreadable since then.

        self.inspections: dict[str, KeptInspection] = {}  # Nothing has outdated these.
        self.inspection_wanted: set[str] = set()  # Each of these is to be inspected once.

        self.first_jobs: list[FirstJob] = []  # No plan has yet shown whose jobs these were.
        self.released_at = 0.0  # An administrator last ended pauses at this time.
        self.let_down: dict[str, LetDown] = {}  # The key is a job class.
        self.ready_at: dict[str, float] = {}  # Each woken machine could take jobs from then on.
        # Each of these machines began to take jobs then, and the negotiator has yet to see that.
        self.opened_at: dict[str, float] = {}
        self.cut_until: dict[str, float] = {}  # A cut may reach each machine up to this time.

        self.opening_since: dict[str, float] = {}  # Each gate was first told to open then.
        self.closing_since: dict[str, float] = {}  # Each node took the order for its gate then.

        # Each of these was released under a command of `maintain`, which still ran at this time.
        self.command_ran_at: dict[str, float] = {}
        self.startds_gone: dict[str, StartdGone] = {}  # The key is a machine under maintenance.

        # Each window, by its name and start, begins to wake its machines so many seconds ahead.
        self.leads: dict[tuple[str, float], float] = {}
        self.watts_read: dict[str, WattReading] = {}

    def copy(self) -> "PoolState":
        """Returns a state on which an order can be tried without effect."""
        copy = PoolState(self.policy, self.global_state, self.machines.values())
        copy.now = self.now
        copy.plan = self.plan
        copy.macs = dict(self.macs)
        copy.shared_bmcs = dict(self.shared_bmcs)
        for name, status in self.statuses.items():
            copy.set_status(name, status)
        return copy

    def rules(self, machine: Machine) -> MachineRules:
        """Returns the machine's settings, as they apply to it just now.

        A barred device takes away the methods that would reach it, and an outage may add a sleep
        method.
        """
        rules = self.policy.rules.get(machine.name, self.policy.default_rules)
        if machine.wrong_device:
            rules = self.policy.without(machine.wrong_device, rules)
        if machine.holds and not rules.sleep_method and machine.is_held_for(WindowKind.OUTAGE):
            rules = replace(rules, sleep_method=self.outage_sleep_method(machine))
        return rules

    def outage_sleep_method(self, machine: Machine) -> SleepMethod | None:
        """Returns how to stop the machine for an outage, if there is a way.

        Any shutdown is better than a power cut, so an outage needs no opt-in.
        """
        rules = self.rules(replace(machine, holds=()))
        if rules.sleep_method:
            return rules.sleep_method
        method = rules.status_method
        if method and self.policy.capabilities[method].confirms_shutdown:
            return SleepMethod(method)
        return None if machine.gate is Gate.NONE else SleepMethod.HIBERNATE

    def set_status(self, name: str, status: MachineStatus | None) -> None:
        """Keeps what the collector shows of a machine. None says that it has no ad."""
        self._notable.pop(name, None)
        if status is None:
            self.statuses.pop(name, None)
            return
        self.statuses[name] = status
        if _is_notable(status):
            self._notable[name] = status

    def last_polled(self, name: str) -> float:
        """Returns when the last query that covered the machine began, or 0.

        Deadlines are compared with this and not with the clock, so none passes in a gap.
        """
        return self.polled_at.get(name, 0.0)

    def last_inspection(self, name: str) -> Inspection | None:
        kept = self.inspections.get(name)
        return kept.inspection if kept else None

    def forget_status(self, name: str) -> None:
        """Leaves the machine as one that no query has covered yet."""
        self.set_status(name, None)
        self.polled_at.pop(name, None)

    def notable(self) -> list[tuple[Machine, MachineStatus]]:
        """Returns the machines with stale ads, a mark, drain, order, shut gate or second startd."""
        return [(self.machines[name], status) for name, status in self._notable.items()]

    def pending_or_notable(self) -> list[tuple[Machine, MachineStatus | None]]:
        """Returns the machines that every pass looks at, each with its status if any."""
        names = self._pending | self._notable
        return [(self.machines[name], self.statuses.get(name)) for name in names]

    def is_collector_young(self) -> bool:
        """Says whether the collector is so new that it may not have heard from every daemon."""
        return self.now - self.global_state.collector_started <= self.policy.settle

    def startds(self, machine: Machine) -> tuple[Startd, ...]:
        """Returns the startds that the collector shows, or may have lost in a restart."""
        if self.is_collector_young():
            return machine.startds
        status = self.statuses.get(machine.name)
        return status.startds if status else ()

    def addresses(self, machine: Machine) -> tuple[str, ...]:
        return tuple(startd.address for startd in self.startds(machine))

    def is_newly_silent(self, schedd: str) -> bool:
        """Says whether the schedd has been unreadable for less than pool.settle.

        One that stays unreadable is left to the negotiator, and delays nothing.
        """
        return self.now - self.silent_since.get(schedd, -math.inf) < self.policy.settle

    def take_if_due(self, task: object, every: float) -> bool:
        """Returns True if the task is due, and then makes it wait for `every` seconds."""
        if not self.timers.is_due(task, self.now):
            return False
        self.timers.postpone(task, self.now + every)
        return True

    def remove(self, name: str) -> None:
        super().remove(name)
        self.forget_status(name)
        self.inspection_wanted.discard(name)
        for by_machine in (
            self.macs,
            self.waits,
            self.shared_bmcs,
            self.watts_read,
            self.inspections,
            self.command_ran_at,
            self.closing_since,
            self.opening_since,
            self.startds_gone,
            self.cut_until,
            self.opened_at,
        ):
            by_machine.pop(name, None)

    def roll_back(self) -> None:
        """Also forgets what was derived from the stored state, so the next query is seen afresh."""
        super().roll_back()
        self._forget_derived_state()

    def shift(self, seconds: float) -> None:
        super().shift(seconds)
        self._forget_times()


def _is_notable(status: MachineStatus) -> bool:
    """Says whether the ads show something that a pass may have to mend or to undo."""
    is_kept_awake = status.live and (status.awake_until or 0) > status.heard
    has_an_order = is_kept_awake or status.drained or status.gate not in (Gate.NONE, Gate.OPEN)
    has_a_mark = status.mark is not None or not status.marks_agree
    return has_an_order or has_a_mark or status.stale or len(status.startds) > 1
