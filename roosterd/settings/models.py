"""Every setting, with its default, its bounds and its help. Durations are seconds."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from roosterd.core.policy import Policy
from roosterd.settings import value_types as v
from roosterd.settings.load import DEFAULT_STATE_DIR
from roosterd.settings.machine_models import GroupSettings, HoldSettings, HostSettings, WakeSettings
from roosterd.settings.section import Section, count, fixed, key, span

_POLICY = Policy()
_PLANNING = _POLICY.planning
_DAY = 86400


class NegotiationSettings(Section):
    """Which sleepers the idle jobs need."""

    interval: v.Duration = span(
        _POLICY.negotiation_interval,
        "How often to plan. Each plan queries the collector and every schedd.",
        0.1,
        _DAY,
    )
    budget: v.Duration = span(
        _PLANNING.budget,
        "The time one plan may take. Jobs not reached wait for the next.",
        0.01,
        3600,
    )
    run_time: v.Expression = key(
        _PLANNING.run_time,
        "A ClassAd expression on the job: its run time in seconds. Too low an estimate leaves "
        "jobs waiting while machines sleep.",
    )
    patience: v.Duration = span(
        _PLANNING.patience, "How much longer jobs may wait to save a boot. Users feel all of it."
    )
    unused_after: v.Duration = span(
        _POLICY.unused_after,
        "A woken machine that runs no job in this time was woken in vain. Keep it above "
        "NEGOTIATOR_INTERVAL, or good jobs are taken for futile.",
        1,
    )
    futile_retry: v.Duration = span(
        _POLICY.futile_retry,
        "When to try again for a job class whose wakes were in vain. Too short wastes boots.",
        1,
    )


class PoolSettings(Section):
    """How far roosterd trusts what it reads from HTCondor."""

    timeout: v.Duration = span(
        20.0,
        "The deadline of one collector or schedd query. Too short, and a large pool is unknown.",
        0.1,
        3600,
    )
    stale_after: v.Duration = span(
        _PLANNING.stale_after,
        "A live ad older than this no longer counts. Keep it above twice the startds' "
        "UPDATE_INTERVAL, or running machines go missing.",
        1,
    )
    settle: v.Duration = span(
        _POLICY.settle,
        "How long a restarted collector takes to hear from every machine. Below UPDATE_INTERVAL, "
        "running machines look gone.",
    )
    forget_after: v.Duration = span(
        _POLICY.forget_after,
        "When to forget a machine that has no ad; 0 is never. A forgotten one is not woken.",
        most=10 * v.YEAR,
    )


class RoosterSettings(Section):
    """How fast machines are started."""

    interval: v.Duration = key(
        _POLICY.interval,
        "The window of max_unhibernate, not a wait. A negative value turns waking off.",
        le=v.YEAR,
    )
    max_unhibernate: v.Count = count(
        _POLICY.max_unhibernate,
        "New wakes in any one interval. 0 is no limit on the inrush.",
        most=2**31,
    )
    unhibernate: v.Expression = key(
        _PLANNING.unhibernate,
        "A ClassAd expression: which machines may wake. Those for which it is true without a "
        "match wake with no job.",
        min_length=1,
    )
    rank: v.Expression = key(
        _PLANNING.rank,
        "A ClassAd expression: the highest wakes first. It beats the choice by least waste.",
    )
    tick: v.Duration = span(
        _POLICY.tick,
        "How often pending wakes are looked at. Repeats and timeouts are late by up to this.",
        0.05,
        60,
    )
    max_booting: v.Count = count(
        _POLICY.max_booting, "Machines booting at once. 0 is no limit on the file servers' load."
    )
    max_powered: v.Count = count(
        _POLICY.max_powered, "Wake nothing past this many machines on; 0 is no cap. Jobs then wait."
    )
    max_watts: v.Number = key(
        _POLICY.max_watts,
        "Wake nothing past this sum of watts; 0 is no cap. It is an estimate and no fuse.",
        ge=0,
    )


class BreakerSettings(Section):
    """When many wakes fail together, the machines are not blamed."""

    failures: v.Count = count(
        _POLICY.breaker_failures,
        "Failed wakes that open the breaker. 0 is off: a dead switch quarantines its machines.",
    )
    share: v.Number = key(
        _POLICY.breaker_share,
        "The share of recent wakes that must have failed too. If low, a few dead machines slow "
        "all waking.",
        gt=0,
        le=1,
    )
    probe: v.Duration = span(
        _POLICY.breaker_probe, "The pause between wakes while it is open. Recovery waits on it.", 1
    )


class SleepSettings(Section):
    """Limits on power-down, which each group opts into with sleep_method."""

    min_awake: v.Duration = span(
        _POLICY.min_awake, "The least time up before a power-down. Too short, and machines flap."
    )
    max_sleeps: v.Count = count(
        _POLICY.max_sleeps,
        "Power-downs in any one rooster.interval. With 0, no limit, a whole farm may go at once.",
    )
    timeout: v.Duration = span(
        _POLICY.sleep_timeout,
        "A power-down not finished by then is undone. Keep it above the slowest shutdown.",
        1,
        _DAY,
    )


class MetricsSettings(Section):
    """Prometheus metrics and the health check."""

    listen: v.Listen = fixed(
        "127.0.0.1:9400",
        "Address and port, IPv6 in brackets; empty is off. Whoever reaches it can read it.",
    )

    @property
    def address(self) -> tuple[str, int] | None:
        if not self.listen:
            return None
        host, port = v.split_address(self.listen)
        return host, port or 0


class LogSettings(Section):
    """The log, on standard error."""

    level: Annotated[Literal["debug", "info", "warning", "error"], v.LOWER] = key(
        "info", "debug, info, warning or error. Above info, wakes leave no line."
    )
    format: Annotated[Literal["auto", "console", "json"], v.LOWER] = key(
        "auto", "console, json, or auto: console on a terminal. Only json is safe to parse."
    )


class HistorySettings(Section):
    """The events that `why` and `timeline` read."""

    max_events: v.Count = count(
        200_000, "Events to keep. Older ones are deleted for good.", 100, 100_000_000
    )
    max_age: v.Duration = span(
        30.0 * _DAY, "How long to keep them. Older ones are deleted for good.", 60, 10 * v.YEAR
    )


class MqttSettings(Section):
    """The broker, for plugs and events."""

    host: v.HostName = fixed("", "Its name or address. Whoever may publish there switches plugs.")
    port: v.Count = fixed(
        1883, "Its port; the default is 8883 with tls. A mismatch never connects.", ge=1, le=65535
    )
    user: v.Text = fixed("", "The account. Limit it to the plugs' and roosterd's topics.")
    password_file: v.File = fixed(None, "A file with its password, sent in clear without tls.")
    tls: bool = fixed(False, "Encrypt, and verify the broker. Without it, orders can be forged.")
    ca_file: v.File = fixed(None, "The broker's CA. Without it, every CA of the system is trusted.")
    cert_file: v.File = fixed(None, "A client certificate. Plugs and events stop when it expires.")
    key_file: v.File = fixed(None, "Its key, unencrypted. Let only roosterd read it.")
    password: SecretStr | None = Field(default=None, exclude=True)  # what password_file holds


class EventsSettings(Section):
    """Where events go besides the log and the history."""

    mqtt: bool = key(False, "Publish events. Subscribers see machine and user names.")
    topic: v.Topic = fixed(
        "roosterd", "The topics' prefix. Two daemons on one overwrite each other.", min_length=1
    )
    buffer: v.Count = count(1000, "Events kept while the broker is away. More are dropped.", 1)
    hook: v.Argv = fixed(
        (), "A program to run on failures and quarantines, with no shell, as roosterd's user."
    )
    hook_timeout: v.Duration = span(30.0, "Its deadline, at which it is killed.", 0.1, 3600)


class Settings(BaseSettings):
    """Keys above the first table."""

    model_config = SettingsConfigDict(
        extra="forbid", frozen=True, case_sensitive=True, validate_default=False
    )

    state_dir: v.Directory = fixed(
        DEFAULT_STATE_DIR,
        "The database, lock and control socket; made if missing. A change needs a restart, and "
        "leaves the holds made by command behind.",
    )
    inventory: v.Files = fixed(
        (), "Files in ethers, CSV or TSV form. Whoever edits them decides where passwords go."
    )
    negotiation: NegotiationSettings = Field(default_factory=NegotiationSettings)
    pool: PoolSettings = Field(default_factory=PoolSettings)
    rooster: RoosterSettings = Field(default_factory=RoosterSettings)
    wake: WakeSettings = Field(default_factory=WakeSettings)
    breaker: BreakerSettings = Field(default_factory=BreakerSettings)
    sleep: SleepSettings = Field(default_factory=SleepSettings)
    metrics: MetricsSettings = Field(default_factory=MetricsSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    events: EventsSettings = Field(default_factory=EventsSettings)
    group: tuple[GroupSettings, ...] = ()
    host: tuple[HostSettings, ...] = ()
    hold: tuple[HoldSettings, ...] = ()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """`layers` reads the variables: the stock source skips a misspelt one in silence."""
        return (init_settings,)
