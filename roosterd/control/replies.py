"""The shapes of the control socket's replies and of `--json` reports. Field names are public.

A code arrives as a plain string that equals its enum's member. Compare it with `==`, never `is`.
"""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import Condition, Doubt, Mark, State, Want, Why
from roosterd.core.enums.power import PowerState
from roosterd.core.enums.service import CommandResult, Gate, GateStage, MaintenanceStage, WindowKind
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit


class JobsReport(TypedDict):
    job_class: str
    count: int
    schedd: str
    user: str
    job_ids: str


class WakeReport(TypedDict):
    id: int
    cause: Cause
    waits_for: Limit | None
    method: str | None
    attempt: int
    started_at: float | None  # The three times are None while the wake is queued.
    due_at: float | None
    deadline: float | None
    power: PowerState | None
    diagnosis: Diagnosis | None
    overdue: bool
    called_off: bool
    jobs: list[JobsReport]


class WarmUpReport(TypedDict):
    since: float
    due_at: float | None  # This is None until a warm-up of the machine or its like has been seen.
    deadline: float
    overdue: bool


class HoldReport(TypedDict):
    reason: str
    by: str
    since: float
    until: float
    file: str
    then_off: bool
    evict_at: float
    source: WindowKind | None


class MaintenanceReport(TypedDict):
    reason: str
    by: str
    stage: MaintenanceStage
    since: float
    output: str


class WindowReport(TypedDict):
    kind: WindowKind
    name: str
    hosts: str  # The selection is as it was written, and empty for the whole pool.
    machines: int
    by: str
    file: str
    start: float
    end: float | None
    holds_from: float | None  # These three times are None if the window does no such thing.
    wakes_from: float | None
    powers_down_from: float | None
    evict: bool
    evicts_from: float | None
    spares: int | None
    max_watts: float | None
    drain_to_cap: bool


class CapReport(TypedDict):
    name: str
    max_watts: float
    watts: float
    watts_read: float  # Devices reported this part of `watts`. The rest is from the settings.
    without_watts: int  # So many machines that are on count as nothing.
    drain_to_cap: bool
    until: float | None


class IntentReport(TypedDict):
    want: Want
    why: Why
    until: float | None
    detail: str


class DoubtReport(TypedDict):
    kind: Doubt
    detail: str


class MachineReport(TypedDict):
    name: str
    state: State
    since: float
    condition: Condition | None  # Only a machine that is up has one.
    refusal: str | None  # This says what keeps jobs off it, or did when it went to sleep.
    warm_up: WarmUpReport | None
    intent: IntentReport | None  # This is None where the daemon's plan is needed and unknown.
    in_use_by: str | None  # This says who or what uses the machine outside HTCondor.
    empty: bool  # The machine is held, and is proven to have no job.
    doubt: DoubtReport | None  # The last inspection found this against that proof.
    group: str
    mac: str | None
    jobs_running: int
    job_ids: Sequence[str]
    failures: int  # So many wakes in a row have failed.
    failed_wakes: int  # So many have failed in all.
    diagnosis: Diagnosis | None
    retry_at: float | None
    mark: Mark | None
    gate: Gate
    gate_failure: GateStage | None
    hold: HoldReport | None  # This is the last of `holds`.
    holds: list[HoldReport]
    device_doubt: str | None  # The text says why the machine's device is not used.
    stopping: str | None  # This is the reason for a power-down that is under way.
    boots: int
    expected_demand: bool  # The machine is idle, and kept up for jobs to come.
    kept_on_by: str | None  # This is the name of a window.
    stays_awake: bool  # The node has taken the order not to hibernate.
    maintenance: list[MaintenanceReport]
    power_cut: bool
    retiring: bool
    watts: float
    boot_time: float | None
    warm_up_time: float | None
    woke_by: str | None
    wake: WakeReport | None


class PauseReport(TypedDict):
    by: str
    since: float


class DisagreementReport(TypedDict):
    kind: Disagreement
    user: str  # The user is empty for jobs that were not read.
    schedd: str
    jobs: int
    job_ids: str  # The ids are a sample.
    machines: list[str]


class NeverSeenReport(TypedDict):
    """Only the inventory knows this machine."""

    name: str
    group: str


class RemoteReport(TypedDict):
    host: str
    heard: float
    notes: list[str]


class NeverWokeReport(TypedDict):
    name: str
    since: float  # condor_rooster has had reason to wake the machine since this time.
    jobs: list[JobsReport]


class DryRunReport(TypedDict):
    since: float
    boots: int  # Something else than roosterd has woken so many sleepers.
    ran_nothing: int
    would_have_booted: int
    never_woke: list[NeverWokeReport]


