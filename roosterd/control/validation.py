"""Checks a request before it is handled. Clients do without this, because pydantic loads slowly."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from roosterd.control.requests import RELEASE, ControlCommand
from roosterd.core.enums.service import MaintenanceStage
from roosterd.errors import RequestError

_Text = Annotated[str, Field(max_length=65536)]


class ValidRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    release: _Text = RELEASE
    command: ControlCommand
    hosts: Annotated[list[_Text], Field(max_length=50_000, fail_fast=True)] | None = None
    names: Annotated[list[_Text], Field(max_length=50_000, fail_fast=True)] | None = None
    order: ControlCommand | None = None
    reason: str = Field(default="", max_length=500)
    user: str = Field(default="", max_length=500)
    then_off: bool = False
    evict_after: float | None = Field(default=None, ge=0, le=1e9)
    stage: MaintenanceStage | None = None
    output: _Text = ""
    command_timeout: float = Field(default=0.0, ge=0)
    start: float = Field(default=0.0, ge=0, le=1e10)
    end: float = Field(default=0.0, ge=0, le=1e10)
    drain_before: float = Field(default=0.0, ge=0, le=1e9)
    evict: bool = False
    watts: float = Field(default=0.0, ge=0, le=1e12)
    drains: bool = False
    most: int | None = Field(default=None, ge=0, lt=1 << 31)
    since: float = 0.0
    after_id: int = Field(default=0, ge=0, lt=1 << 62)
    key: _Text = ""
    value: _Text = ""
    sudo_user: str = Field(default="", max_length=256)  # A name may be DOMAIN\first last.


def parse(line: bytes) -> ValidRequest:
    try:
        return ValidRequest.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "request"
        raise RequestError(f"bad {field}: {problem['msg']}", 2) from None
