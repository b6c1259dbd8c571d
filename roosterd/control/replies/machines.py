"""What a status says about one machine."""

from dataclasses import dataclass

from roosterd.core.enums.machines import Condition, Doubt, Mark, State, Want, Why
from roosterd.core.enums.power import Method, PowerCommand, PowerState
from roosterd.core.enums.service import Gate, GateStage, MaintenanceStage, WindowKind
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit


@dataclass
class JobsReport:
    """Some like jobs that a machine is wanted for."""

    job_class: str
    """The key of their job class."""
    count: int
    """How many they are."""
    schedd: str
    """The schedd that has them."""
    user: str
    """Whose they are; empty for jobs that roosterd could not read."""
    job_ids: str
    """A sample of the class's ids, as the schedd abbreviates it."""


@dataclass
class WakeReport:
    """A wake that is queued or under way."""

    id: int
    """Its number, which its events have as `wake_id`."""
    cause: Cause
    """Why the machine is woken."""
    waits_for: Limit | None
    """The limit that keeps it in the queue."""
    method: Method | None
    """The method in use."""
    attempt: int
    """How many orders to switch on have gone out, by all methods."""
    started_at: float | None
    """When it started; null while it is queued."""
    due_at: float | None
    """When the machine should be ready; null while it is queued."""
    deadline: float | None
    """When it fails unless the machine has joined; null while it is queued."""
    power: PowerState | None
    """What the device last said of the machine's power."""
    diagnosis: Diagnosis | None
    """What has gone wrong so far."""
    overdue: bool
    """Whether it takes longer than usual, so that its jobs no longer count on it."""
    called_off: bool
    """Whether a later order has ended it. The machine may still come up."""
    jobs: list[JobsReport]
    """The jobs that it is for."""


@dataclass
class WarmUpReport:
    """The time from a boot until the machine takes jobs."""

    since: float
    """When it began."""
    due_at: float | None
    """When it should end; null until a warm-up of this machine or its like has been seen."""
    deadline: float
    """When the machine counts as unhealthy unless it is ready."""
    overdue: bool
    """Whether it takes longer than usual."""


@dataclass
class HoldReport:
    """An order that no job may start on a machine."""

    reason: str
    """Why, in the words of whoever placed it."""
    by: str
    """Who placed it; empty for a hold that was found on the node."""
    since: float
    """When it began."""
    until: float
    """When it ends by itself; 0 for never."""
    file: str
    """The configuration file that declares it; empty for a hold by command."""
    then_off: bool
    """Whether the machine is powered down once it is empty."""
    evict_at: float
    """When the jobs that still run are evicted; 0 for never."""
    source: WindowKind | None
    """The kind of window that placed it."""


@dataclass
class MaintenanceReport:
    """How far one `roosterd maintain` has got with a machine."""

    reason: str
    """Its `--reason`."""
    by: str
    """Who runs it."""
    stage: MaintenanceStage
    """The stage that the machine has reached."""
    since: float
    """When it reached that stage."""
    output: str
    """Why it failed or was skipped. For the administrator, the command's output follows."""


@dataclass
class IntentReport:
    """Whether a machine should be on or off, by the first [rule](intent.md) that applies."""

    want: Want
    """What roosterd wants."""
    why: Why
    """The rule."""
    until: float | None
    """When the rule ends by itself."""
    detail: str
    """More about the rule, such as a window's name."""


@dataclass
class DoubtReport:
    """Why a machine is not proven empty."""

    kind: Doubt
    """Which part of the proof has failed."""
    detail: str
    """More about it, such as a job's id."""


@dataclass
class MachineReport:
    """One machine."""

    name: str
    """Its full name."""
    state: State
    """Whether it is on."""
    since: float
    """When it entered that state; 0 if that is unknown."""
    condition: Condition | None
    """Whether it can take a job; null unless it is up."""
    refusal: str | None
    """What keeps jobs off it, or did when it went to sleep."""
    warm_up: WarmUpReport | None
    """Its warm-up, if it has just booted."""
    intent: IntentReport | None
    """What becomes of it; null where that needs the daemon's plan, and none is known."""
    in_use_by: str | None
    """Who or what uses it outside HTCondor."""
    empty: bool
    """Whether it is held, and proven to have no job."""
    doubt: DoubtReport | None
    """What its last inspection found against that proof."""
    group: str
    """Its group."""
    mac: str | None
    """The MAC that a magic packet would go to."""
    jobs_running: int
    """How many jobs it runs."""
    job_ids: list[str]
    """The ids of those jobs, as far as its ads give them."""
    failures: int
    """How many of its wakes in a row have failed."""
    failed_wakes: int
    """How many have failed in all."""
    diagnosis: Diagnosis | None
    """Why its last wake failed, or why it cannot be woken."""
    retry_at: float | None
    """When its backoff ends, or its trial wake is due."""
    mark: Mark | None
    """Why its ads are hidden from the negotiator."""
    gate: Gate
    """What the node last reported of its gate."""
    gate_failure: GateStage | None
    """Why the gate is not as its holds, or the lack of any, require."""
    hold: HoldReport | None
    """The last of `holds`."""
    holds: list[HoldReport]
    """Its holds: first the declared ones, and then the others, oldest first."""
    device_doubt: str | None
    """Why its BMC, plug or command is not used."""
    stopping: str | None
    """The reason of a power-down that is under way."""
    switching: PowerCommand | None
    """The order of `roosterd power` that is being carried out."""
    expected_demand: bool
    """Whether it is idle, and kept up for jobs that are likely to come."""
    kept_on_by: str | None
    """The name of the window that keeps it on, or whose `wake --for` does."""
    kept_on_until: float | None
    """When that ends."""
    surplus: bool
    """Whether it takes no new job, so that it empties, unless one would otherwise wait."""
    stays_awake: bool
    """Whether the node has taken the order not to hibernate."""
    maintenance: list[MaintenanceReport]
    """Its part in each `roosterd maintain` that has not finished."""
    power_cut: bool
    """Whether its power was cut, at its quarantine or by command, and it has had no wake since."""
    retiring: bool
    """Whether its ads are being removed, so that it can be forgotten."""
    watts: float
    """What it counts for under a power cap."""
    boots: int
    """How often roosterd has seen it come up, also by hand."""
    boot_time: float | None
    """The seconds that it usually takes to join the pool."""
    warm_up_time: float | None
    """The seconds that it usually takes from then until it is ready."""
    woke_by: Method | None
    """The method that last woke it."""
    wake: WakeReport | None
    """Its present wake."""