class Overview(TypedDict):
    """These fields of a status need the daemon's plan, its database or its view of the pool."""

    pool_in_doubt: bool
    pool_in_doubt_until: float | None
    planned_at: float | None
    idle_jobs: dict[Reason, int]
    disagreements: list[DisagreementReport]
    machine_hours_asleep: float
    kwh_saved: float


class StatusReply(Overview):
    now: float
    paused: PauseReport | None
    dry_run: bool
    breaker_open: bool
    may_mark: bool
    states: dict[State, int]
    machines: list[MachineReport]
    windows: list[WindowReport]  # These are in force or to come, the earliest first.
    caps: list[CapReport]
    never_seen: NotRequired[list[NeverSeenReport]]
    remote: NotRequired[RemoteReport]  # The report was made from roosterd's ad, on another host.
    standby: NotRequired[str | None]  # A standby names the active host here, or has "".
    hold_list_in_force: NotRequired[bool]  # The collector keeps held machines from the negotiator.
    trial: NotRequired[DryRunReport | None]
    running: bool
    troubles: Sequence[Mapping[str, object]]  # Each has a kind, a subject and a message.


class PlannedWake(TypedDict):
    name: str
    cause: Cause
    waits_for: Limit | None
    jobs: list[JobsReport]


class PlanReport(TypedDict):
    wake: list[PlannedWake]
    waking: list[str]
    hide: list[str]
    idle_jobs: dict[Reason, int]
    complete: bool
    notes: list[str]


class EventDetail(TypedDict, total=False):
    """The details that commands read. The event's kind decides which it has, and it has others."""

    after: str
    attempt: float
    blamed: bool
    by: str
    device: str
    end: float
    failures: float
    gone: list[str]
    hosts: str
    job_ids: list[str]
    jobs: float
    message: str
    method: str
    note: str
    seconds: float
    start: float
    user: str
    users: list[str]


class EventReport(TypedDict):
    id: int
    at: float
    kind: EventKind
    machine: str
    reason: str
    wake_id: int | None
    state: State | None
    detail: EventDetail


class EventsReply(TypedDict):
    events: list[EventReport]
    left_out: int  # So many earlier events are past the `most` of the request.
    known_since: NotRequired[float]  # On another host, earlier events are not known.
    more: bool


class StateReply(TypedDict):
    image: list[str]  # `state/image.py` writes and reads these lines.


class OrderReply(TypedDict):
    results: dict[str, CommandResult]
    after_id: int  # The events of this order have higher ids.
    # The order ended these holds, and left those.
    lifted: dict[str, list[HoldReport]]
    holds: dict[str, list[HoldReport]]
    running: NotRequired[bool]  # The field is there, and false, if no daemon took the order.


class SkippedReply(TypedDict):
    skipped: dict[str, str]


class WindowsReply(TypedDict):
    added: WindowReport | None
    removed: list[WindowReport]
    # These machines cannot take their whole part in an outage. The keys say what they lack.
    obstacles: dict[str, list[str]]
    running: NotRequired[bool]


class PauseReply(TypedDict):
    result: CommandResult


class SettingReport(TypedDict):
    key: str
    value: str
    source: str
    set_by: NotRequired[str]
    set_at: NotRequired[float]


class ConfigReply(TypedDict):
    file: str | None
    settings: list[SettingReport]


class ChangeReport(TypedDict):
    key: str
    old: str
    new: str
    needs_restart: bool


class ChangesReply(TypedDict):
    changes: list[ChangeReport]


Reply = Mapping[str, object]  # Each of the replies above is one, and so is an error.


class Figures(TypedDict):
    """These are the totals of the pool, or of a group. None stands for what is not known."""

    boots: int
    wasted_boots: int
    failed_wakes: int
    other_boots: int
    machine_hours_asleep: float
    machine_hours_without_watts: float
    kwh_saved: float
    money_saved: float | None
    co2_kg_saved: float | None
    jobs_that_waited: int
    wait_median: float | None
    wait_p95: float | None


class GroupFigures(Figures):
    name: str


class UserFigures(TypedDict):
    name: str
    boots: int
    wasted_boots: int


class MachineFigures(TypedDict):
    name: str
    group: str
    boots: int
    failed_wakes: int
    boot_time: float | None  # This is the mean.


class DayFigures(TypedDict):
    day: str
    boots: int
    wasted_boots: int
    failed_wakes: int
    machine_hours_asleep: float
    kwh_saved: float


class PeriodReport(TypedDict):
    start: float
    end: float


class TotalsReply(Figures):
    start: float
    end: float
    price_per_kwh: float | None
    currency: str
    co2_kg_per_kwh: float | None
    groups: list[GroupFigures]
    users: list[UserFigures]
    least_reliable: list[MachineFigures]
    slowest: list[MachineFigures]
    days: list[DayFigures]
    not_seen: list[PeriodReport]
    rebuilt: list[PeriodReport]
    by_name_from: float  # The lists of users and machines cover the time from then on.
    running: bool
