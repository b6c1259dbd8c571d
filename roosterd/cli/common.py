# SHIM: this whole file serves config.py, demo.py, doctor.py, inventory.py and simulate.py.
from pathlib import Path
from typing import Any

from roosterd.cli.connection import daemon, daemon_or_database
from roosterd.cli.options import ConfigOption, HostsArgument, JsonOption, seconds
from roosterd.cli.output import (
    Styled,
    complain,
    err,
    out,
    print_json,
    print_table,
    say,
    table,
    text,
)
from roosterd.control.requests import ControlCommand
from roosterd.explain.phrases import counted, duration, moment

__all__ = ["ConfigOption", "HostsArgument", "JsonOption", "Styled", "complain", "counted"]
__all__ += ["duration", "err", "moment", "out", "print_json", "print_table", "say", "seconds"]
__all__ += ["table", "text"]

Json = dict[str, Any]


def ask(config: Path | None, command: str, **fields: Any) -> Json:
    return daemon(config).call(dict, ControlCommand(command), **fields)


def ask_or_do(config: Path | None, command: str, **fields: Any) -> Json:
    return daemon_or_database(config).call(dict, ControlCommand(command), **fields)
