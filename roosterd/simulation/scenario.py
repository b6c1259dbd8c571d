"""A scenario file: the machines, the jobs that come, and the settings to try."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from roosterd.core.setting_declaration import YEAR
from roosterd.errors import ConfigError, HostError, did_you_mean
from roosterd.files import SHIPPED
from roosterd.inventory.hostlist import expand
from roosterd.settings import value_types as v
from roosterd.settings.document import Document, read_document
from roosterd.settings.keys import SECTIONS
from roosterd.settings.validation_model import Section

MAX_MACHINES = 20_000
MAX_SLOTS = 200_000
MAX_JOBS = 2_000_000
MAX_TABLES = 1000
LONGEST = 186 * 86400  # `VirtualLoop` cannot keep time for much longer.
_MAX_PROBLEMS = 50


def spread(value: object) -> tuple[float, float]:
    """Reads one duration, or a shortest and a longest, as a pair of seconds."""
    given = value if isinstance(value, list) else [value]
    ends = [v.seconds(duration) for duration in given]
    if len(ends) not in (1, 2) or not 1 <= ends[0] <= ends[-1] <= YEAR:
        raise ValueError(
            'needs a duration from 1s to a year, or a shortest and a longest: ["4m", "7m"]'
        )
    return ends[0], ends[-1]


def _names(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError('needs names or ranges in quotes, such as "node[001-250]"')
    try:
        return tuple(expand(",".join(map(str, parts)))) if any(parts) else ()
    except HostError as error:
        raise ValueError(str(error)) from None


def _in_lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Spread = Annotated[tuple[float, float], BeforeValidator(spread)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Moment = Annotated[v.Duration, Field(ge=0, le=LONGEST)]
Amount = Annotated[v.Count, Field(ge=0, le=100_000_000)]


def _attributes(table: dict[str, str]) -> dict[str, str]:
    for name, text in table.items():
        if not (name.isascii() and name.isidentifier() and text):
            raise ValueError(f"{name!r} needs a plain name and a value, as in HasGPU = true")
    return table


Attributes = Annotated[dict[str, v.Expression], Field(max_length=200), AfterValidator(_attributes)]


class Machines(Section):
    names: Names = Field(min_length=1)
    cpus: v.Count = Field(1, ge=1, le=4096)
    memory: Amount = 0
    disk: Amount = 0
    gpus: v.Count = Field(0, ge=0, le=64)
    static: bool = False
    up: bool = False
    boot: Spread = (120.0, 120.0)
    warm_up: Spread | None = None
    hibernate_after: Moment = 600.0
    dead: Names = ()
    deaf: Names = ()
    hung: Names = ()
    attributes: Attributes = Field(default_factory=dict)

    @model_validator(mode="after")
    def _faults_are_its_own(self) -> Self:
        if strangers := {*self.dead, *self.deaf, *self.hung}.difference(self.names):
            raise ValueError(f"{min(strangers)} is dead, deaf or hung, but not in names; add it")
        return self


class Jobs(Section):
    count: v.Count = Field(ge=1, le=MAX_JOBS)
    run_time: Spread
    in_history: Amount = 0
    at: Moment = 0.0
    over: Moment = 0.0
    every: Moment = 0.0
    until: Moment = 0.0
    cpus: v.Count = Field(1, ge=1, le=4096)
    memory: Amount = 128
    gpus: v.Count = Field(0, ge=0, le=64)
    user: v.Text = Field("user", min_length=1)
    requirements: v.Expression = ""
    attributes: Attributes = Field(default_factory=dict)

    @model_validator(mode="after")
    def _repeats_make_sense(self) -> Self:
        if self.until and not (self.every and self.until > self.at):
            raise ValueError("until ends a repeat; give every too, and an until later than at")
        return self

    def bursts(self, duration: float) -> int:
        """Returns how often these jobs are submitted in a run of this duration."""
        if not self.every:
            return 1
        end = min(self.until or duration, duration)
        return math.ceil((end - self.at) / self.every)


class Fault(Section):
    """A sick machine fails its health check. One that crashes leaves its ad behind."""

    kind: Annotated[Literal["sick", "crash"], BeforeValidator(_in_lower_case)]
    names: Names = Field(min_length=1)
    at: Moment = 0.0
    until: Moment = 0.0

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Self:
        if 0 < self.until <= self.at:
            raise ValueError("until must be later than at")
        return self


class Live(Section):
    """`--live` assumes these values, which a snapshot cannot tell."""

    run_time: Spread = (3600.0, 3600.0)
    boot: Spread = (300.0, 300.0)
    hibernate_after: Moment = 600.0


class Scenario(Section):
    description: v.Text = ""
    duration: v.Duration = Field(86400.0, ge=1, le=LONGEST)
    trace_skip: v.Duration = Field(0.0, ge=0)
    seed: v.Count = 0
    negotiator_interval: v.Duration = Field(60.0, ge=1, le=86400)
    breadth_first: bool = False
    concurrency_limits: dict[str, Amount] = Field(default_factory=dict)
    machines: list[Machines] = Field(default_factory=list, max_length=MAX_TABLES)
    jobs: list[Jobs] = Field(default_factory=list, max_length=MAX_TABLES)
    faults: list[Fault] = Field(default_factory=list, max_length=MAX_TABLES)
    live: Live = Field(default_factory=Live)
    settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if any(jobs.at >= self.duration for jobs in self.jobs):
            raise ValueError("some jobs come after the end; raise duration, or lower their at")
        self._check_size()
        self._check_names()
        return self

    def _check_size(self) -> None:
        machines = sum(len(table.names) for table in self.machines)
        slots = sum(len(table.names) * table.cpus for table in self.machines if table.static)
        jobs = sum(table.count * table.bursts(self.duration) for table in self.jobs)
        sizes = (
            ("machines", machines, MAX_MACHINES),
            ("slots", slots, MAX_SLOTS),
            ("jobs", jobs, MAX_JOBS),
        )
        for what, count, most in sizes:
            if count > most:
                raise ValueError(f"has {count:,} {what}, and the limit is {most:,}; scale it down")

    def _check_names(self) -> None:
        seen: set[str] = set()
        for table in self.machines:
            if twice := seen.intersection(table.names):
                raise ValueError(f"{min(twice)} is in two [[machines]] tables; keep it in one")
            seen.update(table.names)
        for fault in self.faults:
            if strangers := set(fault.names) - seen:
                raise ValueError(f"{min(strangers)} has a fault, but is in no [[machines]] table")


_TABLES: Mapping[object, type[BaseModel]] = {
    "machines": Machines,
    "jobs": Jobs,
    "faults": Fault,
    "live": Live,
}


def shipped() -> dict[str, Path]:
    """Returns the files of the scenarios that come with roosterd, by name."""
    return {file.stem: file for file in sorted(SHIPPED.glob("config/scenarios/*.toml"))}


def find(name: str) -> Path:
    """Returns the file of that name, or else the shipped scenario."""
    known = shipped()
    if name in known and not Path(name).is_file():
        return known[name]
    if name.replace("-", "").isalnum() and not os.path.exists(name):  # noqa: PTH110 (Path.exists can raise.)
        raise ConfigError(f"{name}: no such scenario; name a file, or one of: {', '.join(known)}")
    return Path(name)


def read(file: Path) -> Scenario:
    """Reads a scenario. Raises ConfigError, with the place and the remedy of each problem."""
    problems: list[str] = []
    document = read_document(file, problems)
    if problems:
        raise ConfigError(*problems)
    try:
        return Scenario.model_validate(document.data)
    except ValidationError as error:
        details = error.errors()[:_MAX_PROBLEMS]
        raise ConfigError(*(_describe(detail, document) for detail in details)) from None


def _describe(detail: ErrorDetails, document: Document) -> str:
    """Puts one of pydantic's errors into the words of a scenario file."""
    place = str(document.file)
    path = list(detail["loc"])
    model = _TABLES.get(path[0], Scenario) if len(path) > 1 else Scenario
    key = ".".join(map(str, path))
    if len(path) > 1 and isinstance(path[1], int):
        place = document.place(str(path[0]), path[1])
        key = f"{'.'.join(map(str, path[2:]))} in [[{path[0]}]]".removeprefix(" in ")
    match detail["type"]:
        case "extra_forbidden":
            keys = model.model_fields
            remedy = did_you_mean(str(path[-1]).lower(), keys, f"use one of {', '.join(keys)}")
            if model is Scenario and path[0] in SECTIONS:
                remedy = f"write [settings.{path[0]}]"
            why = f"unknown key; {remedy}"
        case "missing":
            why = "is missing; add it"
        case "list_type":
            why = f"has the wrong form; write it as [[{path[0]}]]"
        case "value_error":
            why = detail["msg"].removeprefix("Value error, ")
        case _:
            should = detail["msg"].replace("Input should", "it should").partition(", unable to")[0]
            why = f"{detail['input']!r:.80} will not do; {should}"
    return ": ".join(filter(None, (place, key, why)))
