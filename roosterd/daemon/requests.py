"""The requests that need only the engine. The daemon serves them, and so can a command alone."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from roosterd.core import commands
from roosterd.core.ledger import Ledger
from roosterd.core.model import Hold, Machine
from roosterd.daemon import reports
from roosterd.daemon.engine import Engine
from roosterd.daemon.messages import Refusal
from roosterd.daemon.reports import Json
from roosterd.settings.config import Config
from roosterd.settings.hostlist import HostError, resolve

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
    known = engine.ledger.machines.keys()
    names = None if request.hosts is None else resolved(config, known, request.hosts)
    match request.command:
        case "status":
            return reports.status(engine, names, request.most)
        case "job_classes":
            return {"job_classes": reports.job_classes(engine, request.keys)}
        case "events":
            rows = engine.store.events(names, request.since, request.after_id, MAX_EVENTS)
            events = [{"id": number, **asdict(event)} for number, event in rows]
            return {"events": events, "more": len(rows) == MAX_EVENTS}
        case "pause" | "resume":
            with engine.deciding() as ledger:
                change = commands.pause if request.command == "pause" else commands.resume
                return {"result": change(ledger, by)}
    order, after_id = _order(request, by), engine.store.last_event_id()
    with engine.deciding() as ledger:
        for name in names or ():
            commands.known(ledger, name)  # first, so that the next step has the rules for them
    with engine.deciding() as ledger:
        results = {name: order(ledger, ledger.machines[name]) for name in names or ()}
    return {"results": results, "after_id": after_id}


def resolved(config: Config, known: Collection[str], patterns: list[str]) -> list[str]:
    try:
        return resolve(patterns, [*known, *config.inventory.beyond(known)])
    except HostError as error:
        raise Refusal(str(error), 2) from None


def _order(request: Request, by: str) -> Callable[[Ledger, Machine], str]:
    def drain(ledger: Ledger, machine: Machine) -> str:
        evict_at = 0.0 if request.evict_after is None else ledger.now + request.evict_after
        hold = Hold(request.reason, by, ledger.now, then_off=request.then_off, evict_at=evict_at)
        return commands.drain(ledger, machine, hold)

    if request.command == "drain":
        return drain
    plain = {
        "wake": commands.wake,
        "release": commands.release,
        "forget": commands.forget,
        "sleep": commands.sleep,
    }[request.command]
    return lambda ledger, machine: plain(ledger, machine, by)
