"""The requests that need only the engine. The daemon serves them, and so can a command alone."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from roosterd.control import replies
from roosterd.control.replies import Json
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Hold, Machine
from roosterd.engine.engine import Engine
from roosterd.errors import HostError, RequestError
from roosterd.inventory.hostlist import resolve
from roosterd.settings.config import Config

MAX_REASON = 500
MAX_EVENTS = 5000

READING = ("status", "events", "job_classes", "config")
Command = Literal[
    "status",
    "events",
    "job_classes",
    "config",
    "wake",
    "release",
    "forget",
    "drain",
    "sleep",
    "pause",
    "resume",
    "reload",
    "set",
    "unset",
]
Text = Annotated[str, Field(max_length=65536)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    command: Command
    hosts: Annotated[list[Text], Field(max_length=50_000, fail_fast=True)] | None = None
    keys: list[Text] = Field(default_factory=list, max_length=1000, fail_fast=True)
    reason: str = Field(default="", max_length=MAX_REASON)
    then_off: bool = False
    evict_after: float | None = Field(default=None, ge=0, le=1e9)
    most: int | None = Field(default=None, ge=0, lt=1 << 31)  # machines in a status
    since: float = 0.0
    after_id: int = Field(default=0, ge=0, lt=1 << 62)
    key: Text = ""
    value: Text = ""
    sudo_user: str = Field(default="", max_length=256)  # may be DOMAIN\first last


def answer(engine: Engine, config: Config, request: Request, by: str) -> Json:
    known = engine.pool_state.machines.keys()
    names = None if request.hosts is None else resolved(config, known, request.hosts)
    match request.command:
        case "status":
            return replies.status(engine, names, request.most)
        case "job_classes":
            return {"job_classes": replies.job_classes(engine, request.keys)}
        case "events":
            rows = engine.store.events(names, request.since, request.after_id, MAX_EVENTS)
            events = [{"id": number, **asdict(event)} for number, event in rows]
            return {"events": events, "more": len(rows) == MAX_EVENTS}
        case "pause" | "resume":
            with engine.deciding() as pool_state:
                change = commands.pause if request.command == "pause" else commands.resume
                return {"result": change(pool_state, by)}
    order, after_id = _order(request, by), engine.store.last_event_id()
    with engine.deciding() as pool_state:
        for name in names or ():
            commands.known(pool_state, name)  # first, so that the next step has the rules for them
    with engine.deciding() as pool_state:
        results = {name: order(pool_state, pool_state.machines[name]) for name in names or ()}
    return {"results": results, "after_id": after_id}


def resolved(config: Config, known: Collection[str], patterns: list[str]) -> list[str]:
    try:
        return resolve(patterns, [*known, *config.inventory.beyond(known)])
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _order(request: Request, by: str) -> Callable[[PoolState, Machine], str]:
    def drain(pool_state: PoolState, machine: Machine) -> str:
        evict_at = 0.0 if request.evict_after is None else pool_state.now + request.evict_after
        hold = Hold(
            request.reason, by, pool_state.now, then_off=request.then_off, evict_at=evict_at
        )
        return commands.drain(pool_state, machine, hold)

    if request.command == "drain":
        return drain
    plain = {
        "wake": commands.wake,
        "release": commands.release,
        "forget": commands.forget,
        "sleep": commands.sleep,
    }[request.command]
    return lambda pool_state, machine: plain(pool_state, machine, by)
