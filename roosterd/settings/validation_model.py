"""The pydantic model that validates the settings, made from their declarations."""

from types import GenericAlias
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from roosterd.core.setting_declaration import REQUIRED, Setting
from roosterd.power.host import is_secret
from roosterd.settings.keys import ARRAYS, SECTIONS, TABLES
from roosterd.settings.value_types import parser_of


class Section(BaseModel):
    """The base of the model of each table."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _field(setting: Setting) -> tuple[object, object]:
    """Returns the type and the constraints of a setting, as `create_model` takes them."""
    parser = parser_of(setting.annotation)
    # A secret is checked when it is read, and a template when it is filled in.
    if setting.check is not str and not (is_secret(setting) or setting.template):
        parser = Annotated[parser, AfterValidator(setting.check)]
    return parser, Field(
        ... if setting.default is REQUIRED else setting.default,
        ge=setting.ge,
        gt=setting.gt,
        le=setting.le,
        min_length=setting.min_length,
        pattern=setting.pattern,
    )


def _model(table: str, **inner: object) -> type[Section]:
    """Makes the model of a table, with the fields in `inner` besides its keys."""
    fields: dict[str, Any] = {name: _field(setting) for name, setting in TABLES[table].items()}
    fields |= inner
    return create_model(f"{table.title()}Schema", __base__=Section, __module__=__name__, **fields)


SCHEMA = _model(
    "",
    **{section: (_model(section), None) for section in SECTIONS},
    **{array: (GenericAlias(tuple, (_model(array), ...)), ()) for array in ARRAYS},
)
