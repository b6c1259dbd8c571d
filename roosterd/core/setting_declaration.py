"""How a setting is declared: once, as a field of the frozen dataclass that carries its value.

    timeout: Seconds = live_key("wake.timeout", 900.0, ge=1, le=DAY)

The annotation chooses the parser in `settings.value_types`, and the docstring under the field is
the help. Validation, variables, `config show` and the reference page all come from this.
"""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache, cached_property, partial
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T")

HOUR = 3600
DAY = 24 * HOUR
YEAR = 365 * DAY
DEFAULT_GROUP = "default"  # A machine that no [[group]] names is in this one.
MILLION = 1_000_000
REQUIRED = MISSING

Seconds = Annotated[float, "a duration"]
IdleTime = Annotated[float | Literal["auto"], 'a duration, or "auto"']
Timestamp = Annotated[float, "a time"]
ClassAdText = Annotated[str, "a ClassAd expression"]
CommandLine = Annotated[tuple[str, ...], "a program and its arguments"]
HostRanges = Annotated[tuple[str, ...], "a selection of hosts"]
HostNames = Annotated[tuple[str, ...], "names and ranges of hosts"]
TimeText = Annotated[str, "a time of day, with a weekday or a date if need be"]
TimeTexts = Annotated[tuple[str, ...], "days or dates"]


@dataclass(frozen=True)
class Setting:
    """One key of the settings, with its default and its bounds."""

    key: str  # The key is `table.name`, or a bare name for the top of the file.
    default: object
    live: bool = False  # `roosterd config set` may change the key.
    template: bool = False  # The key's placeholders are filled in for each machine.
    column: bool = False  # An inventory's column of the same name can give the template's value.
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    min_length: int | None = None
    pattern: str | None = None
    # The check returns the text in its usual spelling, or raises ValueError. It is given a
    # template after that is filled in, and a secret after that is read from its file.
    check: Callable[[str], str] = str
    annotation: object = None  # The annotation is copied from the field.

    @cached_property
    def table(self) -> str:
        return self.key.rpartition(".")[0]

    @cached_property
    def name(self) -> str:
        return self.key.rpartition(".")[2]


def file_key(key: str, default: object, **options: Any) -> Any:
    """Declares a key that `config set` may not change, such as a command, a file or an address."""
    return field(default=default, metadata={Setting: Setting(key, default, **options)})


live_key = partial(file_key, live=True)
template_key = partial(file_key, template=True)


def nested(record: type[T]) -> T:
    """Declares a field that holds another dataclass of settings."""
    return field(default=record(), metadata={nested: record})


def declared(record: type[Any]) -> dict[str, Setting]:
    """Returns the record's own settings by attribute, without those of nested records."""
    return {member.name: _typed(member) for member in fields(record) if Setting in member.metadata}


def all_declared(*records: type[Any]) -> Iterator[Setting]:
    """Yields the settings of these records and of the nested ones, in the order of the fields."""
    for record in records:
        for member in fields(record):
            if Setting in member.metadata:
                yield _typed(member)
            elif nested in member.metadata:
                yield from all_declared(member.metadata[nested])


def build(record: type[T], value_of: Callable[[Setting], object], **values: object) -> T:
    """Makes the record from `values`, and from `value_of` for every setting that is in it."""
    for member in fields(record):  # type: ignore[arg-type]
        if Setting in member.metadata:
            values[member.name] = value_of(_typed(member))
        elif nested in member.metadata:
            values[member.name] = build(member.metadata[nested], value_of)
    return record(**values)


@cache
def _typed(declaration: Field[object]) -> Setting:
    """Returns the field's setting, with the field's annotation filled in."""
    setting: Setting = declaration.metadata[Setting]
    return replace(setting, annotation=declaration.type)
