"""What a status and a plan say about the pool as a whole."""

from dataclasses import dataclass, field

from msgspec import UNSET, UnsetType

from roosterd.control.replies.machines import JobsReport, MachineReport
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import WindowKind
from roosterd.core.enums.wakes import Cause, Limit


@dataclass
class WindowReport:
    """A span of time in which other rules hold for some machines."""

    kind: WindowKind
    """A `[[hold]]`, a `[[window]]`, an outage or a power cap."""
    name: str
    """Its name, or its `--reason`."""
    hosts: str
    """Its selection, as it was written; empty for the whole pool."""
    machines: int
    """How many machines it covers."""
    by: str
    """Who made it."""
    file: str
    """The configuration file that declares it; empty for one made by command."""
    start: float
    """When it begins."""
    end: float | None
    """When it ends; null for never."""
    holds_from: float | None
    """From when no new job starts; null if it holds no machine."""
    wakes_from: float | None
    """From when its machines are woken and kept on; null if they are not."""
    powers_down_from: float | None
    """From when its machines are powered down; null unless it is an outage."""
    evict: bool
    """Whether it evicts the jobs that have not finished."""
    evicts_from: float | None
    """When it does so."""
    spares: int | None
    """How many warm spares it asks for."""
    max_watts: float | None
    """Its cap on power."""
    drain_to_cap: bool
    """Whether busy machines are held to keep that cap."""


@dataclass
class CapReport:
    """A power cap that is in force."""

    name: str
    """Its name."""
    max_watts: float
    """The most that its machines may draw."""
    watts: float
    """What they draw now."""
    watts_read: float
    """The part of `watts` that devices have reported. The rest is from the settings."""
    without_watts: int
    """How many machines are on, and count as nothing."""
    drain_to_cap: bool
    """Whether busy machines are held to keep it."""
    until: float | None
    """When it ends; null for never."""


@dataclass
class PauseReport:
    """A `roosterd pause`."""

    by: str
    """Who gave it."""
    since: float
    """When."""


@dataclass
class DisagreementReport:
    """Jobs with which the pool did other than the planner expected."""

    kind: Disagreement
    """What was seen."""
    user: str
    """Whose jobs they are; empty for jobs that roosterd did not read."""
    schedd: str
    """The schedd that has them."""
    jobs: int
    """How many they are."""
    job_ids: str
    """A sample of their ids."""
    machines: list[str]
    """Up to 20 of the machines concerned."""


@dataclass
class NeverSeenReport:
    """A machine that only the inventory knows."""

    name: str
    """Its name in the inventory."""
    group: str
    """Its group."""


@dataclass
class RemoteReport:
    """The ad from which a status was made on another host."""

    host: str
    """The host on which roosterd runs."""
    heard: float
    """When the collector last heard from it."""
    notes: list[str]
    """What could not be taken into account."""


@dataclass
class NeverWokeReport:
    """A machine that condor_rooster has had reason to wake, and that has stayed off."""

    name: str
    """Its name."""
    since: float
    """Since when it has been wanted."""
    jobs: list[JobsReport]
    """The jobs that have waited on it."""


@dataclass
class DryRunReport:
    """The score of a dry run against the rooster that does the waking."""

    since: float
    """When the dry run began."""
    boots: int
    """How many sleepers something else than roosterd has woken."""
    ran_nothing: int
    """How many of those ran no job."""
    would_have_booted: int
    """How many machines roosterd would have woken."""
    never_woke: list[NeverWokeReport]
    """The machines that were wanted, and have stayed off."""


@dataclass
class TroubleReport:
    """A fault that lasts, such as a schedd that does not answer."""

    kind: str
    """Its name in the log."""
    subject: str
    """What it concerns, such as a schedd's name."""
    message: str
    """Its cause, and the remedy."""


@dataclass(kw_only=True)
class Overview:
    """The fields of a status that need the daemon's plan, its database or its view of the pool."""

    pool_in_doubt: bool
    """Whether the collector has yet to hear from every machine, after a gap or a restart."""
    pool_in_doubt_until: float | None
    """When that ends at the latest."""
    planned_at: float | None
    """When the daemon last planned."""
    idle_jobs: dict[Reason, int]
    """How many idle jobs that plan has, by what it decided about them."""
    disagreements: list[DisagreementReport]
    """Up to 20 ways in which [the pool and the plan disagree](corrections.md)."""
    machine_hours_asleep: float
    """How long machines have slept in all."""
    kwh_saved: float
    """The energy that this has saved."""
    troubles: list[TroubleReport] = field(default_factory=list)
    """The daemon's present faults."""
    hold_list_in_force: bool | None = None
    """Whether the collector keeps held machines from the negotiator; null if that is unknown."""


@dataclass(kw_only=True)
class StatusReply(Overview):
    """The pool, and the machines that were asked for."""

    now: float
    """The time of the report."""
    running: bool = False
    """Whether the daemon runs. If not, this is what it last knew."""
    paused: PauseReport | None
    """The pause that is in force."""
    dry_run: bool
    """Whether the daemon only watches."""
    breaker_open: bool
    """Whether so many wakes have failed together that roosterd tries slowly."""
    may_mark: bool
    """Whether the collector lets roosterd hide ads."""
    states: dict[State, int]
    """How many machines of the whole pool are in each state."""
    machines: list[MachineReport]
    """The machines."""
    never_seen: list[NeverSeenReport] | UnsetType = UNSET
    """The machines that only the inventory knows. Other hosts do not know them."""
    windows: list[WindowReport]
    """The windows that are in force or to come, the earliest first."""
    caps: list[CapReport]
    """The power caps that are in force."""
    trial: DryRunReport | UnsetType | None = UNSET
    """The score of a dry run. Other hosts do not know it."""
    standby: str | UnsetType | None = UNSET
    """Null from the active daemon. From a standby, the active host, or empty if none is known."""
    remote: RemoteReport | UnsetType = UNSET
    """Where the report is from, if it was made from roosterd's ad."""


@dataclass
class StateReply:
    """The image of the daemon's state."""

    image: list[str]
    """The lines that `state/image.py` writes and reads."""


@dataclass
class PlannedWake:
    """A machine that the plan would wake."""

    name: str
    """Its name."""
    cause: Cause
    """Why it is woken."""
    waits_for: Limit | None
    """The limit that its wake would wait for; null if it would start now."""
    jobs: list[JobsReport]
    """The jobs that it is for."""


@dataclass
class PlanReport:
    """One plan for the pool as it is now."""

    wake: list[PlannedWake]
    """The sleepers to wake."""
    waking: list[str]
    """The machines whose wakes are under way."""
    hide: list[str]
    """The sleepers that the negotiator would match in place of a machine that is up."""
    idle_jobs: dict[Reason, int]
    """How many idle jobs there are, by what the plan decided about them."""
    complete: bool
    """Whether the planner has examined every job within its time."""
    notes: list[str]
    """What could not be taken into account."""
