"""`roosterd pause` and `roosterd resume`."""

from roosterd.cli import connection
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.cli.orders import order
from roosterd.cli.output import say
from roosterd.control.replies import PauseReply
from roosterd.explain.messages import COMMAND_RESULT


def pause(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Start no wake or power-down until `resume`, except by command. Survives restarts."""
    _report(connection.daemon_or_database(config).pause(), as_json)


def resume(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """End a pause."""
    _report(connection.daemon_or_database(config).resume(), as_json)


def _report(reply: PauseReply, as_json: bool) -> None:
    with order(as_json) as outcome:
        outcome.fields["result"] = reply["result"]
        say(COMMAND_RESULT[reply["result"]].label)
