"""Handles the requests that need only the engine, in the daemon or in a command without one."""

from roosterd.control import orders, reports, totals_report, window_requests
from roosterd.control.chosen_machines import States, chosen
from roosterd.control.replies import PauseReply, Reply
from roosterd.control.requests import ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.core.lifecycle import commands
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.settings.config import Config

_EVENTS_PER_PAGE = 5000


def names_in(request: ValidRequest, config: Config, machines: States) -> list[str] | None:
    """Returns the machines that the request selects, or None if it has no selection."""
    if request.hosts is None:
        return None
    is_status = request.command is ControlCommand.STATUS
    return chosen(config, machines, request.hosts, with_never_seen=is_status)


def answer(
    engine: Engine, config: Config, request: ValidRequest, names: list[str] | None, by: str
) -> Reply:
    """`by` is empty for a user who may read only what is public."""
    if names is None:
        names = request.names
    match request.command:
        case ControlCommand.STATUS:
            never_seen = reports.never_seen(engine, config, names, request.most)
            status = reports.status(engine, names, request.most, only_public=not by)
            return {**status, "never_seen": never_seen, "trial": reports.dry_run(engine)}
        case ControlCommand.EVENTS:
            page = request.since, request.after_id, _EVENTS_PER_PAGE, request.most
            return reports.events(engine, names, *page, only_public=not by)
        case ControlCommand.TOTALS:
            return totals_report.report(engine, config, request.start, request.end)
        case ControlCommand.CONFIG:
            return reports.settings(config, engine.store.overrides())
        case ControlCommand.PAUSE:
            with engine.deciding() as pool:
                return PauseReply(result=commands.pause(pool, by))
        case ControlCommand.RESUME:
            with engine.deciding() as pool:
                return PauseReply(result=commands.resume(pool, by))
        case ControlCommand.RELEASE_USER:
            with engine.deciding() as pool:
                return PauseReply(result=commands.release_user(pool, request.user, by))
        case ControlCommand.PREVIEW:
            return orders.preview(engine, config, request, names, by)
        case command if command in window_requests.COMMANDS:
            with engine.deciding() as pool:
                return window_requests.answer(pool, request, names, by)
    return orders.give(engine, request, names or (), by)


def not_overridden(key: str) -> RequestError:
    return RequestError(f"{key} was not set with `roosterd config set`", 2)
