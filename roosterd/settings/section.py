"""What every table of settings has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from roosterd.settings.value_types import YEAR


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def fixed(default: Any, text: str, **bounds: Any) -> Any:
    """A key that `config set` may not change, such as a command, a file or an address."""
    return Field(default, description=text, **bounds)


def key(default: Any, text: str, **bounds: Any) -> Any:
    return fixed(default, text, json_schema_extra={"settable": True}, **bounds)


def span(default: float, text: str, least: float = 0, most: float = YEAR) -> Any:
    return key(default, text, ge=least, le=most)


def count(default: int, text: str, least: int = 0, most: int = 1_000_000) -> Any:
    return key(default, text, ge=least, le=most)


def is_settable(field: FieldInfo) -> bool:
    return field.json_schema_extra is not None


def keys_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """The keys that a file may hold. A secret that was read from a file is not one."""
    return {name: field for name, field in model.model_fields.items() if not field.exclude}
