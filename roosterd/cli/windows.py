"""What `roosterd outage` and `roosterd cap` share: showing a window, and cancelling one."""

import time

from roosterd.cli.orders import Outcome
from roosterd.cli.output import say
from roosterd.control.client import ControlClient
from roosterd.control.replies import WindowsReply
from roosterd.control.requests import ControlCommand, RequestFields
from roosterd.errors import RequestError
from roosterd.explain.window_text import window_line


def describe(outcome: Outcome, reply: WindowsReply) -> None:
    outcome.fields.update(reply)
    if added := reply["added"]:
        say(window_line(added, time.time()), "bold")
    for window in reply["removed"]:
        say(f"{'It replaces' if added else 'Cancelled'}: {window_line(window, time.time())}")
    if reply.get("running") is False:
        say("roosterd is not running, and nothing happens until it is.", "yellow")


def cancel(
    outcome: Outcome,
    daemon: ControlClient,
    command: ControlCommand,
    fields: RequestFields,
    dry_run: bool,
) -> None:
    if dry_run:
        raise RequestError("--cancel has no --dry-run; `roosterd status` lists the windows", 2)
    reply = daemon.window(command, fields)
    describe(outcome, reply)
    if reply["removed"]:
        return
    kind = command.removeprefix("cancel_")
    left = [w for w in daemon.status(None, 1)["windows"] if w["kind"] == kind]
    if not left:
        say(f"There is no {kind} to cancel.")
    for window in left:
        outcome.fail(f"Not cancelled: {window_line(window, time.time())}")
    if left:
        outcome.fail("Name all of its machines or none, and its own --reason or none.")
