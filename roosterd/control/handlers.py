"""The table that names the function which answers each request.

These functions need only the engine, so they serve in the daemon and in a command that finds none.
The daemon answers the two other kinds of request itself: that for its state, and those that change
its settings.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from roosterd.control import orders, requests, window_orders
from roosterd.control.chosen_machines import States, chosen
from roosterd.control.context import RequestContext
from roosterd.control.replies.events import EventsReply
from roosterd.control.replies.pool import StatusReply
from roosterd.control.replies.settings import ConfigReply
from roosterd.control.replies.totals import TotalsReply
from roosterd.control.reports.events import events_report
from roosterd.control.reports.pool import dry_run_report, never_seen_reports, status_report
from roosterd.control.reports.settings import settings_report
from roosterd.control.reports.totals import totals_report
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.service import power_switch, retirement
from roosterd.settings.config import Config

R = TypeVar("R")

_EVENTS_PER_PAGE = 5000


def _status(context: RequestContext, request: requests.StatusRequest) -> StatusReply:
    engine = context.engine
    names = request.names if context.names is None else context.names
    status = status_report(engine, names, request.most, only_public=context.only_public)
    status.never_seen = never_seen_reports(engine, context.config, names, request.most)
    status.trial = dry_run_report(engine)
    return status


def _events(context: RequestContext, request: requests.EventsRequest) -> EventsReply:
    return events_report(
        context.engine,
        context.names,
        request.since,
        request.after_id,
        page_size=_EVENTS_PER_PAGE,
        latest=request.most,
        only_public=context.only_public,
    )


def _totals(context: RequestContext, request: requests.TotalsRequest) -> TotalsReply:
    return totals_report(context.engine, context.config, request.start, request.end)


def _config(context: RequestContext, _request: requests.ConfigRequest) -> ConfigReply:
    return settings_report(context.config, context.engine.store.overrides())


HANDLERS: dict[type[requests.Request[Any]], Callable[[RequestContext, Any], Any]] = {
    requests.StatusRequest: _status,
    requests.EventsRequest: _events,
    requests.TotalsRequest: _totals,
    requests.ConfigRequest: _config,
    requests.SkippedRequest: orders.would_skip,
    requests.WakeRequest: orders.for_each_machine(commands.wake, makes_records=True),
    requests.KeepOnRequest: orders.keep_on,
    requests.PowerOnRequest: orders.for_each_machine(power_switch.switch_on, makes_records=True),
    requests.PowerOffRequest: orders.power_off,
    requests.CheckRequest: orders.for_each_machine(commands.check, makes_records=True),
    requests.CancelWakeRequest: orders.for_each_machine(commands.cancel_wake),
    requests.ReleaseRequest: orders.for_each_machine(commands.release),
    requests.ForgetRequest: orders.for_each_machine(commands.forget),
    requests.TrustDeviceRequest: orders.for_each_machine(commands.trust_device),
    requests.SleepRequest: orders.for_each_machine(commands.sleep),
    requests.RetireRequest: orders.for_each_machine(retirement.retire),
    requests.HoldRequest: orders.hold,
    requests.ReleaseHoldRequest: orders.release_hold,
    requests.MaintainRequest: orders.maintain,
    requests.OutageRequest: window_orders.add_outage,
    requests.CapRequest: window_orders.add_cap,
    requests.CancelOutageRequest: window_orders.cancel_outages,
    requests.CancelCapRequest: window_orders.cancel_caps,
    requests.PauseRequest: orders.pause,
    requests.ResumeRequest: orders.resume,
    requests.ReleaseUserRequest: orders.release_user,
}


def answer(context: RequestContext, request: requests.Request[R]) -> R:
    """Carries the request out. In the daemon, this runs on the engine's thread."""
    reply: R = HANDLERS[type(request)](context, request)
    return reply


def names_in(request: requests.Request[Any], config: Config, machines: States) -> list[str] | None:
    """Returns the machines that the request selects, or None if it has no selection."""
    if request.hosts is None:
        return None
    only_lists = isinstance(request, requests.StatusRequest) and not request.as_for_an_order
    return chosen(config, machines, request.hosts, with_never_seen=only_lists)
