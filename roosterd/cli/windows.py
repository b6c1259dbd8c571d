"""What `roosterd outage` and `roosterd cap` share: showing a window, and cancelling one."""

import time

from roosterd.cli.orders import Outcome
from roosterd.cli.output import say
from roosterd.control.client import ControlClient
from roosterd.control.replies.orders import WindowsReply
from roosterd.control.requests import StatusRequest, WindowOrder
from roosterd.core.enums.service import WindowKind
from roosterd.errors import RequestError
from roosterd.explain.window_text import window_line


def describe(outcome: Outcome, reply: WindowsReply) -> None:
    outcome.keep(reply)
    now = time.time()
    if reply.added:
        say(window_line(reply.added, now), "bold")
    for window in reply.removed:
        say(f"{'It replaces' if reply.added else 'Cancelled'}: {window_line(window, now)}")
    if reply.running is False:
        say("roosterd is not running, and nothing happens until it is.", "yellow")


def cancel(
    outcome: Outcome, daemon: ControlClient, request: WindowOrder, kind: WindowKind, dry_run: bool
) -> None:
    """Cancels windows of this kind. If the request fits none, it lists those that there are."""
    if dry_run:
        raise RequestError("--cancel has no --dry-run; `roosterd status` lists the windows", 2)
    reply = daemon.ask(request)
    describe(outcome, reply)
    if reply.removed:
        return
    left = [window for window in daemon.ask(StatusRequest(most=0)).windows if window.kind is kind]
    if not left:
        say(f"There is no {kind} to cancel.")
        return
    for window in left:
        outcome.fail(f"Not cancelled: {window_line(window, time.time())}")
    outcome.fail("Name all of its machines or none, and its own --reason or none.")
