"""The settings that decisions depend on, as plain values. Durations are seconds, 0 is "off".

The defaults here are the product's defaults; the settings models take theirs from these.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from roosterd.core.enums import Method, OnFailure, SleepMethod
from roosterd.core.model import Hold


@dataclass(frozen=True, slots=True)
class Rules:
    """How one machine is treated: the pool's settings, then its group's, then its own."""

    group: str = "default"
    methods: tuple[Method, ...] = (Method.WOL,)
    reporter: Method | None = None  # the method that can say whether the machine has power
    mac: str | None = None  # from the inventory
    timeout: float = 900.0
    repeat: float = 5.0
    max_failures: int = 3
    backoff: float = 300.0
    on_failure: OnFailure = OnFailure.START_FALSE
    trial_after: float = 86400.0
    power_cycle: bool = False
    off_on_quarantine: bool = False
    wake_missing: bool = False
    max_unhibernate: int = 0  # of the group
    max_booting: int = 0  # of the group
    spares: int = 0  # of the group
    watts: float = 0.0
    sleep_method: SleepMethod | None = None
    sleep_after: float = 0.0
    holds: tuple[Hold, ...] = ()  # declared in the configuration


@dataclass(frozen=True, slots=True)
class Capabilities:
    """Capabilities are what the lifecycle and the executor need to know about a power method."""

    needs_mac: bool = False
    reads_ad: bool = False  # The method is given a whole slot ad of the machine.
    once_per_interval: bool = False  # The method is not repeated within one rooster.interval.
    confirms_shutdown: bool = False  # The device, not the collector, says when a machine is off.


@dataclass(frozen=True, slots=True)
class Planning:
    """What the planner needs to know besides the pool."""

    unhibernate: str = "Offline && Unhibernate"
    rank: str = ""
    run_time: str = ""
    patience: float = 0.0
    budget: float = 10.0
    stale_after: float = 720.0


@dataclass(frozen=True, slots=True)
class Policy:
    dry_run: bool = False
    planning: Planning = Planning()
    negotiation_interval: float = 15.0
    tick: float = 2.0
    interval: float = 300.0  # negative turns waking off
    max_unhibernate: int = 0
    max_booting: int = 40
    max_powered: int = 0
    max_watts: float = 0.0
    breaker_failures: int = 10
    breaker_share: float = 0.8
    breaker_probe: float = 120.0
    unused_after: float = 300.0
    futile_retry: float = 600.0
    settle: float = 330.0  # how long a restarted collector takes to hear from every machine
    forget_after: float = 0.0
    min_awake: float = 600.0
    max_sleeps: int = 10  # in any one `interval`
    sleep_timeout: float = 300.0
    query_timeout: float = 20.0
    max_events: int = 200_000
    max_event_age: float = 30 * 86400.0

    capabilities: Mapping[Method, Capabilities] = field(default_factory=dict)
    default_rules: Rules = Rules()
    rules: Mapping[str, Rules] = field(default_factory=dict)

    def rules_for(self, machine: str) -> Rules:
        return self.rules.get(machine, self.default_rules)
