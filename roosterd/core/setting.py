"""How a setting is declared: once, as a field of the frozen dataclass that carries its value.

    timeout: Seconds = LiveSetting("wake.timeout", 900.0, ge=1, le=DAY).help("How long ...")

The annotation chooses the parser in `settings.value_types`. Validation, the variables,
`config show` and the reference page are all made from these declarations.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, MISSING, Field, dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any, TypeVar

T = TypeVar("T")

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
MILLION = 1_000_000
REQUIRED = MISSING

Seconds = Annotated[float, "a duration"]
Timestamp = Annotated[float, "a time"]
ClassAdText = Annotated[str, "a ClassAd expression"]
CommandLine = Annotated[tuple[str, ...], "a program and its arguments"]
HostRanges = Annotated[tuple[str, ...], "names and ranges of hosts"]


@dataclass(frozen=True)
class Setting:
    """A key that only the file or a variable may set, such as a command, a file or an address."""

    key: str  # The key is `table.name`, or a bare name for the top of the file.
    default: object
    _: KW_ONLY
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    min_length: int | None = None
    pattern: str | None = None
    # The check returns the text in its usual spelling, or raises ValueError. It is given a
    # template after that is filled in, and a secret after that is read from its file.
    check: Callable[[str], str] = str
    description: str = ""
    annotation: object = None  # The annotation is copied from the field.

    @property
    def table(self) -> str:
        return self.key.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    def help(self, text: str) -> Any:
        """Completes the declaration, and returns the dataclass field."""
        return field(default=self.default, metadata={Setting: replace(self, description=text)})


class LiveSetting(Setting):
    """A key that `roosterd config set` may change too."""


@dataclass(frozen=True)
class TemplateSetting(Setting):
    """A key whose placeholders are filled in for each machine."""

    column: bool = False  # An inventory's column of the same name can give the value.


def nested(record: type[T]) -> T:
    """Declares a field that holds another dataclass of settings."""
    return field(default=record(), metadata={nested: record})


def declared(record: type[Any]) -> dict[str, Setting]:
    """Returns the record's own settings by attribute, without those of nested records."""
    return {each.name: _typed(each) for each in fields(record) if Setting in each.metadata}


def all_declared(*records: type[Any]) -> Iterator[Setting]:
    """Yields the settings of these records and of the nested ones, in the order of the fields."""
    for each in (each for record in records for each in fields(record)):
        if Setting in each.metadata:
            yield _typed(each)
        elif nested in each.metadata:
            yield from all_declared(each.metadata[nested])


def build(record: type[T], value_of: Callable[[Setting], object], **values: object) -> T:
    """Makes the record from `values`, and from `value_of` for every setting that is in it."""
    for each in fields(record):  # type: ignore[arg-type]
        if Setting in each.metadata:
            values[each.name] = value_of(_typed(each))
        elif nested in each.metadata:
            values[each.name] = build(each.metadata[nested], value_of)
    return record(**values)


@cache
def _typed(declaration: Field[object]) -> Setting:
    setting: Setting = declaration.metadata[Setting]
    return replace(setting, annotation=declaration.type)
