"""`roosterd pause` and `roosterd resume`."""

from roosterd.cli import connection
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.cli.orders import order
from roosterd.cli.output import say
from roosterd.control.replies.orders import ResultReply
from roosterd.control.requests import PauseRequest, ResumeRequest
from roosterd.explain.messages.service import COMMAND_RESULT


def pause(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Start no wake or power-down until `resume`, except by command.

    A pause survives restarts.
    """
    _report(connection.daemon_or_database(config).ask(PauseRequest()), as_json)


def resume(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """End a pause."""
    _report(connection.daemon_or_database(config).ask(ResumeRequest()), as_json)


def _report(reply: ResultReply, as_json: bool) -> None:
    with order(as_json) as outcome:
        outcome.keep(reply)
        say(COMMAND_RESULT[reply.result].label)
