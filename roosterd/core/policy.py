"""The settings that decisions depend on, each declared with its default, bounds and help.

The reference page and `config show` list the keys of a table in the order of the fields here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roosterd.core.enums.machines import OnFailure
from roosterd.core.enums.power import Device, Method, SleepMethod
from roosterd.core.model.service import Window
from roosterd.core.setting_declaration import (
    DAY,
    DEFAULT_GROUP,
    HOUR,
    MILLION,
    YEAR,
    ClassAdText,
    IdleTime,
    Seconds,
    live_key,
    nested,
)

_LEAST_IDLE = 60.0  # With no demand expected, a machine still gets a usual negotiator cycle.

# Each group that has a constraint is here with it, in the order of the settings.
GroupConstraints = tuple[tuple[str, str], ...]
# A roster has all the pool's machines, each with the first group whose constraint it meets, or "".
Roster = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class MachineRules:
    """How one machine is treated: the pool's settings, then its group's, then its own.

    A key of `wake` is valid in [wake], [[group]] and [[host]]. A key of `opt_in` is valid only in
    the last two, because power-down is never switched on for the whole pool.
    """

    group: str = DEFAULT_GROUP
    status_method: Method | None = None  # This method can say whether the machine has power.
    can_cut: bool = False  # That method can also cut it.
    mac: str | None = None  # This MAC comes from the inventory.

    methods: tuple[Method, ...] = live_key("wake.methods", (Method.WOL,))
    """Tried in order: $methods. The default is command if the site changed ROOSTER_WAKEUP_CMD. With
    wol alone, a lost packet shows only at the timeout."""
    timeout: Seconds = live_key("wake.timeout", 900.0, ge=1, le=DAY)
    """How long a machine has to join the pool, and then again to get ready for jobs. Below its real
    times, a good machine is blamed and quarantined."""
    repeat: Seconds = live_key("wake.repeat", 5.0, ge=0.1, le=DAY)
    """The pause before a wake is first sent again. Too short, and a slow BMC is flooded."""
    max_failures: int = live_key("wake.max_failures", 3, ge=1, le=MILLION)
    """Failed wakes in a row before quarantine. 1 punishes one mishap."""
    backoff: Seconds = live_key("wake.backoff", 300.0, ge=0, le=YEAR)
    """The rest after a first failed wake. Too short, and jobs wait on a dead machine again."""
    on_failure: OnFailure = live_key("wake.on_failure", OnFailure.START_FALSE)
    """How quarantine shows in the collector: start_false or absent. absent hides the machine from
    plain condor_status, and needs ABSENT_REQUIREMENTS."""
    trial_after: Seconds = live_key("wake.trial_after", 1.0 * DAY, ge=0, le=YEAR)
    """When a quarantined machine gets a trial wake; 0 is never. Hold a machine under repair, or
    this switches it on."""
    check_after: Seconds = live_key("wake.check_after", 0.0, ge=0, le=YEAR)
    """Wake a machine that has slept this long, to find it dead before jobs do; 0 is never. Each
    check costs a boot."""
    power_cycle: bool = live_key("wake.power_cycle", False)
    """Cut and restore power once if a machine has power but never joins. This interrupts a disk
    check or a firmware update."""
    off_on_quarantine: bool = live_key("wake.off_on_quarantine", False)
    """Cut the power of a machine as it is quarantined. What its console showed is lost."""
    wake_missing: bool = live_key("wake.wake_missing", False)
    """Also wake machines that vanished without going to sleep. Someone may be working in one."""
    watts: float = live_key("wake.watts", 0.0, ge=0, le=MILLION)
    """One idle machine's draw, for energy saved and for caps. With 0 here and in busy_watts, caps
    count only what its meter reads."""
    busy_watts: float = live_key("wake.busy_watts", 0.0, ge=0, le=MILLION)
    """Its draw while it runs jobs; 0 is the same as watts. Too low, and caps are exceeded."""
    priority: int = live_key("opt_in.priority", 0, ge=-MILLION, le=MILLION)
    """Higher ones wake first and sleep last. This beats rooster.rank and the least waste."""
    sleep_method: SleepMethod | None = live_key("opt_in.sleep_method", None)
    """How roosterd may shut an idle machine down: $sleep_methods. Work outside HTCondor ends with
    it, unless it shows as load."""
    sleep_after: IdleTime = live_key("opt_in.sleep_after", 0.0)
    """The idle time before it does so unasked; 0 is never, and "auto" goes by expected demand. Too
    short, and jobs wait for boots."""
    idle_load: float = live_key("opt_in.idle_load", 0.5, gt=0, le=MILLION)
    """A load average from outside HTCondor that reaches this keeps a machine on. Raise it only
    where an idle machine shows load, or real work is shut down."""
    max_unhibernate: int = live_key("group.max_unhibernate", 0, ge=0, le=MILLION)
    """New wakes in this group in any one rooster.interval. 0 is no limit on the inrush."""
    max_booting: int = live_key("group.max_booting", 0, ge=0, le=MILLION)
    """Machines of this group booting at once. 0 is no limit on the load."""
    spares: int = live_key("group.spares", 0, ge=0, le=MILLION)
    """Idle machines to keep up for the next job. They draw power all day."""
    max_watts: float = live_key("group.max_watts", 0.0, ge=0)
    """A cap on this group's draw; 0 is none. Jobs then wait, or go to other groups."""

    @property
    def idle_time(self) -> float:
        """Returns the least idle time before a power-down, or 0 if there is none."""
        return _LEAST_IDLE if self.sleep_after == "auto" else self.sleep_after


