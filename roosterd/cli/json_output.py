"""The parts of `--json` that commands make themselves. The others are in `control/replies`.

The text under each field is its entry in docs/reference/json.md.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:  # Light commands must not load these modules.
    from roosterd.core.enums.power import Method, PowerAnswer
    from roosterd.core.enums.service import MaintenanceStage
    from roosterd.doctor.finding import Finding
    from roosterd.doctor.power_readings import PowerReading
    from roosterd.explain.jobs.outage_jobs import JobAtRisk
    from roosterd.explain.timeline.entries import TimelineEntry


class OrderFields(TypedDict):
    """How an order ended. Its lines for people go to standard error."""

    ok: bool
    """Whether it did all that was asked, so that its exit status is 0."""
    dry_run: NotRequired[bool]
    """True if it was only tried, with `--dry-run`."""


class FollowedMachine(TypedDict):
    """Where a machine ended."""

    ok: bool
    """Whether it got where the order sent it."""
    text: str
    """The last line about it."""


class FollowedFields(TypedDict):
    """What a command saw while it waited."""

    followed: NotRequired[dict[str, FollowedMachine]]
    """By machine, unless the command did not wait."""


class MaintainedMachine(TypedDict):
    """Where a machine's maintenance ended."""

    stage: MaintenanceStage
    """Its last stage."""
    output: str
    """Why it failed or was skipped, and the end of the command's output."""


class MaintainFields(TypedDict, total=False):
    """What a rolling maintenance did, or would do."""

    machines: dict[str, MaintainedMachine]
    """By machine, unless it was a dry run."""
    commands: dict[str, dict[str, list[str]]]
    """In a dry run, by machine: the arguments of its `run`, `reboot` and `check`."""


class PowerFields(TypedDict):
    """What the devices say."""

    results: dict[str, PowerAnswer]
    """By machine: whether it has power."""
    machines: dict[str, PowerReading]
    """By machine: the same, beside what the pool says."""


class OutageFields(TypedDict):
    """The jobs that a new outage would hit."""

    jobs: NotRequired[list[JobAtRisk]]
    """The running jobs that may not finish before the power-down."""


class NotesFields(TypedDict):
    """What the reader should know besides."""

    notes: list[str]
    """Remarks in words, such as what could not be taken into account."""


class NamesFields(TypedDict):
    """The machines of a selection."""

    names: str
    """Their names, as a range for clush or pdsh."""


class TimelineFields(TypedDict):
    """What happened."""

    entries: list[TimelineEntry]
    """The entries, in order."""


class InventoryMachine(TypedDict):
    """How one machine would be woken."""

    name: str
    """Its name."""
    mac: str | None
    """The MAC that a magic packet would go to."""
    group: str
    """Its group."""
    methods: list[Method]
    """Its methods, in the order in which they are tried."""
    bmc: str | None
    """The address of its BMC."""
    plug: str | None
    """The name of its plug."""
    in_pool: bool
    """Whether roosterd has a record of it."""
    sources: list[str]
    """The files that name it, and `ad` if the pool does."""
    problem: str | None
    """What is wrong with it."""


class InventoryFields(TypedDict):
    """The administrator's files, merged with the pool's ads."""

    machines: list[InventoryMachine]
    """The machines."""


class ConfigCheckFields(TypedDict):
    """Whether a reload would succeed."""

    ok: bool
    """Whether the settings are valid."""
    problems: list[str]
    """Each mistake, with its file and its line or key."""


class DoctorFields(TypedDict):
    """What the checks found."""

    ok: bool
    """Whether no finding is an error."""
    findings: list[Finding]
    """The findings, the good ones too."""


class SimulationFields(TypedDict):
    """What was simulated."""

    scenario: str
    """The scenario's name, or `the live pool`."""
    seed: int
    """The seed of its random times."""
    settings: dict[str, str]
    """The settings that bear on it, and are not at their defaults."""
    comparison: list[dict[str, object]]
    """The same results for each way of sleeping that it is compared with, with that way's `name`
    and `sleep_after`."""