class TimeSpan(NamedTuple):
    start: float
    end: float


class CalendarEntry(NamedTuple):
    """A window of the settings, and the function that gives its next start and end."""

    window: Window
    first_ending_after: Callable[[float], TimeSpan | None]


@dataclass(frozen=True, slots=True)
class Capabilities:
    """Capabilities are what the lifecycle and the executor need to know about a power method."""

    device: Device | None = None
    needs_mac: bool = False
    reads_ad: bool = False  # The method is given a whole slot ad of the machine.
    once_per_interval: bool = False  # The method is not repeated within one rooster.interval.
    confirms_shutdown: bool = False  # The device, not the collector, says when a machine is off.
    reads_watts: bool = False  # The device may be able to report the machine's draw.


@dataclass(frozen=True, slots=True)
class PlannerSettings:
    """What the planner needs to know besides the pool."""

    unhibernate: ClassAdText = live_key(
        "rooster.unhibernate", "Offline && Unhibernate", min_length=1
    )
    """A ClassAd expression: which machines may wake. Those for which it is true without a match
    wake with no job."""
    rank: ClassAdText = live_key("rooster.rank", "")
    """A ClassAd expression: the highest wakes first. It beats the choice by least waste."""
    rank_after_packing: bool = live_key("rooster.rank_after_packing", False)
    """Let the rank decide only between machines that fit the jobs equally well. Without it, a rank
    that differs for every machine turns packing off."""
    budget: Seconds = live_key("negotiation.budget", 10.0, ge=0.01, le=HOUR)
    """The time one plan may take. Jobs not reached wait for the next."""
    run_time: ClassAdText = live_key("negotiation.run_time", "")
    """A ClassAd expression on the job: its run time in seconds. Too low an estimate leaves jobs
    waiting while machines sleep."""
    patience: Seconds = live_key("negotiation.patience", 0.0, ge=0, le=YEAR)
    """How much longer jobs may wait to save a boot. Users feel all of it."""
    read_history: bool = live_key("negotiation.read_history", True)
    """Take run times from like jobs in the schedds' histories. If a user's next jobs run much
    longer, some of them wait for one more boot."""
    auto_budget: Seconds = live_key("sleep.auto_budget", 1800.0, ge=0, le=7 * DAY)
    """With sleep_after = "auto", a group uses the machine-hours that this fixed idle time would.
    More buys less waiting."""
    stale_after: Seconds = live_key("pool.stale_after", 720.0, ge=1, le=YEAR)
    """A live ad older than this no longer counts. Keep it above twice the startds' UPDATE_INTERVAL,
    or running machines go missing."""
    schedd_constraint: ClassAdText = live_key("pool.schedd_constraint", "true", min_length=1)
    """A ClassAd expression on a schedd's ad: whose jobs count. The idle jobs of other schedds
    wake nothing, and keep nothing awake."""
    ignore_offline: ClassAdText = live_key("pool.ignore_offline", "")
    """A ClassAd expression on an offline ad: which ones to leave alone, such as a cloud scaler's.
    A real machine that meets it is never woken."""

    group_constraints: GroupConstraints = ()


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings of the whole pool, and the rules of each machine."""

    negotiation_interval: Seconds = live_key("negotiation.interval", 15.0, ge=0.1, le=DAY)
    """How often to plan. Each plan queries the collector and every schedd."""
    query_timeout: Seconds = live_key("pool.timeout", 20.0, ge=0.1, le=HOUR)
    """The deadline of one collector or schedd query. Too short, and a large pool is unknown."""
    interval: Seconds = live_key("rooster.interval", 300.0, le=YEAR)
    """The window of max_unhibernate, not a wait. A negative value turns waking off, except by
    command."""
    max_unhibernate: int = live_key("rooster.max_unhibernate", 0, ge=0, le=2**31)
    """New wakes in any one interval. 0 is no limit on the inrush."""
    planning: PlannerSettings = nested(PlannerSettings)
    tick: Seconds = live_key("rooster.tick", 2.0, ge=0.05, le=60)
    """How often pending wakes are looked at. Repeats and timeouts are late by up to this."""
    max_booting: int = live_key("rooster.max_booting", 40, ge=0, le=MILLION)
    """Machines booting at once. 0 is no limit on the file servers' load."""
    hedge: float = live_key("rooster.hedge", 0.0, ge=0, le=10)
    """Further machines to wake for each that jobs need, rounded up, even if none has failed. They
    are wasted if all come up."""
    max_hedge: int = live_key("rooster.max_hedge", 32, ge=0, le=MILLION)
    """The most further machines on their way at once, also after failures. With 0, each dead
    machine costs its jobs a timeout."""
    max_checks: int = live_key("rooster.max_checks", 3, ge=1, le=MILLION)
    """Machines that are woken for a check at once. They take starts from jobs."""
    max_powered: int = live_key("rooster.max_powered", 0, ge=0, le=MILLION)
    """Wake nothing past this many machines on; 0 is no cap. Jobs then wait."""
    max_watts: float = live_key("rooster.max_watts", 0.0, ge=0)
    """A cap on the pool's draw; 0 is none. Nothing wakes past it, and over it idle machines are
    powered down. It acts in minutes, and is no fuse."""
    drain_to_cap: bool = live_key("rooster.drain_to_cap", False)
    """Over the pool's cap or a group's, also hold busy machines so that they empty. No job is
    evicted."""
    breaker_failures: int = live_key("breaker.failures", 10, ge=0, le=MILLION)
    """Failed wakes that open the breaker. 0 is off: a dead switch quarantines its machines."""
    breaker_share: float = live_key("breaker.share", 0.8, gt=0, le=1)
    """The share of recent wakes that must have failed too. If low, a few dead machines slow all
    waking."""
    breaker_probe: Seconds = live_key("breaker.probe", 120.0, ge=1, le=YEAR)
    """The pause between wakes while it is open. Recovery waits on it."""
    unused_after: Seconds = live_key("negotiation.unused_after", 300.0, ge=1, le=YEAR)
    """A woken machine that runs no job in this time, or in three negotiator cycles if those take
    longer, was woken in vain. While its jobs wait, two cycles decide."""
    futile_retry: Seconds = live_key("negotiation.futile_retry", 600.0, ge=1, le=YEAR)
    """The pause before another machine is tried for jobs that woke some in vain. For the same
    machine it doubles, up to 32 times this. Too short wastes boots."""
    settle: Seconds = live_key("pool.settle", 330.0, ge=0, le=YEAR)
    """How long a restarted collector takes to hear from every machine. Below UPDATE_INTERVAL,
    running machines look gone."""
    forget_after: Seconds = live_key("pool.forget_after", 0.0, ge=0, le=10 * YEAR)
    """Forget a machine that has been down this long, and has no hold and no ad of its own; 0 is
    never. A forgotten one is not woken."""
    min_awake: Seconds = live_key("sleep.min_awake", 600.0, ge=0, le=YEAR)
    """The least time up before a power-down for being idle, and the pause after one that failed.
    Too short, and machines flap."""
    max_sleeps: int = live_key("sleep.max_sleeps", 10, ge=0, le=MILLION)
    """Power-downs in any one rooster.interval, except for an outage. With 0, no limit, a whole farm
    may go at once."""
    sleep_timeout: Seconds = live_key("sleep.timeout", 300.0, ge=1, le=DAY)
    """A power-down not finished by then is undone. Keep it above the slowest shutdown."""
    max_events: int = live_key("history.max_events", 200_000, ge=100, le=100 * MILLION)
    """Events to keep. Older ones are deleted for good."""
    max_event_age: Seconds = live_key("history.max_age", 30.0 * DAY, ge=60, le=10 * YEAR)
    """How long to keep them. Older ones are deleted for good."""

    dry_run: bool = False
    capabilities: Mapping[Method, Capabilities] = field(default_factory=dict)
    macs_by_address: Mapping[str, str] = field(default_factory=dict)
    default_rules: MachineRules = MachineRules()
    rules: Mapping[str, MachineRules] = field(default_factory=dict)
    calendar: tuple[CalendarEntry, ...] = ()

    def rules_for(self, machine: str) -> MachineRules:
        return self.rules.get(machine, self.default_rules)

    def without(self, device: Device, rules: MachineRules) -> MachineRules:
        """Returns the rules without the methods that would reach this device."""
        barred = {str(method) for method, can in self.capabilities.items() if can.device is device}
        return replace(
            rules,
            methods=tuple(method for method in rules.methods if method not in barred),
            status_method=None if rules.status_method in barred else rules.status_method,
            sleep_method=None if rules.sleep_method in barred else rules.sleep_method,
        )
